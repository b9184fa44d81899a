//! Kernels that only exercise the primitives, so that tests can hold the emulator and a GPU to the same answers.

use nearwarp_simt::matrix::{COLUMNS, Cell, GROUP_ROWS, MAX_STEPS, Operand, Share, TileFormat, column_of, row_of};
use nearwarp_simt::{Arch, Gathering, Global, Shared, Signal, block, kernel, math, unroll, warp};

/// The pattern whose barrier and shuffle rustc can copy into both arms of a branch. The PTX step counts them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Canary {
    pub words: Global<u32>,
}

kernel!(probe_canary<A>(Canary), threads: 32, blocks: 1, run: |args: Canary| {
    let chosen = block::thread() < 5;
    let mut word = 0;
    if chosen {
        word = args.words.get(block::thread());
    }
    word = warp::shuffle_xor(word, 1);
    block::sync();
    if chosen {
        args.words.set(block::thread(), word);
    }
});

/// Applies each scalar and collective primitive to three inputs a thread.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scalars {
    pub inputs: Global<f32>,
    pub outputs: Global<u32>,
}

impl Scalars {
    pub const OUTPUTS: usize = 26;
}

kernel!(probe_scalars<A>(Scalars), threads: 64, blocks: 1, run: |args: Scalars| {
    let [a, b, c] = [0, 1, 2].map(|at| args.inputs.row(block::grid_thread(), 3).get(at));
    let bits = a.to_bits();
    let results: [u32; Scalars::OUTPUTS] = [
        block::index() * block::threads() + block::thread(),
        block::count() * 100 + warp::index() * 32 + warp::lane(),
        warp::shuffle(bits, b.to_bits() % 32),
        warp::shuffle_xor(bits, 5),
        warp::ballot(a < 0.0),
        warp::rank_in(warp::ballot(a < 0.0)),
        warp::min(bits),
        warp::max(bits),
        warp::running_sum(bits % 1000),
        warp::team_min::<8>(bits),
        warp::team_count::<8>(bits),
        warp::team_sum::<4>(a).to_bits(),
        (warp::team_sum_f64::<4>(a.into()) as f32).to_bits(),
        block::sync_any(block::grid_thread() == 3).into(),
        math::fma(a, b, c).to_bits(),
        math::sqrt(a.abs()).to_bits(),
        math::sqrt_f64(a.abs().into()).to_bits() as u32,
        math::round(a).to_bits(),
        math::to_f16(a).into(),
        math::to_bf16(a).into(),
        math::from_f16(bits as u16 & 0xbfff).to_bits(),
        math::from_bf16(bits as u16).to_bits(),
        (a / b).to_bits(),
        math::dot_bytes(bits, b.to_bits(), -7) as u32,
        math::fma_f64(f64::from(a) / 3.0, b.into(), c.into()).to_bits() as u32,
        warp::min_u64(u64::from(bits >> 30) << 32 | u64::from(!bits)) as u32,
    ];
    let outputs = args.outputs.row(block::grid_thread(), Scalars::OUTPUTS);
    unroll!(at in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25] => {
        outputs.set(at, results[at])
    });
});

/// One block of 64 threads reverses `cells` through shared memory at each width, and counts with each atomic.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Memory {
    pub cells: Global<Cell>,
    /// Five copies of the cells, in which the first 64 words of 1, 2, 4, 8 and 16 bytes are reversed.
    pub reversed: Global<Cell>,
    pub sum: Global<u32>,
    /// The least of the 8-byte words, and their sum.
    pub least: Global<u64>,
}

kernel!(probe_memory<A>(Memory), threads: 64, blocks: 1, run: |args: Memory| {
    fn reverse<T: nearwarp_simt::Word>(args: Memory, copy: u32) {
        let staged = block::shared().cast::<Cell>().row(copy, 64);
        staged.anywhere().set(block::thread(), args.cells.anywhere().get(block::thread()));
        block::sync();
        args.reversed.row(copy, 64).cast().set(block::thread(), staged.cast::<T>().get(63 - block::thread()));
    }
    reverse::<u8>(args, 0);
    reverse::<u16>(args, 1);
    reverse::<u32>(args, 2);
    reverse::<u64>(args, 3);
    reverse::<Cell>(args, 4);
    let total = block::shared().cast::<Cell>().skip(5 * 64);
    total.set_if(block::thread() == 9, 0, [1000; 4]);
    block::sync();
    total.cast::<u32>().atomic_add(0, block::thread());
    block::sync();
    block::fence_device();
    args.sum.atomic_add(0, total.cast::<u32>().get(0));
    args.least.atomic_min(0, args.cells.cast::<u64>().get(block::thread()));
    args.least.atomic_add(1, args.cells.cast::<u64>().get(block::thread()));
});

/// The 32 threads of one block contend for a word of shared memory and for `words[0]`, and count the winners in
/// `words[1]`. Then one waits for the clock to move, and publishes `words[1]` plus 1 in `words[2]`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Contend {
    pub words: Global<u32>,
}

kernel!(probe_contend<A>(Contend), threads: 32, blocks: 1, run: |Contend { words }: Contend| {
    let shared = block::shared().cast::<u32>();
    let mine = block::thread() + 1;
    if mine == 1 {
        shared.set(0, 0);
    }
    block::sync();
    words.atomic_add(1, u32::from(shared.compare_swap(0, 0, mine) == 0) + u32::from(words.compare_swap(0, 0, 7) == 0));
    block::fence_system();
    block::sync();
    if mine == 1 {
        let start = block::nanoseconds();
        while block::nanoseconds() == start {}
        words.publish(2, words.poll(1) + 1);
    }
});

/// One group copies two operands, and adds their product to a 64 x 256 matrix.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Multiply {
    pub left: Global<Cell>,
    pub right: Global<Cell>,
    pub steps: u32,
    pub sums: Global<f32>,
    /// Whether the left operand is copied cell by cell.
    pub gathers: bool,
    pub format: TileFormat,
    /// Whether the bytes of an int8 product are unsigned.
    pub is_unsigned: bool,
}

kernel!(probe_multiply<A>(Multiply), threads: 128, blocks: 1, run: |args: Multiply| {
    match (args.gathers, args.format) {
        (true, TileFormat::F16) => multiply::<Gathering<A>>(args, TileFormat::F16),
        (true, TileFormat::Int8) => multiply::<Gathering<A>>(args, TileFormat::Int8),
        (false, TileFormat::F16) => multiply::<A>(args, TileFormat::F16),
        (false, TileFormat::Int8) => multiply::<A>(args, TileFormat::Int8),
        (true, TileFormat::Bits) => multiply::<Gathering<A>>(args, TileFormat::Bits),
        (false, TileFormat::Bits) => multiply::<A>(args, TileFormat::Bits),
    }
});

#[inline(always)]
fn multiply<A: Arch>(args: Multiply, format: TileFormat) {
    let copied = Signal::at(block::shared().cast(), 0);
    let left = block::shared().cast::<Cell>().skip(8);
    let right = left.skip(2 * args.steps * GROUP_ROWS);
    if block::thread() == 0 {
        copied.init(A::COPY_THREADS);
    }
    block::sync();
    if block::thread() < A::COPY_THREADS {
        let cells = 2 * args.steps * GROUP_ROWS;
        if args.gathers {
            block::for_each(cells, |cell| Gathering::<A>::copy_cell(left.skip(cell), args.left.skip(cell), copied));
        } else {
            A::copy(left, args.left, cells, copied);
        }
        A::copy(right, args.right, 2 * args.steps * COLUMNS, copied);
        A::finish_copies(copied);
    }
    let mine = args.sums.skip((16 * warp::index() + row_of(warp::lane(), 0)) * COLUMNS + column_of(warp::lane(), 0));
    let place = |element: usize| row_of(0, element as u32) * COLUMNS + column_of(0, element as u32);
    let mut sums = [0.0; _];
    unroll!(group in 16 => { unroll!(at in 8 => { sums[8 * group + at] = mine.get(place(8 * group + at)) }); });
    copied.wait(0);
    let mut step = 0;
    while step < args.steps {
        let is_unsigned = format == TileFormat::Int8 && args.is_unsigned;
        let operand = |cells: Shared<Cell>, slab_rows| Operand {
            cells: cells.skip(2 * step * slab_rows),
            slab_rows,
            is_unsigned,
        };
        let [left_offset, right_offset] = A::lane_offsets(Share::Strip, [GROUP_ROWS, COLUMNS]);
        A::multiply(
            format,
            Share::Strip,
            &mut sums,
            operand(left.skip(left_offset), GROUP_ROWS),
            operand(right.skip(right_offset), COLUMNS),
            MAX_STEPS.min(args.steps - step),
        );
        step += MAX_STEPS;
    }
    unroll!(group in 16 => { unroll!(at in 8 => { mine.set(place(8 * group + at), sums[8 * group + at]) }); });
}
