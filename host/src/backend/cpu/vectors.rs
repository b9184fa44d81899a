//! Reading rows of any element type as f32, wherever they are kept.

use std::borrow::Cow;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::simd::prefetch;
use crate::base::ElementType;
use crate::data::DeviceMatrix;
use crate::device::{Memory, Processor};
use crate::store::{FileRows, SlotMatrix};

#[derive(Clone, Copy)]
struct Part<'a> {
    bytes: Memory<'a, u8>,
    offset: usize,
    stride: usize,
    rows: usize,
}

impl<'a> Part<'a> {
    fn new(processor: &Processor, matrix: &'a DeviceMatrix) -> Self {
        let layout = matrix.layout();
        Self {
            bytes: processor.memory(matrix.buffer()),
            offset: layout.offset,
            stride: layout.stride,
            rows: layout.rows,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Vectors<'a> {
    first: Part<'a>,
    later: Option<Part<'a>>,
    file: Option<&'a FileRows>,
    element: ElementType,
    row_bytes: usize,
}

impl<'a> Vectors<'a> {
    pub fn new(processor: &Processor, matrix: &'a DeviceMatrix) -> Self {
        let row_bytes = matrix.layout().row_bytes();
        Self { first: Part::new(processor, matrix), later: None, file: None, element: matrix.element_type(), row_bytes }
    }

    /// An index's rows, by slot.
    pub fn of_slots(processor: &Processor, matrix: &'a SlotMatrix) -> Self {
        let later = matrix.later.as_ref().map(|later| Part::new(processor, later));
        Self { later, file: matrix.file.as_ref().map(|(file, _)| file), ..Self::new(processor, &matrix.first) }
    }

    /// A row as it is stored.
    #[inline]
    pub fn bytes(&self, row: usize) -> &'a [u8] {
        if let Some(file) = self.file {
            return file.row(row);
        }
        let (part, row) = match self.later {
            Some(later) if row >= self.first.rows => (later, row - self.first.rows),
            _ => (self.first, row),
        };
        let start = part.offset + row * part.stride;
        part.bytes.part(start..start + self.row_bytes)
    }

    #[inline]
    pub fn get(&self, row: usize) -> Cow<'a, [f32]> {
        let bytes = self.bytes(row);
        match bytemuck::try_cast_slice(bytes) {
            Ok(values) if self.element == ElementType::F32 => Cow::Borrowed(values),
            _ => Cow::Owned(decode(bytes, self.element)),
        }
    }

    #[inline]
    pub fn prefetch(&self, row: usize) {
        prefetch(self.bytes(row));
    }
}

/// The bytes may have any alignment, as they do in a file.
fn decode(bytes: &[u8], element: ElementType) -> Vec<f32> {
    match element {
        ElementType::F32 => bytemuck::pod_collect_to_vec(bytes),
        ElementType::F16 => bytemuck::pod_collect_to_vec::<_, f16>(bytes).to_f32_vec(),
        ElementType::Bf16 => bytes.as_chunks().0.iter().map(|pair| bf16::from_ne_bytes(*pair).to_f32()).collect(),
        ElementType::I8 => bytes.iter().map(|byte| f32::from(*byte as i8)).collect(),
        ElementType::U8 => bytes.iter().map(|byte| f32::from(*byte)).collect(),
    }
}

/// The first column that is NaN, or whose magnitude is beyond the limit.
#[inline(always)]
pub fn first_beyond(values: &[f32], limit: f32) -> Option<usize> {
    let is_within = |value: &f32| value.abs() <= limit;
    // A loop with no early exit becomes vectors.
    let are_all_within = values.iter().fold(true, |all, value| all & is_within(value));
    if are_all_within { None } else { values.iter().position(|value| !is_within(value)) }
}
