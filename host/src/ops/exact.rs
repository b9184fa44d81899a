//! Exact search, and choosing the best k of given values.

use std::fmt::Debug;

use super::request::Request;
use crate::base::{Metric, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::{Buffer, Work};
use crate::store::{Normalization, Selection, SlotLayout, SlotMatrix, Tiles};

/// Rows to search exactly. Any index that keeps its rows can lend them.
#[derive(Clone, Copy)]
pub struct ExactRows<'a> {
    /// A row for each slot.
    pub matrix: &'a SlotMatrix,
    pub slots: SlotLayout<'a>,
    /// One over each row's length. It is present only for cosine. If a search by radius is given none, the back end
    /// works them out for the selected rows.
    pub inverse_norms: Option<&'a Buffer<f32>>,
    pub normalization: &'a Normalization,
    /// The packed copy of all the rows, if the index keeps one.
    pub tiles: Option<&'a Tiles>,
    /// The rows that may be returned.
    pub selection: Option<&'a Selection>,
}

/// Rows of values, of which the best k are wanted.
#[derive(Clone, Copy)]
pub struct Selectable<'a> {
    pub values: &'a DeviceMatrix,
    /// An id for each value. If this is absent, a value's id is its column.
    pub ids: Option<&'a Buffer<u64>>,
    pub largest_first: bool,
    pub scratch_limit: Option<usize>,
}

/// The results of an approximate search, to be ranked again.
#[derive(Clone, Copy)]
pub struct Refinement<'a> {
    /// Their ids are the numbers of rows.
    pub candidates: &'a DeviceNeighbors,
    pub rows: &'a DeviceMatrix,
    pub metric: Metric,
    /// If this is absent, a row's id is its number.
    pub ids: Option<&'a Buffer<u64>>,
    /// For each query, a row that it must not get.
    pub left_out: Option<&'a Buffer<u32>>,
}

pub trait ExactOps {
    /// Finds the k nearest rows to as many of the first queries as the scratch allows, and returns how many that is.
    /// `queries` and `output` have a row for each query of the request, and k is at least 1. It waits if the rows are
    /// in a file.
    fn top_k(
        &self,
        rows: ExactRows,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize>;

    /// How [`Self::top_k`] would go about a request, to print.
    fn describe_top_k(&self, rows: ExactRows, request: &Request) -> Box<dyn Debug>;

    /// Evaluates each query's candidates exactly, and writes the best to the same row of `output`.
    ///
    /// # Safety
    /// Each candidate is a row or is missing. Any ids cover the rows, and any rows to leave out cover the queries.
    unsafe fn refine(
        &self,
        refinement: Refinement,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<()>;

    /// Writes the best values of each row to the same row of `output`, with ties going by id. With ids, this is also
    /// how results on the device are merged.
    fn select_k(&self, input: Selectable, output: &DeviceNeighbors, work: &mut Work) -> Result<()>;
}
