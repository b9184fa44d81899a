//! What an index has measured about its own recall, and keeps in its file.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;

use crate::base::{MAX_K, MAX_ROWS, Result, SearchAlgo, lock};
use crate::data::Matrix;
use crate::device::Device;
use crate::io::index_file::{Reader, Writer, corrupt};
use crate::ops::SearchSettings;

/// An index keeps this many calibrations, and then forgets the oldest.
const MAX_KEPT: usize = 64;
/// They are measured again once one row in this many has changed.
const RENEWED_SHARE: usize = 8;
const WORDS: usize = 6;

/// How far a search goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effort {
    /// Every row is searched.
    Scan,
    /// This many lists are probed, and this many estimates are re-ranked.
    Probe { lists: usize, reranked: usize },
    /// A walk expands this many nodes, and its beam holds as many. The CPU walks in another way than a GPU does, so the
    /// same steps give it another recall.
    Walk { steps: usize, is_on_cpu: bool },
}

impl Effort {
    /// Makes the settings those of this effort, for a search for `k` results.
    pub fn apply(self, k: usize, settings: &mut SearchSettings) {
        settings.has_own_effort = true;
        match self {
            Self::Scan => settings.walk.algo = Some(SearchAlgo::Scan),
            Self::Probe { lists, reranked } => {
                settings.n_probes = Some(lists);
                settings.refine_ratio = Some((reranked as f64 / k as f64).max(1.0));
            }
            Self::Walk { steps, .. } => {
                settings.walk.itopk_size = Some(steps.max(k));
                // A filter widens the beam, and the walk must then be free to go further.
                settings.walk.max_iterations = (!settings.is_filtered()).then_some(steps);
            }
        }
    }
}

/// The settings that an index has found for one recall and one k. It prints as one line.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Calibration {
    /// The number of results.
    pub k: usize,
    /// The recall that was asked for.
    pub recall: f64,
    /// The recall that the settings gave the sample. If it is too low, it is the best that the index's codes can give.
    pub measured: f64,
    /// Whether the sample was the queries that `tune` was given, and not the index's own rows.
    pub is_tuned: bool,
    /// This is absent if no effort reaches the recall.
    pub(super) effort: Option<Effort>,
}

impl Calibration {
    /// Whether the index can reach the recall.
    pub fn is_reached(&self) -> bool {
        self.effort.is_some()
    }

    /// The name and the value of each setting that reaches it. An exact search of every row has none.
    pub fn settings(&self) -> Vec<(&'static str, f64)> {
        let mut settings = SearchSettings::default();
        self.effort.inspect(|effort| effort.apply(self.k, &mut settings));
        let count = |count: Option<usize>| count.map(|count| count as f64);
        let all = [
            ("n_probes", count(settings.n_probes)),
            ("refine_ratio", settings.refine_ratio.filter(|ratio| *ratio > 1.0)),
            ("itopk_size", count(settings.walk.itopk_size)),
            ("max_iterations", count(settings.walk.max_iterations)),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    fn words(&self) -> [u64; WORDS] {
        let [method, first, second] = match self.effort {
            None => [0, 0, 0],
            Some(Effort::Scan) => [1, 0, 0],
            Some(Effort::Probe { lists, reranked }) => [2, lists, reranked],
            Some(Effort::Walk { steps, is_on_cpu }) => [3, steps, is_on_cpu.into()],
        }
        .map(|word| word as u64);
        [self.k as u64, self.recall.to_bits(), self.measured.to_bits(), method, first, second]
    }

    fn of_words([k, recall, measured, method, first, second]: [u64; WORDS], is_tuned: bool) -> Option<Self> {
        let [k, first, second] = [k, first, second].map(|word| word as usize);
        let [recall, measured] = [recall, measured].map(f64::from_bits);
        let effort = match (method, first) {
            (0, 0) => None,
            (1, 0) => Some(Effort::Scan),
            (2, 1..=MAX_ROWS) => Some(Effort::Probe { lists: first, reranked: second }),
            (3, 1..=MAX_K) => Some(Effort::Walk { steps: first, is_on_cpu: second == 1 }),
            _ => return None,
        };
        let is_valid = (1..=MAX_K).contains(&k) && [recall, measured].iter().all(|share| (0.0..=1.0).contains(share));
        is_valid.then_some(Self { k, recall, measured, is_tuned, effort })
    }
}

impl fmt::Display for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = Vec::from_iter(self.settings().iter().map(|(name, value)| format!("{name} {}", *value as f32)));
        let way = match (self.is_reached(), settings.is_empty()) {
            (false, _) => "out of reach; at best".into(),
            (true, true) => "an exact search, which gives".into(),
            (true, false) => format!("{}, which gave", settings.join(" and ")),
        };
        let sample = if self.is_tuned { "the tuning queries" } else { "the index's rows" };
        write!(f, "recall {} at k = {}: {way} {:.3} on {sample}", self.recall, self.k, self.measured)
    }
}

/// The calibrations of one version of an index. Versions share them until the rows have changed too much.
#[derive(Clone, Default)]
pub struct Calibrations {
    /// The user's own queries, if the index was tuned to any.
    pub queries: Option<Matrix>,
    /// How many rows have come or gone since the first of them could have been measured.
    changed: usize,
    known: Arc<Mutex<Vec<Calibration>>>,
    /// The thread that is measuring one for a search.
    pub(super) measurer: Arc<Mutex<Option<ThreadId>>>,
}

impl Calibrations {
    pub fn on(queries: Option<Matrix>) -> Self {
        Self { queries, ..Self::default() }
    }

    pub fn all(&self) -> Vec<Calibration> {
        lock(&self.known).clone()
    }

    /// The one for a k and a recall, if it holds on this device.
    pub fn find(&self, k: usize, recall: f64, device: &Device) -> Option<Calibration> {
        let known = lock(&self.known).iter().find(|known| known.k == k && known.recall == recall).copied();
        known.filter(
            |known| !matches!(known.effort, Some(Effort::Walk { is_on_cpu, .. }) if is_on_cpu != device.is_cpu()),
        )
    }

    pub fn add(&self, new: Calibration) {
        let mut known = lock(&self.known);
        known.retain(|old| (old.k, old.recall) != (new.k, new.recall));
        if known.len() >= MAX_KEPT {
            known.remove(0);
        }
        known.push(new);
    }

    pub fn note_change(&mut self, rows: usize) {
        self.changed = self.changed.saturating_add(rows);
    }

    /// Notes that the index is arranged anew, so that nothing that was measured holds.
    pub fn outdate(&mut self) {
        self.changed = usize::MAX;
    }

    pub fn are_outdated(&self, len: usize) -> bool {
        self.changed > len / RENEWED_SHARE
    }

    /// `has_rows` says whether the index keeps its rows.
    pub fn write(&self, has_rows: bool, out: &mut Writer) -> Result<()> {
        let known = self.all();
        let queries = self.queries.as_ref().map_or(0, Matrix::rows);
        out.section(b"CALI", &[known.len(), queries, self.changed, has_rows.into()].map(|word| word as u64))?;
        out.section(b"EFFT", &Vec::from_iter(known.iter().flat_map(Calibration::words)))?;
        out.section(b"QUER", &self.queries.as_ref().map(Matrix::to_f32_vec).unwrap_or_default())
    }

    /// What was measured with the rows does not hold for an index that is opened without them, and is left out.
    pub fn read(has_rows: bool, dim: usize, input: &mut Reader) -> Result<Self> {
        let [count, queries, changed, had_rows] = input.words(b"CALI")?;
        let words = input.values::<u64>(b"EFFT", count.saturating_mul(WORDS))?;
        let known = words.as_chunks().0.iter().map(|words| Calibration::of_words(*words, queries > 0));
        let known = known.collect::<Option<Vec<_>>>().ok_or_else(|| corrupt("section EFFT holds no calibration"))?;
        let values = input.finite(b"QUER", queries.saturating_mul(dim))?;
        let read = Self { changed, ..Self::on((queries > 0).then(|| Matrix::new(values, dim)).transpose()?) };
        known.into_iter().filter(|_| had_rows == usize::from(has_rows)).for_each(|calibration| read.add(calibration));
        Ok(read)
    }
}
