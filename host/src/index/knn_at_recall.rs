//! Searching some rows once, at a given recall, through clusters that are made for the purpose.

use super::clusters::Clusters;
use crate::algo::{KnnParams, PartSearch, RecallSample, search_parts, search_to_host};
use crate::base::{Error, MAX_GRAPH_ROWS, Metric, NO_SLOT, Random, Result, unless_out_of_memory};
use crate::data::{MatrixView, Neighbors};
use crate::device::Device;
use crate::ops::{Request, SearchSettings};

/// A recall that is asked for is measured on this many queries.
pub const RECALL_SAMPLE_ROWS: usize = 4096;
/// Clustering pays if a plain search would take at least this many times the work between two reports of progress.
const MIN_CLUSTERED_PIECES: f64 = 0.5;
/// Clusters can spare no work unless there are this many rows for each result.
const MIN_ROWS_PER_RESULT: usize = 64;

pub fn check_recall(params: &KnnParams) -> Result<()> {
    match params.recall.filter(|recall| !(*recall > 0.0 && *recall <= 1.0)) {
        Some(recall) => Err(Error::invalid("recall", format!("is {recall}, and must be above 0 and at most 1"))),
        None => Ok(()),
    }
}

/// Whether a search of these rows by this many queries is long enough to gain from clusters, and can use them.
pub fn suits_clusters(device: &Device, base: MatrixView, queries: usize, k: usize, metric: Metric) -> bool {
    let work = base.rows() as f64 * queries as f64 * base.dim().max(64) as f64;
    // The CPU goes by one thread's share of a piece, so that their number changes no result.
    let piece_work = device.hardware().work_per_piece / device.info().threads.unwrap_or(1);
    let is_large = work >= MIN_CLUSTERED_PIECES * piece_work as f64;
    let is_sparse = (1..=base.rows() / MIN_ROWS_PER_RESULT).contains(&k) && base.rows() <= MAX_GRAPH_ROWS;
    is_large && is_sparse && metric != Metric::Hamming
}

/// The recall that a sample with this many results must show, unless only an exact search would do.
pub fn aim_for(recall: f64, results: usize) -> Option<f64> {
    // The aim is two standard errors high. A query's misses go together, which about doubles their variance.
    let aim = recall + 2.0 * (2.0 * recall * (1.0 - recall) / results as f64).sqrt();
    (aim < 1.0).then_some(aim)
}

/// As [`crate::knn`], but it heeds [`KnnParams::recall`]. With no `queries`, the base is searched for itself.
///
/// Each part of the base is searched at that recall for its own `k` nearest rows. Those that stay after the merge are
/// the nearer ones, which are the least likely to be missed.
pub fn knn_at_recall(
    device: &Device,
    base: MatrixView,
    queries: Option<MatrixView>,
    k: usize,
    params: &KnnParams,
) -> Result<Neighbors> {
    check_recall(params)?;
    search_parts(device, base, queries, k, params, |part| {
        unless_out_of_memory(by_clusters(part))?.flatten().map_or_else(|| part.exactly(), Ok)
    })
}

/// The results for one part, unless an exact search is the better way to them.
fn by_clusters(part: PartSearch) -> Result<Option<Neighbors>> {
    let PartSearch { device, params, rows, queries, k, .. } = part;
    let chosen = Random::new(0).spread(RECALL_SAMPLE_ROWS, queries.rows());
    let is_suited = suits_clusters(device, rows, queries.rows(), k, params.metric);
    let Some(aim) = params.recall.filter(|_| is_suited).and_then(|recall| aim_for(recall, chosen.len() * k)) else {
        return Ok(None);
    };
    let own_row = |query: usize| {
        let row = query.checked_sub(part.first_row).filter(|row| part.excludes_self && *row < rows.rows());
        row.map_or(NO_SLOT, |row| row as u32)
    };
    let own_rows = Vec::from_iter(chosen.iter().map(|query| own_row(*query as usize)));
    let sampled = queries.gather(&chosen)?.view().on_device("queries", device)?;
    let packed = part.packed(None, chosen.len())?;
    let sample = RecallSample::new(own_rows, sampled, k, &packed, &SearchSettings::default())
        .map_err(|error| error.about("queries", |row| chosen[row] as usize))?;
    drop(packed);

    let resident = rows.on_device("base", device)?;
    let clusters = Clusters::new(&resident, None, params.metric, false, 0)?;
    let (settings, true) = clusters.settings_for(&sample, k, aim)? else { return Ok(None) };
    let settings = SearchSettings { scratch_limit: params.search.scratch_limit, ..settings };
    let ids = part.ids.map(|ids| device.upload(ids)).transpose()?;
    let left_out = part.excludes_self.then(|| device.upload(&Vec::from_iter((0..queries.rows()).map(own_row))));
    let request = Request { left_out: left_out.transpose()?, ..Request::new(&settings, queries.rows(), k) };
    search_to_host(&clusters.refined(ids.as_ref()), &request, queries, part.on_progress).map(Some)
}
