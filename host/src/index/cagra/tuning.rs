//! Choosing a graph's compact copy and its default beam by measuring, and telling when to choose again.

use std::sync::Arc;

use super::Cagra;
use crate::algo::RecallSample;
use crate::backend::{compress_rows, fit_codes};
use crate::base::{Compression, Random, Result, SearchAlgo, unless_out_of_memory};
use crate::index::far_queries::FarLimit;
use crate::ops::SearchSettings;
use crate::store::{Column, CompactRows, DenseStore, Filter, GraphRows, Landmarks, SearchGraph};

/// A graph with fewer rows is not tuned, since it fits in the L2 cache and a default walk meets most of it.
pub const MIN_TUNED_ROWS: usize = 4096;
pub const TUNING_K: usize = 10;
/// The recall that the default `itopk_size` must give the sample, so that other queries get 0.95.
const DEFAULT_RECALL: f64 = 0.97;
/// A graph is poor if none of the beams below gives the sample this recall.
pub const POOR_RECALL: f64 = 0.95;
/// The values of `itopk_size` to try, in turn, if the usual default falls short.
const WIDER_DEFAULTS: [usize; 6] = [96, 128, 192, 256, 384, 512];
/// Copies and near-copies leave the beam fewer different rows. The sample cannot show it, since each of its rows is one of the graph's.
const ITOPK_FOR_COPIES: usize = 192;
/// The most recall that a compact copy may cost.
const MAX_CODE_LOSS: f64 = 0.015;
/// Rows shorter than this gain nothing from 4 bits, since even their 8-bit codes are read in one piece.
const MIN_4_BIT_DIM: usize = 256;
/// The range of the codes is fitted to a sample of this many rows, and new rows are compared with it by as many.
pub const CODE_SAMPLE_ROWS: usize = 128;
/// The compact copy and the default beam are chosen again once one row in this many has changed.
const RETUNED_SHARE: usize = 4;
/// A walk ranks at least this many nodes exactly, so fewer strays than this cannot hide each other.
const MIN_STRAYS: usize = 16;

/// How far the rows have moved from those that the index was tuned to.
#[derive(Clone, Default)]
pub struct Drift {
    /// How many rows have come or gone since.
    pub changed: usize,
    /// New nodes from a region that the codes' range does not cover. They all look alike in the compact copy.
    pub strays: Arc<Vec<u32>>,
    /// How many strays caused the last tuning. The next waits for twice as many, since tuning may not cure them.
    last_strays: usize,
}

/// A compact copy whose codes suit a sample of the rows, or `None` if none is asked for. The codes take the place of any
/// that the store has.
pub fn compress(store: &mut DenseStore, rows: &GraphRows, compression: Compression) -> Result<Option<CompactRows>> {
    store.rows.columns.remove(Column::Codes);
    let Some((_, row_bytes)) = CompactRows::code_size(compression, rows.matrix.dim()) else { return Ok(None) };
    let sample = rows.matrix.fetch(&store.sample(CODE_SAMPLE_ROWS, &mut Random::new(0)))?;
    let (centre, scale) = fit_codes(&sample, rows.metric, compression);
    store.rows.columns.replace(Column::Codes.of(row_bytes))?;
    compress_rows(rows, compression, &centre, scale, store.rows.columns.of(Column::Codes)).map(Some)
}

/// Chooses the smallest compact copy that keeps the sample's recall, unless the user `asked` for one. Then chooses the
/// smallest default `itopk_size` that gives enough recall, and returns that recall. The graph's searches must give
/// nodes.
pub fn tune(
    graph: &mut SearchGraph,
    store: &mut DenseStore,
    asked: Option<Compression>,
    sample: Option<&RecallSample>,
) -> Result<Option<f64>> {
    // A graph has many more landmarks than its sample of nodes if its rows come in crowds.
    let has_crowds = graph.has_copies || graph.landmarks.len() > 2 * Landmarks::sample_size(graph.rows.len);
    let least_itopk = if has_crowds { ITOPK_FOR_COPIES } else { SearchGraph::DEFAULT_ITOPK };
    graph.default_itopk = least_itopk;
    graph.compact = compress(store, &graph.rows, asked.unwrap_or(Compression::None))?;
    let Some(sample) = sample else { return Ok(None) };
    let mut settings = SearchSettings::default();
    settings.walk.algo = Some(SearchAlgo::SingleCta);
    let mut recall = sample.recall(graph, TUNING_K, &settings)?;
    let choices: &[Compression] = match asked {
        Some(_) => &[],
        None if graph.rows.matrix.dim() >= MIN_4_BIT_DIM => &[Compression::Bits4, Compression::Bits8],
        None => &[Compression::Bits8],
    };
    for compression in choices {
        graph.compact = compress(store, &graph.rows, *compression)?;
        let coded_recall = sample.recall(graph, TUNING_K, &settings)?;
        if coded_recall >= recall - MAX_CODE_LOSS {
            recall = coded_recall;
            break;
        }
        graph.compact = compress(store, &graph.rows, Compression::None)?;
    }
    for itopk in WIDER_DEFAULTS.into_iter().filter(|itopk| *itopk > least_itopk) {
        if recall >= DEFAULT_RECALL {
            break;
        }
        graph.default_itopk = itopk;
        recall = sample.recall(graph, TUNING_K, &settings)?;
    }
    if recall < POOR_RECALL {
        graph.default_itopk = SearchGraph::WIDEST_ITOPK;
    }
    Ok(Some(recall))
}

impl Cagra {
    /// Tunes the index again if its rows have drifted far enough.
    pub(super) fn follow_drift(&mut self) -> Result<()> {
        let random = &mut Random::new(self.asked.seed);
        let size = RecallSample::size(self.store.rows.len);
        let mut strays = 0;
        let nodes = if self.drift.strays.len() >= MIN_STRAYS.max(2 * self.drift.last_strays) {
            let present = Vec::from_iter(self.drift.strays.iter().copied().filter(|node| self.store.holds_row(*node)));
            strays = self.drift.strays.len();
            random.spread(size, present.len()).into_iter().map(|at| present[at as usize]).collect()
        } else if self.drift.changed >= self.store.rows.len / RETUNED_SHARE {
            self.store.sample(size, random)
        } else {
            return Ok(());
        };
        self.drift = Drift { last_strays: strays, ..Drift::default() };
        // Tuning takes a copy of the rows. Without the room for that, the old choices still work.
        if let Some(retuned) = unless_out_of_memory(self.retuned(nodes))? {
            *self = retuned;
        }
        Ok(())
    }

    /// The index as tuned to a sample of its nodes.
    fn retuned(&self, nodes: Vec<u32>) -> Result<Self> {
        let mut next = self.clone();
        next.graph.ids = None;
        let is_tuned = self.store.rows.len >= MIN_TUNED_ROWS && !nodes.is_empty();
        let take_sample = || {
            // Under a filter, even one that passes every row, a scan gets a first pass.
            let mut scan = SearchSettings { filter: Some(Filter::everything()), ..SearchSettings::default() };
            scan.walk.algo = Some(SearchAlgo::Scan);
            let queries = next.graph.rows.matrix.gather(&nodes)?;
            RecallSample::new(nodes, queries, TUNING_K, &next.graph, &scan)
        };
        let sample = is_tuned.then(take_sample).transpose()?;
        tune(&mut next.graph, &mut next.store, self.asked.compression, sample.as_ref())?;
        next.follow_store();
        next.measure_far_limit()?;
        Ok(next)
    }

    pub(super) fn measure_far_limit(&mut self) -> Result<()> {
        let rows = &self.graph.rows;
        if self.store.rows.len >= MIN_TUNED_ROWS {
            let sample = rows.matrix.gather(&self.store.sample(FarLimit::SAMPLE_ROWS, &mut Random::new(0)))?;
            self.far_limit = FarLimit::of(rows.device(), sample.view(), rows.metric)?;
        }
        Ok(())
    }
}
