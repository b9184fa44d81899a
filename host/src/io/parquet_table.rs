//! Writing a table of results as Parquet.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, Int64Array, RecordBatch};
use arrow_schema::ArrowError;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;

use super::write::IdColumn;

const BATCH_LINES: usize = 1 << 16;

/// Writes each line's integers under the first N names, its float if there is a further name, and `ids` last.
pub fn write<const N: usize>(
    out: impl Write + Send,
    names: &[&str],
    ids: Option<IdColumn>,
    lines: impl Iterator<Item = ([i64; N], f32)>,
) -> Result<()> {
    let batch_of = |lines: &[([i64; N], f32)]| {
        let integers =
            (0..N).map(|at| Arc::new(Int64Array::from_iter_values(lines.iter().map(|line| line.0[at]))) as ArrayRef);
        let floats: ArrayRef = Arc::new(Float32Array::from_iter_values(lines.iter().map(|line| line.1)));
        let ids = ids.map(|ids| {
            let values = Int64Array::from_iter_values(lines.iter().map(|line| ids.of(line.0[0])));
            (ids.name, Arc::new(values) as ArrayRef)
        });
        RecordBatch::try_from_iter(names.iter().copied().zip(integers.chain([floats])).chain(ids))
    };
    write_batches(out, batch_of, lines)
}

/// Writes each line's two integers and its flag under the three names.
#[cfg(feature = "unstable")]
pub fn write_flagged(
    out: impl Write + Send,
    names: [&str; 3],
    lines: impl Iterator<Item = ([i64; 2], bool)>,
) -> Result<()> {
    let batch_of = |lines: &[([i64; 2], bool)]| {
        let integers = |at: usize| Arc::new(Int64Array::from_iter_values(lines.iter().map(|line| line.0[at])));
        let flags = Arc::new(arrow_array::BooleanArray::from_iter(lines.iter().map(|line| Some(line.1))));
        RecordBatch::try_from_iter(names.into_iter().zip([integers(0) as ArrayRef, integers(1), flags]))
    };
    write_batches(out, batch_of, lines)
}

fn write_batches<L>(
    out: impl Write + Send,
    batch_of: impl Fn(&[L]) -> Result<RecordBatch, ArrowError>,
    mut lines: impl Iterator<Item = L>,
) -> Result<()> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = ArrowWriter::try_new(out, batch_of(&[])?.schema(), Some(properties))?;
    loop {
        let batch = Vec::from_iter(lines.by_ref().take(BATCH_LINES));
        if batch.is_empty() {
            return writer.close().map(drop);
        }
        writer.write(&batch_of(&batch)?)?;
    }
}
