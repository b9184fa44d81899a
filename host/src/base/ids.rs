//! The rules for the ids that users give.

use std::borrow::Cow;

use super::error::{Error, Result};
use crate::base::parallel;

/// Every id is below this.
pub const ID_END: u64 = 1 << 63;

/// Stands for "no row" where a 32-bit slot, node or label is expected.
pub const NO_SLOT: u32 = nearwarp_kernels::NONE;

/// Checks that there is one id for each row and that all are distinct. Returns them in ascending order.
pub fn check_ids(ids: &[u64], rows: usize) -> Result<Cow<'_, [u64]>> {
    if ids.len() != rows {
        return Err(Error::invalid("ids", format!("there are {} for {rows} rows", ids.len())));
    }
    let sorted = ascending(ids);
    if let Some(id) = sorted.last().filter(|id| **id >= ID_END) {
        return Err(Error::invalid("ids", format!("{id} is not below 2^63")));
    }
    match sorted.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(Error::invalid("ids", format!("{} appears twice", pair[0]))),
        None => Ok(sorted),
    }
}

fn ascending(ids: &[u64]) -> Cow<'_, [u64]> {
    let mut sorted = Cow::Borrowed(ids);
    if !ids.is_sorted() {
        parallel::sort(sorted.to_mut());
    }
    sorted
}

/// The ids of rows that are being added: the given ones, or else a count from the index's next.
pub struct NewIds<'a> {
    pub given: Option<&'a [u64]>,
    sorted: Cow<'a, [u64]>,
    first: u64,
    /// The index's next id, once these rows have been added.
    pub end: u64,
}

impl<'a> NewIds<'a> {
    pub fn new(given: Option<&'a [u64]>, rows: usize, next: u64) -> Result<Self> {
        let sorted = given.map_or(Ok(Cow::Borrowed(&[][..])), |given| check_ids(given, rows))?;
        Self { given, sorted, first: 0, end: 0 }.following(rows, next)
    }

    /// Ids below 2^63 that the caller checks for repeats, so that they need not be sorted here.
    pub fn checked(given: Option<&'a [u64]>) -> Self {
        let end = given.and_then(|ids| ids.iter().max()).map_or(0, |largest| largest + 1);
        Self { given, sorted: Cow::Borrowed(&[]), first: 0, end }
    }

    /// The ids of the same `rows`, for an index whose next id is `next`.
    pub fn following(self, rows: usize, next: u64) -> Result<Self> {
        let end = match self.given {
            Some(_) => self.sorted.last().map_or(next, |last| next.max(last + 1)),
            None => next + rows as u64,
        };
        if end > ID_END {
            return Err(Error::invalid("ids", "must be given: counting on from the largest so far would pass 2^63"));
        }
        Ok(Self { first: next, end, ..self })
    }

    pub fn of(&self, row: usize) -> u64 {
        self.given.map_or(self.first + row as u64, |given| given[row])
    }

    /// The given ids that are below `end`, in ascending order. If `end` is the index's next id, no others can be in it.
    pub fn below(&self, end: u64) -> &[u64] {
        &self.sorted[..self.sorted.partition_point(|id| *id < end)]
    }
}

/// Returns an error if any of the ids was found, given the slot of each.
pub fn refuse_present(ids: &[u64], slots: &[u32]) -> Result<()> {
    let present = ids.iter().zip(slots).find(|(_, slot)| **slot != NO_SLOT);
    present.map_or(Ok(()), |(id, _)| Err(Error::invalid("ids", format!("{id} is already in the index"))))
}
