//! Packing points, and labelling them.

use nearwarp_kernels::crowd::{Crowd, Pairs, SecondPass};
use nearwarp_kernels::kmeans as kernels;
use nearwarp_kernels::kmeans::{
    Accumulate, Assign, ChooseLabels, LabelCrowd, Moves, Nearest, PackPoints, Reserve, RoundOutcome, Scatter, Spans,
};
use nearwarp_kernels::metric::TEAM;
use nearwarp_kernels::score::bound::Squares;
use nearwarp_kernels::score::{ByteRows, Product};
use nearwarp_simt::Global;
use nearwarp_simt::matrix::TileFormat;

use super::centroids::centroids_view;
use crate::backend::gpu::plan::{AssignPlan, AssignShape, CrowdedPointsPlan, Region, assign_pipeline, covering_grid};
use crate::backend::gpu::{
    crowd_grid, launch_in_format, normalization_view, order_crowd, rows_view, second_pass_grid, tile_bounds,
};
use crate::base::{Metric, Result, value_out_of_range};
use crate::data::DeviceMatrix;
use crate::device::{Buffer, Work};
use crate::store::{Centroids, Normalization, PAGE_ROWS, PointLayout, PointPiece, RunningSums};

pub fn points_view(piece: &PointPiece, work: &mut Work) -> kernels::Points {
    kernels::Points {
        rows: rows_view(&piece.rows, work),
        count: piece.range.len() as u32,
        slacks: work.view(&piece.slacks),
        squares: work.view_if(piece.squares.as_ref()),
        inverse_norms: work.view_if(piece.inverse_norms.as_ref()),
        weights: work.view_if(piece.weights.as_ref()),
    }
}

pub fn sums_view(sums: &RunningSums, work: &mut Work) -> kernels::Sums {
    kernels::Sums {
        wholes: work.view(&sums.wholes),
        fractions: work.view(&sums.fractions),
        weights: work.view(&sums.weights),
        value_units: sums.value_units,
        weight_units: sums.point_units,
        fraction_steps: sums.point_units,
    }
}

pub fn outcome_view(report: Option<&Buffer<[u64; 2]>>, work: &mut Work) -> RoundOutcome {
    RoundOutcome(work.view_if(report).cast())
}

pub fn pack_piece(
    normalization: &Normalization,
    layout: PointLayout,
    first: usize,
    rows: DeviceMatrix,
    weights: Option<&Buffer<f32>>,
) -> Result<PointPiece> {
    let device = &normalization.device;
    let dim = rows.dim();
    let range = first..first + rows.rows();
    let slots = rows.rows().next_multiple_of(layout.tile_points);
    let piece = PointPiece {
        layout,
        tiles: device.allocate(slots * normalization.row_bytes())?,
        squares: normalization.int8.is_some().then(|| device.allocate(slots)).transpose()?,
        slacks: device.allocate(slots)?,
        inverse_norms: (normalization.metric != Metric::L2).then(|| device.allocate(slots)).transpose()?,
        weights: weights.map(|weights| weights.slice(range.clone())),
        largest: 0.0,
        range,
        rows,
    };
    let findings = device.allocate::<u64>(2)?;
    let found = device.blocking(|work| {
        work.fill(&findings, u32::MAX)?;
        let pack = PackPoints {
            points: points_view(&piece, work),
            normalization: normalization_view(normalization, work),
            tile_points: layout.tile_points as u32,
            tiles: work.view(&piece.tiles).cast(),
            findings: work.view(&findings),
        };
        // SAFETY: the buffers have room for whole tiles, which are whole blocks of teams.
        unsafe { work.launch(pack, covering_grid(slots * TEAM as usize, 256)) }?;
        work.read(&findings)
    })?;
    match found[0] as usize {
        usize::MAX => Ok(PointPiece { largest: f32::from_bits(!found[1] as u32), ..piece }),
        position => Err(value_out_of_range("rows", first + position / dim, position % dim, dim)),
    }
}

/// As [`ClusterOps::assign`]. `evaluations`, if present, gains the number of contenders that were evaluated one by one.
/// Returns where in the scratch the number of crowded points is, if there can be any.
pub fn queue_assign(
    piece: &PointPiece,
    centroids: &Centroids,
    labels: &Buffer<u32>,
    sums: Option<&RunningSums>,
    previous: RoundOutcome,
    evaluations: Global<u32>,
    work: &mut Work,
) -> Result<Option<Region<u32>>> {
    let hardware = work.device.hardware();
    let normalization = &centroids.normalization;
    let format = normalization.format();
    assert!(piece.squares.is_some() == (format == TileFormat::Int8));
    let pipeline = assign_pipeline(format, piece.layout.rows, normalization.dim, hardware);
    assert!(pipeline.tile_queries() as usize == piece.layout.tile_points && piece.rows.dim() == normalization.dim);
    let tiles = centroids.len().div_ceil(PAGE_ROWS);
    let shape = AssignShape {
        dim: normalization.dim,
        points: piece.range.len(),
        centroids: centroids.len(),
        is_batch: centroids.batch.is_some(),
    };
    let plan = AssignPlan::new(&pipeline, shape, hardware);
    let scratch = work.scratch(plan.scratch.bytes)?;
    let first_tile = piece.range.start / piece.layout.tile_points;
    let ranges = centroids.batch.as_ref().map(|batch| batch.ranges.slice(first_tile..batch.ranges.len()));
    let spans = Spans {
        count: plan.spans as u32,
        tiles: tiles as u32,
        point_tiles: plan.point_tiles as u32,
        ranges: work.view_if(ranges.as_ref()),
        typical_slack: normalization_view(normalization, work)
            .row_slack(Squares::typical(normalization.scaled_square())),
        longest_rounding: work.view_if(normalization.longest_rounding()),
    };
    let bounds = tile_bounds(&centroids.tiles, work);
    let second_pass = plan.second_pass.as_ref();
    let crowd = second_pass.map_or(Crowd::ABSENT, |plan| plan.crowd.crowd(scratch));
    let nearest = Nearest {
        thresholds: second_pass.map_or(Global::ABSENT, |plan| plan.thresholds.of(scratch)),
        best: second_pass.map_or(Global::ABSENT, |plan| plan.best.of(scratch)),
        ranges: spans.ranges,
        tile_points: pipeline.tile_queries(),
    };
    let labelling = ChooseLabels {
        previous,
        points: points_view(piece, work),
        tile_points: pipeline.tile_queries(),
        format,
        centroids: centroids_view(centroids, centroids.metric(), work),
        biases: bounds.biases,
        spans,
        strands: plan.strands.of(scratch),
        labels: work.view(&piece.part_of(labels)),
        moves: sums.map_or(Moves::ABSENT, |sums| moves_view(sums, &plan, scratch, work)),
        crowd,
        nearest,
        evaluations,
    };
    let product = Product {
        queries: work.view(&piece.tiles).cast(),
        rows: work.view_if(centroids.tiles.values.as_ref()).cast(),
        first_tile: 0,
        byte_rows: ByteRows::ABSENT,
        biases: bounds.biases.upper,
        order: Global::ABSENT,
        pipeline,
    };
    let kernels::Points { slacks, squares, .. } = labelling.points;
    let assign = Assign { previous, product, spans, slacks, squares, strands: labelling.strands, crowd };
    // SAFETY: the piece was packed for this pipeline, as was checked, and the plan sized the scratch for it.
    unsafe {
        launch_in_format(format, assign, plan.grid, work)?;
        work.launch(labelling, plan.labelling)?;
        if let Some(plan) = second_pass {
            queue_second_pass(plan, scratch, centroids, product, &labelling, work)?;
        }
        sums.map_or(Ok(()), |sums| queue_moves(sums, &labelling, work))?;
    }
    Ok(second_pass.map(|plan| plan.crowd.counters))
}

/// Queues the labelling of the points that many centroids contend for.
///
/// # Safety
/// `labelling` was just launched on `work`, after a pass with this product, and with this plan's crowd.
unsafe fn queue_second_pass(
    plan: &CrowdedPointsPlan,
    scratch: Global<u8>,
    centroids: &Centroids,
    product: Product,
    labelling: &ChooseLabels,
    work: &mut Work,
) -> Result<()> {
    let pairs = Pairs {
        metric: labelling.centroids.metric,
        queries: labelling.points.rows,
        query_scales: labelling.points.inverse_norms,
        rows: rows_view(&centroids.matrix, work).into(),
        row_scales: labelling.centroids.inverse_norms,
    };
    let product = Product { pipeline: plan.crowd.pipeline, ..product };
    let tiles = labelling.spans.tiles as usize;
    let grid = second_pass_grid(&plan.crowd, work);
    // SAFETY: the schedule covers the centroids' tiles, and the plan sized each block's shared memory.
    unsafe {
        let schedule = order_crowd(&plan.crowd, scratch, labelling.tile_points as usize, tiles, work)?;
        let pass = SecondPass {
            product,
            schedule,
            pairs,
            lower_biases: Global::ABSENT,
            row_of_slot: Global::ABSENT,
            live: Global::ABSENT,
            judge: labelling.nearest,
        };
        launch_in_format(labelling.format, pass, grid, work)?;
        work.launch(LabelCrowd(*labelling), crowd_grid(plan.crowd.queries, work.device.hardware()))
    }
}

fn moves_view(sums: &RunningSums, plan: &AssignPlan, scratch: Global<u8>, work: &mut Work) -> Moves {
    Moves {
        sources: plan.sources.of(scratch),
        counts: work.view(&sums.counts),
        cursors: work.view(&sums.cursors),
        spacing: sums.spacing as u32,
        len: work.view(&sums.entry_count),
        entries: plan.entries.of(scratch),
    }
}

/// Queues the update of the sums for the points whose labels changed.
///
/// # Safety
/// `labelling` was just launched on `work`, with the moves of these sums.
unsafe fn queue_moves(sums: &RunningSums, labelling: &ChooseLabels, work: &mut Work) -> Result<()> {
    let ChooseLabels { previous, points, labels, moves, centroids, .. } = *labelling;
    let hardware = work.device.hardware();
    let count = points.count as usize;
    let accumulate = Accumulate { previous, points, metric: centroids.metric, moves, sums: sums_view(sums, work) };
    // SAFETY: the moves have room for each point to leave and to enter, and the sums have every label's cluster.
    unsafe {
        work.launch(Reserve { moves, clusters: centroids.count }, hardware.strided_grid(sums.clusters))?;
        work.launch(Scatter { previous, points: points.count, labels, moves }, covering_grid(count, 256))?;
        work.launch(accumulate, hardware.strided_grid(count * sums.quads.div_ceil(32)))
    }
}
