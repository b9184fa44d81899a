//! A graph's edges on the host.

use crate::base::{Error, MAX_GRAPH_DEGREE, Result, at_most};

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

    /// Takes edges that are known to be valid.
    pub(crate) fn from_parts(edges: Vec<u32>, rows: usize) -> Self {
        Self { edges, rows }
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
