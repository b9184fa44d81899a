//! What a graph index keeps on the device: its rows, its edges, its landmarks and its compact copy.

use std::sync::Arc;

use super::normalization::Normalization;
use super::slot_matrix::SlotMatrix;
use super::tiles::Tiles;
use super::view::{RowView, SlotLayout};
use crate::base::{Compression, Metric, Result};
use crate::device::{Buffer, Device, RowSet};

/// The rows of a graph index, which are checked, and aligned for loads of 16 bytes. A *node* is a slot that holds one.
#[derive(Clone)]
pub struct GraphRows {
    pub matrix: SlotMatrix,
    /// The same rows, with any padding that is known to be zeros counted as more dimensions. Those change no distance,
    /// and let every load be a whole one.
    pub padded: SlotMatrix,
    pub metric: Metric,
    /// One over each row's length. It is present only for cosine.
    pub inverse_norms: Option<Buffer<f32>>,
    /// A bit for each slot that holds a row. If this is absent, every slot does.
    pub live: Option<Buffer<u32>>,
    /// The number of rows.
    pub len: usize,
}

impl GraphRows {
    /// Each row starts at a multiple of this many bytes.
    pub const ALIGNMENT: usize = 16;

    pub fn device(&self) -> &Device {
        self.matrix.device()
    }
}

/// Edges that stand in for those of some nodes, for as long as an earlier version still reads the old ones.
#[derive(Clone)]
pub struct EdgePatch {
    /// For each node, its row of `targets`, or `NO_SLOT` if the patch does not have it.
    pub rows: Buffer<u32>,
    pub targets: Buffer<u32>,
}

/// The same number of edges from each node. An edge is the number of its target.
#[derive(Clone)]
pub struct DeviceGraph {
    pub targets: Buffer<u32>,
    /// The number of slots, which includes those that are no node.
    pub nodes: usize,
    pub degree: usize,
    pub patch: Option<EdgePatch>,
}

impl DeviceGraph {
    /// Room for edges that are yet to be written.
    pub fn allocate(device: &Device, nodes: usize, degree: usize) -> Result<Self> {
        Ok(Self { targets: device.allocate(nodes * degree)?, nodes, degree, patch: None })
    }

    /// How many of a node's first edges lead to its very nearest nodes, whatever detours they have. These *short* edges
    /// do not leave a crowd of near-copies, which is how such crowds are found.
    pub fn short_edges(degree: usize) -> usize {
        degree.div_ceil(4).min(3)
    }

    /// The edges that hold an island together. With fewer than two, most rows would form small islands.
    pub fn island_edges(degree: usize) -> usize {
        Self::short_edges(degree).max(2).min(degree / 2)
    }

    /// Each node's edges in a graph that has no patch, as one side of a copy.
    pub fn row_set(&self) -> RowSet {
        assert!(self.patch.is_none());
        RowSet::new(&self.targets, self.degree)
    }

    pub fn patch_bytes(&self) -> usize {
        self.patch.as_ref().map_or(0, |patch| patch.rows.bytes() + patch.targets.bytes())
    }
}

/// The nodes among which a walk finds its start, with an f16 copy of their rows.
#[derive(Clone)]
pub struct Landmarks {
    pub nodes: Buffer<u32>,
    pub host_nodes: Arc<[u32]>,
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
    /// The bits of a coded value and the bytes of a coded row, unless rows are not coded.
    pub fn code_size(compression: Compression, dim: usize) -> Option<(usize, usize)> {
        let bits = match compression {
            Compression::None => return None,
            Compression::Bits8 => 8,
            Compression::Bits4 => 4,
        };
        Some((bits, 16 * (dim * bits).div_ceil(128)))
    }

    /// The bytes of a coded row of this dimension.
    pub fn row_bytes(&self, dim: usize) -> usize {
        Self::code_size(self.compression, dim).map_or(0, |(_, bytes)| bytes)
    }
}

/// All that a search of a graph reads.
#[derive(Clone)]
pub struct SearchGraph {
    pub rows: GraphRows,
    /// If this is absent, a search gives nodes in place of ids.
    pub ids: Option<Buffer<u64>>,
    pub edges: DeviceGraph,
    pub landmarks: Landmarks,
    pub compact: Option<CompactRows>,
    /// The `itopk_size` that the data needs for a small k.
    pub default_itopk: usize,
    /// Whether the build found many copies of some row. Walks then keep those from filling the beam.
    pub has_copies: bool,
}

impl SearchGraph {
    pub const DEFAULT_ITOPK: usize = 64;
    /// A graph gets this default if no narrower beam gives it a good recall. Searches with no settings then scan it.
    pub const WIDEST_ITOPK: usize = 1024;

    /// A graph whose searches give nodes, and that has no compact copy.
    pub fn new(rows: GraphRows, edges: DeviceGraph, landmarks: Landmarks) -> Self {
        Self { rows, ids: None, edges, landmarks, compact: None, default_itopk: Self::DEFAULT_ITOPK, has_copies: false }
    }

    pub fn view(&self) -> RowView<'_> {
        let GraphRows { matrix, metric, live, len, .. } = &self.rows;
        let slots = SlotLayout::Dense { count: matrix.slots(), ids: self.ids.as_ref(), live: live.as_ref() };
        RowView { device: matrix.device(), metric: *metric, dim: matrix.dim(), len: *len, slots }
    }

    /// Whether a scan may keep a packed copy of the rows, and so run on tensor cores.
    pub fn can_be_packed(&self) -> bool {
        self.rows.matrix.can_be_packed(self.rows.len)
    }

    pub fn compression(&self) -> Compression {
        self.compact.as_ref().map_or(Compression::None, |compact| compact.compression)
    }
}
