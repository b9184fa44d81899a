//! Moving bytes: filling a buffer, and gathering or scattering rows.

use nearwarp_simt::{Global, Word, block, kernel};

use crate::NONE;

/// Sets each of `len` words to `value`. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Fill {
    pub words: Global<u32>,
    pub len: u64,
    pub value: u32,
}

kernel!(rows_fill<A>(Fill), threads: 256, blocks: 8, run: |args: Fill| {
    block::for_each_in_grid(args.len, |at| args.words.set(at, args.value))
});

/// Sets, or else clears, some distinct bits that each have the other value. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FlipBits {
    pub words: Global<u32>,
    /// The numbers of the bits.
    pub bits: Global<u32>,
    pub len: u32,
    pub sets: bool,
}

kernel!(rows_flip<A>(FlipBits), threads: 256, blocks: 8, run: |FlipBits { words, bits, len, sets }: FlipBits| {
    block::for_each_in_grid(len.into(), |at| {
        let bit = bits.get(at);
        let value = 1u32 << (bit % 32);
        words.atomic_add(bit / 32, if sets { value } else { value.wrapping_neg() });
    })
});

/// The source or the destination of a [`CopyRows`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Side {
    pub bytes: Global<u8>,
    pub stride: u64,
    /// The row to use for each item. An item whose row is [`NONE`] is not copied. If this is absent, item `i` is row
    /// `i`.
    pub rows: Global<u32>,
}

impl Side {
    fn row(&self, item: u64) -> Option<Global<u8>> {
        let row = if self.rows.is_present() { self.rows.get(item) } else { item as u32 };
        (row != NONE).then(|| self.bytes.skip(u64::from(row) * self.stride))
    }
}

/// Copies `items` rows of `row_words` words each. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CopyRows {
    pub from: Side,
    pub to: Side,
    pub items: u64,
    pub row_words: u32,
    /// The size of a word: 1, 4 or 16 bytes. Every address and stride is a multiple of it.
    pub word_bytes: u32,
    /// The logarithm of the number of threads that share a row.
    pub team_bits: u32,
}

kernel!(rows_copy<A>(CopyRows), threads: 256, blocks: 8, run: |args: CopyRows| match args.word_bytes {
    16 => copy::<[u32; 4]>(args),
    4 => copy::<u32>(args),
    _ => copy::<u8>(args),
});

fn copy<T: Word>(args: CopyRows) {
    block::for_each_in_grid(args.items << args.team_bits, |thread| {
        let item = thread >> args.team_bits;
        let mut word = thread as u32 & ((1 << args.team_bits) - 1);
        let Some((from, to)) = args.from.row(item).zip(args.to.row(item)) else { return };
        while word < args.row_words {
            to.cast().set(word, from.cast::<T>().get(word));
            word += 1 << args.team_bits;
        }
    })
}
