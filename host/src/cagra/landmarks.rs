//! The nodes among which a walk finds its start.
//!
//! They are a sample, and one node of each *island*: a part of the graph that its short edges do not leave. A walk cannot
//! be relied on to find its way into one of those.

use nearwarp_kernels::NONE;
use nearwarp_kernels::exact::Sweep;
use nearwarp_kernels::graph::{BestLandmarks, FindRoots, PackQueries, Unite};
use nearwarp_kernels::rows::Rows;
use nearwarp_kernels::score::{Product, Schedule};
use nearwarp_simt::Global;
use nearwarp_simt::warp::LANES;

use super::graph::DeviceGraph;
use super::rows::StoredRows;
use crate::Result;
use crate::device::{Buffer, Work};
use crate::frame::Frame;
use crate::plan::{EntryPlan, WalkSpace, covering_grid, tile_grid};
use crate::random::Random;
use crate::tiles::{Order, Tiles};

/// The sample is this many times the root of the number of rows.
const SAMPLE_PER_ROOT: usize = 2;
/// A node's first edges are its short ones.
const SHORT_EDGES: usize = 8;
const MOST_ISLANDS: usize = 1 << 16;

#[derive(Clone)]
pub struct Landmarks {
    pub nodes: Buffer,
    pub frame: Frame,
    tiles: Tiles,
}

impl Landmarks {
    pub(super) fn new(rows: &StoredRows, graph: &DeviceGraph, random: &mut Random) -> Result<Self> {
        let islands = islands(rows, graph)?;
        let mut nodes = random.spread(SAMPLE_PER_ROOT * graph.nodes.isqrt(), graph.nodes);
        nodes.extend(random.spread(MOST_ISLANDS, islands.len()).into_iter().map(|island| islands[island as usize]));
        nodes.sort_unstable();
        nodes.dedup();
        Self::at(rows, &nodes)
    }

    /// A sample of the nodes that a filter chose.
    pub(super) fn among(rows: &StoredRows, chosen: &Buffer) -> Result<Self> {
        let chosen: Vec<u32> = rows.device().read(chosen)?;
        let places = Random::new(0).spread(SAMPLE_PER_ROOT * rows.len().isqrt(), chosen.len());
        Self::at(rows, &Vec::from_iter(places.into_iter().map(|place| chosen[place as usize])))
    }

    pub(super) fn at(rows: &StoredRows, nodes: &[u32]) -> Result<Self> {
        let (device, chosen) = (rows.device(), rows.matrix.gather(nodes)?);
        let frame = Frame::estimate(device, chosen.view(), rows.metric)?;
        Ok(Self { nodes: device.upload(nodes)?, tiles: Tiles::build("base", &chosen, &frame, Order::Kept)?, frame })
    }

    pub fn len(&self) -> usize {
        self.nodes.bytes() / 4
    }

    pub fn bytes(&self) -> usize {
        self.nodes.bytes() + self.frame.bytes() + self.tiles.bytes()
    }

    /// Queues the scoring of the landmarks, which fills in the space's start nodes.
    ///
    /// # Safety
    /// The plan was made for these landmarks, and laid out the scratch for this many queries of their dimension.
    pub unsafe fn queue_best(
        &self,
        plan: &EntryPlan,
        (queries, count): (Rows, usize),
        (space, scratch): (&WalkSpace, Global<u8>),
        work: &mut Work,
    ) -> Result<()> {
        let (pipeline, tiles, padded) = (plan.pipeline, space.query_tiles.of(scratch), plan.padded(count));
        let tile_queries = pipeline.tile_queries();
        let pack = PackQueries { queries, count: count as u32, frame: self.frame.view(work), tile_queries, tiles };
        let (rows, biases) = (work.view(&self.tiles.cells), self.tiles.biases(work).lower);
        let best = BestLandmarks {
            product: Product { queries: tiles, rows, first_tile: 0, biases, pipeline },
            sweep: Sweep { query_tiles: padded as u32 / tile_queries, ..plan.sweep },
            landmarks: work.view(&self.nodes),
            starts: space.start_nodes.of(scratch),
        };
        // SAFETY: the first grid has a warp for each padded query, and the caller vouches for the rest.
        unsafe {
            work.launch(pack, covering_grid(padded * LANES as usize, 128))?;
            work.launch(best, tile_grid(&pipeline, best.sweep.tasks() as usize, work.device.hardware()))
        }
    }
}

/// The lowest node of each island, ascending.
fn islands(rows: &StoredRows, graph: &DeviceGraph) -> Result<Vec<u32>> {
    let (device, grid) = (rows.device(), rows.device().hardware().strided_grid(graph.nodes));
    let (parents, roots) = (device.allocate::<u32>(graph.nodes)?, device.allocate::<u32>(graph.nodes + 1)?);
    let mut islands: Vec<u32> = device.blocking(|work| {
        let count = roots.part::<u32>(0..1);
        work.fill(&parents, NONE)?;
        work.fill(&count, 0)?;
        let united =
            Unite { edges: graph.first(SHORT_EDGES.min(graph.degree / 2), work), parents: work.view(&parents) };
        let finding = FindRoots { united, roots: work.view(&roots) };
        // SAFETY: every edge leads to a node, each node has a parent and room among the roots, and any grid will do.
        unsafe {
            work.launch(united, grid)?;
            work.launch(finding, grid)?;
        }
        let count = work.read::<u32>(&count)?[0] as usize;
        work.read(&roots.part::<u32>(1..1 + count))
    })?;
    islands.sort_unstable();
    Ok(islands)
}
