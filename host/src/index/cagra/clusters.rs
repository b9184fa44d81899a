//! Finding each row's nearest rows by searching only its nearest clusters.

use super::sample::RecallSample;
use crate::algo::SelfJoin;
use crate::algo::kmeans::KMeans;
use crate::backend::ops_of;
use crate::base::{IdStorage, KeptRows, Metric, NewIds, Result};
use crate::device::Buffer;
use crate::index::ivf::{Codes, Ivf, IvfPqParams, TrainingSource};
use crate::ops::SearchSettings;

/// There are this many times as many clusters as the square root of the number of rows.
const CLUSTERS_PER_ROOT: usize = 2;
/// The share of a row's true nearest rows that its list should hold. Beyond this, more probes slow the build and barely
/// speed a search up.
const LIST_RECALL: f64 = 0.85;
/// The probed clusters hold at least this many times the rows that are wanted, so that few lists come out short.
const MIN_PROBED_RATIO: usize = 8;
const PQ_REFINE_RATIO: f64 = 2.0;

/// Runs the join on an IVF index, with as many probes as the sample needs. Returns the nodes in order of cluster.
pub fn join_by_clusters(
    join: SelfJoin,
    metric: Metric,
    is_quantized: bool,
    kept: KeptRows,
    sample: &RecallSample,
    seed: u64,
) -> Result<Buffer<u32>> {
    let rows = join.rows;
    let device = rows.device();
    let clusters = (CLUSTERS_PER_ROOT * rows.rows().isqrt()).min(rows.rows());
    // The join reads its copy of the rows many times, so that goes to the device even if the index's own do not.
    let has_room = kept == KeptRows::Device || device.has_room_for(4 * rows.rows() * rows.view().row_bytes())?;
    let params = IvfPqParams::new(metric)
        .n_lists(clusters)
        .seed(seed)
        .id_storage(IdStorage::Device32)
        .keep_rows(if has_room { KeptRows::Device } else { kept });
    let source = TrainingSource { device, argument: "base", rows: rows.view().into() };
    let ids = NewIds::new(None, rows.rows(), 0)?;
    let mut common = params.common();
    common.training.is_for_large_k = true;
    let index = Ivf::build(source, &ids, &common, if is_quantized { Codes::Pq(&params) } else { Codes::None })?;
    let model = KMeans::from_centroids(device, index.model.centroids(), metric)?;
    let order = ops_of(device).sorted_order(device, &model.predict_on_device(rows.view())?, clusters)?;

    let degree = join.lists.degree;
    let refine_ratio = Some(if is_quantized { PQ_REFINE_RATIO } else { 1.0 });
    let settings = |probes| SearchSettings { n_probes: Some(probes), refine_ratio, ..SearchSettings::default() };
    let mut probes = (MIN_PROBED_RATIO * degree * clusters).div_ceil(rows.rows()).max(4);
    while probes < clusters / 4 && sample.recall(&index, degree, &settings(probes))? < LIST_RECALL {
        probes += probes.div_ceil(4);
    }
    join.run(&index, &settings(probes), Some(&order), None)?;
    Ok(order)
}
