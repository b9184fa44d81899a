//! A graph's rows and columns in its store, and choosing its landmarks.

use crate::backend::ops_of;
use crate::base::{Metric, Random, Result};
use crate::store::{Column, ColumnSpec, DenseStore, DeviceGraph, GraphRows, Landmarks, SlotMatrix};

/// Every query is compared with every landmark, so at most one row in this many stands for an island. The number of such
/// rows may always reach the lower of these bounds, and never passes the higher.
const ISLAND_SHARE: usize = 8;
const MAX_ISLANDS: [usize; 2] = [1 << 16, 1 << 20];

/// The store's rows as a graph takes them.
pub fn graph_rows(store: &DenseStore, metric: Metric) -> GraphRows {
    let matrix = store.matrix();
    // Only the store's own padding is known to be zeros.
    let is_own = matrix.later.is_none() && !matrix.is_in_file();
    GraphRows {
        padded: if is_own { SlotMatrix::from(matrix.first.with_padding()) } else { matrix.clone() },
        matrix,
        metric,
        inverse_norms: store.rows.columns.get(Column::InverseNorms),
        live: Some(store.rows.live.0.clone()),
        len: store.rows.len,
    }
}

pub fn edge_column(degree: usize) -> ColumnSpec {
    Column::Edges.of(degree * size_of::<u32>())
}

/// A sample of the nodes, and one node of each island, since a walk cannot be relied on to find its way into an island.
pub fn choose_landmarks(
    store: &DenseStore,
    rows: &GraphRows,
    edges: &DeviceGraph,
    random: &mut Random,
) -> Result<Landmarks> {
    let ops = ops_of(rows.device());
    let islands = ops.find_islands(rows, edges)?;
    let mut nodes = store.sample(Landmarks::sample_size(rows.len), random);
    let most_islands = (rows.len / ISLAND_SHARE).clamp(MAX_ISLANDS[0], MAX_ISLANDS[1]);
    nodes.extend(random.spread(most_islands, islands.len()).into_iter().map(|island| islands[island as usize]));
    nodes.sort_unstable();
    nodes.dedup();
    ops.landmarks_at(rows, &nodes)
}
