//! Rotating rows. Each step turns two dimensions, so several rows are turned at once, one in each lane.

use std::f32::consts::FRAC_1_SQRT_2;

use crate::backend::cpu::metric::inverse_norm;
use crate::backend::cpu::vectors::Vectors;
use crate::data::DeviceMatrix;
use crate::device::Processor;
use crate::ops::Rotation;

const BLOCK_ROWS: usize = 8;

impl Processor {
    /// Calls `take` with each item and its rotated row. The items are the rows that `order` lists, or all of them, and
    /// each call takes about `item_nanos`.
    pub(super) fn for_each_rotated(
        &self,
        rotation: &Rotation,
        (rows, order): (&DeviceMatrix, Option<&[u32]>),
        to_unit_length: bool,
        item_nanos: usize,
        take: impl Fn(usize, &[f32]) + Sync,
    ) {
        let vectors = Vectors::new(self, rows);
        let count = order.map_or(rows.rows(), <[u32]>::len);
        let block_nanos = rotation.pairs.len() + BLOCK_ROWS * (item_nanos + rotation.dim);
        self.for_ranges(count.div_ceil(BLOCK_ROWS), block_nanos, |blocks| {
            let mut columns = vec![[0.0; BLOCK_ROWS]; rotation.dim];
            let mut row = vec![0.0; rotation.dim];
            for block in blocks {
                let items = block * BLOCK_ROWS..count.min((block + 1) * BLOCK_ROWS);
                columns.fill([0.0; BLOCK_ROWS]);
                for (lane, item) in items.clone().enumerate() {
                    let values = vectors.get(order.map_or(item, |order| order[item] as usize));
                    let scale = if to_unit_length { inverse_norm(&values) } else { 1.0 };
                    columns.iter_mut().zip(values.iter()).for_each(|(column, value)| column[lane] = value * scale);
                }
                self.instructions.run(
                    #[inline(always)]
                    || turn(&mut columns, &rotation.pairs),
                );
                for (lane, item) in items.enumerate() {
                    row.iter_mut().zip(&columns).for_each(|(value, column)| *value = column[lane]);
                    take(item, &row);
                }
            }
        });
    }
}

/// Turns each pair of dimensions by 45 degrees.
#[inline(always)]
fn turn(columns: &mut [[f32; BLOCK_ROWS]], pairs: &[[u32; 2]]) {
    for [first, second] in pairs {
        let (a, b) = (columns[*first as usize], columns[*second as usize]);
        columns[*first as usize] = std::array::from_fn(|lane| (a[lane] + b[lane]) * FRAC_1_SQRT_2);
        columns[*second as usize] = std::array::from_fn(|lane| (b[lane] - a[lane]) * FRAC_1_SQRT_2);
    }
}
