//! Adding, replacing, removing and fetching rows by id, for every kind of index.

use std::sync::{Arc, Mutex, RwLockReadGuard, RwLockWriteGuard, Weak};

use nearwarp_kernels::NONE;
use nearwarp_kernels::slots::{Find, IdList};

use super::Engine;
use crate::device::{Guarded, lock};
use crate::ids::{NewIds, already_present, ascending};
use crate::limits::{MAX_ROWS, at_most};
use crate::{Error, Matrix, MatrixView, Result, SearchParams};

/// What an index keeps besides its rows.
#[derive(Default)]
pub struct Roster {
    /// One more than the largest id so far.
    pub next_id: u64,
    pub metadata: Vec<u8>,
    /// The names of the table's columns that the rows came from, or none.
    pub column_names: Vec<String>,
    /// Replaced at each change.
    version: Arc<()>,
    /// The warnings that have been given about searches, so that a service's log does not fill with them.
    warnings: Mutex<Vec<String>>,
}

impl Roster {
    pub fn new(next_id: u64, metadata: Vec<u8>) -> Self {
        Self { next_id, metadata, ..Self::default() }
    }

    pub fn warn_once(&self, message: String) {
        let mut warnings = lock(&self.warnings);
        if !warnings.contains(&message) {
            tracing::warn!("{message}");
            warnings.push(message);
        }
    }

    pub fn version(&self) -> Weak<()> {
        Arc::downgrade(&self.version)
    }
}

/// One call's change to an index, which happens whole or not at all.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    /// Slots that hold rows, ascending.
    pub removed: &'a [u32],
    pub added: Option<(MatrixView<'a>, &'a NewIds<'a>)>,
}

impl<E: Engine + ?Sized> Guarded<E> {
    /// The index to itself, with what filters know of it made stale.
    pub fn changing(&self) -> Result<RwLockWriteGuard<'_, E>> {
        let mut index = self.write()?;
        index.roster_mut().version = Arc::default();
        Ok(index)
    }
}

impl Guarded<dyn Engine> {
    /// The index, for a user's search with these settings.
    pub fn searching(&self, params: &SearchParams) -> RwLockReadGuard<'_, dyn Engine + 'static> {
        let index = self.read();
        index.warn_of_ignored(params);
        index
    }

    /// Rows whose ids are present are refused, unless they are to be replaced.
    pub fn insert(&self, rows: MatrixView, ids: Option<&[u64]>, replaces: bool) -> Result<()> {
        let mut index = self.changing()?;
        rows.check_dim("rows", "the index", index.dim())?;
        let ids = NewIds::new(ids, rows.rows(), index.roster().next_id)?;
        let doubtful = ids.below(index.roster().next_id);
        let found = index.find(doubtful)?;
        if !replaces {
            already_present(doubtful, &found)?;
        }
        at_most("the number of rows", index.len() + rows.rows(), MAX_ROWS)?;
        if rows.rows() > 0 {
            index.apply(Change { removed: &present(found), added: Some((rows, &ids)) })?;
            index.roster_mut().next_id = ids.end;
        }
        Ok(())
    }

    pub fn remove(&self, ids: &[u64]) -> Result<usize> {
        let mut index = self.changing()?;
        let removed = present(index.find(&ascending(ids))?);
        if !removed.is_empty() {
            index.apply(Change { removed: &removed, added: None })?;
        }
        Ok(removed.len())
    }

    pub fn get(&self, ids: &[u64]) -> Result<Matrix> {
        let index = self.read();
        let slots = index.slots_of(ids)?;
        match slots.iter().position(|slot| *slot == NONE) {
            Some(at) => Err(Error::invalid("ids", format!("{} is not in the index", ids[at]))),
            None => index.rows_in(&slots),
        }
    }

    pub fn contains(&self, ids: &[u64]) -> Result<Vec<bool>> {
        Ok(self.read().slots_of(ids)?.into_iter().map(|slot| slot != NONE).collect())
    }
}

impl dyn Engine {
    pub fn warn_of_ignored(&self, params: &SearchParams) {
        let kind = self.kind();
        for (setting, _) in params.ignored_by(kind).into_iter().filter(|(_, is_ignored)| *is_ignored) {
            self.roster().warn_once(format!("`{setting}` is ignored, since {} has no such setting", kind.name()));
        }
    }

    /// The slot of each of any ids, or `NONE`.
    fn slots_of(&self, ids: &[u64]) -> Result<Vec<u32>> {
        let mut wanted = ascending(ids).into_owned();
        wanted.dedup();
        let found = self.find(&wanted)?;
        Ok(ids.iter().map(|id| found[wanted.partition_point(|own| own < id)]).collect())
    }

    /// The slot of each of some ascending ids, or `NONE`. Of equal ids, one gets it.
    fn find(&self, wanted: &[u64]) -> Result<Vec<u32>> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        self.device().blocking(|work| {
            let (slots, ids, found) =
                (self.slots(work)?, work.upload_new(wanted)?, work.device.allocate::<u32>(wanted.len())?);
            work.fill(&found, NONE)?;
            let find = Find {
                slots,
                wanted: IdList { ids: work.view(&ids), len: wanted.len() as u64 },
                found: work.view(&found),
            };
            // SAFETY: `found` has a word for each id, and the kernel takes any grid.
            unsafe { work.launch(find, work.device.hardware().strided_grid(slots.count as usize)) }?;
            work.read(&found)
        })
    }
}

fn present(mut slots: Vec<u32>) -> Vec<u32> {
    slots.retain(|slot| *slot != NONE);
    slots.sort_unstable();
    slots
}
