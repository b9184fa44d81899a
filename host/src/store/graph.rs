//! What a graph index keeps on the device: its rows, its edges, its landmarks and its compact copy.

use super::normalization::Normalization;
use super::tiles::Tiles;
use super::view::RowView;
use crate::base::{Compression, Metric, Result};
use crate::data::{DeviceMatrix, Graph};
use crate::device::{Buffer, Device, RowSet};

/// The rows of a graph index, which are checked, and aligned for loads of 16 bytes.
#[derive(Clone)]
pub struct GraphRows {
    pub matrix: DeviceMatrix,
    /// The same rows, with any padding that is known to be zeros counted as more dimensions. Those change no distance,
    /// and let every load be a whole one.
    pub padded: DeviceMatrix,
    pub metric: Metric,
    /// One over each row's length. It is present only for cosine.
    pub inverse_norms: Option<Buffer<f32>>,
}

impl GraphRows {
    /// Each row starts at a multiple of this many bytes.
    pub const ALIGNMENT: usize = 16;

    pub fn device(&self) -> &Device {
        self.matrix.device()
    }

    pub fn len(&self) -> usize {
        self.matrix.rows()
    }

    pub fn bytes(&self) -> usize {
        self.matrix.bytes_held() + self.inverse_norms.as_ref().map_or(0, Buffer::bytes)
    }
}

/// The same number of edges from each node. An edge is the number of its target.
#[derive(Clone)]
pub struct DeviceGraph {
    pub targets: Buffer<u32>,
    pub nodes: usize,
    pub degree: usize,
}

impl DeviceGraph {
    /// Room for edges that are yet to be written.
    pub fn allocate(device: &Device, nodes: usize, degree: usize) -> Result<Self> {
        Ok(Self { targets: device.allocate(nodes * degree)?, nodes, degree })
    }

    pub fn upload(device: &Device, graph: &Graph) -> Result<Self> {
        Ok(Self { targets: device.upload(graph.edges())?, nodes: graph.rows(), degree: graph.degree() })
    }

    pub fn download(&self, device: &Device) -> Result<Graph> {
        Ok(Graph::from_parts(device.read(&self.targets)?, self.nodes))
    }

    /// The graph without its last nodes, in the same memory.
    pub fn without_last(&self, nodes: usize) -> Self {
        Self { nodes: self.nodes - nodes, ..self.clone() }
    }

    /// Each node's edges, as one side of a copy.
    pub fn row_set(&self) -> RowSet {
        RowSet::new(&self.targets, self.degree)
    }
}

/// The nodes among which a walk finds its start, with an f16 copy of their rows.
#[derive(Clone)]
pub struct Landmarks {
    pub nodes: Buffer<u32>,
    pub normalization: Normalization,
    pub tiles: Tiles,
}

impl Landmarks {
    /// How many nodes of a graph of this size are sampled.
    pub fn sample_size(nodes: usize) -> usize {
        2 * nodes.isqrt()
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn bytes(&self) -> usize {
        self.nodes.bytes() + self.normalization.bytes() + self.tiles.bytes()
    }
}

/// A copy of the rows with 8 or 4 bits for each value, which a walk reads in place of the rows.
#[derive(Clone)]
pub struct CompactRows {
    pub compression: Compression,
    pub codes: Buffer<u8>,
    /// The point that was subtracted from each row, padded with zeros to the length of a coded row.
    pub centre: Vec<f32>,
    pub device_centre: Buffer<f32>,
    /// The factor that brought the centred values into the range of the codes.
    pub scale: f32,
}

impl CompactRows {
    pub fn bytes(&self) -> usize {
        self.codes.bytes() + self.device_centre.bytes()
    }
}

/// All that a search of a graph reads.
#[derive(Clone)]
pub struct SearchGraph {
    pub rows: GraphRows,
    /// Absent if the ids are the rows' numbers.
    pub ids: Option<Buffer<u64>>,
    pub edges: DeviceGraph,
    pub landmarks: Landmarks,
    pub compact: Option<CompactRows>,
    /// The `itopk_size` that the data needs for a small k.
    pub default_itopk: usize,
}

impl SearchGraph {
    pub const DEFAULT_ITOPK: usize = 64;

    /// A graph whose ids are row numbers, and that has no compact copy.
    pub fn new(rows: GraphRows, edges: DeviceGraph, landmarks: Landmarks) -> Self {
        Self { rows, ids: None, edges, landmarks, compact: None, default_itopk: Self::DEFAULT_ITOPK }
    }

    pub fn view(&self) -> RowView<'_> {
        RowView::dense(&self.rows.matrix, self.ids.as_ref(), self.rows.metric)
    }

    pub fn compression(&self) -> Compression {
        self.compact.as_ref().map_or(Compression::None, |compact| compact.compression)
    }

    pub fn bytes(&self) -> usize {
        let ids = self.ids.as_ref().map_or(0, Buffer::bytes);
        let compact = self.compact.as_ref().map_or(0, CompactRows::bytes);
        self.rows.bytes() + self.edges.targets.bytes() + self.landmarks.bytes() + ids + compact
    }
}
