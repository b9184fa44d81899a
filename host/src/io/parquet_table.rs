//! Writing a table of results as Parquet.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, Int64Array, RecordBatch};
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
    mut lines: impl Iterator<Item = ([i64; N], f32)>,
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
