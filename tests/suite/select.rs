//! `select_k`, against a sort.

use nearwarp::{DeviceArray, DeviceMatrix, DeviceNeighbors, MISSING, Matrix, SelectParams, select_k, select_k_into};

use crate::support::{ELEMENTS, assert_fails, both_targets, device, map, matrix, random, typed};

#[track_caller]
pub fn check_on(device: &nearwarp::Device, values: &Matrix, ids: Option<&[u64]>, k: usize, largest: bool) {
    let (params, sign) = if largest { (SelectParams::largest(), -1.0) } else { (SelectParams::smallest(), 1.0) };
    let found = select_k(device, values, ids, k, &params).unwrap();
    assert_eq!((found.rows(), found.k()), (values.rows(), k));
    let comparable = |(id, value): (u64, f32)| (value.is_nan(), if value.is_nan() { 0.0 } else { sign * value }, id);
    for (row, row_values) in values.to_f32_vec().chunks(values.dim()).enumerate() {
        let id = |column: usize| ids.map_or(column as u64, |ids| ids[row * values.dim() + column]);
        let mut expected: Vec<_> =
            row_values.iter().enumerate().map(|(column, value)| comparable((id(column), *value))).collect();
        expected.sort_by(|a, b| a.partial_cmp(b).unwrap());
        expected.resize(k, (false, f32::INFINITY, MISSING));
        let difference =
            found.row(row).map(comparable).zip(expected).enumerate().find(|(_, (ours, sorted))| ours != sorted);
        assert_eq!(difference, None, "row {row}");
    }
}

#[track_caller]
fn check(values: &Matrix, k: usize) {
    check_on(device(), values, None, k, false);
    check_on(device(), values, None, k, true);
}

#[test]
fn infinities_are_values() {
    let values = matrix(vec![0.5, f32::NEG_INFINITY, f32::NEG_INFINITY, f32::NEG_INFINITY, f32::NEG_INFINITY], 5);
    assert_eq!(select_k(device(), &values, None, 3, &SelectParams::largest()).unwrap().ids(), [0, 1, 2]);
}

#[test]
fn nan_comes_last_and_before_padding() {
    check(&matrix(vec![f32::NAN, 1.0, -f32::NAN, f32::INFINITY, -0.0, 0.0, f32::NEG_INFINITY], 7), 9);
    check(&map(&random(1, 60_000, 1), |_, column, value| if column % 9000 == 0 { value } else { f32::NAN }), 20);
}

#[test]
fn short_long_and_unaligned_rows() {
    for (rows, columns, k) in
        [(0, 5, 2), (3, 5, 0), (40, 1, 1), (20, 33, 5), (5, 1025, 100), (14, 16_385, 10), (3, 16_384, 256)]
    {
        check(&random(rows, columns, 2), k);
    }
}

#[test]
fn few_rows_are_cut_into_slices() {
    for device in both_targets() {
        check_on(device, &random(2, 100_003, 3), None, 100, true);
    }
}

#[test]
fn any_k() {
    for (columns, k) in [(40_000, 1024), (9000, 2049), (100_000, 4096), (5000, 5000), (10, 3000)] {
        check_on(device(), &random(1, columns, 4), None, k, false);
    }
}

#[test]
fn sorted_equal_and_narrow_rows() {
    let shapes = |row: usize, column: usize, value: f32| match row {
        0 => column as f32,
        1 => 7.0,
        2 => 1.0 + 3e-7 * value,
        _ => value.round(),
    };
    for k in [1, 300] {
        check(&map(&random(4, 20_000, 5), shapes), k);
    }
}

#[test]
fn ties_go_by_payload_id_even_when_ids_repeat() {
    let values = map(&random(2, 30_000, 6), |_, _, value| value.signum());
    for modulus in [3, u64::MAX] {
        let ids: Vec<u64> = (0..60_000u64).map(|at| at.wrapping_mul(0x9e37_79b9_7f4a_7c15) % modulus).collect();
        check_on(device(), &values, Some(&ids), 70, true);
    }
}

#[test]
fn every_element_type() {
    for element in ELEMENTS {
        check(&typed(&random(3, 501, 7), element), 12);
    }
}

#[test]
fn the_queued_form_in_pieces_equals_the_blocking_one() {
    let values = typed(&random(9, 400, 8), nearwarp::ElementType::F16);
    let ids = (0..3600).rev().collect::<Vec<u64>>();
    let resident = DeviceMatrix::new(device(), &values).unwrap();
    let resident_ids = DeviceArray::new(device(), &ids).unwrap();
    let stream = device().stream().unwrap();
    let mut output = DeviceNeighbors::new(device(), 9, 5).unwrap();
    let whole = SelectParams::largest();
    let pieces = SelectParams::largest().scratch_limit(4000);
    select_k_into(&resident, Some(&resident_ids), 5, &pieces, &mut output, &stream).unwrap();
    for params in [whole, pieces] {
        assert_eq!(output.to_host(&stream).unwrap(), select_k(device(), &values, Some(&ids), 5, &params).unwrap());
    }
    assert_fails(
        select_k(device(), &values, Some(&[1]), 5, &SelectParams::largest()),
        "ids: there are 1 for 3600 values",
    );
}
