//! Which slots hold a row in one version of a store.

use super::tiles::PAGE_ROWS;
use crate::base::Result;
use crate::device::{Buffer, RowSet, Work};

const PAGE_WORDS: usize = PAGE_ROWS / u32::BITS as usize;

/// A bit for each slot of some pages. The bits never change, so a change makes a copy, which is 1 MB for 8 million
/// rows.
#[derive(Clone, Debug)]
pub struct SlotMask(pub Buffer<u32>);

impl SlotMask {
    /// A mask of no pages.
    pub fn empty() -> Self {
        Self(Buffer::empty())
    }

    /// This mask if it covers `pages`, and else a longer copy.
    pub fn covering(&self, pages: usize, work: &mut Work) -> Result<Self> {
        if self.0.len() >= pages * PAGE_WORDS { Ok(self.clone()) } else { self.copy(pages, work) }
    }

    /// A copy that covers `pages`, in which the bits of some distinct slots have been set, or else cleared.
    ///
    /// # Safety
    /// The slots are within those pages.
    pub unsafe fn with(&self, slots: &Buffer<u32>, sets: bool, pages: usize, work: &mut Work) -> Result<Self> {
        let copy = self.copy(pages, work)?;
        // SAFETY: passed on to the caller.
        unsafe { work.flip_bits(&copy.0, slots, sets) }?;
        Ok(copy)
    }

    /// A mask of `capacity` pages, which starts with the bits of these pages.
    pub fn of_pages(&self, pages: &[u32], capacity: usize, work: &mut Work) -> Result<Self> {
        assert!(pages.len() <= capacity && pages.iter().all(|page| (*page as usize) < self.0.len() / PAGE_WORDS));
        let copy = Self::empty().copy(capacity, work)?;
        let from = RowSet::new(&self.0, PAGE_WORDS).at(&work.upload_new(pages)?);
        // SAFETY: both sides have these pages, as was checked above.
        unsafe { work.copy_rows(&from, &RowSet::new(&copy.0, PAGE_WORDS), pages.len(), 4 * PAGE_WORDS) }?;
        Ok(copy)
    }

    fn copy(&self, pages: usize, work: &mut Work) -> Result<Self> {
        let words = work.copy_new(&self.0, pages * PAGE_WORDS)?;
        work.fill(&words.slice(self.0.len()..words.len()), 0)?;
        Ok(Self(words))
    }
}
