//! The host's values as kernels take them. A view is only valid for launches on the `Work` that made it.

use nearwarp_kernels::exact::Ids;
use nearwarp_kernels::graph::Edges;
use nearwarp_kernels::ivf::Lists;
use nearwarp_kernels::metric::Metric as KernelMetric;
use nearwarp_kernels::rows::{Format, Rows, SlotRows};
use nearwarp_kernels::score::pack::{Biases, Normalization as KernelNormalization, RowBounds};
use nearwarp_kernels::score::{ByteRows, Chunks};
use nearwarp_kernels::select::Results;
use nearwarp_simt::matrix::Cell;
use nearwarp_simt::{Global, Word};

use crate::base::{ElementType, IdStorage, Metric, largest_value};
use crate::data::{DeviceMatrix, DeviceNeighbors, Layout};
use crate::device::Work;
use crate::store::{Column, DeviceGraph, ListStore, Normalization, RowStore, SlotLayout, SlotMatrix, Tiles};

/// To kernels, the Hamming distance is L2 between rows of bits.
pub fn kernel_metric(metric: Metric) -> KernelMetric {
    match metric {
        Metric::L2 | Metric::Hamming => KernelMetric::L2,
        Metric::InnerProduct => KernelMetric::InnerProduct,
        Metric::Cosine => KernelMetric::Cosine,
    }
}

pub fn kernel_format(element: ElementType) -> Format {
    match element {
        ElementType::F32 => Format::F32,
        ElementType::F16 => Format::F16,
        ElementType::Bf16 => Format::Bf16,
        ElementType::I8 => Format::I8,
        ElementType::U8 => Format::U8,
    }
}

pub fn rows_view(matrix: &DeviceMatrix, work: &mut Work) -> Rows {
    let Layout { dim, element, stride, .. } = matrix.layout();
    Rows {
        bytes: work.view(&matrix.bytes()),
        dim: dim as u64,
        stride: stride as u64,
        format: kernel_format(element),
        in_quads: dim.is_multiple_of(4) && matrix.is_aligned(4 * element.size()),
    }
}

/// The view is absent if the rows are in a file.
pub fn slot_rows_view(matrix: &SlotMatrix, work: &mut Work) -> SlotRows {
    let first = rows_view(&matrix.first, work);
    match &matrix.later {
        _ if matrix.is_in_file() => Rows { bytes: Global::ABSENT, ..first }.into(),
        None => first.into(),
        Some(later) => {
            let later = rows_view(later, work);
            SlotRows { first, first_len: matrix.first.rows() as u32, later: later.bytes, later_stride: later.stride }
        }
    }
}

/// Rows that [`RowStore::has_cells_of_bytes`], for tensor cores to read.
pub fn byte_rows_view(matrix: &SlotMatrix, work: &mut Work) -> ByteRows {
    let SlotRows { first, first_len, later, later_stride } = slot_rows_view(matrix, work);
    let cells = |bytes: u64| (bytes / size_of::<Cell>() as u64) as u32;
    ByteRows {
        first: first.bytes.cast(),
        first_stride: cells(first.stride),
        first_len,
        later: later.cast(),
        later_stride: cells(later_stride),
        last_slot: matrix.slots().saturating_sub(1) as u32,
        last_cell: cells(first.dim) - 1,
        is_unsigned: first.format == Format::U8,
    }
}

pub fn results_view(output: &DeviceNeighbors, largest_first: bool, work: &mut Work) -> Results {
    Results {
        ids: work.view(&output.ids),
        values: work.view(&output.distances),
        width: output.k() as u32,
        negated: largest_first,
        partial: false,
    }
}

pub fn normalization_view(normalization: &Normalization, work: &mut Work) -> KernelNormalization {
    let is_int8 = normalization.int8.is_some();
    KernelNormalization {
        centre: work.view_if(normalization.centre.as_ref()).cast(),
        scores_distances: normalization.centres_queries,
        is_rough: normalization.is_rough(),
        centre_length: (normalization.centre_square.sqrt() * f64::from(normalization.scale())) as f32,
        scale: normalization.scale(),
        rounds_distances: normalization.is_for_centroids && is_int8,
        lift: if normalization.is_for_centroids && !is_int8 { 0.5 * normalization.scaled_square() } else { 0.0 },
        limit: largest_value(normalization.dim),
        steps: normalization.format().steps(normalization.dim) as u32,
        format: normalization.format(),
        typical_length: normalization.scaled_square().sqrt(),
        metric: kernel_metric(normalization.metric),
    }
}

pub fn tile_bounds(tiles: &Tiles, work: &mut Work) -> RowBounds {
    RowBounds {
        biases: Biases { upper: work.view(&tiles.upper_biases), lower: work.view(&tiles.lower_biases) },
        inverse_norms: work.view_if(tiles.inverse_norms.as_ref()),
    }
}

/// A column of a store. The view is absent if the store has no such column.
pub fn column_view<T: Word>(store: &ListStore, column: Column, work: &mut Work) -> Global<T> {
    work.view_if(store.rows.columns.get(column).as_ref())
}

pub fn chunks_view(store: &ListStore, work: &mut Work) -> Chunks {
    let last = store.chunks.as_ref().map_or(0, |chunks| chunks.len.saturating_sub(1));
    Chunks { table: column_view(store, Column::Chunks, work), last: last as u32 }
}

pub fn list_bounds(store: &ListStore, work: &mut Work) -> RowBounds {
    let upper = column_view(store, Column::UpperBiases, work);
    let lower = column_view(store, Column::LowerBiases, work);
    RowBounds { biases: Biases { upper, lower }, inverse_norms: column_view(store, Column::InverseNorms, work) }
}

pub fn lists_view(store: &ListStore, work: &mut Work) -> Lists {
    Lists {
        heads: work.view(&store.heads),
        table: work.view(&store.table),
        positions: column_view(store, Column::Positions, work),
        count: store.directory.lists() as u32,
    }
}

/// Ids that are the rows' positions in their lists.
pub fn positions_view(store: &ListStore, work: &mut Work) -> Ids {
    Ids { by_tile: column_view(store, Column::Positions, work), ..Ids::ROW_NUMBERS }
}

/// The ids that results carry. Where the real ids are not on the device, positions stand in for them.
pub fn ids_view(slots: SlotLayout, work: &mut Work) -> Ids {
    match slots {
        SlotLayout::Dense { ids, .. } => Ids { wide: work.view_if(ids), ..Ids::ROW_NUMBERS },
        SlotLayout::Lists(store) if store.rows.format.id_storage == IdStorage::Host => positions_view(store, work),
        SlotLayout::Lists(store) => stored_ids_view(&store.rows, work),
    }
}

/// The real ids, on whichever side they are. A store that keeps none has positions as its ids.
pub fn stored_ids_view(store: &RowStore, work: &mut Work) -> Ids {
    let mut view = |column| work.view(&store.columns.of::<u64>(column));
    match store.format.id_storage {
        IdStorage::Device64 | IdStorage::Host => Ids { wide: view(Column::Ids), ..Ids::ROW_NUMBERS },
        IdStorage::Device32 => Ids { narrow: view(Column::Ids).cast(), ..Ids::ROW_NUMBERS },
        IdStorage::None => Ids { by_tile: view(Column::Positions), ..Ids::ROW_NUMBERS },
    }
}

/// The first `degree` edges of each node.
pub fn first_edges(graph: &DeviceGraph, degree: usize, work: &mut Work) -> Edges {
    Edges {
        targets: work.view(&graph.targets),
        nodes: graph.nodes as u32,
        degree: degree.min(graph.degree) as u32,
        pitch: graph.degree as u32,
        patch_rows: work.view_if(graph.patch.as_ref().map(|patch| &patch.rows)),
        patch: work.view_if(graph.patch.as_ref().map(|patch| &patch.targets)),
    }
}

pub fn edges_view(graph: &DeviceGraph, work: &mut Work) -> Edges {
    first_edges(graph, graph.degree, work)
}
