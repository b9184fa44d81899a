//! What each kind of index supplies. Searching, snapshots, ids and filters are the same for all, and are built on this.

use std::fmt::Debug;
use std::io::Write;

use super::calibration::Effort;
use super::far_queries::SecondTry;
use super::recall::IsEnough;
use super::recall_sample::{Queries, StandIn};
use crate::algo::{OnProgress, RadiusSearchable, Searchable};
use crate::base::{ExportFormat, IndexKind, NewIds, Result};
use crate::data::{Matrix, MatrixView, Neighbors};
use crate::io::index_file::{Header, Writer};
use crate::ops::Request;
use crate::store::RowStore;

/// What an index says about itself, besides its rows.
#[derive(Clone, Copy)]
pub struct IndexInfo {
    pub kind: IndexKind,
    pub device_bytes: usize,
}

/// One call's change to an index, which happens whole or not at all.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    /// The slots whose rows are removed, in ascending order.
    pub removed: &'a [u32],
    /// The rows that are added, with their ids.
    pub added: Option<(MatrixView<'a>, &'a NewIds<'a>)>,
}

/// One version of an index. The methods that give another version leave this one as it is, for those who still read it.
pub trait IndexState: Searchable {
    fn store(&self) -> &RowStore;

    fn info(&self) -> IndexInfo;

    /// A blocking search. An index overrides this if some of its searches need more than its queued batches.
    fn search(&self, request: &Request, queries: MatrixView, on_progress: OnProgress) -> Result<Neighbors>;

    /// How to search far queries again, if the request leaves its effort to the index, and more effort could help.
    fn second_try(&self, _request: &Request) -> Option<SecondTry> {
        None
    }

    /// The effort that gives the best results that the index can.
    fn most_effort(&self) -> Effort {
        Effort::Scan
    }

    /// About the cheapest effort that is enough for `k` results, unless none is.
    fn least_effort(&self, _k: usize, _is_enough: &IsEnough) -> Result<Option<Effort>> {
        Ok(Some(self.most_effort()))
    }

    /// What recall is measured on if the index has no rows to find true neighbours in.
    fn stand_in(&self, _queries: &Queries, _k: usize) -> Result<Option<StandIn>> {
        Ok(None)
    }

    /// The index as a search by radius takes it, if one pass would serve a query with up to the request's k results.
    /// The number grows with how far that pass looks, and is the same for any k if it is exact.
    fn one_pass(&self, request: &Request) -> Option<(&dyn RadiusSearchable, usize)>;

    /// The plan for the first batch of a search, to print.
    #[cfg_attr(not(feature = "unstable"), allow(dead_code))]
    fn describe(&self, request: &Request) -> Result<Box<dyn Debug>>;

    /// Copies the rows in some slots to the host. Each slot holds a row.
    fn fetch(&self, slots: &[u32]) -> Result<Matrix>;

    /// The index after a change. The new rows have the index's dimension, and no row that stays has one of their ids.
    fn changed(&self, change: Change) -> Result<Self>
    where
        Self: Sized;

    /// The same rows, after whatever earlier changes had to put off, unless none of that can be done yet.
    fn settled(&self) -> Result<Option<Self>>
    where
        Self: Sized;

    /// The same rows, with room for this many in all.
    fn reserved(&self, rows: usize) -> Result<Self>
    where
        Self: Sized;

    /// The same rows, with no spare memory.
    fn compacted(&self) -> Result<Self>
    where
        Self: Sized;

    /// Writes the sections of an index file that follow the header.
    fn write(&self, header: &Header, out: &mut Writer) -> Result<()>;

    fn export(&self, format: ExportFormat, out: &mut dyn Write) -> Result<()>;
}
