//! Finding the effort that reaches a recall, by searching for a sample of queries whose true neighbours are known.

use std::cell::OnceCell;
use std::sync::Mutex;
use std::thread::{self, ThreadId};
use std::time::Duration;

use super::calibration::{Calibration, Calibrations, Effort};
use super::guarded::Snapshot;
use super::recall_sample::{MAX_SAMPLE_QUERIES, Sample};
use super::state::IndexState;
use crate::backend::ops_of;
use crate::base::{Error, IndexKind, KeptRows, Random, Result, SearchAlgo, lock};
use crate::data::{DeviceMatrix, Matrix, MatrixView};
use crate::ops::SearchSettings;

/// The sample cannot tell a higher recall from 1, so an index that keeps its rows then searches them all.
const MAX_MEASURED_RECALL: f64 = 0.999;
/// Among ties and copies, a walk's recall can stay just under a target however long it is. A shortfall is taken if it saves
/// half of the steps. It is at most this much, and at most the second number's share of what the target may miss.
const MAX_SHORTFALL: f64 = 0.004;
const MAX_SHORTFALL_SHARE: f64 = 0.4;
/// A sample that is off by this many standard errors must still leave other queries within [`MAX_MISS`] of the recall.
const RARE_ERRORS: f64 = 3.0;
const MAX_MISS: f64 = 0.01;
/// What `tune` measures, unless it is given a recall.
const USUAL_RECALLS: [f64; 3] = [0.9, 0.95, 0.99];
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Tells whether an effort reaches the recall that is wanted.
pub type IsEnough<'a> = dyn Fn(Effort) -> Result<bool> + 'a;

/// Refuses a recall that is no share, or that comes with a setting which it would have to choose itself.
fn check_recall(recall: f64, settings: &SearchSettings) -> Result<()> {
    if !(recall > 0.0 && recall <= 1.0) {
        return Err(Error::invalid("recall", format!("is {recall}, and must be above 0 and at most 1")));
    }
    let walk = &settings.walk;
    let efforts = [
        ("n_probes", settings.n_probes.is_some()),
        ("refine_ratio", settings.refine_ratio.is_some()),
        ("itopk_size", walk.itopk_size.is_some()),
        ("search_width", walk.search_width.is_some()),
        ("min_iterations", walk.min_iterations > 0),
        ("max_iterations", walk.max_iterations.is_some()),
        ("algo", walk.algo.is_some()),
        ("start_nodes", settings.start_nodes.is_some()),
    ];
    match efforts.into_iter().find(|(_, is_set)| *is_set) {
        Some((name, _)) => Err(Error::invalid("recall", format!("chooses the effort, so `{name}` cannot be set too"))),
        None => Ok(()),
    }
}

/// By how much a sample with this standard error must pass a recall. That error is large if the queries are few, or if
/// each finds all its neighbours or none, as it does among copies.
fn margin(error: f64) -> f64 {
    error.max(RARE_ERRORS * error - MAX_MISS)
}

impl Snapshot<dyn IndexState> {
    /// Replaces any recall in the settings with the effort that reaches it. The first call for a recall and a k measures
    /// that, and calls `poll` often meanwhile.
    pub fn choose_effort(&self, settings: &mut SearchSettings, k: usize, poll: &dyn Fn() -> Result<()>) -> Result<()> {
        let Some(recall) = settings.recall.take() else { return Ok(()) };
        check_recall(recall, settings)?;
        if self.state.info().kind == IndexKind::Flat || k == 0 || self.state.rows().len == 0 {
            return Ok(());
        }
        let calibration = self.calibration_for(k, recall, poll)?;
        let effort = calibration.effort.ok_or_else(|| {
            let problem = format!(
                "is {recall}, and these codes reach about {:.3} at k = {k}, which is not safely above it: build the \
                 index with `keep_rows`, or with longer codes",
                calibration.measured
            );
            Error::invalid("recall", problem)
        })?;
        effort.apply(k, settings);
        settings.is_tuned = calibration.is_tuned;
        Ok(())
    }

    /// Callers that want the same calibration at once wait for the first, and do not each measure it.
    fn calibration_for(&self, k: usize, recall: f64, poll: &dyn Fn() -> Result<()>) -> Result<Calibration> {
        let calibrations = &self.meta.calibrations;
        let own = thread::current().id();
        let _turn = loop {
            if let Some(known) = calibrations.find(k, recall, self.state.rows().device) {
                return Ok(known);
            }
            // A progress callback may search the index that it reports on, and must not wait for its own caller.
            if *lock(&calibrations.measurer).get_or_insert(own) == own {
                break Turn(&calibrations.measurer);
            }
            thread::sleep(POLL_INTERVAL);
            poll()?;
        };
        let measured = Trials::new(&self.state, calibrations, k, poll).calibrate(recall)?;
        calibrations.add(measured);
        Ok(measured)
    }

    /// The calibrations of an index that is tuned to some queries, or with none, to its own rows.
    pub fn tuned(&self, queries: Option<MatrixView>, k: usize, settings: &SearchSettings) -> Result<Calibrations> {
        settings.recall.map(|recall| check_recall(recall, settings)).transpose()?;
        if k == 0 {
            return Err(Error::invalid("k", "must be at least 1"));
        }
        let queries = queries.map(|queries| self.tuning_sample(queries)).transpose()?;
        let recalls = settings.recall.as_ref().map_or(&USUAL_RECALLS[..], std::slice::from_ref);
        let known = self.meta.calibrations.all().into_iter().map(|known| (known.k, known.recall));
        let wanted = Vec::from_iter(known.chain(recalls.iter().map(|recall| (k, *recall))));
        self.calibrated(Calibrations::on(queries), wanted, &|| settings.progress.report(0, 1))
    }

    fn tuning_sample(&self, queries: MatrixView) -> Result<Matrix> {
        let rows = self.state.rows();
        queries.check_dim("queries", "the base", rows.dim)?;
        rows.metric.check_element("queries", queries.element_type())?;
        if queries.rows() == 0 {
            return Err(Error::invalid("queries", "there are none to tune to"));
        }
        let chosen = Random::new(0).spread(MAX_SAMPLE_QUERIES, queries.rows());
        let sample = queries.gather_to_host(&chosen)?;
        let checked = ops_of(rows.device).check_values("queries", &DeviceMatrix::new(rows.device, &sample)?, None);
        checked.map_err(|error| error.about("queries", |row| chosen[row] as usize))?;
        Ok(sample)
    }

    /// The same calibrations, measured on the rows as they are now. If that fails, as it may for want of memory, there are
    /// none. The change that has outdated them still holds, and searches measure them again.
    pub fn renewed_calibrations(&self) -> Calibrations {
        let old = &self.meta.calibrations;
        let fresh = || Calibrations::on(old.queries.clone());
        let wanted = Vec::from_iter(old.all().into_iter().map(|known| (known.k, known.recall)));
        self.calibrated(fresh(), wanted, &|| Ok(())).unwrap_or_else(|_| fresh())
    }

    /// Adds a calibration for each k and recall.
    fn calibrated(
        &self,
        calibrations: Calibrations,
        mut wanted: Vec<(usize, f64)>,
        poll: &dyn Fn() -> Result<()>,
    ) -> Result<Calibrations> {
        wanted.sort_by(|a, b| a.partial_cmp(b).expect("a recall is a number"));
        wanted.dedup();
        wanted.retain(|_| self.state.rows().len > 0);
        for same_k in wanted.chunk_by(|a, b| a.0 == b.0) {
            let trials = Trials::new(&self.state, &calibrations, same_k[0].0, poll);
            same_k.iter().try_for_each(|(_, recall)| trials.calibrate(*recall).map(|new| calibrations.add(new)))?;
        }
        Ok(calibrations)
    }
}

/// A thread's turn to measure a calibration.
struct Turn<'a>(&'a Mutex<Option<ThreadId>>);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *lock(self.0) = None;
    }
}

/// Searches of one index for `k` results, with different efforts.
struct Trials<'a> {
    index: &'a dyn IndexState,
    queries: Option<&'a Matrix>,
    k: usize,
    poll: &'a dyn Fn() -> Result<()>,
    /// This is made by the first search.
    sample: OnceCell<Sample>,
}

impl<'a> Trials<'a> {
    fn new(index: &'a dyn IndexState, on: &'a Calibrations, k: usize, poll: &'a dyn Fn() -> Result<()>) -> Self {
        Self { index, queries: on.queries.as_ref(), k, poll, sample: OnceCell::new() }
    }

    fn calibrate(&self, recall: f64) -> Result<Calibration> {
        let has_rows = self.index.store().format.kept != KeptRows::None;
        let wants_all_rows = self.k.saturating_add(1) >= self.index.rows().len;
        let most = self.index.most_effort();
        let effort = match wants_all_rows || has_rows && recall > MAX_MEASURED_RECALL {
            true => Some(most),
            false => self.least_effort(recall)?,
        };
        let is_exact = effort == Some(most) && (has_rows || wants_all_rows);
        let measured = if is_exact { 1.0 } else { self.measure(effort.unwrap_or(most))?[0] };
        Ok(Calibration { k: self.k, recall, measured, is_tuned: self.queries.is_some(), effort })
    }

    fn least_effort(&self, recall: f64) -> Result<Option<Effort>> {
        // The sample must pass the recall by a margin, so that other queries seldom fall short. A walk needs none on the
        // index's own rows. They are harder than new queries, since each one's own node is left out.
        let is_enough = |effort: Effort| {
            let [mean, error] = self.measure(effort)?;
            let is_harder = self.queries.is_none() && matches!(effort, Effort::Walk { .. });
            Ok(if is_harder { mean } else { mean - margin(error) } >= recall)
        };
        let shortfall = MAX_SHORTFALL.min(MAX_SHORTFALL_SHARE * (1.0 - recall));
        let is_nearly_enough = |effort: Effort| self.measure(effort).map(|[mean, _]| mean >= recall - shortfall);
        let enough = self.index.least_effort(self.k, &is_enough)?;
        let may_be_plateau = match enough {
            Some(Effort::Walk { steps, is_on_cpu }) => {
                steps > 2 * self.k && is_nearly_enough(Effort::Walk { steps: steps / 2, is_on_cpu })?
            }
            other => other == Some(Effort::Scan),
        };
        if may_be_plateau { self.index.least_effort(self.k, &is_nearly_enough) } else { Ok(enough) }
    }

    /// The sample's mean recall with some effort, and the standard error of that.
    fn measure(&self, effort: Effort) -> Result<[f64; 2]> {
        if self.sample.get().is_none() {
            _ = self.sample.set(Sample::take(self.index, self.queries, self.k, self.poll)?);
        }
        let Sample { known: sample, stand_in } = self.sample.get().expect("it was just set");
        let mut settings = SearchSettings::default();
        effort.apply(self.k + 1, &mut settings);
        // A walk is measured even where this batch would be scanned, since a batch of another size may not be.
        settings.walk.algo.get_or_insert(SearchAlgo::SingleCta);
        let index = stand_in.as_deref().unwrap_or(self.index);
        let found = index.search(&sample.request(&settings, self.k), sample.queries().view(), &|_| (self.poll)())?;
        let shares =
            Vec::from_iter(sample.hits(&found, self.k, stand_in.is_some()).map(|hits| hits as f64 / self.k as f64));
        let count = shares.len() as f64;
        let mean = shares.iter().sum::<f64>() / count;
        let variance = shares.iter().map(|share| (share - mean).powi(2)).sum::<f64>() / count;
        Ok([mean, (variance / count).sqrt()])
    }
}
