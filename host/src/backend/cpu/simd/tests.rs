//! Each set of instructions that this processor has must give the bits that the plain code does.

use fastrand::Rng;

use super::*;

/// The plain set, and then the others.
fn sets() -> (Instructions, Vec<Instructions>) {
    let all = Instructions::available();
    (all[0], all[1..].to_vec())
}

#[test]
fn strips_give_the_true_sums_and_the_same_hits() {
    let random = &mut Rng::with_seed(1);
    // The cases with one value hold the extremes, whose sums only just fit in 16 bits.
    for (quads, row_bytes, query_bytes) in [
        (1, 0..=255, -64..=64),
        (33, 0..=255, -64..=64),
        (40, 255..=255, -64..=-64),
        (40, 128..=128, 127..=127),
        (43, 0..=7, -127..=127),
        (43, 15..=15, 127..=127),
        (300, 1..=1, -127..=-127),
    ] {
        let rows = Vec::from_iter((0..STRIP_ROWS * 4 * quads).map(|_| random.u8(row_bytes.clone())));
        let mut lines = vec![Line::default(); quads + Strip::TERM_LINES];
        for (at, row) in rows.chunks(4 * quads).enumerate() {
            let terms = RowTerms { scale: 1.0, length: at as f32, residual: 2.0, bias: -3.0 };
            StripWriter::of(&mut lines).write(at, row.as_chunks().0, terms);
        }
        let values = Vec::from_iter((0..15 * 4 * quads).map(|_| random.i8(query_bytes.clone())));
        let terms = QueryTerms { start: 7, gain: 1.0, per_length: 4.0, per_residual: 5.0, offset: 1.0, doubt: 0.0 };
        let score = |query: usize, row: usize| {
            let pairs = values[query * 4 * quads..].iter().zip(&rows[row * 4 * quads..][..4 * quads]);
            (pairs.map(|(a, b)| i32::from(*a) * i32::from(*b)).sum::<i32>() + 7 + 4 * row as i32 + 8) as f32
        };
        let queries = values.chunks(4 * quads).enumerate();
        let queries = Vec::from_iter(queries.map(|(at, own)| StripQuery {
            quads: own.as_chunks().0,
            terms,
            limit: score(at, 9),
        }));
        let allowed = !0b101;
        let expected = Vec::from_iter((0..queries.len()).map(|query| StripHits {
            query: query as u32,
            rows: (0..STRIP_ROWS).map(|row| u32::from(score(query, row) <= score(query, 9)) << row).sum::<u32>()
                & allowed,
            scores: std::array::from_fn(|row| score(query, row)),
        }));
        for instructions in Instructions::available() {
            let mut hits = Vec::new();
            sift(instructions, Strip::of(&lines, *row_bytes.end()), allowed, &queries, &mut hits);
            assert_eq!(hits, expected, "{instructions:?} on {quads} quads");
        }
    }
}

#[test]
fn lookups_give_the_sums_of_the_set_bits() {
    let random = &mut Rng::with_seed(4);
    let limit = LOOKUP_QUERY_LIMIT;
    // The cases with one value hold the extremes, whose sums only just fit.
    for (dim, row_words, query_bytes) in [
        (32, 0..=u32::MAX, -limit..=limit),
        (416, 0..=u32::MAX, -limit..=limit),
        (4352, u32::MAX..=u32::MAX, limit..=limit),
        (4352, 0..=0, -limit..=-limit),
    ] {
        let words = Vec::from_iter((0..dim / 32).map(|_| Line(std::array::from_fn(|_| random.u32(row_words.clone())))));
        let values = Vec::from_iter((0..7 * dim).map(|_| random.i8(query_bytes.clone())));
        let is_set = |row: usize, at: usize| words[at / 32].0[row] >> (at % 4 * 8 + at % 32 / 4) & 1 == 1;
        let sum =
            |query: &[i8], row| (0..dim).filter(|at| is_set(row, *at)).map(|at| f32::from(query[at])).sum::<f32>();
        let expected = Vec::from_iter(values.chunks(dim).map(|query| std::array::from_fn(|row| sum(query, row))));
        for instructions in Instructions::available() {
            assert!(bit_lookup(instructions, 4384).is_none());
            let Some(lookup) = bit_lookup(instructions, dim) else { continue };
            let mut lines = vec![Line::default(); dim / 16 + Strip::TERM_LINES];
            lookup.write_nibbles(&words, &mut lines[..dim / 16]);
            lines[dim / 16] = Line([1f32.to_bits(); STRIP_ROWS]);
            let mut tables = Vec::new();
            let excesses =
                Vec::from_iter(values.chunks(dim).map(|query| lookup.append_tables(query.as_chunks().0, &mut tables)));
            let queries = Vec::from_iter(tables.chunks(dim).zip(excesses).map(|(quads, excess)| StripQuery {
                quads,
                terms: QueryTerms { start: -excess, gain: 1.0, ..QueryTerms::default() },
                limit: f32::INFINITY,
            }));
            let mut hits = Vec::new();
            sift(instructions, Strip::of_nibbles(&lines), u32::MAX, &queries, &mut hits);
            assert_eq!(Vec::from_iter(hits.iter().map(|hits| hits.scores)), expected, "{dim} dimensions");
        }
    }
}

#[test]
fn f32_sums_have_the_same_bits() {
    let random = &mut Rng::with_seed(2);
    let (plain, others) = sets();
    for dim in (1..70).chain([128, 1000]) {
        let [query, row] =
            [(); 2].map(|()| Vec::from_iter((0..dim).map(|_| (random.f32() - 0.5) * random.f32().exp())));
        let both = |set| [f32_sum::<true>(set, &query, &row, 0.3), f32_sum::<false>(set, &query, &row, 0.3)];
        let product: f32 = query.iter().zip(&row).map(|(a, b)| 0.3 * a * b).sum();
        assert!((both(plain)[1] - product).abs() < 1e-4);
        assert!(others.iter().all(|set| both(*set) == both(plain)), "{dim} dimensions");
    }
}

#[test]
fn sums_of_codes_are_the_same() {
    let random = &mut Rng::with_seed(3);
    let (plain, others) = sets();
    let query = Vec::from_iter((0..6).map(|_| [(); CELL_BYTES].map(|()| random.i16(-900..900))));
    let codes = Vec::from_iter((0..6).map(|_| [(); CELL_BYTES].map(|()| random.u8(..))));
    let all = |set| {
        let whole = [code_sum::<true, false>(set, &query, &codes), code_sum::<false, false>(set, &query, &codes)];
        (whole, [code_sum::<true, true>(set, &query, &codes[..3]), code_sum::<false, true>(set, &query, &codes[..3])])
    };
    let pairs = query.as_flattened().iter().zip(codes.as_flattened());
    assert_eq!(all(plain).0[1], pairs.map(|(a, b)| i32::from(*a) * i32::from(*b as i8)).sum::<i32>());
    assert!(others.iter().all(|set| all(*set) == all(plain)));
}
