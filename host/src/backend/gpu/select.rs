//! Carrying out `select_k`.

use nearwarp_kernels::select::SelectValues;
use nearwarp_simt::Global;

use super::rows::queue_convert;
use super::views::{results_view, rows_view};
use crate::backend::gpu::plan::{SelectPlan, SelectShape};
use crate::base::{ElementType, Result};
use crate::data::DeviceNeighbors;
use crate::device::Work;
use crate::ops::Selectable;

/// Queues the selection for as many rows from `first` as the scratch allows, and returns how many that is.
pub fn queue_select_batch(input: Selectable, first: usize, output: &DeviceNeighbors, work: &mut Work) -> Result<usize> {
    let hardware = work.device.hardware();
    let columns = input.values.dim();
    let shape = SelectShape {
        rows: output.rows() - first,
        columns,
        k: output.k(),
        converts: input.values.element_type() != ElementType::F32,
        scratch_limit: hardware.scratch_limit(input.scratch_limit),
    };
    let plan = SelectPlan::new(shape, hardware);
    let buffer = work.scratch_buffer(plan.scratch.bytes)?;
    let scratch = work.view(&buffer);
    let rows = first..first + plan.batch;
    let piece = input.values.slice(rows.clone());
    let (mut values, mut stride) = if shape.converts {
        queue_convert(&piece, &plan.converted.part_of(&buffer).cast(), ElementType::F32, None, work)?;
        (plan.converted.of(scratch), columns as u64)
    } else {
        let stored = rows_view(&piece, work);
        (stored.bytes.cast(), stored.stride / 4)
    };
    let mut ids = input.ids.map_or(Global::ABSENT, |ids| work.view(ids).skip(first * columns));
    // Each level's results are the next level's input.
    for level in &plan.levels {
        let results = match &level.partial {
            Some(partial) => partial.of(scratch, input.largest_first),
            None => results_view(&output.slice(rows.clone()), input.largest_first, work),
        };
        let select = SelectValues {
            values,
            stride,
            ids,
            columns: level.columns as u64,
            slices: level.slices as u32,
            slice_columns: level.slice_columns as u64,
            space: level.launch.space(scratch),
            results,
        };
        // SAFETY: the plan gave each slice a block, a shortlist and a row of results.
        unsafe { work.launch(select, level.launch.grid) }?;
        values = results.values;
        ids = results.ids;
        stride = level.slices as u64 * u64::from(results.width);
    }
    Ok(plan.batch)
}
