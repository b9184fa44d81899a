//! What a file says of any index, before its rows.

use std::ops::Range;

use super::sections::{Reader, corrupt};
use crate::base::{ElementType, ID_END, IndexKind, MAX_DIM, MAX_ROWS, Metric, Result};

/// Rows pass through host memory in pieces of about this size.
const PIECE_BYTES: usize = 16 << 20;

/// A value's code in a file is its position in a table like these, so the tables may only ever grow at the end.
const KINDS: &[IndexKind] =
    &[IndexKind::Flat, IndexKind::IvfFlat, IndexKind::IvfPq, IndexKind::Cagra, IndexKind::IvfRabitq];
const METRICS: &[Metric] = &[Metric::L2, Metric::InnerProduct, Metric::Cosine, Metric::Hamming];
const ELEMENTS: &[ElementType] =
    &[ElementType::F32, ElementType::F16, ElementType::Bf16, ElementType::I8, ElementType::U8];

pub fn code_of<T: PartialEq>(table: &[T], value: T) -> u64 {
    table.iter().position(|known| *known == value).expect("the table has every value") as u64
}

pub fn from_code<T: Copy>(table: &[T], code: usize, what: &str) -> Result<T> {
    table.get(code).copied().ok_or_else(|| corrupt(format!("{code} is no {what}")))
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub kind: IndexKind,
    pub metric: Metric,
    pub storage: ElementType,
    pub dim: usize,
    pub rows: usize,
    pub next_id: u64,
    pub piece_rows: usize,
}

impl Header {
    pub fn new(kind: IndexKind, metric: Metric, storage: ElementType, dim: usize, rows: usize, next_id: u64) -> Self {
        Self { kind, metric, storage, dim, rows, next_id, piece_rows: PIECE_BYTES / (4 * dim).max(512) }
    }

    pub(super) fn words(&self) -> [u64; 7] {
        let [dim, rows, piece_rows] = [self.dim, self.rows, self.piece_rows].map(|size| size as u64);
        [
            code_of(KINDS, self.kind),
            code_of(METRICS, self.metric),
            code_of(ELEMENTS, self.storage),
            dim,
            rows,
            self.next_id,
            piece_rows,
        ]
    }

    pub fn read(input: &mut Reader) -> Result<Self> {
        let [kind, metric, storage, dim, rows, next_id, piece_rows] = input.words(b"HEAD")?;
        if !(1..=MAX_DIM).contains(&dim)
            || rows > MAX_ROWS.min(next_id)
            || next_id as u64 > ID_END
            || !(1..=MAX_ROWS).contains(&piece_rows)
        {
            return Err(corrupt(format!(
                "no index has {rows} rows of dimension {dim}, with ids below {next_id}, in pieces of {piece_rows}"
            )));
        }
        let kind = from_code(KINDS, kind, "kind of index")?;
        let metric = from_code(METRICS, metric, "metric")?;
        let storage = from_code(ELEMENTS, storage, "element type")?;
        if metric == Metric::Hamming && (kind, storage) != (IndexKind::Flat, ElementType::U8) {
            return Err(corrupt("only a flat index of u8 has the metric `hamming`"));
        }
        Ok(Self { kind, metric, storage, dim, rows, next_id: next_id as u64, piece_rows })
    }

    pub fn row_bytes(&self) -> usize {
        self.dim * self.storage.size()
    }

    pub fn pieces(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.rows).step_by(self.piece_rows).map(|first| first..self.rows.min(first + self.piece_rows))
    }
}
