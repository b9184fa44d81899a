//! The self-join, which scores each pair of rows once, and the calls that find near-duplicates by it.

use std::cell::Cell;
use std::ops::ControlFlow;

use super::knn::part_rows;
use super::packed::PackedRows;
use super::radius::{FoundPairs, RadiusSearch, max_cost_of};
use super::search::queries_per_piece;
use crate::backend::ops_of;
use crate::base::{MAX_DIM, MAX_ROWS, Metric, Progress, Random, Reporter, Result, at_most};
use crate::data::{DeviceMatrix, MatrixView, Pairs};
use crate::device::Device;
use crate::ops::{MaxCosts, OwnRows, PairSink, Request, RowGroups, SearchSettings};
use crate::store::TileOrder;

/// A batch scores the pairs among its own rows twice, so it has at most one row in this many. It may have the second
/// number all the same, since fewer would leave tensor cores idle.
const BATCH_SHARE: usize = 32;
const MIN_BATCH_ROWS: usize = 3072;
/// Once the pairs take one part in this many of their room, their number is estimated from those of a few rows.
const EARLY_SHARE: usize = 32;
const ESTIMATING_ROWS: usize = 256;

/// The settings of [`pairs_within`], [`duplicate_groups`] and [`deduplicate`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct JoinParams {
    metric: Metric,
    search: SearchSettings,
    split: Option<usize>,
}

impl JoinParams {
    /// Everything else automatic.
    pub fn new(metric: Metric) -> Self {
        Self { metric, ..Self::default() }
    }

    /// As [`crate::SearchParams::scratch_limit`].
    pub fn scratch_limit(mut self, bytes: usize) -> Self {
        self.search.scratch_limit = Some(bytes);
        self
    }

    /// The most bytes that [`pairs_within`] may return, at 20 for each pair; 4 GiB by default.
    pub fn result_limit(mut self, bytes: usize) -> Self {
        self.search.result_limit = Some(bytes);
        self
    }

    /// Looks only at the pairs of one of the first `rows` and one of the others. Several devices can then share a join.
    #[cfg(feature = "unstable")]
    pub fn across(mut self, rows: usize) -> Self {
        self.split = Some(rows);
        self
    }

    /// Calls `callback` before the first piece of work and after each.
    pub fn progress(mut self, callback: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        self.search.progress = Reporter::new(callback);
        self
    }
}

/// A join of some rows with themselves.
#[derive(Clone, Copy)]
pub struct SelfJoin<'a> {
    pub device: &'a Device,
    pub rows: MatrixView<'a>,
    pub metric: Metric,
    pub settings: &'a SearchSettings,
    pub max_costs: MaxCosts<'a>,
    /// If present, the rows before this one meet only the others, and those meet only them.
    pub split: Option<usize>,
}

impl SelfJoin<'_> {
    /// Sends each pair within the radius to the sink, or with none, to `found`. Rows that do not fit on the device are
    /// held a part at a time, and the later rows stream past each part.
    ///
    /// `on_pass` is called often, and may end the join with an error.
    pub fn run(
        &self,
        sink: Option<PairSink>,
        found: &mut FoundPairs,
        on_pass: &dyn Fn(&FoundPairs) -> Result<()>,
    ) -> Result<()> {
        let rows = self.rows.rows();
        let all_pairs = self.split.map_or(rows * (rows + 1) / 2, |split| split * (rows - split));
        let scored = Cell::new(0);
        let report = || self.settings.progress.report(scored.get(), all_pairs);
        let on_pass = &|found: &FoundPairs| on_pass(found).and_then(|()| report());
        report()?;
        self.for_each_part(rows / 2, |first_row, part| {
            let own_rows = Some(OwnRows { first_row, skipped_group: None });
            let search = RadiusSearch { index: part, max_costs: self.max_costs, own_rows, sink, on_pass };
            let request = Request::new(self.settings, rows, 1);
            let batch_rows = (part.len / BATCH_SHARE).max(MIN_BATCH_ROWS);
            let batch_rows = batch_rows.min(search.most_queries(&request)).min(queries_per_piece(part, &request));
            let mut join = |first: usize, queries: DeviceMatrix| {
                let numbers = Vec::from_iter((first..first + queries.rows()).map(|row| row as u32));
                search.run(&request.part(0..queries.rows()), &queries, &numbers, found)?;
                let met = |row: &u32| (*row as usize + 1 - first_row).min(part.len);
                scored.set(scored.get() + numbers.iter().map(met).sum::<usize>());
                report()
            };
            if self.split.is_none() {
                let own = part.matrix.first.view();
                own.for_each_on_device("base", self.device, batch_rows, |first, piece| join(first_row + first, piece))?;
            }
            let end = self.split.unwrap_or(first_row + part.len);
            let later = self.rows.slice(end..rows)?;
            later.for_each_on_device("base", self.device, batch_rows, |first, piece| join(end + first, piece))
        })
    }

    /// Calls `body` with the number of each part's first row, and its rows as packed for this many queries.
    fn for_each_part(&self, queries: usize, mut body: impl FnMut(usize, &PackedRows) -> Result<()>) -> Result<()> {
        at_most("the dimension", self.rows.dim(), MAX_DIM)?;
        self.metric.check_element("base", self.rows.element_type())?;
        let held = self.rows.slice(0..self.split.unwrap_or(self.rows.rows()))?;
        let part_rows = part_rows(self.device, held, self.settings)?;
        held.pieces(part_rows).try_for_each(|(first_row, part)| {
            let packed = PackedRows::build(self.device, part, None, self.metric, queries, TileOrder::Kept);
            let packed = packed.map_err(|error| error.in_part_from(first_row))?;
            body(first_row, &packed).map_err(|error| error.about("base", |row| row))
        })
    }

    /// About how many pairs are within the radius.
    fn estimate_pairs(&self) -> Result<f64> {
        let queries = self.rows.slice(self.split.unwrap_or(0)..self.rows.rows())?;
        let chosen = Random::new(0).spread(ESTIMATING_ROWS, queries.rows());
        let sample = queries.gather(&chosen)?.view().on_device("base", self.device)?;
        let numbers = Vec::from_iter(0..chosen.len() as u32);
        let mut found = FoundPairs::counting(chosen.len());
        self.for_each_part(chosen.len(), |_, part| {
            let on_pass = &|_: &FoundPairs| Ok(());
            let search = RadiusSearch { index: part, max_costs: self.max_costs, own_rows: None, sink: None, on_pass };
            search.run(&Request::new(self.settings, chosen.len(), 1), &sample, &numbers, &mut found)
        })?;
        let per_query = found.total as f64 / chosen.len() as f64;
        // With no split, each pair is seen from both its rows, and a row nearly always finds itself.
        let own_pairs = if self.split.is_some() { per_query } else { (per_query - 1.0).max(0.0) / 2.0 };
        Ok(own_pairs * queries.rows() as f64)
    }
}

fn join_within<'a>(
    device: &'a Device,
    rows: MatrixView<'a>,
    radius: f32,
    params: &'a JoinParams,
) -> Result<SelfJoin<'a>> {
    at_most("the number of rows", rows.rows(), MAX_ROWS)?;
    let max_costs = MaxCosts::Common(max_cost_of(radius, params.metric)?);
    let split = params.split.map(|split| split.min(rows.rows()));
    Ok(SelfJoin { device, rows, metric: params.metric, settings: &params.search, max_costs, split })
}

/// Every pair of rows that are within `radius` of each other, exactly.
///
/// The radius is in the metric's units, and includes its edge. The rows need not fit on the device. A result past
/// [`JoinParams::result_limit`] is an error that gives its size.
///
/// ```
/// use nearwarp::{Device, JoinParams, Matrix, Metric, pairs_within};
///
/// let rows = Matrix::new(vec![0.0f32, 9.0, 1.0, 2.0], 1)?;
/// let pairs = pairs_within(&Device::auto()?, &rows, 1.0, &JoinParams::new(Metric::L2))?;
/// assert_eq!((pairs.first(), pairs.second()), (&[0, 2][..], &[2, 3][..]));
/// # Ok::<(), nearwarp::Error>(())
/// ```
pub fn pairs_within<'a>(
    device: &Device,
    rows: impl Into<MatrixView<'a>>,
    radius: f32,
    params: &JoinParams,
) -> Result<Pairs> {
    let join = join_within(device, rows.into(), radius, params)?;
    let mut found = FoundPairs::new(join.rows.rows(), params.search.result_limit, Pairs::PAIR_BYTES);
    let estimate = Cell::new(None);
    let refuse_too_many = |found: &FoundPairs| {
        if found.total <= found.room / EARLY_SHARE {
            return Ok(());
        }
        let is_first_check = estimate.get().is_none();
        let size = estimate.get().map_or_else(|| join.estimate_pairs(), Ok)?;
        estimate.set(Some(size));
        let check = |total: usize| match total > found.room {
            true => Err(found.refuse(&format!("about {:.1e} pairs", size.max(total as f64)))),
            false => Ok(()),
        };
        check(found.total)?;
        if is_first_check && size > found.room as f64 {
            // An estimate is no ground for refusing. Counting the pairs is, and it is far quicker than listing them.
            let settings = &SearchSettings { progress: Reporter::default(), ..join.settings.clone() };
            let counted = &mut FoundPairs::counting(join.rows.rows());
            SelfJoin { settings, ..join }.run(None, counted, &|counted| check(counted.total))?;
        }
        Ok(())
    };
    join.run(None, &mut found, &refuse_too_many)?;
    let pairs = found.into_sorted(|pair| (pair.id(), pair.query()));
    Ok(Pairs {
        first: pairs.iter().map(|pair| pair.id()).collect(),
        second: pairs.iter().map(|pair| pair.query().into()).collect(),
        distances: pairs.iter().map(|pair| pair.distance(params.metric)).collect(),
    })
}

/// What [`duplicate_groups`] and [`deduplicate`] give, from one join.
pub fn groups_and_keep<'a>(
    device: &Device,
    rows: impl Into<MatrixView<'a>>,
    radius: f32,
    params: &JoinParams,
) -> Result<(Vec<u64>, Vec<bool>)> {
    let join = join_within(device, rows.into(), radius, params)?;
    if params.search.result_limit.is_some() {
        tracing::warn!("`result_limit` is ignored, since no pairs are stored");
    }
    let groups = RowGroups::new(device, join.rows.rows())?;
    join.run(Some(PairSink::Group(&groups)), &mut FoundPairs::counting(0), &|_| Ok(()))?;
    let roots = device.blocking(|work| ops_of(device).find_sets(&groups.parents, None, work))?;
    let keep = device.read(&groups.has_earlier)?.into_iter().map(|has_earlier| has_earlier == 0);
    Ok((roots.into_iter().map(u64::from).collect(), keep.collect()))
}

/// For each row, the least row that a chain of pairs within `radius` connects it to. No pairs are stored, so a group
/// may have any size. The rest is as in [`pairs_within`].
///
/// ```
/// use nearwarp::{Device, JoinParams, Matrix, Metric, duplicate_groups};
///
/// let rows = Matrix::new(vec![0.0f32, 9.0, 2.0, 1.0], 1)?;
/// assert_eq!(duplicate_groups(&Device::auto()?, &rows, 1.0, &JoinParams::new(Metric::L2))?, [0, 1, 0, 0]);
/// # Ok::<(), nearwarp::Error>(())
/// ```
pub fn duplicate_groups<'a>(
    device: &Device,
    rows: impl Into<MatrixView<'a>>,
    radius: f32,
    params: &JoinParams,
) -> Result<Vec<u64>> {
    groups_and_keep(device, rows, radius, params).map(|(groups, _)| groups)
}

/// For each row, whether to keep it: true unless an earlier row is within `radius`. No two rows that are kept are
/// within the radius of each other. The rest is as in [`duplicate_groups`].
///
/// ```
/// use nearwarp::{Device, JoinParams, Matrix, Metric, deduplicate};
///
/// let rows = Matrix::new(vec![0.0f32, 9.0, 2.0, 1.0], 1)?;
/// assert_eq!(deduplicate(&Device::auto()?, &rows, 1.0, &JoinParams::new(Metric::L2))?, [true, true, true, false]);
/// # Ok::<(), nearwarp::Error>(())
/// ```
pub fn deduplicate<'a>(
    device: &Device,
    rows: impl Into<MatrixView<'a>>,
    radius: f32,
    params: &JoinParams,
) -> Result<Vec<bool>> {
    groups_and_keep(device, rows, radius, params).map(|(_, keep)| keep)
}
