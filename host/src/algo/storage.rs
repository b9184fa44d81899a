//! Converting rows to the type that an index keeps them in.

use crate::backend::ops_of;
use crate::base::{ElementType, Error, Result, rounding};
use crate::data::DeviceMatrix;

/// The rows as `element`, with each value rounded to the nearest. It is an error if a value is out of the type's range,
/// or if the rounding loses most of the rows.
pub fn stored_as(argument: &'static str, rows: DeviceMatrix, element: ElementType) -> Result<DeviceMatrix> {
    if element == rows.element_type() {
        return Ok(rows);
    }
    let stored = ops_of(rows.device()).convert(argument, &rows, element)?;
    // f32 holds every other type exactly, and the other types hold every byte that is in their range.
    if element != ElementType::F32 && rows.element_type().size() > 1 {
        let sample = rounding::sample(rows.rows());
        let given = Vec::from_iter(rows.gather(&sample)?.to_host()?.to_f32_vec().into_iter().map(f64::from));
        let rounded = stored.gather(&sample)?.to_host()?.to_f32_vec();
        rounding::check("storage", &given, &rounded, rows.dim(), element)
            .map_err(|problem| Error::invalid("storage", problem))?;
    }
    Ok(stored)
}
