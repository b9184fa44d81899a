//! Finding each row's nearest rows approximately, by searching only its nearest clusters.

use super::ivf::{BaseRows, Codes, Ivf, IvfPqParams, IvfRabitqParams, TrainingSource};
use crate::algo::{RecallSample, Searchable, least_enough, queue_search};
use crate::backend::ops_of;
use crate::base::{IdStorage, KeptRows, Metric, NewIds, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors, IdSet};
use crate::device::{Buffer, RowSet, Work};
use crate::ops::{Refinement, Request, SearchSettings};
use crate::store::{Column, RowView, packed_row_bytes};

/// There are this many times as many clusters as the square root of the number of rows.
const CLUSTERS_PER_ROOT: f64 = 1.5;
/// The probed clusters hold at least this many times the rows that are wanted, so that few results come out short.
const MIN_PROBED_RATIO: usize = 8;
/// Probing more than one in this many of the clusters would be no quicker than an exact search.
const MAX_PROBED_SHARE: usize = 4;
/// Rough scores are ranked again for at least this many rows more than are wanted.
const MIN_SPARE: usize = 5;
/// What each row takes in an index besides its values, with its share of the room that is left empty.
const OVERHEAD_BYTES: usize = 64;

/// Some rows in an IVF index whose ids are their numbers. Its order is approximate, and its distances may mean nothing.
pub struct Clusters<'a> {
    pub index: Ivf,
    rows: &'a DeviceMatrix,
    /// The rows' numbers, cluster by cluster.
    pub order: Buffer<u32>,
    is_pq: bool,
}

impl<'a> Clusters<'a> {
    /// The least memory that clusters of these rows take.
    pub fn least_bytes(rows: &DeviceMatrix) -> usize {
        rows.rows() * (rows.dim() + OVERHEAD_BYTES)
    }

    /// Clusters the `chosen` rows, or all of them. The index has a copy of them if there is room, and else only codes.
    pub fn new(rows: &'a DeviceMatrix, chosen: Option<&[u32]>, metric: Metric, is_pq: bool, seed: u64) -> Result<Self> {
        let device = rows.device();
        let base = chosen.map_or(rows.view().into(), |numbers| BaseRows::Chosen(rows, numbers));
        let count = base.rows();
        let copy_bytes = count * (rows.view().row_bytes() + packed_row_bytes(rows.dim()) + OVERHEAD_BYTES);
        let has_copy = !is_pq && device.has_room_for(copy_bytes + copy_bytes / 2)?;
        let pq = IvfPqParams::new(metric)
            .n_lists(((CLUSTERS_PER_ROOT * (count as f64).sqrt()) as usize).min(count))
            .seed(seed)
            .id_storage(IdStorage::Device32)
            .keep_rows(if has_copy { KeptRows::Device } else { KeptRows::None });
        let rabitq = IvfRabitqParams::new(metric).bits_per_dim(8);
        let codes = match is_pq {
            true => Codes::Pq(&pq),
            false if has_copy => Codes::None,
            false => Codes::Rabitq(&rabitq),
        };
        let mut params = pq.common();
        params.training.is_rough = true;
        let ids = chosen.map(|numbers| Vec::from_iter(numbers.iter().copied().map(u64::from)));
        let ids = NewIds::new(ids.as_deref(), count, 0)?;
        let index = Ivf::build(TrainingSource { device, argument: "base", rows: base }, &ids, &params, codes)?;

        let slots = ops_of(device).select_slots(index.rows(), &IdSet::default(), true, None)?.chosen;
        let numbers = RowSet::new(&index.file.store.rows.columns.of::<u32>(Column::Ids), 1).at(&slots);
        let order = device.allocate::<u32>(count)?;
        // SAFETY: the slots are those of the index's rows, each of which has an id of one word.
        device.blocking(|work| unsafe { work.copy_rows(&numbers, &RowSet::new(&order, 1), count, 4) })?;
        Ok(Self { index, rows, order, is_pq })
    }

    /// Whether the index's own order is near enough to the true one to choose a graph's edges by.
    pub fn is_ordered(&self) -> bool {
        !self.is_pq
    }

    /// The index with its results ranked again by the rows themselves. With `ids`, those are given in place of numbers.
    pub fn refined(&'a self, ids: Option<&'a Buffer<u64>>) -> Refined<'a> {
        assert!(ids.is_none_or(|ids| ids.len() == self.rows.rows()));
        Refined { clusters: self, ids }
    }

    /// The settings that give the sample this recall with about the fewest probes, and whether they do. If not, they have
    /// the most probes that are of use.
    pub fn settings_for(&self, sample: &RecallSample, k: usize, recall: f64) -> Result<(SearchSettings, bool)> {
        let clusters = self.index.file.lists();
        let settings =
            |probes| SearchSettings { n_probes: Some(probes), has_own_effort: true, ..SearchSettings::default() };
        let is_enough = |probes| sample.recall(&self.refined(None), k, &settings(probes)).map(|own| own >= recall);
        let fewest = (MIN_PROBED_RATIO * k * clusters).div_ceil(self.order.len()).max(4);
        let most = (clusters / MAX_PROBED_SHARE).max(fewest);
        let enough = least_enough(fewest..=most, is_enough)?;
        Ok((settings(enough.unwrap_or(most)), enough.is_some()))
    }
}

/// Searches clusters for more rows than are wanted, and gives the best with their true distances. It heeds the rows that
/// a request leaves out.
pub struct Refined<'a> {
    clusters: &'a Clusters<'a>,
    ids: Option<&'a Buffer<u64>>,
}

impl Searchable for Refined<'_> {
    fn rows(&self) -> RowView<'_> {
        self.clusters.index.rows()
    }

    fn scored_rows(&self, request: &Request) -> usize {
        self.clusters.index.scored_rows(request)
    }

    fn queue_batch(
        &self,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        let Clusters { index, rows, is_pq, .. } = self.clusters;
        // A row that is left out takes a place too.
        let wanted = request.k + usize::from(request.left_out.is_some());
        let spare = if *is_pq { wanted } else { wanted / 8 + MIN_SPARE };
        let wider = Request { k: wanted + spare, ..request.clone() };
        let candidates = DeviceNeighbors::new(work.device, request.queries, wider.k)?;
        // The queries are checked by the search, whose output is not the caller's.
        let candidates = DeviceNeighbors::over(
            work.device,
            candidates.ids,
            candidates.distances,
            output.query_status.clone(),
            wider.k,
        );
        queue_search(index, &wider, queries, &candidates, work)?;
        let own_queries = request.first_query..request.first_query + request.queries;
        let left_out = request.left_out.as_ref().map(|rows| rows.slice(own_queries));
        let metric = index.file.metric();
        let refinement =
            Refinement { candidates: &candidates, rows, metric, ids: self.ids, left_out: left_out.as_ref() };
        // SAFETY: the index's ids are rows, and any `ids` were checked to have one for each.
        unsafe { ops_of(work.device).refine(refinement, queries, output, work) }?;
        Ok(request.queries)
    }
}
