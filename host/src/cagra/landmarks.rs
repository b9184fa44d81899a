//! The nodes among which a walk finds its start.
//!
//! They are a sample, and one node of each *island*: a part of the graph that its short edges do not leave. A walk cannot
//! be relied on to find its way into one of those.

use nearwarp_kernels::NONE;
use nearwarp_kernels::graph::{FindRoots, Unite};

use super::graph::DeviceGraph;
use super::rows::StoredRows;
use crate::device::Buffer;
use crate::flat::Flat;
use crate::index::Engine;
use crate::random::Random;
use crate::{FlatParams, Result};

/// The sample is this many times the root of the number of rows.
const SAMPLE_PER_ROOT: usize = 2;
/// A node's first edges are its short ones.
const SHORT_EDGES: usize = 8;
const MOST_ISLANDS: usize = 1 << 16;

pub struct Landmarks {
    pub nodes: Buffer,
    /// Their rows, with their nodes as ids.
    pub rows: Flat,
}

impl Landmarks {
    pub fn new(rows: &StoredRows, graph: &DeviceGraph, random: &mut Random) -> Result<Self> {
        let islands = islands(rows, graph)?;
        let mut nodes = random.spread(SAMPLE_PER_ROOT * rows.len().isqrt(), rows.len());
        nodes.extend(random.spread(MOST_ISLANDS, islands.len()).into_iter().map(|island| islands[island as usize]));
        nodes.sort_unstable();
        nodes.dedup();
        Self::at(rows, &nodes)
    }

    pub fn at(rows: &StoredRows, nodes: &[u32]) -> Result<Self> {
        let (device, ids) = (rows.device(), Vec::from_iter(nodes.iter().copied().map(u64::from)));
        let chosen = Flat::build(device, rows.matrix.gather(nodes)?.view(), Some(&ids), &FlatParams::new(rows.metric))?;
        Ok(Self { nodes: device.upload(nodes)?, rows: chosen })
    }

    pub fn bytes(&self) -> usize {
        self.nodes.bytes() + self.rows.memory_size()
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
