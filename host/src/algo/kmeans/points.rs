//! The rows that are clustered, in packed pieces that stay on the device or are streamed through it.

use crate::backend::ops_of;
use crate::base::{Error, MAX_ROWS, Metric, Result, at_most};
use crate::data::{DeviceMatrix, MatrixView};
use crate::device::{Buffer, Device, Work};
use crate::ops::Ops;
use crate::store::{Centroids, Normalization, PointLayout, PointPiece, ProblemBatch, RunningSums, power_of_two_above};

/// A weight for each row, divided by a power of two so that none is above 1.
#[derive(Clone)]
pub struct Weights {
    pub values: Vec<f32>,
    /// That power of two. Multiplying by it gives the caller's units back.
    pub unit: f64,
    pub buffer: Buffer<f32>,
}

impl Weights {
    fn new(device: &Device, weights: &[f32], rows: usize) -> Result<Self> {
        if weights.len() != rows {
            return Err(Error::invalid("weights", format!("there are {} for {rows} rows", weights.len())));
        }
        if let Some(row) = weights.iter().position(|weight| !(0.0..f32::INFINITY).contains(weight)) {
            let problem = format!("row {row}'s is {}; each must be finite, and not negative", weights[row]);
            return Err(Error::invalid("weights", problem));
        }
        let unit = power_of_two_above(weights.iter().copied().fold(0.0, f32::max));
        let values: Vec<f32> = weights.iter().map(|weight| (f64::from(*weight) / unit) as f32).collect();
        Ok(Self { buffer: device.upload(&values)?, values, unit })
    }
}

pub struct Points<'a> {
    pub rows: MatrixView<'a>,
    pub normalization: &'a Normalization,
    pub layout: PointLayout,
    pub weights: Option<Weights>,
    /// The largest magnitude of any value.
    largest: f32,
    /// The packed pieces, if the layout keeps them on the device.
    pieces: Vec<PointPiece>,
    /// It is called between two pieces of a pass, and may cancel the work.
    pub poll: &'a dyn Fn() -> Result<()>,
}

impl<'a> Points<'a> {
    /// Checks every value, and packs the rows.
    pub fn new(normalization: &'a Normalization, rows: MatrixView<'a>, weights: Option<&[f32]>) -> Result<Self> {
        let device = &normalization.device;
        at_most("the number of rows", rows.rows(), MAX_ROWS)?;
        let weights = weights.map(|weights| Weights::new(device, weights, rows.rows())).transpose()?;
        let layout = ops_of(device).lay_out_points(device, rows)?;
        let mut points =
            Self { rows, normalization, layout, weights, largest: 0.0, pieces: Vec::new(), poll: &|| Ok(()) };
        rows.for_each_on_device("rows", device, layout.piece_rows, |first, rows| {
            let piece = points.pack(first, rows)?;
            points.largest = points.largest.max(piece.largest);
            points.pieces.extend(layout.is_resident.then_some(piece));
            Ok(())
        })?;
        Ok(points)
    }

    /// The same points, which must be resident, packed with another normalization.
    pub fn repacked<'b>(&'b self, normalization: &'b Normalization) -> Result<Points<'b>> {
        assert!(self.layout.is_resident);
        let mut points = Points { normalization, weights: self.weights.clone(), pieces: Vec::new(), ..*self };
        points.pieces = self
            .pieces
            .iter()
            .map(|piece| points.pack(piece.range.start, piece.rows.clone()))
            .collect::<Result<_>>()?;
        Ok(points)
    }

    fn pack(&self, first: usize, rows: DeviceMatrix) -> Result<PointPiece> {
        self.ops().pack_points(self.normalization, self.layout, first, rows, self.device_weights())
    }

    /// Has `queue` add the work for each piece. That runs after what is already in `work`, and before what is added
    /// later.
    pub fn visit(&self, work: &mut Work, mut queue: impl FnMut(&PointPiece, &mut Work) -> Result<()>) -> Result<()> {
        let mut queue = |piece: &PointPiece, work: &mut Work| {
            if piece.range.start > 0 {
                (self.poll)()?;
            }
            queue(piece, work)
        };
        if self.layout.is_resident {
            return self.pieces.iter().try_for_each(|piece| queue(piece, work));
        }
        work.wait()?;
        self.rows.for_each_on_device("rows", self.device(), self.layout.piece_rows, |first, rows| {
            let piece = self.pack(first, rows)?;
            // `work` would hold every piece until its end, so each piece gets a call of its own.
            self.device().blocking(|work| queue(&piece, work))
        })
    }

    /// Sums for these points that are all zero.
    pub fn empty_sums(&self, centroids: &Centroids, work: &mut Work) -> Result<RunningSums> {
        RunningSums::new(centroids, self.len(), self.largest, work)
    }

    pub fn device(&self) -> &'a Device {
        &self.normalization.device
    }

    pub fn ops(&self) -> &'static dyn Ops {
        ops_of(self.device())
    }

    pub fn len(&self) -> usize {
        self.rows.rows()
    }

    pub fn device_weights(&self) -> Option<&Buffer<f32>> {
        self.weights.as_ref().map(|weights| &weights.buffer)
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

/// Centroids that start at these rows. Unless the metric is L2, they are scaled to unit length.
pub fn centroids_from(
    normalization: &Normalization,
    rows: MatrixView,
    batch: Option<ProblemBatch>,
) -> Result<Centroids> {
    let device = &normalization.device;
    let centroids = Centroids::allocate(normalization, rows.rows(), batch)?;
    let to_unit_length = normalization.metric != Metric::L2;
    ops_of(device).set_centroids(&centroids, &rows.on_device("centroids", device)?, to_unit_length)?;
    Ok(centroids)
}
