//! Preparing a graph's rows, and choosing its landmarks.

use crate::algo::stored_as;
use crate::backend::ops_of;
use crate::base::{ElementType, Metric, Random, Result};
use crate::data::{DeviceMatrix, MatrixView};
use crate::device::Device;
use crate::store::{Change, Compaction, DeviceGraph, GraphRows, Landmarks};

const MAX_ISLANDS: usize = 1 << 16;

/// Brings rows to the device as `storage`, or in their own type. They are copied only if they are not aligned.
pub fn graph_rows(
    device: &Device,
    base: MatrixView,
    metric: Metric,
    storage: Option<ElementType>,
) -> Result<GraphRows> {
    let given = stored_as("base", base.on_device("base", device)?, storage.unwrap_or(base.element_type()))?;
    if given.is_aligned(GraphRows::ALIGNMENT) {
        return checked_rows(given.clone(), given, metric);
    }
    let unchanged = Compaction::new(device, given.rows(), Change { removed: &[], added: None })?;
    zero_padded_rows(unchanged.rows(&given, None, GraphRows::ALIGNMENT)?, metric)
}

/// Takes rows whose padding is known to be zeros.
pub fn zero_padded_rows(matrix: DeviceMatrix, metric: Metric) -> Result<GraphRows> {
    checked_rows(matrix.clone(), matrix.with_padding(), metric)
}

fn checked_rows(matrix: DeviceMatrix, padded: DeviceMatrix, metric: Metric) -> Result<GraphRows> {
    let device = matrix.device();
    let inverse_norms = (metric == Metric::Cosine).then(|| device.allocate(matrix.rows())).transpose()?;
    ops_of(device).check_values("base", &matrix, inverse_norms.as_ref())?;
    Ok(GraphRows { matrix, padded, metric, inverse_norms })
}

/// A sample of the nodes, and one node of each island, since a walk cannot be relied on to find its way into an island.
pub fn choose_landmarks(rows: &GraphRows, edges: &DeviceGraph, random: &mut Random) -> Result<Landmarks> {
    let ops = ops_of(rows.device());
    let islands = ops.find_islands(rows.device(), edges)?;
    let mut nodes = random.spread(Landmarks::sample_size(edges.nodes), edges.nodes);
    nodes.extend(random.spread(MAX_ISLANDS, islands.len()).into_iter().map(|island| islands[island as usize]));
    nodes.sort_unstable();
    nodes.dedup();
    ops.landmarks_at(rows, &nodes)
}
