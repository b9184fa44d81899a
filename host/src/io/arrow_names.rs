//! Arrow's columns of strings and of integers, as keys or labels.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, downcast_integer_array};
use arrow_schema::DataType;

use super::arrow::{item_type, list_at};
use super::flaw::Outcome;
use crate::data::{Key, Labels};

pub fn is_text(column: &DataType) -> bool {
    match column {
        DataType::Dictionary(_, values) => is_text(values),
        other => matches!(other, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View),
    }
}

/// Adds a row for each cell of a decoded column. A cell is null, a string, an integer, or a list of those.
pub fn append_names(column: &ArrayRef, rows: &mut Labels) -> Outcome<()> {
    if item_type(column.data_type()).is_none() {
        names_in(column)?.into_iter().for_each(|name| rows.push(name));
        return Ok(());
    }
    for row in 0..column.len() {
        let list = column.is_valid(row).then(|| list_at(column, row)).transpose()?;
        rows.push(list.as_ref().map(names_in).transpose()?.into_iter().flatten().flatten());
    }
    Ok(())
}

fn names_in(column: &ArrayRef) -> Outcome<Vec<Option<Key<'_>>>> {
    fn texts<'a>(cells: impl IntoIterator<Item = Option<&'a str>>) -> Vec<Option<Key<'a>>> {
        cells.into_iter().map(|text| text.map(Key::from)).collect()
    }
    Ok(downcast_integer_array!(
        column => column.iter().map(|value| value.map(|value| Key::Integer(value.into()))).collect(),
        DataType::Utf8 => texts(column.as_string::<i32>()),
        DataType::LargeUtf8 => texts(column.as_string::<i64>()),
        DataType::Utf8View => texts(column.as_string_view()),
        DataType::Null => vec![None; column.len()],
        other => return Err(format!("its type is {other}, and strings or integers are needed").into())
    ))
}
