//! The CAGRA graph index.

mod build;
mod changes;
mod descent;
mod edges;
mod file;
mod linking;
mod params;
mod rows;
mod state;
mod tuning;

use std::sync::Arc;

pub use self::params::CagraParams;
use self::rows::graph_rows;
use self::tuning::Drift;
use crate::backend::ops_of;
use crate::base::{BuildAlgo, Result};
use crate::data::Graph;
use crate::device::Device;
use crate::index::far_queries::FarLimit;
use crate::ops::{Ops, QueryServers};
use crate::store::{Column, DenseStore, Filter, SearchGraph};

/// Edges pass through host memory for this many nodes at a time.
const PIECE_NODES: usize = 1 << 16;

#[derive(Clone)]
pub struct Cagra {
    /// This comes first so that it is dropped first. The servers have then stopped before anything that they read is
    /// freed.
    pub servers: Arc<dyn QueryServers>,
    /// The store's memory as a search takes it, with the landmarks and any patch of the edges.
    pub graph: SearchGraph,
    store: DenseStore,
    /// How the nearest rows were found, and how many of them. It is absent if the user gave the graph.
    pub built: Option<(BuildAlgo, usize)>,
    /// The settings with which the index would be built again.
    asked: CagraParams,
    drift: Drift,
    far_limit: FarLimit,
    /// A filter that passes every row. The packed copy that a scan takes is cached with it.
    pass_all: Filter,
}

impl Cagra {
    /// An index of a store that has the graph's edges and its codes in columns.
    fn new(graph: SearchGraph, store: DenseStore, built: Option<(BuildAlgo, usize)>, asked: CagraParams) -> Self {
        let servers = ops_of(&store.rows.device).query_servers();
        let pass_all = Filter::everything();
        let mut index =
            Self { servers, graph, store, built, asked, drift: Drift::default(), far_limit: FarLimit::NONE, pass_all };
        index.follow_store();
        index
    }

    /// Points the graph at the store's columns as they are now. Servers keep to one graph, so it gets new ones.
    fn follow_store(&mut self) {
        let columns = &self.store.rows.columns;
        self.servers = self.ops().query_servers();
        self.graph.rows = graph_rows(&self.store, self.asked.metric);
        self.graph.ids = columns.get(Column::Ids);
        self.graph.edges.targets = columns.of(Column::Edges);
        self.graph.edges.nodes = self.store.rows.slots;
        if let Some(compact) = &mut self.graph.compact {
            compact.codes = columns.of(Column::Codes);
        }
    }

    fn device(&self) -> &Device {
        &self.store.rows.device
    }

    fn ops(&self) -> &'static dyn Ops {
        ops_of(self.device())
    }

    /// The edges of some nodes, as row numbers.
    fn numbered_edges(&self, nodes: &[u32]) -> Result<Vec<u32>> {
        assert!(nodes.iter().all(|node| (*node as usize) < self.graph.edges.nodes));
        let mut targets = self.device().blocking(|work| {
            let gathered = work.device.allocate(nodes.len() * self.graph.edges.degree)?;
            let nodes = work.upload_new(nodes)?;
            // SAFETY: the nodes were checked above.
            unsafe { self.ops().gather_edges(&self.graph.edges, &nodes, &gathered, work) }?;
            work.read(&gathered)
        })?;
        self.renumber(&mut targets);
        Ok(targets)
    }

    /// Turns nodes into row numbers.
    fn renumber(&self, nodes: &mut [u32]) {
        if !self.store.numbering.is_identity() {
            nodes.iter_mut().for_each(|node| *node = self.store.numbering.number(*node));
        }
    }

    fn numbered_landmarks(&self) -> Vec<u32> {
        let mut nodes = self.graph.landmarks.host_nodes.to_vec();
        self.renumber(&mut nodes);
        nodes
    }

    /// Calls `body` with the edges of each piece of the rows, in order and as row numbers.
    fn for_each_numbered_piece(&self, mut body: impl FnMut(usize, Vec<u32>) -> Result<()>) -> Result<()> {
        let len = self.store.rows.len;
        (0..len).step_by(PIECE_NODES).try_for_each(|first| {
            body(first, self.numbered_edges(&self.store.slots_of(first..len.min(first + PIECE_NODES)))?)
        })
    }

    /// A copy of the graph, between row numbers.
    pub fn numbered_graph(&self) -> Result<Graph> {
        let mut edges = Vec::with_capacity(self.store.rows.len * self.graph.edges.degree);
        self.for_each_numbered_piece(|_, piece| {
            edges.extend(piece);
            Ok(())
        })?;
        Ok(Graph::from_parts(edges, self.store.rows.len))
    }
}
