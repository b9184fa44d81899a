//! The steps of a build, and the choices that it makes by measuring.

use std::ops::Range;

use super::Cagra;
use super::clusters::join_by_clusters;
use super::descent::join_by_descent;
use super::params::CagraParams;
use super::rows::{choose_landmarks, graph_rows};
use super::sample::RecallSample;
use crate::algo::{PackedRows, SelfJoin};
use crate::backend::ops_of;
use crate::base::{
    BuildAlgo, Compression, Error, MAX_DIM, MAX_GRAPH_ROWS, Random, Reporter, Result, SearchAlgo, at_most,
};
use crate::data::{Graph, MatrixView};
use crate::device::Device;
use crate::ops::SearchSettings;
use crate::store::{DeviceGraph, GraphRows, SearchGraph};

/// Up to this many multiplications, the exact join takes no longer than clustering does.
const MAX_EXACT_WORK: f64 = 1e13;
/// A graph with fewer rows is not tuned, since it fits in the L2 cache and a default walk meets most of it.
const MIN_TUNED_ROWS: usize = 4096;
const TUNING_K: usize = 10;
/// The recall that the default `itopk_size` must give the sample, so that other queries get 0.95.
const DEFAULT_RECALL: f64 = 0.97;
/// The values of `itopk_size` to try, in turn, if the usual default falls short.
const WIDER_DEFAULTS: [usize; 6] = [96, 128, 192, 256, 384, 512];
/// The most recall that a compact copy may cost.
const MAX_CODE_LOSS: f64 = 0.015;
/// Rows shorter than this gain nothing from 4 bits, since even their 8-bit codes are read in one piece.
const MIN_4_BIT_DIM: usize = 256;
/// A build's progress is counted in hundredths, of which finding the nearest rows takes this many.
const JOIN_SHARE: usize = 80;

impl Cagra {
    /// Builds an index, or with a `given` graph, takes that as it is. The ids, if any, have been checked.
    pub fn build(
        device: &Device,
        base: MatrixView,
        ids: Option<&[u64]>,
        given: Option<&Graph>,
        params: &CagraParams,
    ) -> Result<Self> {
        at_most("the dimension", base.dim(), MAX_DIM)?;
        at_most("the number of rows in a graph", base.rows(), MAX_GRAPH_ROWS)?;
        let mut params = params.clone();
        if let Some(given) = given {
            if given.rows() != base.rows() {
                let problem = format!("has {} rows, and the base has {}", given.rows(), base.rows());
                return Err(Error::invalid("graph", problem));
            }
            if params.graph_degree.is_some_and(|degree| degree != given.degree()) {
                tracing::warn!("`graph_degree` is ignored, since the given graph has degree {}", given.degree());
            }
            params.graph_degree = Some(given.degree()).filter(|degree| *degree > 0);
            params.intermediate_graph_degree = None;
        }
        params.degrees(base.rows())?;
        params.progress.report(0, 100)?;
        let mut index = Self::of_rows(graph_rows(device, base, params.metric, params.storage)?, given, &params)?;
        index.graph.ids = ids.map(|ids| device.upload(ids)).transpose()?;
        params.progress.report(100, 100)?;
        Ok(index)
    }

    /// An index of prepared rows, whose ids are their numbers.
    pub(super) fn of_rows(rows: GraphRows, given: Option<&Graph>, params: &CagraParams) -> Result<Self> {
        let [degree, intermediate] = params.degrees(rows.len())?;
        let device = &rows.device().clone();
        let ops = ops_of(device);
        let random = &mut Random::new(params.seed);
        let exact_work = (rows.len() as f64).powi(2) * rows.matrix.dim().max(64) as f64;
        let automatic = if exact_work <= MAX_EXACT_WORK { BuildAlgo::Exact } else { BuildAlgo::Clusters };
        let algo = params.build_algo.unwrap_or(automatic);
        let is_clustered = given.is_none() && degree > 0 && matches!(algo, BuildAlgo::Clusters | BuildAlgo::IvfPq);
        let is_tuned = rows.len() >= MIN_TUNED_ROWS;
        let take_sample = || RecallSample::new(&rows, 0..rows.len(), intermediate.max(TUNING_K), random);
        let sample = (is_clustered || is_tuned).then(take_sample).transpose()?;
        let edges = match given {
            Some(given) => DeviceGraph::upload(device, given)?,
            None if degree == 0 => DeviceGraph::allocate(device, rows.len(), 0)?,
            None => {
                let lists = DeviceGraph::allocate(device, rows.len(), intermediate)?;
                let progress = &params.progress.part(0..JOIN_SHARE, 100);
                let join = SelfJoin { rows: &rows.matrix, lists: &lists, progress };
                let mut order = None;
                if let Some(sample) = sample.as_ref().filter(|_| is_clustered) {
                    order = Some(join_by_clusters(join, rows.metric, algo == BuildAlgo::IvfPq, sample, random.word())?);
                } else if algo == BuildAlgo::NnDescent {
                    join_by_descent(join, &rows, random.word())?;
                } else {
                    let all = PackedRows::new(rows.matrix.clone(), None, rows.metric)?;
                    join.run(&all, &SearchSettings::default(), None, None)?;
                }
                let forward = ops.prune(device, lists, None, order.as_ref(), degree)?;
                ops.link(device, &forward, order.as_ref(), degree)?
            }
        };
        let landmarks = choose_landmarks(&rows, &edges, random)?;
        let built = given.is_none().then_some((algo, intermediate));
        let asked = CagraParams { progress: Reporter::default(), ..params.clone() };
        let mut index = Self::new(SearchGraph::new(rows, edges, landmarks), built, asked);
        index.tune(sample.as_ref().filter(|_| is_tuned))?;
        Ok(index)
    }

    /// Tunes the index again, to a sample of a range of the nodes. Its ids must still be the rows' numbers.
    pub(super) fn retune(&mut self, nodes: Range<usize>) -> Result<()> {
        let rows = &self.graph.rows;
        let take_sample = || RecallSample::new(rows, nodes, TUNING_K, &mut Random::new(self.asked.seed));
        let sample = (rows.len() >= MIN_TUNED_ROWS).then(take_sample).transpose()?;
        self.tune(sample.as_ref())
    }

    /// Chooses the smallest compact copy that keeps the sample's recall, unless the user chose one. Then chooses the
    /// smallest default `itopk_size` that gives enough recall.
    fn tune(&mut self, sample: Option<&RecallSample>) -> Result<()> {
        let ops = self.ops();
        self.untuned = 0;
        self.graph.default_itopk = SearchGraph::DEFAULT_ITOPK;
        self.graph.compact = ops.compress(&self.graph.rows, self.asked.compression.unwrap_or(Compression::None))?;
        let Some(sample) = sample else { return Ok(()) };
        let mut settings = SearchSettings::default();
        settings.walk.algo = Some(SearchAlgo::SingleCta);
        let mut recall = sample.recall(self, TUNING_K, &settings)?;
        let choices: &[Compression] = match self.asked.compression {
            Some(_) => &[],
            None if self.graph.rows.matrix.dim() >= MIN_4_BIT_DIM => &[Compression::Bits4, Compression::Bits8],
            None => &[Compression::Bits8],
        };
        for compression in choices {
            self.graph.compact = ops.compress(&self.graph.rows, *compression)?;
            let coded_recall = sample.recall(self, TUNING_K, &settings)?;
            if coded_recall >= recall - MAX_CODE_LOSS {
                recall = coded_recall;
                break;
            }
            self.graph.compact = None;
        }
        for itopk in WIDER_DEFAULTS {
            if recall >= DEFAULT_RECALL {
                break;
            }
            self.graph.default_itopk = itopk;
            recall = sample.recall(self, TUNING_K, &settings)?;
        }
        Ok(())
    }
}
