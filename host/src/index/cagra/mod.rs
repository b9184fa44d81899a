//! The CAGRA graph index.

mod build;
mod changes;
mod clusters;
mod descent;
mod file;
mod params;
mod rows;
mod sample;
mod state;

pub use self::params::CagraParams;
use crate::backend::ops_of;
use crate::base::BuildAlgo;
use crate::device::Device;
use crate::ops::{Ops, QueryServers};
use crate::store::SearchGraph;

pub struct Cagra {
    /// This comes first so that it is dropped first. The servers have then stopped before anything that they read is
    /// freed.
    pub servers: Box<dyn QueryServers>,
    pub graph: SearchGraph,
    /// How the nearest rows were found, and how many of them. It is absent if the user gave the graph.
    pub built: Option<(BuildAlgo, usize)>,
    /// The settings with which the index would be built again.
    asked: CagraParams,
    /// How many rows have come or gone since the compact copy and the default beam were chosen.
    untuned: usize,
}

impl Cagra {
    fn new(graph: SearchGraph, built: Option<(BuildAlgo, usize)>, asked: CagraParams) -> Self {
        Self { servers: ops_of(graph.rows.device()).query_servers(), graph, built, asked, untuned: 0 }
    }

    fn device(&self) -> &Device {
        self.graph.rows.device()
    }

    fn ops(&self) -> &'static dyn Ops {
        ops_of(self.device())
    }
}
