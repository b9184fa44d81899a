//! The rows that are clustered, in packed pieces that stay on the device or are streamed through it.

use std::ops::Range;

use nearwarp_kernels::kmeans::{self as kernels, PackPoints};
use nearwarp_kernels::metric::TEAM;

use crate::device::{Buffer, Work};
use crate::frame::{Frame, padded};
use crate::limits::{MAX_ROWS, at_most, value_out_of_range};
use crate::plan::{PointsPlan, covering_grid};
use crate::{Device, DeviceMatrix, Error, MatrixView, Metric, Result};

/// A weight for each row, scaled by a power of two so that none is above 1.
pub struct Weights {
    pub values: Vec<f32>,
    /// What gives the caller's units back.
    pub unit: f64,
    pub buffer: Buffer,
}

impl Weights {
    fn new(device: &Device, weights: &[f32], rows: usize) -> Result<Self> {
        if weights.len() != rows {
            return Err(Error::invalid("weights", format!("there are {} for {rows} rows", weights.len())));
        }
        if let Some(row) = weights.iter().position(|weight| !(0.0..f32::INFINITY).contains(weight)) {
            return Err(Error::invalid(
                "weights",
                format!("row {row}'s is {}; each must be finite, and not negative", weights[row]),
            ));
        }
        let unit = power_of_two_above(weights.iter().copied().fold(0.0, f32::max));
        let values: Vec<f32> = weights.iter().map(|weight| (f64::from(*weight) / unit) as f32).collect();
        Ok(Self { buffer: device.upload(&values)?, values, unit })
    }
}

/// The least that is not below `value`.
pub fn power_of_two_above(value: f32) -> f64 {
    2f64.powi(f64::from(value.max(f32::MIN_POSITIVE)).log2().ceil() as i32)
}

pub struct Piece {
    pub range: Range<usize>,
    pub rows: DeviceMatrix,
    pub tiles: Buffer,
    slacks: Buffer,
    inverse_norms: Option<Buffer>,
    weights: Option<Buffer>,
}

impl Piece {
    pub fn view(&self, work: &mut Work) -> kernels::Points {
        kernels::Points {
            rows: self.rows.kernel_rows(work),
            count: self.range.len() as u32,
            slacks: work.view(&self.slacks),
            inverse_norms: work.view_if(self.inverse_norms.as_ref()),
            weights: work.view_if(self.weights.as_ref()),
        }
    }

    /// This piece's part of a buffer with a word for each point.
    pub fn share(&self, words: &Buffer) -> Buffer {
        words.part::<u32>(self.range.clone())
    }
}

pub struct Points<'a> {
    pub rows: MatrixView<'a>,
    pub frame: &'a Frame,
    pub plan: PointsPlan,
    pub weights: Option<Weights>,
    /// The largest magnitude of any value.
    pub largest: f32,
    /// Empty unless the plan keeps them resident.
    pieces: Vec<Piece>,
}

impl<'a> Points<'a> {
    /// Checks every value.
    pub fn new(frame: &'a Frame, rows: MatrixView<'a>, weights: Option<&[f32]>) -> Result<Self> {
        let device = &frame.device;
        at_most("the number of rows", rows.rows(), MAX_ROWS)?;
        let weights = weights.map(|weights| Weights::new(device, weights, rows.rows())).transpose()?;
        let copied_bytes = if rows.is_on_host() { rows.row_bytes() } else { 0 };
        let plan =
            PointsPlan::new(rows.rows(), rows.dim(), copied_bytes, device.available_memory()?, device.hardware());
        let mut points = Self { rows, frame, plan, weights, largest: 0.0, pieces: Vec::new() };
        rows.for_each_on_device("rows", device, plan.piece_rows, |first, rows| {
            let (piece, largest) = points.pack(first, rows)?;
            points.largest = points.largest.max(largest);
            points.pieces.extend(plan.resident.then_some(piece));
            Ok(())
        })?;
        Ok(points)
    }

    fn pack(&self, first: usize, rows: DeviceMatrix) -> Result<(Piece, f32)> {
        let (device, dim, tile_points) = (self.device(), rows.dim(), self.plan.pipeline.tile_queries());
        let (range, slots) = (first..first + rows.rows(), rows.rows().next_multiple_of(tile_points as usize));
        let piece = Piece {
            tiles: device.allocate::<u16>(slots * padded(dim))?,
            slacks: device.allocate::<f32>(slots)?,
            inverse_norms: (self.frame.metric != Metric::L2).then(|| device.allocate::<f32>(slots)).transpose()?,
            weights: self.weights.as_ref().map(|weights| weights.buffer.part::<f32>(range.clone())),
            range,
            rows,
        };
        let (findings, mut found) = (device.allocate::<u64>(2)?, [0u64; 2]);
        device.blocking(|work| {
            work.fill(&findings, u32::MAX)?;
            let (points, frame, tiles) = (piece.view(work), self.frame.view(work), work.view(&piece.tiles));
            let pack = PackPoints { points, frame, tile_points, tiles, findings: work.view(&findings) };
            // SAFETY: the buffers have room for whole tiles, which are whole blocks of teams.
            unsafe { work.launch(pack, covering_grid(slots * TEAM as usize, 256)) }?;
            work.download(&findings, &mut found)
        })?;
        match found[0] as usize {
            usize::MAX => Ok((piece, f32::from_bits(!found[1] as u32))),
            position => Err(value_out_of_range("rows", first + position / dim, position % dim, dim)),
        }
    }

    /// Has `queue` add the work for each piece, which runs after what is in `work` and before what is added to it later.
    pub fn visit(&self, work: &mut Work, mut queue: impl FnMut(&Piece, &mut Work) -> Result<()>) -> Result<()> {
        if self.plan.resident {
            return self.pieces.iter().try_for_each(|piece| queue(piece, work));
        }
        work.wait()?;
        self.rows.for_each_on_device("rows", self.device(), self.plan.piece_rows, |first, rows| {
            let (piece, _) = self.pack(first, rows)?;
            // A call of its own lets go of the piece when it ends.
            self.device().blocking(|work| queue(&piece, work))
        })
    }

    pub fn device(&self) -> &'a Device {
        &self.frame.device
    }

    pub fn len(&self) -> usize {
        self.rows.rows()
    }

    pub fn weight(&self, row: usize) -> f32 {
        self.weights.as_ref().map_or(1.0, |weights| weights.values[row])
    }

    pub fn weight_unit(&self) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights.unit)
    }

    pub fn total_weight(&self) -> f64 {
        self.weights.as_ref().map_or(self.len() as f64, |weights| weights.values.iter().copied().map(f64::from).sum())
    }
}
