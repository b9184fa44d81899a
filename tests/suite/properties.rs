//! Seeded random shapes and data, against the oracles.

use nearwarp::{ElementType, KMeans, KMeansInit, KMeansParams, Matrix, Metric};
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::{ELEMENTS, METRICS, both_targets, cases, int8_targets, map, random, typed};
use crate::{kmeans, oracle, select};

#[derive(Clone, Copy, Debug)]
enum Texture {
    Smooth,
    Coarse,
    Clustered,
    UnevenRows,
    UnevenColumns,
}

fn textures() -> impl Strategy<Value = Texture> {
    select(vec![Texture::Smooth, Texture::Coarse, Texture::Clustered, Texture::UnevenRows, Texture::UnevenColumns])
}

fn textured(rows: usize, dim: usize, seed: u64, texture: Texture) -> Matrix {
    map(&random(rows, dim, seed), |row, column, value| match texture {
        Texture::Smooth => value,
        Texture::Coarse => value.round(),
        Texture::Clustered => ((row % 7 * 31 + column * 17) % 5) as f32 + 1e-3 * value,
        Texture::UnevenRows => value * 10f32.powi((row % 9) as i32 - 5),
        Texture::UnevenColumns => value * 10f32.powi((column % 7) as i32 - 4),
    })
}

proptest! {
    #![proptest_config(cases(48))]

    #[test]
    fn search_is_exact_for_any_shape_and_type(
        (rows, dim, queries, k) in (1..3000usize, 1..70usize, 1..24usize, 1..40usize),
        (metric, element, texture) in (select(&METRICS), select(&ELEMENTS), textures()),
        (portable, seed) in (0..2usize, any::<u64>()),
    ) {
        let base = typed(&textured(rows, dim, seed, texture), element);
        oracle::check(both_targets()[portable], &base, &typed(&textured(queries, dim, !seed, texture), element), k, metric);
    }

    #[test]
    fn search_is_exact_at_any_offset_and_scale(
        (dim, k, exponent, offset) in (1..40usize, 1..12usize, -24..10i32, select(&[0.0f32, 3.0, -1e3, 1e6])),
        (metric, texture, seed) in (select(&METRICS), textures(), any::<u64>()),
    ) {
        let moved = |rows, seed| map(&textured(rows, dim, seed, texture), |_, _, value| (value + offset) * 10f32.powi(exponent));
        oracle::check(both_targets()[0], &moved(2800, seed), &moved(6, !seed), k, metric);
    }

    /// The queries have a texture, an offset and a scale of their own, so int8 often has to clip them.
    #[test]
    fn the_int8_bound_holds_on_awkward_rows_and_queries(
        (dim, k, exponent, offset) in (1..100usize, 1..12usize, -24..10i32, select(&[0.0f32, 0.0, 3.0, -1e3])),
        (row_texture, query_texture, stretch) in (textures(), textures(), select(&[1.0f32, 1.0, 0.1, 2.0, 30.0])),
        (metric, element, portable, seed) in (select(&METRICS), select(&ELEMENTS), 0..2usize, any::<u64>()),
    ) {
        let scale = if element == ElementType::F32 { 10f32.powi(exponent) } else { 1.0 };
        let moved = |rows: Matrix, stretch: f32| map(&rows, |_, _, value| (stretch * value + offset) * scale);
        let base = typed(&moved(textured(2100, dim, seed, row_texture), 1.0), element);
        let queries = moved(textured(16, dim, !seed, query_texture), stretch);
        oracle::check(&int8_targets()[portable], &base, &queries, k, metric);
    }

    #[test]
    fn select_equals_a_sort(
        (rows, columns, k) in (1..5usize, prop_oneof![1..300usize, 1..40_000usize], prop_oneof![1..20usize, 1..700usize]),
        (texture, largest, with_ids, seed) in (textures(), any::<bool>(), any::<bool>(), any::<u64>()),
    ) {
        let mut random = fastrand::Rng::with_seed(seed);
        let ids: Option<Vec<u64>> = with_ids.then(|| (0..rows * columns).map(|_| random.u64(..1 << 33)).collect());
        select::check_on(both_targets()[0], &textured(rows, columns, seed, texture), ids.as_deref(), k, largest);
    }
}

proptest! {
    #![proptest_config(cases(24))]

    /// Uneven rows are clipped, both as points and as centroids.
    #[test]
    fn kmeans_gives_the_same_bits_in_int8(
        (dim, clusters, exponent, offset) in (1..80usize, 1..600u32, -20..10i32, select(&[0.0f32, 0.0, -1e3])),
        (texture, portable, seed) in (textures(), 0..2usize, any::<u64>()),
    ) {
        let rows = map(&textured(600, dim, seed, texture), |_, _, value| (value + offset) * 10f32.powi(exponent));
        let first = rows.select_rows(&Vec::from_iter(0..clusters)).unwrap();
        let params = KMeansParams::new(Metric::L2, first.rows()).init(KMeansInit::Centroids(first)).max_iter(1);
        let fit = |device| kmeans::bits(&KMeans::fit(device, &rows, None, &params).unwrap());
        prop_assert_eq!(fit(&int8_targets()[portable]), fit(both_targets()[0]));
    }
}
