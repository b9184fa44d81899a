//! Adding, replacing, removing and fetching rows by id, for every kind of index.

use super::guarded::Held;
use super::state::IndexState;
use crate::backend::ops_of;
use crate::base::{Error, MAX_ROWS, NO_SLOT, NewIds, Result, ascending, at_most, refuse_present};
use crate::data::{Matrix, MatrixView};
use crate::store::Change;

impl Held<dyn IndexState> {
    /// Adds rows. One whose id is present is an error, unless `replaces` is set.
    pub fn insert(&mut self, rows: MatrixView, ids: Option<&[u64]>, replaces: bool) -> Result<()> {
        let present = self.state.rows();
        rows.check_dim("rows", "the index", present.dim)?;
        let ids = NewIds::new(ids, rows.rows(), self.meta.next_id)?;
        let possibly_present = ids.below(self.meta.next_id);
        let found = self.find(possibly_present)?;
        if !replaces {
            refuse_present(possibly_present, &found)?;
        }
        at_most("the number of rows", present.len + rows.rows(), MAX_ROWS)?;
        if rows.rows() > 0 {
            self.state.apply(Change { removed: &occupied_slots(found), added: Some((rows, &ids)) })?;
            self.meta.next_id = ids.end;
            self.meta.advance_version();
        }
        Ok(())
    }

    /// Removes the rows with these ids, and returns how many there were.
    pub fn remove(&mut self, ids: &[u64]) -> Result<usize> {
        let removed = occupied_slots(self.find(&ascending(ids))?);
        if !removed.is_empty() {
            self.state.apply(Change { removed: &removed, added: None })?;
            self.meta.advance_version();
        }
        Ok(removed.len())
    }

    pub fn compact(&mut self) -> Result<()> {
        if self.state.compact()? {
            self.meta.advance_version();
        }
        Ok(())
    }

    pub fn get(&self, ids: &[u64]) -> Result<Matrix> {
        let slots = self.slots_of(ids)?;
        match slots.iter().position(|slot| *slot == NO_SLOT) {
            Some(at) => Err(Error::invalid("ids", format!("{} is not in the index", ids[at]))),
            None => self.state.fetch(&slots),
        }
    }

    pub fn contains(&self, ids: &[u64]) -> Result<Vec<bool>> {
        Ok(self.slots_of(ids)?.into_iter().map(|slot| slot != NO_SLOT).collect())
    }

    /// The slot of each id, or `NO_SLOT`. The ids may be in any order, and may repeat.
    fn slots_of(&self, ids: &[u64]) -> Result<Vec<u32>> {
        let mut distinct = ascending(ids).into_owned();
        distinct.dedup();
        let found = self.find(&distinct)?;
        Ok(ids.iter().map(|id| found[distinct.partition_point(|other| other < id)]).collect())
    }

    fn find(&self, ascending_ids: &[u64]) -> Result<Vec<u32>> {
        let rows = self.state.rows();
        ops_of(rows.device).find_slots(rows, ascending_ids)
    }
}

/// The slots that were found, in ascending order.
fn occupied_slots(mut found: Vec<u32>) -> Vec<u32> {
    found.retain(|slot| *slot != NO_SLOT);
    found.sort_unstable();
    found
}
