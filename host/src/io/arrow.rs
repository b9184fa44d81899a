//! Parquet and Arrow tables. A column of lists holds vectors, and one of integers holds ids.

use std::io::Cursor;
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::{Array as _, ArrayRef, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{DataType, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;

use super::array::Kind::{Float, Signed, Unsigned};
use super::array::{Array, Number, Table};
use super::arrow_frames::{self, FILE_MAGIC};
use super::arrow_names::{append_names, is_text};
use super::container::{Container, Entry};
use super::flaw::Outcome;
use super::format::Format;
use crate::base::Result;
use crate::data::Labels;

pub struct Columns {
    file: Bytes,
    format: Format,
    schema: SchemaRef,
    /// The number of rows that a Parquet file's footer gives.
    listed_rows: Option<usize>,
}

impl Columns {
    pub fn open(file: Bytes, format: Format, path: &Path) -> Outcome<Self> {
        if format == Format::Arrow {
            arrow_frames::check(&file, path)?;
        }
        let schema = batches(&file, format, None).map(|reader| reader.schema());
        let schema = schema.map_err(|problem| format!("it is truncated, or not of its format: {problem}"))?;
        let listed_rows = (format == Format::Parquet).then(|| parquet_rows(&file)).transpose()?;
        Ok(Self { file, format, schema, listed_rows })
    }

    fn place_of(&self, name: &str) -> Outcome<usize> {
        if self.schema.fields().iter().filter(|field| field.name() == name).count() > 1 {
            return Err("several columns have that name".into());
        }
        Ok(self.schema.column_with_name(name).ok_or("it is missing")?.0)
    }
}

/// The number of rows in a Parquet file. No checksum covers its footer, so this checks what that says twice.
fn parquet_rows(file: &Bytes) -> Outcome<usize> {
    let metadata = ParquetRecordBatchReaderBuilder::try_new(file.clone())?.metadata().clone();
    for chunk in metadata.row_groups().iter().flat_map(|group| group.columns()) {
        let has_sizes =
            chunk.compression() != Compression::UNCOMPRESSED || chunk.uncompressed_size() <= chunk.compressed_size();
        let levels = chunk.column_descr().max_def_level() as usize + 1;
        let has_levels =
            chunk.definition_level_histogram().is_none_or(|counts| counts.is_empty() || counts.len() == levels);
        if !has_sizes || !has_levels {
            return Err(
                format!("it is damaged: its footer contradicts itself on column {}", chunk.column_path()).into()
            );
        }
    }
    let listed = metadata.file_metadata().num_rows();
    let in_groups: i128 = metadata.row_groups().iter().map(|group| i128::from(group.num_rows())).sum();
    if in_groups != listed.into() {
        return Err(format!("it is damaged: its footer gives {listed} rows, and its row groups {in_groups}").into());
    }
    Ok(listed as usize)
}

/// Of one column, or of all.
fn batches(
    file: &Bytes,
    format: Format,
    column: Option<usize>,
) -> Result<Box<dyn RecordBatchReader>, Box<dyn std::error::Error>> {
    let source = Cursor::new(file.clone());
    let projection = column.map(|column| vec![column]);
    if format == Format::Parquet {
        let builder = ParquetRecordBatchReaderBuilder::try_new(file.clone())?;
        let mask =
            projection.map_or(ProjectionMask::all(), |roots| ProjectionMask::roots(builder.parquet_schema(), roots));
        return Ok(Box::new(builder.with_projection(mask).build()?));
    }
    if !file.starts_with(FILE_MAGIC) {
        return Ok(Box::new(StreamReader::try_new(source, projection)?));
    }
    Ok(Box::new(FileReader::try_new(source, projection)?))
}

/// The type of its numbers, and whether they are in lists.
fn numbers_in(column: &DataType) -> Option<(Number, bool)> {
    let (item, is_list) = match column {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => (item.data_type(), true),
        other => (other, false),
    };
    let kinds =
        [(item.is_floating(), Float), (item.is_signed_integer(), Signed), (item.is_unsigned_integer(), Unsigned)];
    Some(((kinds.into_iter().find(|(is, _)| *is)?.1, item.primitive_width()?), is_list))
}

pub fn list_at(column: &ArrayRef, row: usize) -> ArrayRef {
    match column.data_type() {
        DataType::List(_) => column.as_list::<i32>().value(row),
        DataType::LargeList(_) => column.as_list::<i64>().value(row),
        _ => column.as_fixed_size_list().value(row),
    }
}

fn append(values: &ArrayRef, size: usize, bytes: &mut Vec<u8>) -> Outcome<()> {
    let data = values.to_data();
    bytes.try_reserve(data.len() * size).map_err(|_| "it does not fit in host memory")?;
    bytes.extend_from_slice(&data.buffers()[0][data.offset() * size..][..data.len() * size]);
    Ok(())
}

impl Container for Columns {
    fn entries(&self) -> Outcome<Vec<Entry>> {
        let entries = self.schema.fields().iter().map(|field| {
            let facts =
                numbers_in(field.data_type()).map(|((kind, _), is_list)| (1 + usize::from(is_list), kind != Float));
            let (rank, is_integer) = facts.unwrap_or_default();
            Entry { name: field.name().clone(), rank, is_integer, is_text: is_text(field.data_type()) }
        });
        Ok(entries.collect())
    }

    fn names(&self, name: &str) -> Outcome<Option<Labels>> {
        let mut cells = Labels::default();
        for batch in batches(&self.file, self.format, Some(self.place_of(name)?))? {
            append_names(batch?.column(0), &mut cells)?;
        }
        Ok(Some(cells))
    }

    fn load(&self, name: &str) -> Outcome<Array> {
        let place = self.place_of(name)?;
        let field = self.schema.field(place);
        let refuse = || format!("its type is {}, and numbers or lists of them are needed", field.data_type());
        let (number, is_list) = numbers_in(field.data_type()).ok_or_else(refuse)?;
        let mut dim = if let DataType::FixedSizeList(_, len) = field.data_type() { Some(*len as usize) } else { None };
        let mut bytes = Vec::new();
        let mut rows = 0;
        for batch in batches(&self.file, self.format, Some(place))? {
            let column = batch?.column(0).clone();
            if let Some(row) = (0..column.len()).find(|row| column.is_null(*row)) {
                return Err(format!("row {} is null", rows + row).into());
            }
            if !is_list {
                append(&column, number.1, &mut bytes)?;
            }
            for row in (0..column.len()).filter(|_| is_list) {
                let values = list_at(&column, row);
                let at = rows + row;
                match *dim.get_or_insert(values.len()) {
                    dim if dim != values.len() => {
                        Err(format!("row {at} has {} values, and row 0 has {dim}", values.len()))
                    }
                    _ if values.null_count() > 0 => Err(format!("row {at} has a null")),
                    _ => Ok(()),
                }?;
                append(&values, number.1, &mut bytes)?;
            }
            rows += column.len();
        }
        if let Some(listed) = self.listed_rows.filter(|listed| *listed != rows) {
            return Err(format!("it is damaged: its footer gives {listed} rows, and its pages hold {rows}").into());
        }
        Array::checked(bytes.into(), Table::row_major(number, rows, dim.unwrap_or(1), 0))
    }
}
