//! Matrices of any element type, read as f32. The type is a run-time value, so no kernel is compiled once per type.

use nearwarp_simt::{Global, block, kernel, math, unroll, warp};

use crate::NONE;
use crate::metric::{TEAM, inverse_norm};

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F32,
    F16,
    Bf16,
    I8,
    U8,
}

impl Format {
    /// The formats are in order of size. A `match` would be compiled to a table, which costs a load.
    pub const fn bytes(self) -> u32 {
        4 >> (self as u32).div_ceil(2)
    }

    fn decode(self, bits: [u32; 4]) -> [f32; 4] {
        match self {
            Self::F32 => bits.map(f32::from_bits),
            Self::F16 => bits.map(|bits| math::from_f16(bits as u16)),
            Self::Bf16 => bits.map(|bits| math::from_bf16(bits as u16)),
            Self::I8 => bits.map(|bits| f32::from(bits as i8)),
            Self::U8 => bits.map(|bits| f32::from(bits as u8)),
        }
    }

    /// The nearest value of this format, and whether it is in the format's range.
    fn encode(self, value: f32) -> (u32, bool) {
        let whole = math::round(value);
        match self {
            Self::F32 => (value.to_bits(), true),
            Self::F16 => (math::to_f16(value).into(), math::from_f16(math::to_f16(value)).is_finite()),
            Self::Bf16 => (math::to_bf16(value).into(), math::from_bf16(math::to_bf16(value)).is_finite()),
            Self::I8 => (whole as i32 as u32, (-128.0..=127.0).contains(&whole)),
            Self::U8 => (whole as u32, (0.0..=255.0).contains(&whole)),
        }
    }
}

/// A matrix in device memory.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rows {
    pub bytes: Global<u8>,
    pub dim: u64,
    /// Bytes from one row to the next.
    pub stride: u64,
    pub format: Format,
    /// Whether each row is a whole number of aligned groups of four elements.
    pub in_quads: bool,
}

impl Rows {
    /// The number of quads in a row. A quad is a group of four consecutive elements.
    pub fn quads(&self) -> u32 {
        self.dim.div_ceil(4) as u32
    }

    /// Loads the same quad of four rows. For f32, all the loads are in flight at once.
    pub fn quad_of_four(&self, [a, b, c, d]: [u32; 4], quad: u32) -> [[f32; 4]; 4] {
        let rows = [self.row(a.into()), self.row(b.into()), self.row(c.into()), self.row(d.into())];
        let mut quads = [[0.0; 4]; 4];
        if self.in_quads && self.format == Format::F32 {
            unroll!(at in 4 => { quads[at] = rows[at].bytes.cast().get(quad) });
        } else {
            unroll!(at in 4 => { quads[at] = rows[at].quad(quad.into()) });
        }
        quads
    }

    pub fn row(&self, row: u64) -> Row {
        Row { bytes: self.bytes.skip(row * self.stride), dim: self.dim, format: self.format, in_quads: self.in_quads }
    }
}

/// An index's rows, by slot. The first may be in a matrix that the index shares, and the later ones in its own memory.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SlotRows {
    pub first: Rows,
    pub first_len: u32,
    /// The rows from `first_len` on. They are aligned at least as well as the first.
    pub later: Global<u8>,
    pub later_stride: u64,
}

impl From<Rows> for SlotRows {
    fn from(first: Rows) -> Self {
        Self { first, first_len: u32::MAX, later: Global::ABSENT, later_stride: 0 }
    }
}

impl SlotRows {
    pub fn quads(&self) -> u32 {
        self.first.quads()
    }

    pub fn row(&self, slot: u32) -> Row {
        let Rows { bytes, dim, stride, format, in_quads } = self.first;
        let bytes = match slot.checked_sub(self.first_len) {
            None => bytes.skip(u64::from(slot) * stride),
            Some(row) => self.later.skip(u64::from(row) * self.later_stride),
        };
        Row { bytes, dim, format, in_quads }
    }
}

#[derive(Clone, Copy)]
pub struct Row {
    bytes: Global<u8>,
    dim: u64,
    format: Format,
    in_quads: bool,
}

impl Row {
    pub fn quads(self) -> u32 {
        self.dim.div_ceil(4) as u32
    }

    /// The row as 16-byte words, if it is stored as such.
    pub fn as_f32_quads(self) -> Option<Global<[f32; 4]>> {
        (self.in_quads && self.format == Format::F32).then_some(self.bytes.cast())
    }

    /// A quad of a row that [`Self::as_f32_quads`] accepts.
    pub fn f32_quad(self, quad: u32) -> [f32; 4] {
        self.bytes.cast().get(quad)
    }

    /// Brings the row into the L2 cache, so that a team which later reads it does not wait for memory. A team of
    /// `LANES` lanes calls.
    pub fn prefetch<const LANES: u32>(self) {
        const FETCHED_BYTES: u32 = 64;
        let pieces = (self.dim as u32 * self.format.bytes()).div_ceil(FETCHED_BYTES);
        warp::for_each::<LANES>(pieces, |piece| self.bytes.prefetch(piece * FETCHED_BYTES));
    }

    /// Brings the start of the row into the L1 cache. Each of `parts` lanes calls, with its own `part`.
    pub fn prefetch_start(self, part: u32, parts: u32) {
        const SECTOR_BYTES: u32 = 32;
        unroll!(sector in 4 => {
            let byte = (sector as u32 * parts + part) * SECTOR_BYTES;
            if byte < self.dim as u32 * self.format.bytes() {
                self.bytes.prefetch_to_l1(byte);
            }
        });
    }

    /// The first column that is NaN or larger than `limit`, or [`NONE`]. Every team of `LANES` lanes in the warp calls.
    pub fn first_beyond<const LANES: u32>(self, limit: f32) -> u32 {
        let mut first = NONE;
        warp::for_each::<LANES>(self.quads(), |quad| {
            let values = self.quad(quad.into());
            unroll!(at in 4 => {
                first = first.min(if values[at].abs() <= limit { NONE } else { 4 * quad + at as u32 })
            });
        });
        warp::team_min::<LANES>(first)
    }

    /// The largest magnitude of a value, once it is multiplied by `factor` and any `centre` is subtracted. Every team
    /// of `LANES` lanes in the warp calls.
    pub fn largest<const LANES: u32>(self, factor: f32, centre: Global<[f32; 4]>) -> f32 {
        let mut largest = 0f32;
        warp::for_each::<LANES>(self.quads(), |quad| {
            let values = self.quad(quad.into());
            let origin = if centre.is_present() { centre.get(quad) } else { [0.0; 4] };
            unroll!(at in 4 => { largest = largest.max((values[at] * factor - origin[at]).abs()) });
        });
        // Numbers that are not negative sort as their bits do.
        f32::from_bits(!warp::team_min::<LANES>(!largest.to_bits()))
    }

    /// Elements `4 quad..4 quad + 4`, with zeros past the end.
    pub fn quad(self, quad: u64) -> [f32; 4] {
        let bits = if self.in_quads && 4 * quad < self.dim {
            match self.format.bytes() {
                4 => self.bytes.cast().get(quad),
                2 => {
                    let [low, high] = self.bytes.cast::<[u32; 2]>().get(quad);
                    [low, low >> 16, high, high >> 16]
                }
                _ => {
                    let bits = self.bytes.cast::<u32>().get(quad);
                    [bits, bits >> 8, bits >> 16, bits >> 24]
                }
            }
        } else {
            [0, 1, 2, 3].map(|at| self.bits(4 * quad + at))
        };
        self.format.decode(bits)
    }

    /// One of the quads of a row of bytes, as a word. The last is padded with zeros.
    pub fn word(self, quad: u32) -> u32 {
        if self.in_quads {
            return self.bytes.cast().get(quad);
        }
        u32::from_le_bytes([0, 1, 2, 3].map(|at| self.bits(4 * u64::from(quad) + at) as u8))
    }

    fn bits(self, column: u64) -> u32 {
        match self.format.bytes() {
            _ if column >= self.dim => 0,
            4 => self.bytes.cast().get(column),
            2 => self.bytes.cast::<u16>().get(column).into(),
            _ => self.bytes.get(column).into(),
        }
    }
}

/// Copies rows into a matrix of another format. A thread takes four elements at a time.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Convert {
    pub from: Rows,
    pub rows: u64,
    pub to: Global<u8>,
    pub format: Format,
    /// If present, this is lowered to the position of the first element that the new format cannot hold. A position is
    /// `row * dim + column`.
    pub first_misfit: Global<u64>,
}

kernel!(rows_convert<A>(Convert), threads: 256, blocks: 4, run: convert);

fn convert(args: Convert) {
    let quads = args.from.dim.div_ceil(4).max(1);
    block::for_each_in_grid(args.rows * quads, |item| {
        let row = item / quads;
        let quad = item % quads;
        let values = args.from.row(row).quad(quad);
        nearwarp_simt::unroll!(at in 4 => {
            let column = 4 * quad + at as u64;
            if column < args.from.dim {
                let position = row * args.from.dim + column;
                let (bits, fits) = args.format.encode(values[at]);
                match args.format.bytes() {
                    4 => args.to.cast().set(position, bits),
                    2 => args.to.cast().set(position, bits as u16),
                    _ => args.to.set(position, bits as u8),
                }
                if !fits && args.first_misfit.is_present() {
                    args.first_misfit.atomic_min(0, position);
                }
            }
        });
    });
}

/// Checks the rows' values, and works out their inverse norms if those are wanted. A team owns a row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Inspect {
    pub rows: Rows,
    pub count: u32,
    pub limit: f32,
    /// This is lowered to the position of the first element that is NaN or beyond the limit.
    pub first_bad: Global<u64>,
    pub inverse_norms: Global<f32>,
}

kernel!(rows_inspect<A>(Inspect), threads: 256, blocks: 4, run: inspect);

fn inspect(Inspect { rows, count, limit, first_bad, inverse_norms }: Inspect) {
    let number = block::grid_team::<TEAM>();
    let row = rows.row(number.min(count - 1).into());
    let column = row.first_beyond::<TEAM>(limit);
    let factor = if inverse_norms.is_present() { inverse_norm::<TEAM>(row, rows.quads()) } else { 0.0 };
    if number < count && block::thread().is_multiple_of(TEAM) {
        if column != NONE {
            first_bad.atomic_min(0, u64::from(number) * rows.dim + u64::from(column));
        }
        if inverse_norms.is_present() {
            inverse_norms.set(number, factor);
        }
    }
}
