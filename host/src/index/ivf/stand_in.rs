//! Measuring the recall of codes whose rows are gone.
//!
//! True neighbours cannot be found without the rows. So the codes that are nearest to each query are decoded, and each is
//! moved by as much as the encoding loses of a row around there. These made-up rows are encoded into an index with the
//! same lists. Its recall can be measured, and is about that of the real one.

use std::collections::HashMap;

use super::Ivf;
use crate::base::{IdStorage, NO_SLOT, NewIds, Random, Reporter, Result};
use crate::data::{MISSING, Matrix};
use crate::index::recall_sample::MIN_SAMPLE_QUERIES;
use crate::index::{IndexState, Queries, StandIn};
use crate::ops::{Request, SearchSettings};
use crate::store::{ListStore, RowFormat};

/// A query gets this many made-up rows for each result, and this many more.
const ROWS_PER_RESULT: usize = 3;
const SPARE_ROWS: usize = 20;
/// The queries are cut down to give about this many values in all.
const MAX_VALUES: usize = 1 << 25;
/// A decoded row loses nothing when it is encoded. So it is first moved by this share of the gap between two rows near it.
const STEP: f32 = 0.5;

impl Ivf {
    /// As [`IndexState::stand_in`], for an index that keeps no rows.
    pub(super) fn with_made_up_rows(&self, queries: &Queries, k: usize) -> Result<StandIn> {
        let dim = self.file.dim();
        let width = (ROWS_PER_RESULT * k + SPARE_ROWS).min(self.file.len());
        let count = (MAX_VALUES / (width * dim)).max(MIN_SAMPLE_QUERIES);
        let kept = Random::new(0).spread(count, queries.own_slots.len());
        let asked = queries.values.select_rows(&kept)?;
        let own_slots = Vec::from_iter(kept.iter().map(|query| queries.own_slots[*query as usize]));
        let settings = SearchSettings { n_probes: Some(self.file.lists()), ..SearchSettings::default() };
        let near = self.search(&Request::new(&settings, asked.rows(), width), asked.view(), &|_| Ok(()))?;
        let near_ids = Vec::from_iter(near.ids().iter().copied().filter(|id| *id != MISSING));
        let near_slots = self.ops().find_slots(self.store(), &near_ids)?;

        // Each slot is taken once, and those that are near one query stay together.
        let mut slots = Vec::new();
        let mut row_of_slot = HashMap::from([(NO_SLOT, NO_SLOT)]);
        for slot in own_slots.iter().zip(near_slots.chunks(width)).flat_map(|(own, near)| [own].into_iter().chain(near))
        {
            row_of_slot.entry(*slot).or_insert_with(|| {
                slots.push(*slot);
                slots.len() as u32 - 1
            });
        }
        let rows = self.made_up(&self.fetch(&slots)?.to_f32_vec(), width / 4)?;

        let own_slots = Vec::from_iter(own_slots.iter().map(|slot| row_of_slot[slot]));
        let values_of = |(query, row): (usize, &u32)| rows.row_f32(*row as usize).or_else(|| asked.row_f32(query));
        let values = Matrix::new(own_slots.iter().enumerate().filter_map(values_of).flatten().collect(), dim)?;
        let queries = Queries { values, own_slots };
        Ok(StandIn { index: Box::new(self.of_other_rows(&rows)?), rows, queries, rows_per_query: width })
    }

    /// Rows that could have had the codes of these decoded ones. Those within `reach` places of a row are near it.
    fn made_up(&self, decoded: &[f32], reach: usize) -> Result<Matrix> {
        let dim = self.file.dim();
        let len = decoded.len() / dim;
        let random = &mut Random::new(0);
        // Rows with the same code are taken for copies, and stay copies.
        let mut steps = HashMap::<&[u32], [usize; 2]>::new();
        let mut moved = decoded.to_vec();
        for (row, (values, own)) in moved.chunks_mut(dim).zip(decoded.chunks(dim)).enumerate() {
            let around = row.saturating_sub(reach)..len.min(row + reach + 1);
            let any_step = || [(); 2].map(|()| around.start + random.below(around.len()));
            let [from, to] =
                steps.entry(bytemuck::cast_slice(own)).or_insert_with(any_step).map(|row| &decoded[row * dim..]);
            values.iter_mut().zip(from.iter().zip(to)).for_each(|(value, (from, to))| *value += STEP * (to - from));
        }
        let encoded = self.of_other_rows(&Matrix::new(moved.clone(), dim)?)?;
        let slots = self.ops().find_slots(encoded.store(), &Vec::from_iter(0..len as u64))?;
        let losses = moved.into_iter().zip(encoded.fetch(&slots)?.to_f32_vec()).map(|(value, rounded)| value - rounded);
        Matrix::new(decoded.iter().zip(losses).map(|(value, loss)| value + loss).collect(), dim)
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
}
