//! Parquet and Arrow tables. A column of lists holds vectors, and one of numbers holds ids or one dimension.

use std::fmt::Display;
use std::io::Cursor;
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::{Array as _, ArrayRef, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{DataType, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::basic::Compression;
use parquet::file::metadata::ParquetMetaData;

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
    schema: SchemaRef,
    /// A Parquet file's footer. It is read once, since a table may have thousands of columns.
    footer: Option<ArrowReaderMetadata>,
    /// The number of rows that a Parquet file's footer gives.
    listed_rows: Option<usize>,
}

impl Columns {
    pub fn open(file: Bytes, format: Format, path: &Path) -> Outcome<Self> {
        if format == Format::Arrow {
            arrow_frames::check(&file, path)?;
        }
        let unreadable = |problem: &dyn Display| format!("it is truncated, or not of its format: {problem}");
        let footer = (format == Format::Parquet).then(|| ArrowReaderMetadata::load(&file, Default::default()));
        let footer = footer.transpose().map_err(|problem| unreadable(&problem))?;
        let schema = batches(&file, footer.as_ref(), None).map_err(|problem| unreadable(&problem))?.schema();
        let listed_rows = footer.as_ref().map(|footer| parquet_rows(footer.metadata())).transpose()?;
        Ok(Self { file, schema, footer, listed_rows })
    }

    fn place_of(&self, name: &str) -> Outcome<usize> {
        if self.schema.fields().iter().filter(|field| field.name() == name).count() > 1 {
            return Err("several columns have that name".into());
        }
        Ok(self.schema.column_with_name(name).ok_or("it is missing")?.0)
    }
}

/// The number of rows in a Parquet file. No checksum covers its footer, so this checks what that says twice.
fn parquet_rows(metadata: &ParquetMetaData) -> Outcome<usize> {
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

/// Of one column, or of all. A file with no Parquet footer is Arrow.
fn batches(
    file: &Bytes,
    footer: Option<&ArrowReaderMetadata>,
    column: Option<usize>,
) -> Result<Box<dyn RecordBatchReader>, Box<dyn std::error::Error>> {
    let source = Cursor::new(file.clone());
    let projection = column.map(|column| vec![column]);
    if let Some(footer) = footer {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), footer.clone());
        let mask =
            projection.map_or(ProjectionMask::all(), |roots| ProjectionMask::roots(builder.parquet_schema(), roots));
        return Ok(Box::new(builder.with_projection(mask).build()?));
    }
    if !file.starts_with(FILE_MAGIC) {
        return Ok(Box::new(StreamReader::try_new(source, projection)?));
    }
    Ok(Box::new(FileReader::try_new(source, projection)?))
}

fn decoded_type(column: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = column { values } else { column }
}

/// The column with its values in place of any dictionary's keys.
pub fn decoded(column: &ArrayRef) -> Outcome<ArrayRef> {
    match column.as_any_dictionary_opt() {
        Some(dictionary) => Ok(arrow_select::take::take(dictionary.values(), dictionary.keys(), None)?),
        None => Ok(column.clone()),
    }
}

/// The type of a list's items, if the column has lists.
pub fn item_type(column: &DataType) -> Option<&DataType> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    match decoded_type(column) {
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

/// The type of its numbers, and whether they are in lists.
fn numbers_in(column: &DataType) -> Option<(Number, bool)> {
    let is_list = item_type(column).is_some();
    let item = decoded_type(item_type(column).unwrap_or(column));
    let kinds =
        [(item.is_floating(), Float), (item.is_signed_integer(), Signed), (item.is_unsigned_integer(), Unsigned)];
    Some(((kinds.into_iter().find(|(is, _)| *is)?.1, item.primitive_width()?), is_list))
}

/// The column is decoded, and so is the result.
pub fn list_at(column: &ArrayRef, row: usize) -> Outcome<ArrayRef> {
    decoded(&match column.data_type() {
        DataType::List(_) => column.as_list::<i32>().value(row),
        DataType::LargeList(_) => column.as_list::<i64>().value(row),
        DataType::ListView(_) => column.as_list_view::<i32>().value(row),
        DataType::LargeListView(_) => column.as_list_view::<i64>().value(row),
        _ => column.as_fixed_size_list().value(row),
    })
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
            Entry { name: field.name().clone(), rank, is_integer, is_text: is_text(field.data_type()), is_alias: false }
        });
        Ok(entries.collect())
    }

    fn is_table(&self) -> bool {
        true
    }

    fn names(&self, name: &str) -> Outcome<Option<Labels>> {
        let mut cells = Labels::default();
        for batch in batches(&self.file, self.footer.as_ref(), Some(self.place_of(name)?))? {
            append_names(&decoded(batch?.column(0))?, &mut cells)?;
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
        for batch in batches(&self.file, self.footer.as_ref(), Some(place))? {
            let column = decoded(batch?.column(0))?;
            if let Some(row) = (0..column.len()).find(|row| column.is_null(*row)) {
                return Err(format!("row {} is null", rows + row).into());
            }
            if !is_list {
                append(&column, number.1, &mut bytes)?;
            }
            for row in (0..column.len()).filter(|_| is_list) {
                let values = list_at(&column, row)?;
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
