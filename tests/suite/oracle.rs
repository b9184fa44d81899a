//! The f64 oracle, and the one helper that most search tests go through.

use nearwarp::{
    Device, DeviceMatrix, DeviceNeighbors, FlatIndex, FlatParams, MISSING, Matrix, Metric, Neighbors, SearchParams,
};

/// What is least for the best row, and the most that f32 rounding and underflow could move it.
pub fn cost(metric: Metric, query: &[f32], row: &[f32]) -> (f64, f64) {
    let pairs = || query.iter().zip(row).map(|(q, x)| (f64::from(*q), f64::from(*x)));
    let (cost, size) = match metric {
        Metric::L2 => pairs().fold((0.0, 0.0), |(sum, _), (q, x)| (sum + (q - x).powi(2), sum + (q - x).powi(2))),
        Metric::InnerProduct => pairs().fold((0.0, 0.0), |(sum, size), (q, x)| (sum - q * x, size + (q * x).abs())),
        Metric::Hamming => return (pairs().map(|(q, x)| f64::from((q as u8 ^ x as u8).count_ones())).sum(), 0.0),
        _ => {
            let [dot, qq, xx] = pairs().fold([0.0; 3], |[dot, qq, xx], (q, x)| [dot + q * x, qq + q * q, xx + x * x]);
            (if qq * xx == 0.0 { 1.0 } else { 1.0 - dot / (qq * xx).sqrt() }, 1.0)
        }
    };
    let dim = query.len() as f64;
    (cost, size * (dim / 8.0 + 12.0) * 2f64.powi(-24) + dim * 2f64.powi(-149))
}

/// Holds `found` to the contract. `id_of(query, row)` is the row's id, if that query may get it.
#[track_caller]
pub fn verify(
    found: &Neighbors,
    base: &Matrix,
    queries: &Matrix,
    metric: Metric,
    id_of: impl Fn(usize, usize) -> Option<u64>,
) {
    assert_eq!(found.rows(), queries.rows());
    let rows = base.to_f32_vec();
    let sign = if metric == Metric::InnerProduct { -1.0 } else { 1.0 };
    for (query, values) in queries.to_f32_vec().chunks(queries.dim()).enumerate() {
        let allowed = rows
            .chunks(base.dim())
            .enumerate()
            .filter_map(|(row, x)| Some((id_of(query, row)?, cost(metric, values, x))));
        let mut left: std::collections::HashMap<_, _> = allowed.collect();
        let mut previous = None;
        let mut worst_taken = f64::NEG_INFINITY;
        for (id, distance) in found.row(query) {
            if left.is_empty() {
                assert_eq!((id, sign * distance), (MISSING, f32::INFINITY), "query {query}: padding");
                continue;
            }
            let Some((cost, slack)) = left.remove(&id) else { panic!("query {query}: id {id} is unknown or repeated") };
            assert!(
                (f64::from(sign * distance) - cost).abs() <= slack,
                "query {query}, id {id}: {distance} for {cost}"
            );
            assert!(previous < Some((sign * distance, id)), "query {query}: id {id} is out of order");
            (previous, worst_taken) = (Some((sign * distance, id)), worst_taken.max(cost - slack));
        }
        let missed = left.iter().find(|(_, (cost, slack))| cost + slack < worst_taken);
        assert_eq!(missed, None, "query {query} under {metric} missed a nearer row");
    }
}

/// Holds an approximate search to the contract: full rows, in order, of distinct ids at their true distances.
#[track_caller]
pub fn verify_distances(
    found: &Neighbors,
    base: &Matrix,
    queries: &Matrix,
    metric: Metric,
    row_of: impl Fn(u64) -> usize,
) {
    let sign = if metric == Metric::InnerProduct { -1.0 } else { 1.0 };
    for query in 0..queries.rows() {
        assert!(
            found.row(query).is_sorted_by(|a, b| (sign * a.1, a.0) < (sign * b.1, b.0)),
            "query {query} is out of order"
        );
        for (id, distance) in found.row(query) {
            let (cost, slack) = cost(metric, &queries.row_f32(query).unwrap(), &base.row_f32(row_of(id)).unwrap());
            assert!(
                (f64::from(sign * distance) - cost).abs() <= slack,
                "query {query}, id {id}: {distance} for {cost}"
            );
        }
    }
}

pub struct Checked {
    pub found: Neighbors,
    /// How many queries the filter gave up on.
    pub left_to_scan: usize,
}

/// Searches, and holds the answer to the oracle and, for the first queries, to the f32 scan bit for bit.
#[track_caller]
pub fn check(device: &Device, base: &Matrix, queries: &Matrix, k: usize, metric: Metric) -> Checked {
    let index = FlatIndex::build(device, base, None, &FlatParams::new(metric)).unwrap();
    let stream = device.stream().unwrap();
    let mut output = DeviceNeighbors::new(device, queries.rows(), k).unwrap();
    let resident = DeviceMatrix::new(device, queries).unwrap();
    index.search_into(&resident, k, &SearchParams::new(), &mut output, &stream).unwrap();
    output.status(&stream).unwrap();
    let found = output.to_host(&stream).unwrap();
    verify(&found, base, queries, metric, |_, row| Some(row as u64));

    let first = queries.view().slice(0..queries.rows().min(4)).unwrap();
    let scanned = index.search(first, k, &SearchParams::new().tensor_cores(false)).unwrap();
    assert!(
        (0..first.rows()).all(|query| scanned.row(query).eq(found.row(query))),
        "the f32 scan differs under {metric}"
    );
    Checked { found, left_to_scan: output.queries_left_to_scan(&stream).unwrap() }
}

#[test]
#[should_panic(expected = "missed a nearer row")]
fn the_oracle_sees_a_missed_row() {
    use crate::support::{device, matrix};
    let query = matrix(vec![0.0], 1);
    let found = check(device(), &matrix(vec![5.0, 2.0], 1), &query, 1, Metric::L2).found;
    verify(&found, &matrix(vec![1.0, 2.0], 1), &query, Metric::L2, |_, row| Some(row as u64));
}
