//! What every plan must satisfy, over seeded random shapes. Nothing is run.

use nearwarp_kernels::pq::TableLayout;
use nearwarp_kernels::rabitq::CodeLayout;
use nearwarp_simt::Target;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::TileFormat;

use super::tile::SweepPlan;
use super::{
    ExactPlan, ExactShape, ListTile, ListsPlan, ListsShape, Payload, SegmentedPlan, SegmentedShape, SelectPlan,
    SelectShape,
};
use crate::device::Hardware;

pub const H100: Hardware = Hardware {
    target: Target::Hopper,
    multiprocessors: 132,
    shared_bytes: 227 << 10,
    memory: 80 << 30,
    work_per_piece: 1 << 44,
    bytes_per_search: Hardware::GPU_BYTES_PER_SEARCH,
};
pub const CONSUMER: Hardware = Hardware {
    target: Target::Portable,
    multiprocessors: 28,
    shared_bytes: 99 << 10,
    memory: 8 << 30,
    work_per_piece: 1 << 44,
    bytes_per_search: Hardware::GPU_BYTES_PER_SEARCH,
};

const A100: Hardware =
    Hardware { target: Target::Portable, multiprocessors: 108, shared_bytes: 163 << 10, memory: 40 << 30, ..H100 };

/// From 1 to `2^bits`, with small numbers as likely as large.
pub fn size(random: &mut fastrand::Rng, bits: u32) -> usize {
    let most = 1 << random.u32(0..=bits);
    random.usize(1..=most)
}

fn shape(rows: usize, dim: usize, queries: usize, k: usize) -> ExactShape {
    ExactShape {
        rows,
        dim,
        format: TileFormat::F16,
        queries,
        k,
        excludes_own_row: false,
        masked: false,
        is_in_place: false,
        is_readable: true,
        method: None,
        radius_capacity: None,
        scratch_limit: 1 << 30,
    }
}

#[test]
fn exact_plans_fit_the_hardware_and_cover_each_tile_once() {
    let mut random = fastrand::Rng::with_seed(1);
    for hardware in [H100, A100, CONSUMER].iter().cycle().take(3000) {
        let [rows, dim, queries, k, scratch_limit] = [31, 14, 24, 14, 32].map(|bits| size(&mut random, bits));
        let format = if random.bool() { TileFormat::F16 } else { TileFormat::Int8 };
        let shape =
            ExactShape { format, excludes_own_row: random.bool(), scratch_limit, ..shape(rows, dim, queries, k) };
        let plan = ExactPlan::new(shape, hardware);
        assert!(
            (1..=queries).contains(&plan.ranking.batch)
                && (plan.ranking.batch == 1 || plan.scratch.bytes <= scratch_limit),
            "{shape:?}"
        );
        assert!(plan.pipeline.stages >= 2 && plan.pipeline.shared_bytes() <= hardware.shared_bytes, "{shape:?}");
        assert!(plan.pipeline.groups <= hardware.target.multiplying_groups());
        let Some(pass) = plan.first_pass else { continue };
        if let Some(second_pass) = &pass.candidates.second_pass {
            let pipeline = second_pass.crowd.pipeline;
            assert!(pipeline.stages >= 2 && pipeline.shared_bytes() <= hardware.shared_bytes, "{shape:?}");
            assert!(pass.candidates.capacity / second_pass.sample_step >= pass.candidates.k, "{shape:?}");
        }
        let end = pass.phases.iter().fold(0, |start, phase| {
            assert!(phase.sweep.first_tile == start && phase.sweep.tiles_per_span > 0, "{shape:?}");
            start + phase.sweep.spans * phase.sweep.tiles_per_span + phase.sweep.longer_spans
        });
        assert_eq!(end as usize, rows.div_ceil(nearwarp_kernels::score::TILE_ROWS as usize), "{shape:?}");
        let Some((SweepPlan { sweep, .. }, per_tile)) = pass.seed else { continue };
        let seeds = (sweep.spans * sweep.tiles_per_span + sweep.longer_spans) * per_tile;
        assert!((pass.candidates.k..=pass.candidates.capacity).contains(&(seeds as usize)), "{shape:?}");
    }
}

#[test]
fn the_usual_batch_runs_in_one_piece_on_every_multiprocessor() {
    for (dim, queries, k) in [(128, 10_000, 10), (768, 10_000, 100), (128, 1, 10)] {
        let plan = ExactPlan::new(shape(1_000_000, dim, queries, k), &H100);
        assert_eq!(plan.ranking.batch, queries);
        assert!(plan.first_pass.unwrap().phases.iter().all(|phase| phase.grid.blocks >= 128));
    }
}

#[test]
fn select_plans_end_in_one_slice_a_row() {
    let mut random = fastrand::Rng::with_seed(2);
    for hardware in [H100, A100, CONSUMER].iter().cycle().take(3000) {
        let [rows, columns, k] = [20, 33, 20].map(|bits| size(&mut random, bits));
        let shape = SelectShape { rows, columns, k, converts: random.bool(), scratch_limit: 1 << 30 };
        let plan = SelectPlan::new(shape, hardware);
        assert!(plan.batch == 1 || plan.scratch.bytes <= shape.scratch_limit, "{shape:?}");
        assert_eq!(plan.levels.last().unwrap().slices, 1);
        for level in plan.levels {
            assert!(level.slices * level.slice_columns >= level.columns, "{shape:?}");
            assert!(
                level.launch.capacity >= 2 * level.launch.keep
                    && level.launch.grid.shared_bytes <= hardware.shared_bytes
            );
        }
    }
}

fn lists_shape(rows: usize, lists: usize, dim: usize, queries: usize, probes: usize) -> ListsShape {
    let pages = rows / 256 + lists;
    let k = 10;
    let scratch_limit = 1 << 30;
    let longest_pages = (4 * pages / lists).min(pages);
    let payload = Payload::Rows { bytes: 4 * dim };
    ListsShape {
        rows,
        lists,
        pages,
        longest_pages,
        dim,
        format: TileFormat::F16,
        is_rough: false,
        payload,
        queries,
        probes,
        k,
        masked: false,
        is_readable: true,
        method: None,
        radius_capacity: None,
        scratch_limit,
    }
}

#[test]
fn lists_plans_fit_the_hardware() {
    let mut random = fastrand::Rng::with_seed(3);
    for hardware in [H100, A100, CONSUMER].iter().cycle().take(3000) {
        let [rows, lists, dim, queries, probes, k, scratch_limit] =
            [31, 20, 14, 24, 12, 12, 32].map(|bits| size(&mut random, bits));
        let mut shape = ListsShape { k, scratch_limit, ..lists_shape(rows, lists, dim, queries, probes.min(lists)) };
        if random.bool() {
            let subspaces = random.usize(1..=dim);
            let bits = random.u32(4..=8);
            let table = random.bool().then(|| TableLayout::new(subspaces as u32, dim.div_ceil(subspaces) as u32, bits));
            shape.payload = Payload::Codes { subspaces, bits, table };
        } else if random.bool() {
            shape.payload = Payload::Levels(CodeLayout { steps: dim.div_ceil(32) as u32, bits: random.u32(1..=8) });
        }
        let ListsPlan { ranking, first_pass, scratch, .. } = ListsPlan::new(shape, hardware);
        assert!(ranking.batch == 1 || scratch.bytes <= scratch_limit, "{shape:?}");
        assert!(ranking.scan.grid.shared_bytes <= hardware.shared_bytes, "{shape:?}");
        let Some(pass) = first_pass else { continue };
        let pipelines = match pass.tile {
            ListTile::Score(tile) => tile.pipelines,
            ListTile::Code(tile) => {
                let fits = |grid: Grid| grid.blocks > 0 && grid.shared_bytes <= hardware.shared_bytes;
                assert!(tile.phases.iter().all(|phase| phase.task_queries > 0 && fits(phase.grid)), "{shape:?}");
                continue;
            }
        };
        let second_pipeline = pass.candidates.second_pass.map(|second_pass| second_pass.crowd.pipeline);
        // The second pass repeats the tasks of the collecting phase.
        assert!(second_pipeline.is_none_or(|second| second.tile_queries() == pipelines[1].tile_queries()));
        for pipeline in pipelines.into_iter().chain(second_pipeline) {
            assert!(pipeline.stages >= 2 && pipeline.shared_bytes() <= hardware.shared_bytes, "{shape:?}");
        }
    }
}

#[test]
fn few_queries_scan_their_lists_and_many_share_them() {
    let uses_tiles =
        |queries| ListsPlan::new(lists_shape(1_000_000, 1024, 128, queries, 32), &H100).first_pass.is_some();
    assert_eq!([1, 10_000].map(uses_tiles), [false, true]);
}

#[test]
fn segmented_plans_choose_by_shape_and_fit_the_hardware() {
    use crate::base::SegmentedMethod::{Direct, Spatial, Tensor, Tiled};
    let shape = |segments: usize, each: usize, dim, k| SegmentedShape {
        points: segments * each,
        queries: segments * each,
        segments,
        dim,
        value_bytes: 4,
        metric: crate::base::Metric::L2,
        k,
        is_radius: false,
        excludes_self: false,
        is_self: true,
        scratch_limit: 1 << 30,
        pairs: None,
    };
    let assuming = |pairs, shape| SegmentedShape { pairs: Some(pairs), ..shape };
    // The pairs are given only where the choice may wait for them.
    for (shape, pairs, method) in [
        (shape(8, 100_000, 3, 16), None, Spatial),
        (shape(256, 1024, 3, 20), Some(1 << 28), Direct),
        (shape(1 << 20, 8, 3, 4), Some(1 << 44), Spatial),
        (shape(4, 100, 3, 4), None, Direct),
        (shape(256, 1024, 64, 20), None, Tensor),
        (shape(256, 1024, 64, 192), None, Tensor),
        (shape(256, 1024, 64, 193), None, Tiled),
        (assuming(1 << 28, shape(256, 1024, 3, 20)), None, Direct),
        (assuming(1 << 44, shape(1 << 20, 8, 3, 4)), None, Spatial),
        (assuming(1 << 44, shape(1 << 20, 8, 64, 4)), None, Tensor),
        (shape(1 << 20, 8, 64, 4), None, Direct),
    ] {
        assert_eq!(shape.choose(|| Ok(pairs.unwrap()), &H100).unwrap(), method, "{shape:?}");
    }
    let mut random = fastrand::Rng::with_seed(1);
    for hardware in [H100, A100, CONSUMER].iter().cycle().take(2000) {
        let [segments, each, dim, k] = [15, 15, 14, 12].map(|bits| size(&mut random, bits));
        let shape = SegmentedShape { value_bytes: 4 << random.u32(..2), ..shape(segments, each, dim, k) };
        for method in
            [Direct, Tiled, Tensor, Spatial].into_iter().filter(|method| shape.check(*method, hardware).is_ok())
        {
            let (shared_bytes, makes_progress) = match SegmentedPlan::new(&shape, method, hardware) {
                SegmentedPlan::Threads(plan) => (plan.grid.shared_bytes, method != Tiled || plan.tile.1 > 0),
                SegmentedPlan::Features(plan) => (plan.pipeline.shared_bytes(), plan.pipeline.stages >= 2),
            };
            assert!(shared_bytes <= hardware.shared_bytes && makes_progress, "{method}: {shape:?}");
        }
    }
}
