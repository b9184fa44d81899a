//! Writing a table of results as Parquet.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, Int64Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;

const BATCH_LINES: usize = 1 << 16;

/// The names are those of the integers, and then that of the float if it is wanted.
pub fn write<const N: usize>(
    out: impl Write + Send,
    names: &[&str],
    mut lines: impl Iterator<Item = ([i64; N], f32)>,
) -> Result<()> {
    let batch_of = |lines: &[([i64; N], f32)]| {
        let integers =
            (0..N).map(|at| Arc::new(Int64Array::from_iter_values(lines.iter().map(|line| line.0[at]))) as ArrayRef);
        let floats: ArrayRef = Arc::new(Float32Array::from_iter_values(lines.iter().map(|line| line.1)));
        RecordBatch::try_from_iter(names.iter().zip(integers.chain([floats])))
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
