//! The rules and limits of a graph search's plan. Nothing is run.

use super::tests::{CONSUMER, H100, size};
use super::{Entry, WalkPlan, WalkSpace};
use crate::api::SearchParams;
use crate::backend::walk_shape::WalkShape;
use crate::base::SearchAlgo::{MultiCta, MultiCtaRacing, MultiKernel, Scan, SingleCta};
use crate::base::{HashmapMode, Result, WalkSettings};
use crate::ops::SearchSettings;

/// Its depth is 4.
const SHAPE: WalkShape = WalkShape {
    rows: 1_000_000,
    allowed: 1_000_000,
    degree: 64,
    dim: 128,
    row_bytes: 512,
    code: Some((8, 128)),
    landmarks: 2000,
    default_itopk: 64,
    has_copies: false,
    can_be_packed: true,
    queries: 10_000,
    planned_queries: 10_000,
    k: 10,
    given_starts: None,
    has_own_effort: false,
    refine_ratio: None,
    scratch_limit: 1 << 30,
};

fn batch(queries: usize) -> WalkShape {
    WalkShape { queries, planned_queries: queries, ..SHAPE }
}

fn passing(allowed: usize) -> WalkShape {
    WalkShape { allowed, ..SHAPE }
}

fn with() -> SearchParams {
    SearchParams::new()
}

fn hashing(params: SearchParams, mode: Option<HashmapMode>, bits: Option<u32>, rate: Option<f64>) -> SearchParams {
    let walk =
        WalkSettings { hashmap_mode: mode, hashmap_min_bitlen: bits, hashmap_max_fill_rate: rate, ..params.0.walk };
    SearchParams(SearchSettings { walk, ..params.0 })
}

fn try_plan(shape: WalkShape, params: &SearchParams) -> Result<Option<WalkPlan>> {
    WalkPlan::new(&shape, &params.0.walk, &H100)
}

fn plan(shape: WalkShape, params: &SearchParams) -> WalkPlan {
    try_plan(shape, params).unwrap().unwrap()
}

#[test]
fn the_method_its_blocks_and_its_steps() {
    for (shape, params, expected) in [
        (SHAPE, with(), (SingleCta, 64, 1, 68)),
        (batch(264), with(), (SingleCta, 64, 1, 68)),
        (batch(263), with(), (MultiCta, 64, 2, 16 + 8 + 1 + 4)),
        (batch(65), with().itopk_size(512), (MultiCta, 512, 16, 22)),
        (batch(66), with().itopk_size(512), (SingleCta, 512, 1, 516)),
        (SHAPE, with().max_queries(263), (MultiCta, 64, 2, 29)),
        (SHAPE, with().itopk_size(10), (SingleCta, 32, 1, 36)),
        (SHAPE, with().itopk_size(65).search_width(4), (SingleCta, 96, 1, 24 + 4)),
        (SHAPE, with().itopk_size(1024), (SingleCta, 1024, 1, 1028)),
        (SHAPE, with().itopk_size(1025), (MultiKernel, 1056, 1, 1060)),
        (batch(1), with().itopk_size(256), (MultiCta, 256, 8, 16 + 2 + 1 + 4)),
        (batch(1), with().search_width(5), (MultiCta, 64, 5, 16 + 4 + 1 + 4)),
        (batch(1), with().itopk_size(20_000), (MultiKernel, 20_000, 1, 20_004)),
        (batch(1), with().algo(MultiCtaRacing), (MultiCtaRacing, 64, 2, 29)),
        (WalkShape { k: 100, ..batch(1) }, with(), (MultiCta, 224, 7, 16 + 3 + 4 + 4)),
        (WalkShape { default_itopk: 128, ..SHAPE }, with(), (SingleCta, 128, 1, 132)),
        (WalkShape { degree: 2, ..SHAPE }, with(), (SingleCta, 64, 1, 64 + 20)),
        (WalkShape { rows: 1024, allowed: 1024, ..SHAPE }, with(), (SingleCta, 64, 1, 64 + 2)),
        (WalkShape { rows: 1025, allowed: 1025, ..SHAPE }, with(), (SingleCta, 64, 1, 64 + 3)),
        (SHAPE, with().min_iterations(100), (SingleCta, 64, 1, 100)),
        (SHAPE, with().max_iterations(5), (SingleCta, 64, 1, 5)),
        (SHAPE, with().max_iterations(5).min_iterations(7), (SingleCta, 64, 1, 7)),
        (batch(1), with().persistent(true), (SingleCta, 64, 1, 68)),
        // 10 / 0.25 + 54 / 0.5, and 10 / 0.25 + 590 / 0.5, which is too wide for one block.
        (passing(250_000), with(), (SingleCta, 160, 1, 164)),
        (passing(250_000), with().itopk_size(600), (MultiKernel, 1248, 1, 1252)),
    ] {
        let plan = plan(shape, &params);
        assert_eq!((plan.algo, plan.beam.len, plan.blocks_per_query, plan.max_iterations), expected, "{params:?}");
    }
}

#[test]
fn when_the_plan_scans() {
    for (shape, params) in [
        (SHAPE, with().algo(Scan)),
        (passing(0), with()),
        (passing(180_000), with()),
        (passing(250_000), with().itopk_size(1000).algo(SingleCta)),
        (WalkShape { rows: 64, allowed: 64, ..SHAPE }, with()),
        (WalkShape { k: 600_000, rows: 10_000_000, allowed: 10_000_000, ..SHAPE }, with()),
    ] {
        assert_eq!(try_plan(shape, &params).unwrap(), None, "{shape:?}");
    }
}

#[test]
fn pieces_persistence_and_entry() {
    assert_eq!(plan(SHAPE, &with().max_queries(300)).batch, 300);
    assert_eq!(plan(WalkShape { planned_queries: 1, ..SHAPE }, &with()).batch, 10_000);
    assert!(plan(batch(1), &with().persistent(true)).is_persistent);
    assert!(!plan(batch(1), &with().persistent(true).algo(MultiCta)).is_persistent);
    assert!(matches!(plan(SHAPE, &with()).entry, Entry::Scored(_)));
    assert_eq!(
        (plan(batch(1), &with()).entry, plan(batch(1), &with()).threads, plan(SHAPE, &with()).threads),
        (Entry::Landmarks, 1024, 32)
    );
    assert_eq!(plan(WalkShape { given_starts: Some(129), ..SHAPE }, &with()).start_rounds, 3);
}

#[test]
fn the_visited_table() {
    let full = Some(HashmapMode::Full);
    for (shape, params, expected) in [
        (SHAPE, with(), (true, 10, (512 - 64) / 64)),
        (SHAPE, hashing(with(), None, Some(0), None), (true, 8, 1)),
        (SHAPE, hashing(with(), None, Some(0), Some(0.1)), (true, 11, 2)),
        (SHAPE, hashing(with(), None, Some(13), Some(0.9)), (true, 13, 114)),
        (SHAPE, with().itopk_size(1024).search_width(48), (true, 13, 1)),
        (batch(1), with().algo(SingleCta).max_iterations(10), (true, 11, 15)),
        // A full table holds the whole walk, if one can.
        (SHAPE, with().itopk_size(1024).search_width(49), (false, 18, 41)),
        (SHAPE, hashing(with(), None, Some(14), None), (false, 14, 127)),
        (SHAPE, hashing(with().max_iterations(1), full, None, None), (false, 11, 15)),
        (SHAPE, with().max_iterations(usize::MAX), (true, 10, 7)),
        (SHAPE, hashing(with().max_iterations(usize::MAX), full, None, None), (false, 20, 8191)),
        (passing(900_000), with(), (true, 10, 6)),
        (batch(1), with().algo(MultiCtaRacing), (false, 12, 31)),
    ] {
        let table = plan(shape, &params).visited;
        assert_eq!((table.is_small, table.bits, table.reset_interval), expected, "{params:?}");
    }
    assert_eq!(plan(batch(1), &with().algo(MultiCtaRacing).max_iterations(100_000)).claim_bits, Some(19));
}

#[test]
fn every_wrong_setting_is_named() {
    let small = Some(HashmapMode::Small);
    let huge = WalkShape { rows: 1 << 30, allowed: 1 << 30, ..SHAPE };
    let sized = |thread_block_size, team_size| {
        SearchParams(SearchSettings {
            walk: WalkSettings { thread_block_size, team_size, ..with().0.walk },
            ..SearchSettings::default()
        })
    };
    let cases: [(_, _, &[&str]); _] = [
        (
            SHAPE,
            with().itopk_size(9).search_width(0).max_queries(0),
            &["at least k, 10", "search_width", "max_queries"],
        ),
        (
            SHAPE,
            hashing(with().itopk_size(1025).algo(SingleCta), None, Some(21), Some(f64::NAN)),
            &["at most 1024", "bitlen is 21", "rate is NaN"],
        ),
        (SHAPE, hashing(with(), None, None, Some(0.09)), &["from 0.1 to 0.9"]),
        (SHAPE, with().itopk_size(1025).persistent(true), &["at most 1024"]),
        (SHAPE, sized(Some(2048), Some(2)), &["thread_block_size is 2048", "team_size is 2"]),
        (SHAPE, sized(Some(96), Some(12)), &["thread_block_size is 96", "team_size is 12"]),
        (SHAPE, with().itopk_size(20_000).algo(MultiCta), &["shared memory", "use MultiKernel"]),
        (SHAPE, hashing(with().algo(SingleCta), small, Some(14), None), &["small table cannot hold"]),
        (SHAPE, hashing(with(), small, Some(14), None), &["small table cannot hold"]),
        (SHAPE, hashing(with().algo(MultiKernel), small, None, None), &["Small with MultiKernel"]),
        (SHAPE, hashing(with().algo(MultiCtaRacing), small, None, None), &["Small with MultiCtaRacing"]),
        (huge, with().itopk_size(600_000), &["overfill a table of 2^20"]),
        (huge, with().algo(MultiCtaRacing).max_iterations(1 << 24), &["shared table of 2^25"]),
        (WalkShape { refine_ratio: Some(0.5), ..SHAPE }, with(), &["refine_ratio"]),
    ];
    for (shape, params, words) in cases {
        let message = try_plan(shape, &params).unwrap_err().to_string();
        assert!(words.iter().all(|words| message.contains(words)), "{message}");
    }
}

#[test]
fn extreme_settings_give_an_error_or_a_plan_that_fits() {
    let random = &mut fastrand::Rng::with_seed(1);
    let mut walks = 0;
    for hardware in [H100, CONSUMER].iter().cycle().take(20_000) {
        let [rows, degree, dim, queries, k, scratch_limit] = [31, 9, 14, 32, 12, 34].map(|bits| size(random, bits));
        let shape = WalkShape {
            rows,
            allowed: if random.bool() { rows } else { random.usize(..=rows) },
            degree: degree.min(rows - 1),
            dim,
            row_bytes: 4 * dim,
            code: random.bool().then(|| (8, dim.next_multiple_of(16))),
            landmarks: rows.isqrt(),
            k: if random.u8(..16) == 0 { size(random, 30) } else { k },
            given_starts: random.bool().then(|| size(random, 20)),
            scratch_limit,
            ..batch(queries)
        };
        let mut extreme = || {
            [None, None, Some(0), Some(usize::MAX), Some(size(random, 12)), Some(size(random, 63))][random.usize(..6)]
        };
        let settings = WalkSettings {
            itopk_size: extreme(),
            search_width: extreme(),
            min_iterations: extreme().unwrap_or(0),
            max_iterations: extreme(),
            max_queries: extreme(),
            algo: [None, Some(SingleCta), Some(MultiCta), Some(MultiCtaRacing), Some(MultiKernel)][random.usize(..5)],
            persistent: random.bool(),
            hashmap_mode: [None, None, Some(HashmapMode::Small), Some(HashmapMode::Full)][random.usize(..4)],
            hashmap_min_bitlen: random.bool().then(|| random.u32(..23)),
            hashmap_max_fill_rate: random.bool().then(|| random.f64()),
            ..WalkSettings::default()
        };
        let Ok(Some(plan)) = WalkPlan::new(&shape, &settings, hardware) else { continue };
        let beam = plan.beam;
        let context = format!("{shape:?} {settings:?}");
        assert!(
            beam.len % 32 == 0 && plan.refined >= shape.k.min(rows) && plan.refined <= beam.len as usize,
            "{context}"
        );
        assert!(
            plan.shared_bytes <= hardware.shared_bytes as usize && (32..=1024).contains(&plan.threads),
            "{context}"
        );
        let held =
            (u64::from(beam.len) + u64::from(beam.capacity) * u64::from(plan.visited.reset_interval)).min(rows as u64);
        assert!(plan.visited.reset_interval > 0 && held < 1 << plan.visited.bits, "{context}");
        assert!(plan.batch == 1 || WalkSpace::new(&plan, plan.batch, dim).scratch.bytes <= scratch_limit, "{context}");
        assert!(plan.batch * plan.blocks_per_query < 1 << 31 && plan.batch * plan.logged_rounds < 1 << 32, "{context}");
        walks += 1;
    }
    assert!(walks > 1000, "only {walks} plans walk");
}
