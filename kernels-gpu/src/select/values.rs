//! The best k of each row of a matrix, or of each slice of a row.
//!
//! A block owns one slice and reads it once, in chunks of 32 values a thread, so bandwidth bounds it. A chunk is tested
//! in registers against the shortlist's bound, and only the few values that pass are read again and made into keys.

use nearwarp_simt::{Global, Target, block, kernel, unroll, warp};

use super::{Key, Results, Shortlist, ShortlistSpace, cost_of, rank_of};

pub const VALUES_PER_THREAD: u32 = 32;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct SelectValues {
    pub values: Global<f32>,
    /// Values from one row to the next.
    pub stride: u64,
    /// If absent, a value's id is its column.
    pub ids: Global<u64>,
    pub columns: u64,
    pub slices: u32,
    pub slice_columns: u64,
    pub space: ShortlistSpace,
    /// A row for each slice.
    pub results: Results,
}

kernel!(
    select_values<A>(SelectValues), threads: 256, blocks: SelectValues::resident_blocks(<A as nearwarp_simt::Arch>::TARGET),
    run: select
);

impl SelectValues {
    /// How many blocks share a multiprocessor. Four would leave the `sm_80` code too few registers.
    pub const fn resident_blocks(target: Target) -> u32 {
        if matches!(target, Target::Hopper) { 4 } else { 3 }
    }
}

type Chunk = [f32; VALUES_PER_THREAD as usize];

/// Where this thread's first value is in a chunk. A warp's values are contiguous.
fn first_place() -> u32 {
    block::thread() / warp::LANES * warp::LANES * VALUES_PER_THREAD + 4 * warp::lane()
}

/// How far after its first a thread's `element`-th value is.
fn offset(element: u32) -> u32 {
    element / 4 * 4 * warp::LANES + element % 4
}

fn select(args: SelectValues) {
    let row = block::index() / args.slices.max(1);
    let slice = block::index() % args.slices.max(1);
    let values = args.values.skip(u64::from(row) * args.stride).take(args.columns);
    let sign = if args.results.negated { -1.0 } else { 1.0 };
    let first = args.columns.min(u64::from(slice) * args.slice_columns);
    let end = args.columns.min(first + args.slice_columns);
    let chunk_len = VALUES_PER_THREAD * block::threads();

    let mut list = Shortlist::new(args.space);
    let mut start = first;
    while start < end {
        let chunk = values.skip(start);
        // A short first chunk puts the others on 16-byte boundaries.
        let len = (end - start).min((chunk_len - chunk.misalignment()).into()) as u32;
        let (costs, present) = load_costs(chunk, len, sign);
        if start == first && 4 * args.space.keep <= len {
            list.bound = first_bound(&list, &costs, args.space.keep);
        }
        let limit = cost_of(list.bound.rank);
        let mut beaten = 0;
        unroll!(quad in 8 => {
            unroll!(at in 4 => { beaten |= u32::from(costs[4 * quad + at] > limit) << (4 * quad + at) });
        });
        list.offer(present & !beaten, |element| {
            let column = start + u64::from(first_place() + offset(element));
            Key::new(
                sign * values.get(column),
                if args.ids.is_present() { args.ids.row(row, args.columns).get(column) } else { column },
            )
        });
        start += u64::from(len);
    }
    list.write(args.results, block::index().into());
}

/// This thread's costs, NaN where there is no value, and a bit for each that is there.
fn load_costs(chunk: Global<f32>, len: u32, sign: f32) -> (Chunk, u32) {
    let mut values = [f32::NAN; _];
    let mut present = u32::MAX;
    let mine = chunk.skip(first_place());
    if len == VALUES_PER_THREAD * block::threads() {
        unroll!(quad in 8 => { values[4 * quad..][..4].copy_from_slice(&mine.cast::<[f32; 4]>().get(32 * quad)) });
    } else {
        let room = len.saturating_sub(first_place());
        let count = room / offset(4) * 4 + (room % offset(4)).min(4);
        present = if count < VALUES_PER_THREAD { (1 << count) - 1 } else { present };
        unroll!(quad in 8 => {
            unroll!(at in 4 => {
                if present & 1 << (4 * quad + at) != 0 {
                    values[4 * quad + at] = mine.get(offset((4 * quad + at) as u32));
                }
            });
        });
    }
    unroll!(quad in 8 => { unroll!(at in 4 => { values[4 * quad + at] *= sign }); });
    (values, present)
}

/// A first bound for the shortlist, from the minima of small groups of values.
fn first_bound(list: &Shortlist, costs: &Chunk, keep: u32) -> Key {
    // Four groups for each of the k are enough; more would only lengthen the cut.
    let groups = match (4 * keep).div_ceil(block::threads().max(1)) {
        ..=1 => write_minima::<1>(list, costs),
        2..=4 => write_minima::<4>(list, costs),
        _ => write_minima::<16>(list, costs),
    };
    list.bound_by_minima(groups * block::threads(), |group| list.ranks.get(group))
}

/// Writes the minimum of each group into the empty shortlist's buffer, which the plan makes large enough. Each thread
/// reads back only what it wrote.
fn write_minima<const GROUPS: usize>(list: &Shortlist, costs: &Chunk) -> u32 {
    let mut minima = [f32::NAN; GROUPS];
    unroll!(quad in 8 => {
        unroll!(at in 4 => {
            let group = (4 * quad + at) % GROUPS;
            minima[group] = minima[group].min(costs[4 * quad + at]);
        });
    });
    unroll!(group in 16 => {
        if let Some(least) = minima.get(group) {
            list.ranks.set(group as u32 * block::threads() + block::thread(), rank_of(*least));
        }
    });
    GROUPS as u32
}
