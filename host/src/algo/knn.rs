//! Exact search with no index to keep, over a base of any size.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::packed::PackedRows;
use super::search::{OnProgress, search_to_device, search_to_host};
use crate::base::{MAX_DIM, MAX_ROWS, Metric, Progress, Reporter, Result, at_most, check_ids};
use crate::data::{DeviceMatrix, DeviceNeighbors, MatrixView, Neighbors};
use crate::device::Device;
use crate::ops::{Request, SearchSettings};
use crate::store::{TileOrder, Tiles};

/// A base is cut into this many parts if that hides the search behind the copy.
const OVERLAPPED_PARTS: usize = 6;

/// The settings of [`knn`] and [`knn_graph`](crate::knn_graph).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KnnParams {
    pub(crate) metric: Metric,
    pub(crate) exclude_self: Option<bool>,
    pub(crate) recall: Option<f64>,
    pub(crate) ids: Option<Arc<[u64]>>,
    pub(crate) search: SearchSettings,
}

impl KnnParams {
    /// Everything else automatic.
    pub fn new(metric: Metric) -> Self {
        Self { metric, ..Self::default() }
    }

    /// Whether query `i` is kept from finding row `i`. Unless set, it is in a graph and is not in [`knn`].
    pub fn exclude_self(mut self, exclude: bool) -> Self {
        self.exclude_self = Some(exclude);
        self
    }

    /// Lets [`knn_graph`](crate::knn_graph) miss neighbours, as long as it finds this share of them on average. It is
    /// above 0, and at most 1. Distances stay exact.
    pub fn recall(mut self, recall: f64) -> Self {
        self.recall = Some(recall);
        self
    }

    fn warn_of_recall(&self) {
        if self.recall.is_some() {
            tracing::warn!("`recall` is ignored, since `knn` is always exact");
        }
    }

    /// A distinct id for each row of the base, in place of its number. Ties go by these.
    #[cfg(feature = "unstable")]
    pub fn ids(mut self, ids: impl Into<Arc<[u64]>>) -> Self {
        self.ids = Some(ids.into());
        self
    }

    /// As [`crate::SearchParams::scratch_limit`].
    pub fn scratch_limit(mut self, bytes: usize) -> Self {
        self.search.scratch_limit = Some(bytes);
        self
    }

    /// Calls `callback` before the first piece of work and after each.
    pub fn progress(mut self, callback: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        self.search.progress = Reporter::new(callback);
        self
    }
}

/// The `k` nearest rows of `base` to each query, exactly. Ids are row numbers.
///
/// A large base in host memory is searched in parts, each copied while the one before is searched, so it need not fit
/// on the device. The results are the same.
///
/// ```
/// use nearwarp::{Device, KnnParams, Matrix, Metric, knn};
///
/// let base = Matrix::new(vec![0.0f32, 5.0, 9.0], 1)?;
/// let queries = Matrix::new(vec![8.0f32], 1)?;
/// let found = knn(&Device::auto()?, &base, &queries, 2, &KnnParams::new(Metric::L2))?;
/// assert_eq!((found.ids(), found.distances()), (&[2, 1][..], &[1.0, 9.0][..]));
/// # Ok::<(), nearwarp::Error>(())
/// ```
pub fn knn<'a, 'b>(
    device: &Device,
    base: impl Into<MatrixView<'a>>,
    queries: impl Into<MatrixView<'b>>,
    k: usize,
    params: &KnnParams,
) -> Result<Neighbors> {
    params.warn_of_recall();
    search_parts(device, base.into(), Some(queries.into()), k, params, |part| part.exactly())
}

/// [`knn`], with the results left on the device.
pub fn knn_on_device<'a, 'b>(
    device: &Device,
    base: impl Into<MatrixView<'a>>,
    queries: impl Into<MatrixView<'b>>,
    k: usize,
    params: &KnnParams,
) -> Result<DeviceNeighbors> {
    let base = base.into();
    let queries = queries.into();
    params.warn_of_recall();
    if part_rows(device, base, &params.search)? < base.rows() {
        let found = search_parts(device, base, Some(queries), k, params, |part| part.exactly())?;
        return DeviceNeighbors::upload(device, &found);
    }
    let own_row = params.exclude_self.unwrap_or(false).then_some(0);
    let request = Request { own_row, ..Request::new(&params.search, queries.rows(), k) };
    params.ids.as_deref().map(|ids| check_ids(ids, base.rows())).transpose()?;
    let rows =
        PackedRows::build(device, base, params.ids.as_deref(), params.metric, queries.rows(), TileOrder::Scattered)?;
    search_to_device(&rows, &request, queries, &|done| params.search.progress.report(done, queries.rows()))
}

/// The search of one part of a base for all the queries.
#[derive(Clone, Copy)]
pub struct PartSearch<'a> {
    pub device: &'a Device,
    pub params: &'a KnnParams,
    pub rows: MatrixView<'a>,
    /// If this is absent, the results are the numbers of rows within the part.
    pub ids: Option<&'a [u64]>,
    pub queries: MatrixView<'a>,
    pub k: usize,
    /// The number of the part's first row, and whether query `q` is kept from finding row `q` of the base.
    pub first_row: usize,
    pub excludes_self: bool,
    pub on_progress: OnProgress<'a>,
}

impl PartSearch<'_> {
    /// The part's rows, as packed for this many queries.
    pub fn packed(&self, ids: Option<&[u64]>, queries: usize) -> Result<PackedRows> {
        PackedRows::build(self.device, self.rows, ids, self.params.metric, queries, TileOrder::Scattered)
            .map_err(|error| error.in_part_from(self.first_row))
    }

    pub fn exactly(self) -> Result<Neighbors> {
        let own_row = self.excludes_self.then_some(-(self.first_row as i64));
        let request = Request { own_row, ..Request::new(&self.params.search, self.queries.rows(), self.k) };
        search_to_host(&self.packed(self.ids, self.queries.rows())?, &request, self.queries, self.on_progress)
    }
}

/// Searches the base in as many parts as it takes to fit on the device, and merges what `search_part` finds in each.
/// With no `queries`, the base is searched for itself.
pub fn search_parts(
    device: &Device,
    base: MatrixView,
    queries: Option<MatrixView>,
    k: usize,
    params: &KnnParams,
    search_part: impl Fn(PartSearch) -> Result<Neighbors>,
) -> Result<Neighbors> {
    let excludes_self = params.exclude_self.unwrap_or(queries.is_none());
    at_most("the dimension", base.dim(), MAX_DIM)?;
    let asked = queries.unwrap_or(base);
    asked.check_dim("queries", "the base", base.dim())?;
    params.ids.as_deref().map(|ids| check_ids(ids, base.rows())).transpose()?;
    let mut part_rows = part_rows(device, base, &params.search)?;
    let mut resident_queries = None;
    if queries.is_some() && is_worth_overlapping(base, asked, k) {
        part_rows = part_rows.min(base.rows().div_ceil(OVERLAPPED_PARTS));
        resident_queries = Some(asked.on_device("queries", device)?);
    }
    let asked = resident_queries.as_ref().map_or(asked, DeviceMatrix::view);
    let parts = base.rows().div_ceil(part_rows).max(1);
    let search = |first_row: usize, rows: MatrixView, queries: MatrixView| {
        let ids = params.ids.as_ref().map(|ids| &ids[first_row..first_row + rows.rows()]);
        let earlier = first_row / part_rows * queries.rows();
        let on_progress = &|done| params.search.progress.report(earlier + done, parts * queries.rows());
        search_part(PartSearch { device, params, rows, ids, queries, k, first_row, excludes_self, on_progress })
    };
    if parts == 1 {
        let resident = base.on_device("base", device)?;
        return search(0, resident.view(), queries.unwrap_or(resident.view()));
    }

    let largest_first = params.metric.largest_first();
    let mut best = Neighbors::missing(asked.rows(), k, largest_first)?;
    base.for_each_on_device("base", device, part_rows, |first, part| {
        let mut found = search(first, part.view(), asked)?;
        if params.ids.is_none() {
            found.map_ids(|row| first as u64 + row);
        }
        best.merge(&found, largest_first);
        Ok(())
    })?;
    Ok(best)
}

/// Whether to cut a base into parts only so that it is searched while it is copied. Each part has to find and to merge
/// its own results, so that pays when they are few and the copy is long.
fn is_worth_overlapping(base: MatrixView, queries: MatrixView, k: usize) -> bool {
    const MIN_BASE_BYTES: usize = 256 << 20;
    const BASE_BYTES_PER_RESULT: usize = 4096;
    let bytes = base.rows() * base.row_bytes();
    let is_long = bytes >= MIN_BASE_BYTES.max(queries.rows().saturating_mul(k).saturating_mul(BASE_BYTES_PER_RESULT));
    base.is_on_host() && is_long && queries.rows() * queries.row_bytes() <= bytes / (2 * OVERLAPPED_PARTS)
}

/// How many rows of the base to hold at a time.
pub(super) fn part_rows(device: &Device, base: MatrixView, settings: &SearchSettings) -> Result<usize> {
    // The scratch may be held twice, by the copying stream and the searching one, and a piece of queries and results
    // takes as much again.
    let reserved = 3 * device.hardware().scratch_limit(settings.scratch_limit);
    let available = device.available_memory()?;
    let room = available.saturating_sub(reserved).max(available / 4) / 10 * 9;
    let copy = if base.is_on_host() { base.dim() * base.element_type().size() } else { 0 };
    let extra = Tiles::bytes_per_row(base.dim());
    // Rows with gaps between them, as in an `.fvecs` file, are briefly on the device twice.
    let fits_whole = base.rows() <= MAX_ROWS && base.rows() * (copy + copy.max(extra)) <= room;
    Ok(if fits_whole { base.rows() } else { room / (3 * copy + extra) }.clamp(1, MAX_ROWS))
}
