//! Converting and checking rows, and the other [`RowOps`].

use nearwarp_kernels::metric::TEAM;
use nearwarp_kernels::rows::{Convert, Inspect};

use super::Gpu;
use super::fit::estimate_normalization;
use super::pack::{pack_again, pack_run, pack_tiles};
use super::slots::{enter_new, find_ids, mark_slots};
use super::views::{kernel_format, rows_view};
use crate::backend::gpu::plan::covering_grid;
use crate::base::{ElementType, Error, Metric, Result, largest_value, value_out_of_range};
use crate::data::{DeviceMatrix, IdSet, Layout, MatrixView};
use crate::device::{Buffer, Device, Work};
use crate::ops::RowOps;
use crate::store::{Normalization, RowStore, RowView, Selection, SlotMatrix, TileOrder, TileRun, Tiles};

impl RowOps for Gpu {
    fn convert(&self, argument: &'static str, rows: &DeviceMatrix, element: ElementType) -> Result<DeviceMatrix> {
        let layout = Layout::dense(rows.rows(), rows.dim(), element);
        let buffer = rows.device().allocate::<u8>(layout.span())?;
        let refuse =
            |row, column| Error::BadValue { argument, row, column, problem: format!("cannot be stored as {element}") };
        run_checked(rows, refuse, |misfit, work| queue_convert(rows, &buffer, element, Some(misfit), work))?;
        Ok(DeviceMatrix::assemble(rows.device(), buffer, layout))
    }

    fn check_values(
        &self,
        argument: &'static str,
        rows: &DeviceMatrix,
        inverse_norms: Option<&Buffer<f32>>,
    ) -> Result<()> {
        assert!(inverse_norms.is_none_or(|norms| norms.len() == rows.rows()));
        let refuse = |row, column| value_out_of_range(argument, row, column, rows.dim());
        run_checked(rows, refuse, |first_bad, work| {
            let inspect = Inspect {
                rows: rows_view(rows, work),
                count: rows.rows() as u32,
                limit: largest_value(rows.dim()),
                first_bad: work.view(first_bad),
                inverse_norms: work.view_if(inverse_norms),
            };
            // SAFETY: each row has a team, and a place for its norm.
            unsafe { work.launch(inspect, covering_grid(rows.rows() * TEAM as usize, 256)) }
        })
    }

    fn fit_normalization(&self, device: &Device, rows: MatrixView, metric: Metric) -> Result<Normalization> {
        estimate_normalization(device, rows, metric)
    }

    fn pack(
        &self,
        argument: &'static str,
        rows: &DeviceMatrix,
        normalization: &Normalization,
        order: TileOrder,
    ) -> Result<Tiles> {
        let tiles = Tiles::allocate(normalization, rows.rows())?;
        let refuse = |row, column| value_out_of_range(argument, row, column, rows.dim());
        run_checked(rows, refuse, |first_bad, work| {
            pack_tiles(rows, normalization, &tiles, order, Some(first_bad), work)
        })?;
        Ok(tiles)
    }

    fn pack_run(
        &self,
        part: &DeviceMatrix,
        run: TileRun,
        normalization: &Normalization,
        tiles: &Tiles,
        work: &mut Work,
    ) -> Result<()> {
        pack_run(part, run, normalization, tiles, work)
    }

    fn pack_again(
        &self,
        rows: &SlotMatrix,
        places: &[(u32, u32)],
        normalization: &Normalization,
        tiles: &Tiles,
        work: &mut Work,
    ) -> Result<()> {
        pack_again(rows, places, normalization, tiles, work)
    }

    fn find_slots(&self, store: &RowStore, ids: &[u64]) -> Result<Vec<u32>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        store.device.blocking(|work| find_ids(store, ids, work))
    }

    unsafe fn enter_ids(&self, store: &mut RowStore, slots: &Buffer<u32>, work: &mut Work) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { enter_new(store, slots, work) }
    }

    fn select_slots(
        &self,
        rows: RowView,
        ids: &IdSet,
        denies: bool,
        within: Option<&Buffer<u32>>,
    ) -> Result<Selection> {
        rows.device.blocking(|work| mark_slots(rows, ids, denies, within, work))
    }
}

/// Queues a dense copy of the rows as `element`. `misfit` is lowered to the position of any value that does not fit.
pub fn queue_convert(
    rows: &DeviceMatrix,
    to: &Buffer<u8>,
    element: ElementType,
    misfit: Option<&Buffer<u64>>,
    work: &mut Work,
) -> Result<()> {
    assert!(rows.rows() * rows.dim() * element.size() <= to.len());
    let convert = Convert {
        from: rows_view(rows, work),
        rows: rows.rows() as u64,
        to: work.view(to),
        format: kernel_format(element),
        first_misfit: work.view_if(misfit),
    };
    // SAFETY: the room for the copy was checked, and the kernel takes any grid.
    unsafe { work.launch(convert, work.device.hardware().strided_grid(rows.rows() * rows.dim().div_ceil(4))) }
}

/// Runs work that lowers a word to the position of any element of `rows` that it refuses, and waits for it. `refuse`
/// makes the error from that element's row and column.
pub fn run_checked(
    rows: &DeviceMatrix,
    refuse: impl FnOnce(usize, usize) -> Error,
    queue: impl FnOnce(&Buffer<u64>, &mut Work) -> Result<()>,
) -> Result<()> {
    let position = rows.device().blocking(|work| {
        let first_bad = work.upload_new(&[u64::MAX])?;
        queue(&first_bad, work)?;
        Ok(work.read(&first_bad)?[0] as usize)
    })?;
    if position == usize::MAX { Ok(()) } else { Err(refuse(position / rows.dim(), position % rows.dim())) }
}
