//! Approximate searches: their recall, and their time at a given recall.

use anyhow::{Result, ensure};
use nearwarp::{DeviceNeighbors, Index, MatrixView, Neighbors, SearchParams};
use rayon::prelude::*;

use crate::Bench;
use crate::data::Set;
use crate::timing::Measurement;

/// How many true neighbours a search is scored on, unless it says otherwise.
pub const TRUE_K: usize = 10;

/// Searches of one index whose effort one setting governs.
#[derive(Clone, Copy)]
pub struct Curve<'a> {
    pub index: &'a Index,
    pub queries: MatrixView<'a>,
    /// The true ids, with the length of a row and how many of each row count.
    pub truth: (&'a [u64], usize, usize),
    pub k: usize,
    /// The least and the greatest setting.
    pub settings: (usize, usize),
    pub params: &'a dyn Fn(usize) -> SearchParams,
}

impl<'a> Curve<'a> {
    pub fn new(
        index: &'a Index,
        set: &'a Set,
        settings: (usize, usize),
        params: &'a dyn Fn(usize) -> SearchParams,
    ) -> Self {
        let truth = (&set.truth.ids[..], set.truth.columns, TRUE_K);
        Self { index, queries: set.queries.view(), truth, k: TRUE_K, settings, params }
    }

    pub fn score(&self, found: &Neighbors) -> f64 {
        let (ids, columns, wanted) = self.truth;
        let hits = |query: usize| {
            ids[query * columns..][..wanted].iter().filter(|id| found.row(query).any(|(own, _)| own == **id)).count()
        };
        (0..found.rows()).into_par_iter().map(hits).sum::<usize>() as f64 / (found.rows() * wanted) as f64
    }

    pub fn recall(&self, params: &SearchParams) -> Result<f64> {
        Ok(self.score(&self.index.search(self.queries, self.k, params)?))
    }

    /// The time for a batch of the first queries, and how many of them the filter gave up on.
    pub fn time(&self, bench: &Bench, batch: usize, params: &SearchParams) -> Result<(f64, usize)> {
        let queries = self.queries.slice(0..batch.min(self.queries.rows()))?;
        let (stream, mut output) =
            (bench.device.stream()?, DeviceNeighbors::new(&bench.device, queries.rows(), self.k)?);
        let time = bench.time(&stream, || self.index.search_into(queries, self.k, params, &mut output, &stream))?;
        output.status(&stream)?;
        Ok((time, output.queries_left_to_scan(&stream)?))
    }

    /// The least setting that reaches a recall.
    pub fn setting_for(&self, target: f64) -> Result<usize> {
        let reaches = |setting| Ok::<_, anyhow::Error>(self.recall(&(self.params)(setting))? >= target);
        let (mut short, mut enough) = (self.settings.0 - 1, self.settings.0);
        while !reaches(enough)? {
            ensure!(enough < self.settings.1, "no setting up to {enough} reaches recall {target}");
            (short, enough) = (enough, self.settings.1.min(2 * enough));
        }
        while enough - short > 1 {
            let middle = short.midpoint(enough);
            *(if reaches(middle)? { &mut enough } else { &mut short }) = middle;
        }
        Ok(enough)
    }

    /// Interpolates between the two settings around the target: log time against log(1 - recall).
    pub fn time_at(&self, bench: &Bench, target: f64) -> Result<Measurement> {
        let setting = self.setting_for(target)?;
        let point = |setting| -> Result<_> {
            let params = (self.params)(setting);
            Ok((self.time(bench, usize::MAX, &params)?, self.recall(&params)?))
        };
        let ((mut time, left_to_scan), recall) = point(setting)?;
        if setting > self.settings.0 && recall < 1.0 {
            let ((cheaper, _), lower) = point(setting - 1)?;
            let share = ((1.0 - lower) / (1.0 - target)).ln() / ((1.0 - lower) / (1.0 - recall)).ln();
            time = cheaper * (time / cheaper).powf(share);
        }
        Ok(Measurement::milliseconds(time)
            .with("setting", setting as f64)
            .with("recall", recall)
            .with("queries_left_to_scan", left_to_scan as f64))
    }

    /// The time for small batches, at the setting with which the whole batch reaches a recall.
    pub fn small_batches(&self, bench: &Bench, target: f64) -> Result<Measurement> {
        let params = (self.params)(self.setting_for(target)?);
        let one = Measurement::milliseconds(self.time(bench, 1, &params)?.0);
        [("ms_for_10", 10), ("ms_for_100", 100), ("ms_for_1000", 1000)]
            .into_iter()
            .try_fold(one, |all, (name, batch)| Ok(all.with(name, self.time(bench, batch, &params)?.0)))
    }
}
