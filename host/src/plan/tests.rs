//! What every plan must satisfy, over seeded random shapes. Nothing is run.

use nearwarp_simt::Target;

use super::{ExactPlan, ExactShape, Hardware, SelectPlan, SelectShape};

const H100: Hardware =
    Hardware { target: Target::Hopper, multiprocessors: 132, shared_bytes: 227 << 10, memory: 80 << 30 };
const CONSUMER: Hardware =
    Hardware { target: Target::Portable, multiprocessors: 28, shared_bytes: 99 << 10, memory: 8 << 30 };

/// From 1 to `2^bits`, with small numbers as likely as large.
fn size(random: &mut fastrand::Rng, bits: u32) -> usize {
    let most = 1 << random.u32(0..=bits);
    random.usize(1..=most)
}

fn shape(rows: usize, dim: usize, queries: usize, k: usize) -> ExactShape {
    ExactShape {
        rows,
        dim,
        queries,
        k,
        excludes_own_row: false,
        masked: false,
        may_filter: true,
        scratch_limit: 1 << 30,
    }
}

#[test]
fn exact_plans_fit_the_hardware_and_cover_each_tile_once() {
    let mut random = fastrand::Rng::with_seed(1);
    for hardware in [H100, CONSUMER].iter().cycle().take(3000) {
        let [rows, dim, queries, k, scratch_limit] = [31, 14, 24, 14, 32].map(|bits| size(&mut random, bits));
        let shape = ExactShape { excludes_own_row: random.bool(), scratch_limit, ..shape(rows, dim, queries, k) };
        let plan = ExactPlan::new(shape, hardware);
        assert!(
            (1..=queries).contains(&plan.batch) && (plan.batch == 1 || plan.scratch.bytes <= scratch_limit),
            "{shape:?}"
        );
        assert!(plan.pipeline.stages >= 2 && plan.pipeline.shared_bytes() <= hardware.shared_bytes, "{shape:?}");
        assert!(plan.pipeline.groups <= hardware.target.multiplying_groups());
        let Some(filter) = plan.filter else { continue };
        let end = filter.phases.iter().fold(0, |start, phase| {
            assert!(phase.sweep.first_tile == start && phase.sweep.tiles_per_span > 0, "{shape:?}");
            start + phase.sweep.spans * phase.sweep.tiles_per_span + phase.sweep.longer_spans
        });
        assert_eq!(end as usize, rows.div_ceil(nearwarp_kernels::score::TILE_ROWS as usize), "{shape:?}");
        assert!(filter.seed.is_none_or(|(_, seeds)| (filter.k..=filter.capacity).contains(&seeds)), "{shape:?}");
    }
}

#[test]
fn the_usual_batch_runs_in_one_piece_on_every_multiprocessor() {
    for (dim, queries, k) in [(128, 10_000, 10), (768, 10_000, 100), (128, 1, 10)] {
        let plan = ExactPlan::new(shape(1_000_000, dim, queries, k), &H100);
        assert_eq!(plan.batch, queries);
        assert!(plan.filter.unwrap().phases.iter().all(|phase| phase.grid.blocks >= 128));
    }
}

#[test]
fn select_plans_end_in_one_slice_a_row() {
    let mut random = fastrand::Rng::with_seed(2);
    for hardware in [H100, CONSUMER].iter().cycle().take(3000) {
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
