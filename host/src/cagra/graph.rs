//! A graph's edges, on the host and on the device.

use nearwarp_kernels::graph::Edges;

use crate::device::{Buffer, Work};
use crate::limits::{MAX_GRAPH_DEGREE, at_most};
use crate::{Device, Error, Result};

/// The same number of edges from each row. An edge is the number of the row that it leads to, whatever the ids.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    edges: Vec<u32>,
    rows: usize,
}

impl Graph {
    /// From the edges of `rows` rows, row after row. Each must lead to one of them.
    pub fn new(edges: Vec<u32>, rows: usize) -> Result<Self> {
        if !edges.len().is_multiple_of(rows) || edges.is_empty() && rows > 1 {
            let problem = format!("{} edges are not the same number, at least 1, for each of {rows} rows", edges.len());
            return Err(Error::invalid("edges", problem));
        }
        let graph = Self { edges, rows };
        at_most("graph_degree", graph.degree(), MAX_GRAPH_DEGREE)?;
        let Some(at) = graph.edges.iter().position(|target| *target as usize >= rows) else { return Ok(graph) };
        let problem = format!("leads to row {}, and there are {rows}", graph.edges[at]);
        Err(Error::BadValue { argument: "edges", row: at / graph.degree(), column: at % graph.degree(), problem })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of edges from each.
    pub fn degree(&self) -> usize {
        self.edges.len() / self.rows.max(1)
    }

    /// One row's edges.
    ///
    /// # Panics
    /// If there is no such row.
    pub fn row(&self, row: usize) -> &[u32] {
        assert!(row < self.rows, "row {row} of {}", self.rows);
        &self.edges[row * self.degree()..][..self.degree()]
    }

    /// Every edge, row after row.
    pub fn edges(&self) -> &[u32] {
        &self.edges
    }
}

#[derive(Clone)]
pub(super) struct DeviceGraph {
    pub targets: Buffer,
    pub nodes: usize,
    pub degree: usize,
}

impl DeviceGraph {
    /// Room for edges that are yet to be written.
    pub fn allocate(device: &Device, nodes: usize, degree: usize) -> Result<Self> {
        Ok(Self { targets: device.allocate::<u32>(nodes * degree)?, nodes, degree })
    }

    pub fn upload(device: &Device, graph: &Graph) -> Result<Self> {
        Ok(Self { targets: device.upload(&graph.edges)?, nodes: graph.rows, degree: graph.degree() })
    }

    pub fn download(&self, device: &Device) -> Result<Graph> {
        Ok(Graph { edges: device.read(&self.targets)?, rows: self.nodes })
    }

    /// The same graph before its last nodes were added.
    pub fn without_last(&self, nodes: usize) -> Self {
        Self { nodes: self.nodes - nodes, ..self.clone() }
    }

    pub fn view(&self, work: &mut Work) -> Edges {
        self.first(self.degree, work)
    }

    /// Each node's first edges.
    pub fn first(&self, degree: usize, work: &mut Work) -> Edges {
        let (nodes, degree, pitch) = (self.nodes as u32, degree.min(self.degree) as u32, self.degree as u32);
        Edges { targets: work.view(&self.targets), nodes, degree, pitch }
    }
}
