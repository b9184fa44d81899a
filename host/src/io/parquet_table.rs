//! Writing a table of results as Parquet.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Float32Array, Int64Array, RecordBatch, StringArray};
use arrow_schema::ArrowError;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;

use super::table::{Table, Values};

const BATCH_LINES: usize = 1 << 16;

pub fn write(out: impl Write + Send, mut table: Table) -> Result<()> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut batch = next_batch(&mut table)?;
    let mut writer = ArrowWriter::try_new(out, batch.schema(), Some(properties))?;
    while batch.num_rows() > 0 {
        writer.write(&batch)?;
        batch = next_batch(&mut table)?;
    }
    writer.close().map(drop)
}

fn next_batch(table: &mut Table) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_from_iter_with_nullable(table.0.iter_mut().map(|(name, values)| {
        let array: ArrayRef = match values {
            Values::Integers(cells) => Arc::new(Int64Array::from_iter_values(cells.take(BATCH_LINES))),
            Values::Floats(cells) => Arc::new(Float32Array::from_iter_values(cells.take(BATCH_LINES))),
            Values::Doubles(cells) => {
                Arc::new(Float32Array::from_iter_values(cells.take(BATCH_LINES).map(|value| value as f32)))
            }
            Values::Flags(cells) => Arc::new(BooleanArray::from(Vec::from_iter(cells.take(BATCH_LINES)))),
            Values::Keys(cells) => {
                Arc::new(StringArray::from_iter(cells.take(BATCH_LINES).map(|key| key.map(|key| key.to_string()))))
            }
        };
        (*name, array, matches!(values, Values::Keys(_)))
    }))
}
