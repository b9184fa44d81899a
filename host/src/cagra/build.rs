//! The steps of a build, and the choices that it makes by measuring.

use std::ops::Range;

use super::codes::Codes;
use super::graph::DeviceGraph;
use super::join::SelfSearch;
use super::landmarks::Landmarks;
use super::rows::StoredRows;
use super::sample::Sample;
use super::{BuildAlgo, Cagra, CagraParams, Compression, DEFAULT_ITOPK, Graph, optimize};
use crate::ids::NewIds;
use crate::index::Roster;
use crate::limits::{MAX_DIM, MAX_GRAPH_ROWS, at_most};
use crate::progress::Reporter;
use crate::random::Random;
use crate::{Device, Error, MatrixView, Result, SearchAlgo};

/// Up to this many multiplications, the exact join takes no longer than clustering does.
const MOST_EXACT_WORK: f64 = 1e13;
/// Fewer rows fit in the L2 cache, and a default walk meets most of them.
const LEAST_TUNED_ROWS: usize = 4096;
const TUNING_K: usize = 10;
/// What the default `itopk_size` gives the sample, so that other queries get 0.95.
const DEFAULT_RECALL: f64 = 0.97;
const WIDER_DEFAULTS: [usize; 6] = [96, 128, 192, 256, 384, 512];
/// The recall that a compact copy may cost.
const CODE_LOSS: f64 = 0.015;
/// A shorter row is read in one piece at 8 bits too.
const LEAST_HALVED_DIM: usize = 256;
/// Progress is counted in hundredths, of which finding the nearest rows takes these.
const JOIN_SHARE: usize = 80;

impl Cagra {
    pub fn build(
        device: &Device,
        base: MatrixView,
        ids: Option<&[u64]>,
        given: Option<&Graph>,
        params: &CagraParams,
    ) -> Result<Self> {
        at_most("the dimension", base.dim(), MAX_DIM)?;
        at_most("the number of rows in a graph", base.rows(), MAX_GRAPH_ROWS)?;
        let roster = Roster::new(NewIds::new(ids, base.rows(), 0)?.end, Vec::new());
        if let Some(given) = given.filter(|given| given.rows() != base.rows()) {
            return Err(Error::invalid(
                "graph",
                format!("has {} rows, and the base has {}", given.rows(), base.rows()),
            ));
        }
        let mut params = params.clone();
        if let Some(given) = given {
            if params.graph_degree.is_some_and(|degree| degree != given.degree()) {
                tracing::warn!("`graph_degree` is ignored, since the given graph has degree {}", given.degree());
            }
            (params.graph_degree, params.intermediate_graph_degree) =
                (Some(given.degree()).filter(|degree| *degree > 0), None);
        }
        params.degrees(base.rows())?;
        params.progress.report(0, 100)?;
        let index = Self::of(StoredRows::new(device, base, params.metric, params.storage)?, given, &params)?;
        let index = Self { ids: ids.map(|ids| device.upload(ids)).transpose()?, roster, ..index };
        params.progress.report(100, 100).map(|()| index)
    }

    /// Its ids are row numbers.
    pub(super) fn of(rows: StoredRows, given: Option<&Graph>, params: &CagraParams) -> Result<Self> {
        let ([degree, intermediate], device, random) =
            (params.degrees(rows.len())?, &rows.device().clone(), &mut Random::new(params.seed));
        let work = (rows.len() as f64).powi(2) * rows.matrix.dim().max(64) as f64;
        let algo =
            params.build_algo.unwrap_or(if work <= MOST_EXACT_WORK { BuildAlgo::Exact } else { BuildAlgo::Clusters });
        let is_clustered = given.is_none() && degree > 0 && matches!(algo, BuildAlgo::Clusters | BuildAlgo::IvfPq);
        let is_tuned = rows.len() >= LEAST_TUNED_ROWS;
        let sample = (is_clustered || is_tuned)
            .then(|| Sample::new(&rows, 0..rows.len(), intermediate.max(TUNING_K), random))
            .transpose()?;
        let graph = match given {
            Some(given) => DeviceGraph::upload(device, given)?,
            None if degree == 0 => DeviceGraph::allocate(device, rows.len(), 0)?,
            None => {
                let (lists, progress) = (
                    DeviceGraph::allocate(device, rows.len(), intermediate)?,
                    params.progress.part(0..JOIN_SHARE, 100),
                );
                let join = SelfSearch { rows: &rows, lists: &lists, progress: &progress };
                let order = match sample.as_ref().filter(|_| is_clustered) {
                    Some(sample) => join.by_clusters(algo == BuildAlgo::IvfPq, sample, random.word()).map(Some),
                    None if algo == BuildAlgo::NnDescent => join.descend(random.word()).map(|()| None),
                    None => join.exact().map(|()| None),
                }?;
                let forward = optimize::prune(device, lists, None, order.as_ref(), degree)?;
                optimize::link(device, &forward, order.as_ref(), degree)?
            }
        };
        let landmarks = Landmarks::new(&rows, &graph, random)?;
        let mut index = Self::new(rows, graph, landmarks);
        index.built = given.is_none().then_some((algo, intermediate));
        index.asked = CagraParams { progress: Reporter::default(), ..params.clone() };
        index.tune(sample.as_ref().filter(|_| is_tuned)).map(|()| index)
    }

    /// Tunes again, to a sample of some of the nodes. The ids must be row numbers.
    pub(super) fn retune(&mut self, nodes: Range<usize>) -> Result<()> {
        let sample = || Sample::new(&self.rows, nodes, TUNING_K, &mut Random::new(self.asked.seed));
        let sample = (self.rows.len() >= LEAST_TUNED_ROWS).then(sample).transpose()?;
        self.tune(sample.as_ref())
    }

    /// Chooses the compact copy unless it was asked for, and then the default `itopk_size`.
    fn tune(&mut self, sample: Option<&Sample>) -> Result<()> {
        (self.default_itopk, self.untuned) = (DEFAULT_ITOPK, 0);
        self.codes = Codes::new(&self.rows, self.asked.compression.unwrap_or(Compression::None))?;
        let (Some(sample), may_compress) = (sample, self.asked.compression.is_none()) else { return Ok(()) };
        let recall = |index: &Self| sample.recall(index, TUNING_K, &sample.held_out().algo(SearchAlgo::SingleCta));
        let (mut reached, dim) = (recall(self)?, self.rows.matrix.dim());
        let choices = [(Compression::Bits4, LEAST_HALVED_DIM), (Compression::Bits8, 0)];
        for (compression, _) in choices.into_iter().filter(|(_, least_dim)| may_compress && dim >= *least_dim) {
            self.codes = Codes::new(&self.rows, compression)?;
            let coded = recall(self)?;
            if coded >= reached - CODE_LOSS {
                reached = coded;
                break;
            }
            self.codes = None;
        }
        for itopk in WIDER_DEFAULTS {
            if reached >= DEFAULT_RECALL {
                break;
            }
            self.default_itopk = itopk;
            reached = recall(self)?;
        }
        Ok(())
    }
}
