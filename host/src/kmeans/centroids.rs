//! Centroids on the device, with their f16 tiles, and labelling points by them.

use nearwarp_kernels::kmeans::{self as kernels, Adopt, Assign, Moves, Outcome, Settle, Spans};
use nearwarp_kernels::metric::Measure;
use nearwarp_kernels::score::bound::Squares;
use nearwarp_kernels::score::{Product, TILE_ROWS};
use nearwarp_simt::warp;

use super::points::{Piece, Points};
use super::sums::Sums;
use crate::device::{Buffer, Work};
use crate::frame::Frame;
use crate::limits::value_out_of_range;
use crate::matrix::Layout;
use crate::plan::{AssignPlan, covering_grid};
use crate::tiles::{Order, Tiles};
use crate::{DeviceMatrix, ElementType, MatrixView, Metric, Result};

/// Separate problems that share launches. Each has whole tiles of points and whole tiles of centroids.
#[derive(Debug)]
pub struct Batch {
    /// For each tile of points, its range of tiles of centroids.
    pub ranges: Buffer,
    /// A bit for each centroid that is not padding.
    pub live: Buffer,
}

#[derive(Debug)]
pub struct Centroids {
    pub frame: Frame,
    /// The rows of `values`, which are padded to whole groups of four.
    pub matrix: DeviceMatrix,
    values: Buffer,
    tiles: Tiles,
    batch: Option<Batch>,
}

impl Centroids {
    /// Copies of `rows`, at unit length unless the metric is L2.
    pub fn of_rows(frame: &Frame, rows: MatrixView, batch: Option<Batch>) -> Result<Self> {
        Self::new(frame, rows, frame.metric != Metric::L2, batch)
    }

    pub fn new(frame: &Frame, rows: MatrixView, to_unit_length: bool, batch: Option<Batch>) -> Result<Self> {
        let (device, count, dim) = (&frame.device, rows.rows(), frame.dim);
        let values = device.allocate::<[f32; 4]>(count * dim.div_ceil(4))?;
        let layout = Layout { stride: 16 * dim.div_ceil(4), ..Layout::dense(count, dim, ElementType::F32) };
        let matrix = DeviceMatrix::assemble(device, values.clone(), layout);
        let centroids =
            Self { frame: frame.clone(), matrix, values, tiles: Tiles::allocate(frame, count, Order::Kept)?, batch };
        let rows = rows.on_device("centroids", device)?;
        let refuse = |row, column| value_out_of_range("centroids", row, column, dim);
        rows.checked(refuse, |first_bad, work| {
            // The rows are checked as they were given, since scaling would spread a NaN along its row.
            centroids.tiles.pack(&rows, frame, Some(first_bad), work)?;
            centroids.adopt(&rows, None, to_unit_length, work)
        })?;
        Ok(centroids)
    }

    /// Puts the centroids with the numbers `targets` at `rows`.
    pub fn replace(&self, targets: &[u32], rows: MatrixView) -> Result<()> {
        assert!(targets.len() == rows.rows() && targets.iter().all(|target| (*target as usize) < self.len()));
        let device = &self.frame.device;
        let (rows, targets) = (rows.on_device("rows", device)?, device.upload(targets)?);
        device.blocking(|work| self.adopt(&rows, Some(&targets), self.frame.metric != Metric::L2, work))
    }

    fn adopt(
        &self,
        rows: &DeviceMatrix,
        targets: Option<&Buffer>,
        to_unit_length: bool,
        work: &mut Work,
    ) -> Result<()> {
        let adopt = Adopt {
            rows: rows.kernel_rows(work),
            count: rows.rows() as u32,
            targets: work.view_if(targets),
            centroids: work.view(&self.values),
            to_unit_length,
        };
        // SAFETY: both callers give each row a centroid, and the grid has a warp for it.
        unsafe { work.launch(adopt, covering_grid(rows.rows() * warp::LANES as usize, 128)) }?;
        self.repack(work)
    }

    /// Follows any change to the values.
    pub fn repack(&self, work: &mut Work) -> Result<()> {
        self.tiles.pack(&self.matrix, &self.frame, None, work)?;
        let Some(batch) = &self.batch else { return Ok(()) };
        let (biases, live) = (self.tiles.biases(work), work.view(&batch.live));
        // SAFETY: these are the tiles' own biases, and a batch has a bit for each centroid.
        unsafe { self.tiles.mask_into(biases, live, work) }
    }

    pub fn len(&self) -> usize {
        self.matrix.rows()
    }

    pub fn bytes(&self) -> usize {
        self.values.bytes() + self.tiles.bytes() + self.frame.bytes()
    }

    pub fn quads(&self) -> usize {
        self.frame.dim.div_ceil(4)
    }

    /// A measure that is never negative, and 0 at a centroid. Seeding and refilling draw by it.
    pub fn gap_measure(&self) -> Measure {
        if self.frame.metric == Metric::L2 { Measure::L2 } else { Measure::Cosine }
    }

    pub fn view(&self, measure: Measure, work: &mut Work) -> kernels::Centroids {
        kernels::Centroids {
            values: work.view(&self.values),
            count: self.len() as u32,
            inverse_norms: work.view_if(self.tiles.inverse_norms.as_ref()),
            measure,
        }
    }

    /// Queues the exact labels of a piece, unless the `previous` round ended the run. With `sums`, the points whose
    /// label changes move between them.
    pub fn assign(
        &self,
        (points, piece): (&Points, &Piece),
        labels: &Buffer,
        sums: Option<&Sums>,
        previous: Outcome,
        work: &mut Work,
    ) -> Result<()> {
        let (pipeline, measure) = (points.plan.pipeline, self.frame.metric.measure());
        let tiles = self.len().div_ceil(TILE_ROWS as usize);
        let sure_tiles = if self.batch.is_some() { 1 } else { tiles };
        let plan = AssignPlan::new(&pipeline, piece.range.len(), sure_tiles, work.device.hardware());
        let scratch = work.scratch(plan.scratch.bytes)?;
        let first_tile = piece.range.start / pipeline.tile_queries() as usize;
        let ranges = self.batch.as_ref().map(|batch| batch.ranges.part::<u64>(first_tile..batch.ranges.bytes() / 8));
        let spans = Spans {
            count: plan.spans as u32,
            tiles: tiles as u32,
            point_tiles: plan.point_tiles as u32,
            ranges: work.view_if(ranges.as_ref()),
            typical_slack: self.frame.view(work).row_slack(Squares::typical(self.frame.scaled_square())),
        };
        let (queries, rows, biases) =
            (work.view(&piece.tiles), work.view(&self.tiles.cells), self.tiles.biases(work).upper);
        let settle = Settle {
            previous,
            points: piece.view(work),
            tile_points: pipeline.tile_queries(),
            centroids: self.view(measure, work),
            biases,
            widths: work.view(&self.tiles.widths),
            spans,
            strands: plan.strands.of(scratch),
            labels: work.view(&piece.share(labels)),
            moves: sums.map_or(Moves::ABSENT, |sums| sums.moves(&plan, scratch, work)),
        };
        let product = Product { queries, rows, first_tile: 0, biases, pipeline };
        let assign = Assign { previous, product, spans, slacks: settle.points.slacks, strands: settle.strands };
        // SAFETY: the piece was packed for this pipeline, and the plan sized the scratch for it.
        unsafe {
            work.launch(assign, plan.grid)?;
            work.launch(settle, covering_grid(piece.range.len(), 128))?;
            sums.map_or(Ok(()), |sums| sums.follow(&settle, work))
        }
    }
}
