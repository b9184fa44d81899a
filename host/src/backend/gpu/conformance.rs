//! Every primitive against plain Rust, for both targets: on a GPU if there is one, and else on the emulator.

use bytemuck::Pod;
use half::{bf16, f16};
use nearwarp_kernels::probe::{Canary, Contend, Memory, Multiply, Scalars};
use nearwarp_kernels::score::bound::{MIN_NORMAL_F16, TENSOR_ERROR_PER_DIM};
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::TileFormat;
use nearwarp_simt::{Global, Kernel};

use crate::device::{Device, DeviceOptions};

fn devices() -> [Device; 2] {
    [false, true].map(|portable| super::device_with_kernels(&DeviceOptions::new().portable(portable)))
}

/// Launches a kernel on copies of the buffers, and returns what they hold afterwards.
fn run<K: Kernel, const N: usize>(
    device: &Device,
    grid: Grid,
    buffers: [&[u8]; N],
    args: impl Fn([Global<u8>; N]) -> K,
) -> [Vec<u8>; N] {
    let resident = buffers.map(|bytes| device.upload(bytes).unwrap());
    let read_back = device.blocking(|work| {
        let views = resident.each_ref().map(|buffer| work.view(buffer));
        // SAFETY: each test sizes its buffers for its grid, which the emulator confirms.
        unsafe { work.launch(args(views), grid) }?;
        Ok(resident.each_ref().map(|buffer| {
            let mut bytes = vec![0; buffer.bytes()];
            work.download(buffer, &mut bytes).unwrap();
            bytes
        }))
    });
    read_back.unwrap()
}

fn bytes<T: Pod>(values: &[T]) -> &[u8] {
    bytemuck::cast_slice(values)
}

fn values<T: Pod>(bytes: &[u8]) -> Vec<T> {
    bytemuck::pod_collect_to_vec(bytes)
}

#[test]
fn the_canary_shuffles_across_its_branch() {
    let words: Vec<u32> = (10..42).collect();
    for device in devices() {
        let grid = Grid { blocks: 1, threads: 32, shared_bytes: 0 };
        let [after] = run(&device, grid, [bytes(&words)], |[words]| Canary { words: words.cast() });
        assert_eq!(values::<u32>(&after)[..6], [11, 10, 13, 12, 0, 15]);
    }
}

#[test]
fn one_thread_wins_each_swap() {
    for device in devices() {
        let grid = Grid { blocks: 1, threads: 32, shared_bytes: 4 };
        let [after] = run(&device, grid, [&[0; 12]], |[words]| Contend { words: words.cast() });
        assert_eq!(values::<u32>(&after), [7, 2, 3]);
    }
}

fn expected_scalars(inputs: &[[f32; 3]], thread: usize) -> [u32; Scalars::OUTPUTS] {
    let [a, b, c] = inputs[thread];
    let lane = thread % 32;
    let warp: Vec<f32> = inputs[thread - lane..][..32].iter().map(|input| input[0]).collect();
    let bits = |lanes: std::ops::Range<usize>| warp[lanes].iter().map(|value| value.to_bits());
    let signed_byte = |value: f32, at: usize| i32::from(value.to_le_bytes()[at] as i8);
    let [p, q, r, s] = [0, 2, 1, 3].map(|flip| warp[lane ^ flip]);
    [
        thread as u32,
        200 + thread as u32 % 64,
        warp[b.to_bits() as usize % 32].to_bits(),
        warp[lane ^ 5].to_bits(),
        (0..32).map(|lane| u32::from(warp[lane] < 0.0) << lane).sum(),
        warp[..lane].iter().filter(|value| **value < 0.0).count() as u32,
        bits(0..32).min().unwrap(),
        bits(0..32).max().unwrap(),
        bits(0..lane + 1).map(|bits| bits % 1000).sum(),
        bits(lane & !7..(lane & !7) + 8).min().unwrap(),
        bits(lane & !7..(lane & !7) + 8).fold(0, u32::wrapping_add),
        ((p + q) + (r + s)).to_bits(),
        (((f64::from(p) + f64::from(q)) + (f64::from(r) + f64::from(s))) as f32).to_bits(),
        (thread < 64).into(),
        a.mul_add(b, c).to_bits(),
        a.abs().sqrt().to_bits(),
        f64::from(a.abs()).sqrt().to_bits() as u32,
        a.round_ties_even().to_bits(),
        f16::from_f32(a).to_bits().into(),
        bf16::from_f32(a).to_bits().into(),
        f16::from_bits(a.to_bits() as u16 & 0xbfff).to_f32().to_bits(),
        a.to_bits() << 16,
        (a / b).to_bits(),
        (0..4).fold(-7, |sum, at| sum + signed_byte(a, at) * signed_byte(b, at)) as u32,
        (f64::from(a) / 3.0).mul_add(b.into(), c.into()).to_bits() as u32,
        bits(0..32).map(|bits| (bits >> 30, !bits)).min().unwrap().1,
    ]
}

#[test]
fn indices_collectives_and_arithmetic() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut inputs: Vec<[f32; 3]> =
        (0..128).map(|_| [(); 3].map(|()| (random.f32() - 0.5) * 2f32.powi(random.i32(-22..20)))).collect();
    inputs[..3].copy_from_slice(&[[2.5, 1.0, 0.0], [1e-40, 0.5, 1e-41], [2049.0, 3.0, 1.0]]);
    let expected: Vec<_> = (0..128).map(|thread| expected_scalars(&inputs, thread)).collect();
    for device in devices() {
        let grid = Grid { blocks: 2, threads: 64, shared_bytes: 0 };
        let blank = vec![0; bytes(&expected).len()];
        let scalars = |[inputs, outputs]: [Global<u8>; 2]| Scalars { inputs: inputs.cast(), outputs: outputs.cast() };
        let [_, outputs] = run(&device, grid, [bytes(&inputs), &blank], scalars);
        for (thread, (ours, expected)) in values::<[u32; Scalars::OUTPUTS]>(&outputs).iter().zip(&expected).enumerate()
        {
            assert_eq!(ours, expected, "thread {thread}");
        }
    }
}

#[test]
fn loads_stores_and_atomics() {
    let mut cells = [0; 1024];
    fastrand::Rng::with_seed(2).fill(&mut cells);
    for device in devices() {
        let grid = Grid { blocks: 1, threads: 64, shared_bytes: 5 * 1024 + 16 };
        let [_, reversed, sum, least] =
            run(&device, grid, [&cells, &[0; 5 * 1024], &[0; 4], &[255; 16]], |[a, b, c, d]| Memory {
                cells: a.cast(),
                reversed: b.cast(),
                sum: c.cast(),
                least: d.cast(),
            });
        for (copy, width) in reversed.chunks(1024).zip([1, 2, 4, 8, 16]) {
            assert!(copy.chunks(width).take(64).eq(cells.chunks(width).take(64).rev()), "{width} bytes");
        }
        assert_eq!(values::<u32>(&sum), [64 * (1000 + 63 * 64 / 2)]);
        let words = || values::<u64>(&cells[..512]).into_iter();
        assert_eq!(values::<u64>(&least), [words().min().unwrap(), words().fold(u64::MAX, u64::wrapping_add)]);
    }
}

/// The greatest error of a product, over the sum of its terms' magnitudes. Values are `(row, dimension)` functions.
fn product_error(device: &Device, steps: usize, mut draw: impl FnMut(usize, usize) -> f32, start: f32) -> f64 {
    error_over_magnitude(device, steps, |_, row, dim| draw(row, dim), start, 0.0)
}

/// The same for values that also depend on whether they are of the left operand. In the sum of magnitudes, each value
/// counts as at least `floor`.
fn error_over_magnitude(
    device: &Device,
    steps: usize,
    mut draw: impl FnMut(bool, usize, usize) -> f32,
    start: f32,
    floor: f64,
) -> f64 {
    let mut slabs = |is_left: bool, rows: usize| -> Vec<f16> {
        let value = |at| f16::from_f32(draw(is_left, at / 8 % rows, at / (8 * rows) * 8 + at % 8));
        (0..16 * steps * rows).map(value).collect()
    };
    let left = slabs(true, 64);
    let right = slabs(false, 256);
    let before: Vec<f32> = (0..64 * 256).map(|at| start * (at % 7) as f32).collect();
    let grid = Grid { blocks: 1, threads: 128, shared_bytes: 128 + 32 * 320 * steps as u32 };
    let [.., sums] = run(device, grid, [bytes(&left), bytes(&right), bytes(&before)], |[left, right, sums]| Multiply {
        format: TileFormat::F16,
        is_unsigned: false,
        left: left.cast(),
        right: right.cast(),
        steps: steps as u32,
        sums: sums.cast(),
        gathers: steps.is_multiple_of(2),
    });
    let errors = values::<f32>(&sums).into_iter().enumerate().map(|(at, sum)| {
        let value =
            |slabs: &[f16], rows: usize, row: usize, dim: usize| slabs[(dim / 8 * rows + row) * 8 + dim % 8].to_f64();
        let pairs = || (0..16 * steps).map(|dim| (value(&left, 64, at / 256, dim), value(&right, 256, at % 256, dim)));
        let start = f64::from(before[at]);
        let exact = start + pairs().map(|(a, b)| a * b).sum::<f64>();
        let magnitudes = || pairs().map(|(a, b)| [a.abs() * b.abs(), a.abs().max(floor) * b.abs().max(floor)]);
        let raised_by = magnitudes().map(|[plain, raised]| raised - plain).fold(0.0, f64::max);
        let magnitude = start.abs() + magnitudes().map(|[plain, _]| plain).sum::<f64>() + raised_by;
        (f64::from(sum) - exact).abs() / magnitude.max(1e-300)
    });
    errors.max_by(f64::total_cmp).unwrap()
}

#[test]
fn copies_and_products_of_small_integers_are_exact() {
    let mut random = fastrand::Rng::with_seed(3);
    for (device, steps) in devices().iter().flat_map(|device| [1, 2, 3, 5, 6].map(|steps| (device, steps))) {
        assert_eq!(product_error(device, steps, |_, _| random.i8(-9..9).into(), 3.0), 0.0);
    }
}

/// The sums start near 2^30, where f32 could not hold them, and the values cover the whole range of a byte.
#[test]
fn products_of_bytes_and_of_bits_are_exact() {
    use TileFormat::{Bits, Int8};
    let cases = [(Int8, 1), (Int8, 2), (Int8, 3), (Int8, 5), (Int8, 6), (Bits, 1), (Bits, 3), (Bits, 6usize)];
    let mut random = fastrand::Rng::with_seed(6);
    for (device, (format, steps)) in devices().iter().flat_map(|device| cases.map(|case| (device, case))) {
        let is_unsigned = format == Int8 && steps.is_multiple_of(3);
        let [left, right] = [64, 256].map(|rows| Vec::from_iter((0..32 * steps * rows).map(|_| random.i8(..))));
        let before = Vec::from_iter((0..64 * 256).map(|_| (1 << 30) + random.i32(-(1 << 28)..1 << 28)));
        let grid = Grid { blocks: 1, threads: 128, shared_bytes: 128 + 32 * 320 * steps as u32 };
        let multiply = |[left, right, sums]: [Global<u8>; 3]| Multiply {
            format,
            is_unsigned,
            left: left.cast(),
            right: right.cast(),
            steps: steps as u32,
            sums: sums.cast(),
            gathers: steps.is_multiple_of(2),
        };
        let [.., sums] = run(device, grid, [bytes(&left), bytes(&right), bytes(&before)], multiply);
        let value = |slabs: &[i8], rows, row, dim: usize| i32::from(slabs[(dim / 16 * rows + row) * 16 + dim % 16]);
        for (at, sum) in values::<i32>(&sums).into_iter().enumerate() {
            let product = |a: i32, b: i32| match format {
                Bits => (a & b & 0xff).count_ones() as i32,
                _ if is_unsigned => (a & 0xff) * (b & 0xff),
                _ => a * b,
            };
            let term = |dim| product(value(&left, 64, at / 256, dim), value(&right, 256, at % 256, dim));
            assert_eq!(sum, before[at] + (0..32 * steps).map(term).sum::<i32>(), "{steps} steps, element {at}");
        }
    }
}

/// The hardware's side of the filter's bound. Tensor cores align terms to the largest and cut off the rest, so the
/// hard cases have one large term and many that lose as much as they can, all of one sign.
#[test]
fn tensor_cores_stay_within_the_assumed_error() {
    let mut random = fastrand::Rng::with_seed(4);
    for (device, steps) in devices().iter().flat_map(|device| [(device, 1), (device, 9)]) {
        let just_below = |row: usize| 0.9995 * 0.5f32.powi(8 + row as i32 % 8);
        let errors = [
            product_error(device, steps, |_, _| random.f32(), 0.0),
            product_error(device, steps, |_, _| (random.f32() - 0.5) * 2f32.powi(random.i32(-24..16)), -100.0),
            product_error(device, steps, |row, dim| if dim == 0 { 1.0 } else { just_below(row) }, 0.0),
            product_error(device, steps, |row, _| just_below(row), 1.0),
        ];
        let shares = errors.map(|error| error / (16.0 * steps as f64 * f64::from(TENSOR_ERROR_PER_DIM)));
        println!("{device} {}, {steps} steps: shares of the allowance {shares:.3?}", device.info().architecture);
        assert!(shares.iter().all(|share| *share <= 1.0));
    }
}

/// A subnormal operand is aligned as if it had the least normal exponent, so its product with a large value can cut off
/// terms that are far from negligible. The bound's absolute term has to cover that.
#[test]
fn subnormal_products_stay_within_the_assumed_error() {
    let least = 2f32.powi(-24);
    let mut random = fastrand::Rng::with_seed(5);
    for (device, steps) in devices().iter().flat_map(|device| [(device, 1), (device, 9)]) {
        let allowance = 16.0 * steps as f64 * f64::from(TENSOR_ERROR_PER_DIM);
        let worst_case = |is_left: bool, row: usize, dim: usize| match (is_left, dim) {
            (false, _) => least * (1 + row % 4) as f32,
            (true, 0) => 1.0,
            (true, _) => 0.999 * 2f32.powi(-14 - row as i32 % 4),
        };
        let floor = f64::from(MIN_NORMAL_F16);
        let errors = [
            error_over_magnitude(device, steps, worst_case, 0.0, floor),
            error_over_magnitude(device, steps, |is_left, row, dim| worst_case(!is_left, row, dim), 0.0, floor),
            error_over_magnitude(device, steps, |_, _, _| random.f32() * 1e-5, 0.0, floor),
        ];
        let shares = errors.map(|error| error / allowance);
        let relative_share = error_over_magnitude(device, steps, worst_case, 0.0, 0.0) / allowance;
        let kernels = device.info().architecture;
        println!(
            "{device} {kernels}, {steps} steps: shares {shares:.3?}, or {relative_share:.3} with no absolute term"
        );
        assert!(shares.iter().all(|share| *share <= 1.0));
    }
}
