//! Approximate searches: their recall, and their time at a given recall. The recall that goes with a time is always
//! that of the timed calls' own output.

use anyhow::{Result, ensure};
use nearwarp::{DeviceNeighbors, Index, MatrixView, Neighbors, SearchParams};
use rayon::prelude::*;
use serde_json::json;

use crate::Bench;
use crate::data::Set;
use crate::timing::{Measurement, percentile, timed};

/// How many true neighbours a search is scored on, unless it says otherwise.
pub const TRUE_K: usize = 10;
/// The recall at which small batches are timed.
pub const SMALL_BATCH_RECALL: f64 = 0.95;
/// Small batches are timed over at least this many queries, and at least this many calls.
const MIN_QUERIES: usize = 1000;
const MIN_CALLS: usize = 9;
/// A curve ends with its first point of this recall.
const LAST_RECALL: f64 = 0.995;

/// The true neighbours of each query, nearest first.
#[derive(Clone, Copy)]
pub struct Truth<'a> {
    pub ids: &'a [u64],
    /// The length of a query's row of ids.
    pub columns: usize,
    /// How many of them a search is scored on.
    pub scored: usize,
}

impl<'a> Truth<'a> {
    pub fn of(set: &'a Set) -> Self {
        Self { ids: &set.truth.ids, columns: set.truth.columns, scored: TRUE_K }
    }

    /// The recall of the results for the queries from `first_query` on.
    pub fn recall(&self, found: &Neighbors, first_query: usize) -> f64 {
        let hits = |row: usize| {
            let true_ids = &self.ids[(first_query + row) * self.columns..][..self.scored];
            true_ids.iter().filter(|id| found.row(row).any(|(own, _)| own == **id)).count()
        };
        let all_hits: usize = (0..found.rows()).into_par_iter().with_min_len(256).map(hits).sum();
        all_hits as f64 / (found.rows() * self.scored) as f64
    }
}

/// Holds a sample of the queries to the recall that all of them reach. A small sample may stray further.
pub fn check_sample(recall: f64, queries: usize) -> Result<()> {
    let tolerance = 0.5 / (queries as f64).sqrt();
    ensure!(recall >= SMALL_BATCH_RECALL - tolerance, "the {queries} timed queries have recall {recall:.3}");
    Ok(())
}

/// One timed search of all the queries.
pub struct Point {
    pub milliseconds: f64,
    pub recall: f64,
    /// How many queries the first pass left to the f32 scan.
    pub left_to_scan: usize,
}

/// Searches of one index whose effort one setting governs.
#[derive(Clone, Copy)]
pub struct Curve<'a> {
    pub index: &'a Index,
    pub queries: MatrixView<'a>,
    pub truth: Truth<'a>,
    pub k: usize,
    /// The greatest setting. The least is 1.
    pub max_setting: usize,
    pub params: &'a dyn Fn(usize) -> SearchParams,
}

impl<'a> Curve<'a> {
    pub fn new(index: &'a Index, set: &'a Set, max_setting: usize, params: &'a dyn Fn(usize) -> SearchParams) -> Self {
        Self { index, queries: set.queries.view(), truth: Truth::of(set), k: TRUE_K, max_setting, params }
    }

    pub fn recall(&self, params: &SearchParams) -> Result<f64> {
        Ok(self.truth.recall(&self.index.search(self.queries, self.k, params)?, 0))
    }

    /// Times all the queries as one batch.
    pub fn time(&self, bench: &Bench, params: &SearchParams) -> Result<Point> {
        let stream = bench.device.stream()?;
        let mut output = DeviceNeighbors::new(&bench.device, self.queries.rows(), self.k)?;
        let search = || self.index.search_into(self.queries, self.k, params, &mut output, &stream);
        let milliseconds = bench.time(&stream, search)?;
        output.status(&stream)?;
        let recall = self.truth.recall(&output.to_host(&stream)?, 0);
        Ok(Point { milliseconds, recall, left_to_scan: output.queries_left_to_scan(&stream)? })
    }

    /// The least setting that reaches a recall.
    pub fn setting_for(&self, target: f64) -> Result<usize> {
        let reaches = |setting| anyhow::Ok(self.recall(&(self.params)(setting))? >= target);
        let mut short = 0;
        let mut enough = 1;
        while !reaches(enough)? {
            ensure!(enough < self.max_setting, "no setting up to {enough} reaches recall {target}");
            short = enough;
            enough = self.max_setting.min(2 * enough);
        }
        while enough - short > 1 {
            let middle = short.midpoint(enough);
            if reaches(middle)? {
                enough = middle;
            } else {
                short = middle;
            }
        }
        Ok(enough)
    }

    /// Interpolates between the two settings around the target: log time against log(1 - recall).
    pub fn time_at(&self, bench: &Bench, target: f64) -> Result<Measurement> {
        let setting = self.setting_for(target)?;
        let above = self.time(bench, &(self.params)(setting))?;
        ensure!(above.recall >= target, "the timed search has recall {:.4}", above.recall);
        let mut milliseconds = above.milliseconds;
        if setting > 1 && above.recall < 1.0 {
            let below = self.time(bench, &(self.params)(setting - 1))?;
            let gain_to = |recall: f64| ((1.0 - below.recall) / (1.0 - recall)).ln();
            let share = gain_to(target) / gain_to(above.recall);
            milliseconds = below.milliseconds * (above.milliseconds / below.milliseconds).powf(share);
        }
        Ok(Measurement::search(milliseconds, self.queries.rows())
            .with("setting", setting)
            .with("recall", above.recall)
            .with("queries_left_to_scan", above.left_to_scan))
    }

    /// Time against recall, at settings that grow by half from `first_setting`.
    pub fn trace(&self, bench: &Bench, first_setting: usize) -> Result<Measurement> {
        let mut points = Vec::new();
        let mut setting = first_setting;
        loop {
            let point = self.time(bench, &(self.params)(setting))?;
            points.push(json!({"setting": setting, "recall": point.recall, "ms": point.milliseconds}));
            if point.recall >= LAST_RECALL || setting == self.max_setting {
                break;
            }
            setting = self.max_setting.min(setting + setting.div_ceil(2));
        }
        Ok(Measurement::new(points.len() as f64, "settings").with("batch", self.queries.rows()).with("points", points))
    }

    /// The median time of a small batch, in milliseconds. Each call has other queries than the last, as in real
    /// traffic, so the rows that it reads are not waiting in the cache.
    pub fn time_small_batch(&self, bench: &Bench, batch: usize, params: &SearchParams) -> Result<f64> {
        let batch = batch.min(self.queries.rows());
        let calls = MIN_QUERIES.div_ceil(batch).max(MIN_CALLS);
        let stream = bench.device.stream()?;
        let mut output = DeviceNeighbors::new(&bench.device, batch, self.k)?;
        let mut times = Vec::new();
        let mut answers = Vec::new();
        for first in (0..=self.queries.rows() - batch).step_by(batch).cycle().take(calls) {
            let queries = self.queries.slice(first..first + batch)?;
            let ((), time) = timed(|| {
                self.index.search_into(queries, self.k, params, &mut output, &stream)?;
                stream.synchronize()
            })?;
            times.push(time);
            answers.push((first, output.to_host(&stream)?));
        }
        // Scoring comes last, so that the GPU does not sit idle between the timed calls.
        let recall: f64 = answers.iter().map(|(first, found)| self.truth.recall(found, *first)).sum();
        check_sample(recall / calls as f64, self.queries.rows().min(calls * batch))?;
        Ok(percentile(&mut times, 50))
    }
}

/// The time for one query, with those for 10, 100 and 1,000 as details.
pub fn small_batches(time: impl Fn(usize) -> Result<f64>) -> Result<Measurement> {
    Ok(Measurement::search(time(1)?, 1)
        .with("ms_for_10", time(10)?)
        .with("ms_for_100", time(100)?)
        .with("ms_for_1000", time(1000)?))
}
