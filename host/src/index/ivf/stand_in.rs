//! Measuring the recall of codes whose rows are gone.
//!
//! True neighbours cannot be found without the rows. So the codes that are nearest to each query are decoded, and each is
//! moved by as much as the encoding loses of a row around there. These made-up rows are encoded into an index with the
//! same lists. Its recall can be measured, and is about that of the real one.

use std::collections::HashSet;

use super::Ivf;
use crate::algo::Searchable;
use crate::base::{IdStorage, NewIds, Random, Reporter, Result};
use crate::data::{MISSING, Matrix};
use crate::index::recall::{MAX_SAMPLE_QUERIES, sample_slots};
use crate::index::{IndexState, StandIn};
use crate::ops::{Request, SearchSettings};
use crate::store::{ListStore, RowFormat};

/// A query gets this many made-up rows for each result, and this many more.
const ROWS_PER_RESULT: usize = 3;
const SPARE_ROWS: usize = 20;
/// The queries are cut down to give about this many values in all, but never to fewer than the second number.
const MAX_VALUES: usize = 1 << 25;
const MIN_QUERIES: usize = 64;
/// A decoded row loses nothing when it is encoded. So it is first moved by this share of the gap between two rows near it.
const STEP: f32 = 0.5;

impl Ivf {
    /// As [`IndexState::stand_in`], for an index that keeps no rows.
    pub(super) fn with_made_up_rows(&self, queries: Option<&Matrix>, k: usize) -> Result<StandIn> {
        let dim = self.file.dim();
        let width = (ROWS_PER_RESULT * k + SPARE_ROWS).min(self.file.len());
        let count = (MAX_VALUES / (width * dim)).clamp(MIN_QUERIES, MAX_SAMPLE_QUERIES);
        let random = &mut Random::new(0);
        let own_slots = if queries.is_some() { Vec::new() } else { sample_slots(self.rows(), count)? };
        let asked = match queries {
            Some(queries) => queries.select_rows(&random.spread(count, queries.rows()))?,
            None => self.fetch(&own_slots)?,
        };
        let settings = SearchSettings { n_probes: Some(self.file.lists()), ..SearchSettings::default() };
        let near = self.search(&Request::new(&settings, asked.rows(), width), asked.view(), &|_| Ok(()))?;
        let near_ids = Vec::from_iter(near.ids().iter().copied().filter(|id| *id != MISSING));
        let near_slots = self.ops().find_slots(self.store(), &near_ids)?;

        // Rows that are near one query stay together, and a query that is a row comes first among them.
        let mut seen = HashSet::new();
        let mut slots = Vec::new();
        for (query, near) in near_slots.chunks(width).enumerate() {
            slots.extend(own_slots.get(query).into_iter().chain(near).filter(|slot| seen.insert(**slot)));
        }
        let decoded = self.fetch(&slots)?.to_f32_vec();
        let mut moved = decoded.clone();
        for (row, values) in moved.chunks_mut(dim).enumerate() {
            let around = row.saturating_sub(width / 4)..slots.len().min(row + width / 4 + 1);
            let [from, to] = [(); 2].map(|()| &decoded[(around.start + random.below(around.len())) * dim..][..dim]);
            values.iter_mut().zip(from.iter().zip(to)).for_each(|(value, (from, to))| *value += STEP * (to - from));
        }
        let rounded = self.of_other_rows(&Matrix::new(moved.clone(), dim)?)?.decoded_by_id(slots.len())?;
        let made_up = decoded.iter().zip(moved).zip(rounded).map(|((value, moved), rounded)| value + moved - rounded);
        let rows = Matrix::new(made_up.collect(), dim)?;

        let own_slots = HashSet::<u32>::from_iter(own_slots);
        let own_rows = Vec::from_iter((0..slots.len() as u32).filter(|row| own_slots.contains(&slots[*row as usize])));
        let queries = if queries.is_some() { asked } else { rows.select_rows(&own_rows)? };
        Ok(StandIn { index: Box::new(self.of_other_rows(&rows)?), rows, queries, own_rows })
    }

    /// An index with the same training, of just these rows. Their ids are their numbers.
    fn of_other_rows(&self, rows: &Matrix) -> Result<Self> {
        let file = &self.file;
        let format = RowFormat { id_storage: IdStorage::Device64, ..self.store().format };
        let columns = file.encoding.searched_columns(file.normalization.row_bytes(), file.metric());
        let mut other = self.with_store(ListStore::new(file.device(), file.lists(), format, &columns)?);
        other.add("rows", rows.view().into(), &NewIds::new(None, rows.rows(), 0)?, None, &Reporter::default())?;
        Ok(other)
    }

    fn decoded_by_id(&self, len: usize) -> Result<Vec<f32>> {
        let slots = self.ops().find_slots(self.store(), &Vec::from_iter(0..len as u64))?;
        Ok(self.fetch(&slots)?.to_f32_vec())
    }
}
