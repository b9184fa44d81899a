//! The queries on which an index measures its own recall, and their true neighbours.

use super::state::IndexState;
use crate::algo::{KnnParams, RecallSample, knn};
use crate::base::{Metric, NO_SLOT, Random, Result, largest_value};
use crate::data::{DeviceMatrix, MISSING, Matrix, Neighbors};
use crate::ops::{Request, SearchSettings};
use crate::store::RowView;

/// With this many queries, a recall of 0.9 is known to about 0.004, and one of 0.99 to about 0.001.
pub const MAX_SAMPLE_QUERIES: usize = 1000;
/// For a large k the sample has fewer queries, so that they have about this many results, but never fewer than the
/// second number.
const MAX_SAMPLE_RESULTS: usize = 1 << 18;
pub const MIN_SAMPLE_QUERIES: usize = 64;
/// A query looks among this many of its nearest in the sample for one that differs from it.
const PARTNERS: usize = 32;
/// A query that is moved by one gap mostly has the row it came from as its nearest, and is easier than a new query. In
/// trials on rows of 4 to 64 dimensions, two gaps made it about as hard.
const GAPS: f32 = 2.0;

pub struct Queries {
    pub values: Matrix,
    /// The slot of the row that each query is, or `NO_SLOT` if it is none.
    pub own_slots: Vec<u32>,
}

/// A small index that has about the recall of another, and whose rows are known. Their ids are their numbers.
pub struct StandIn {
    pub index: Box<dyn IndexState>,
    pub rows: Matrix,
    /// Those that are rows have the rows' numbers as their slots.
    pub queries: Queries,
    /// How many of the rows were made for each query.
    pub rows_per_query: usize,
}

pub struct Sample {
    pub known: RecallSample,
    /// The index to search, if that is not the real one.
    pub stand_in: Option<Box<dyn IndexState>>,
}

impl Sample {
    /// A sample for searches of `k` results, of the user's queries or else of the index's own rows. It calls `poll`
    /// between pieces of the work.
    pub fn take(
        index: &dyn IndexState,
        given: Option<&Matrix>,
        k: usize,
        poll: &dyn Fn() -> Result<()>,
    ) -> Result<Self> {
        let RowView { device, metric, .. } = index.rows();
        let count = (MAX_SAMPLE_RESULTS / k).clamp(MIN_SAMPLE_QUERIES, MAX_SAMPLE_QUERIES);
        let queries = match given {
            Some(given) => {
                let values = given.select_rows(&Random::new(0).spread(count, given.rows()))?;
                Queries { own_slots: vec![NO_SLOT; values.rows()], values }
            }
            None => Queries::of_rows(index, count)?,
        };
        let known = |Queries { values, own_slots }, ids: Vec<u64>, truth| {
            let mut ids = ids.into_iter();
            let own_id = |slot: &u32| if *slot == NO_SLOT { MISSING } else { ids.next().expect("each row has an id") };
            let own_ids = own_slots.iter().map(own_id).collect();
            RecallSample::with_truth(&own_slots, own_ids, DeviceMatrix::new(device, &values)?, truth, metric)
        };
        let Some(StandIn { index, rows, queries, rows_per_query }) = index.stand_in(&queries, k)? else {
            let ids = index.rows().ids_in(index.store(), &queries.slots_of_rows())?;
            let truth = true_neighbors(index, &queries.values, k + 1, poll)?;
            return Ok(Self { known: known(queries, ids, truth)?, stand_in: None });
        };
        // Estimates are judged by their ids, so the truth must go on through the rows that tie with the k-th.
        let truth = knn(device, &rows, &queries.values, 2 * rows_per_query, &KnnParams::new(metric))?;
        let ids = queries.slots_of_rows().into_iter().map(u64::from).collect();
        Ok(Self { known: known(queries, ids, truth)?, stand_in: Some(index) })
    }
}

impl Queries {
    /// Up to `count` of an index's rows, spread over all of them.
    fn of_rows(index: &dyn IndexState, count: usize) -> Result<Self> {
        let rows = index.rows();
        let mut wanted = Random::new(0).spread(count, rows.len);
        wanted.sort_unstable();
        let mut wanted = wanted.into_iter().peekable();
        let chosen = (0..).zip(rows.occupied_slots()?).filter(|(number, _)| wanted.next_if_eq(number).is_some());
        let own_slots = Vec::from_iter(chosen.map(|(_, slot)| slot));
        Self { values: index.fetch(&own_slots)?, own_slots }.away_from_copies(index)
    }

    /// A row's copies are its neighbours, and any search finds them. So a query that has some is moved, along the gap
    /// between another query and the nearest that differs from it.
    fn away_from_copies(mut self, index: &dyn IndexState) -> Result<Self> {
        let (count, dim) = (self.values.rows(), self.values.dim());
        let best =
            index.search(&Request::new(&SearchSettings::default(), count, 2), self.values.view(), &|_| Ok(()))?;
        let near = knn(index.rows().device, &self.values, &self.values, PARTNERS, &KnnParams::new(Metric::L2))?;
        let limit = largest_value(dim);
        let rows = self.values.to_f32_vec();
        let mut values = rows.clone();
        for (query, values) in values.chunks_mut(dim).enumerate() {
            let has_copies = best.distances()[2 * query] == best.distances()[2 * query + 1];
            let from = (query + count / 2) % count;
            let partner = near.row(from).find(|(other, distance)| *other != MISSING && *distance > 0.0);
            if let Some((to, _)) = partner.filter(|_| has_copies) {
                let gap = rows[from * dim..].iter().zip(&rows[to as usize * dim..]).map(|(from, to)| to - from);
                values.iter_mut().zip(gap).for_each(|(value, gap)| *value = (*value + GAPS * gap).clamp(-limit, limit));
                self.own_slots[query] = NO_SLOT;
            }
        }
        Ok(Self { values: Matrix::new(values, dim)?, ..self })
    }

    /// The slots of those queries that are rows.
    fn slots_of_rows(&self) -> Vec<u32> {
        self.own_slots.iter().copied().filter(|slot| *slot != NO_SLOT).collect()
    }
}

/// Searches the rows exactly, a piece at a time, wherever they are kept.
fn true_neighbors(
    index: &dyn IndexState,
    queries: &Matrix,
    k: usize,
    poll: &dyn Fn() -> Result<()>,
) -> Result<Neighbors> {
    let rows = index.rows();
    let matrix = index.store().matrix().expect("an index that has no stand-in keeps its rows");
    let queries = DeviceMatrix::new(rows.device, queries)?;
    let largest_first = rows.metric.largest_first();
    let mut best = Neighbors::missing(queries.rows(), k, largest_first)?;
    let mut slots = rows.occupied_slots()?.peekable();
    while slots.peek().is_some() {
        let piece = Vec::from_iter(slots.by_ref().take(matrix.piece_rows()));
        let ids = rows.ids_in(index.store(), &piece)?;
        let params = KnnParams { ids: Some(ids.into()), ..KnnParams::new(rows.metric) };
        best.merge(&knn(rows.device, &matrix.gather(&piece)?, &queries, k, &params)?, largest_first);
        poll()?;
    }
    Ok(best)
}
