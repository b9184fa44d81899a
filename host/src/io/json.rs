//! JSON and JSON Lines, as a table with a column for each field of its records.
//!
//! Opening a file only finds where each field's value is, so the fields that nobody asks for are never decoded.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::array::{Array, Kind, Table};
use super::container::{Container, Entry};
use super::flaw::Outcome;
use super::format::Opened;
use crate::data::{Key, Labels};

/// The name of the column of records that are no objects.
const UNNAMED: &str = "values";
/// The fields of an inner object are columns too, such as `metadata.title`, down to this depth.
const MAX_DEPTH: usize = 4;

pub fn open(text: String) -> Outcome<Opened> {
    let values = Deserializer::from_str(&text).into_iter::<&RawValue>().map(|value| Ok(value?.get()));
    let values = values.collect::<serde_json::Result<Vec<_>>>().map_err(|error| format!("it is no JSON: {error}"))?;
    let mut columns = Columns { text: &text, places: HashMap::new(), all: Vec::new() };
    match values[..] {
        [only] if rank_of(only) == 2 => {
            let vector = numbers_of([Ok(only)].into_iter(), has_integers(only))?;
            return Ok(Opened::One(vector));
        }
        [only] => columns.add_document(only)?,
        _ => columns.add_records("", &values)?,
    }
    let columns = columns.all;
    Ok(Opened::Several(Box::new(Json { text, columns })))
}

/// An array's elements, or an object's members in the order of the file. An element has no name.
fn parts_of(value: &str) -> Outcome<Vec<(String, &str)>> {
    if value.starts_with('[') {
        let elements: Vec<&RawValue> = serde_json::from_str(value)?;
        return Ok(elements.into_iter().map(|element| (String::new(), element.get())).collect());
    }
    let members: HashMap<String, &RawValue> = serde_json::from_str(value)?;
    let mut members = Vec::from_iter(members.into_iter().map(|(name, member)| (name, member.get())));
    members.sort_unstable_by_key(|(_, member)| member.as_ptr());
    Ok(members)
}

fn values_in(value: &str) -> Outcome<Vec<&str>> {
    Ok(parts_of(value)?.into_iter().map(|(_, part)| part).collect())
}

fn is_array_of(value: &str, opening: char) -> bool {
    value.strip_prefix('[').is_some_and(|inside| inside.trim_start().starts_with(opening))
}

/// As [`Entry::rank`].
fn rank_of(value: &str) -> usize {
    let is_number = |text: &str| text.trim_start().starts_with(|letter: char| letter == '-' || letter.is_ascii_digit());
    if value.strip_prefix('[').is_some_and(is_number) { 2 } else { usize::from(is_number(value)) }
}

fn has_integers(value: &str) -> bool {
    !value.contains(['.', 'e', 'E'])
}

/// Cells that are each a number or an array of them, as i64 or as f64.
fn numbers_of<'a>(cells: impl Iterator<Item = Outcome<&'a str>>, are_integers: bool) -> Outcome<Array> {
    let mut words = Vec::<u64>::new();
    let mut dim = None;
    let mut rows = 0;
    for cell in cells {
        let cell = cell?;
        let list = if cell.starts_with('[') { cell } else { &format!("[{cell}]") };
        let before = words.len();
        let parsed = match are_integers {
            true => {
                serde_json::from_str(list).map(|all: Vec<i64>| words.extend(all.into_iter().map(i64::cast_unsigned)))
            }
            false => serde_json::from_str(list).map(|all: Vec<f64>| words.extend(all.into_iter().map(f64::to_bits))),
        };
        parsed.map_err(|error| format!("row {rows} is not all numbers: {error} of its cell"))?;
        let count = words.len() - before;
        let dim = *dim.get_or_insert(count);
        if count != dim {
            return Err(format!("row {rows} has {count} values, and row 0 has {dim}").into());
        }
        rows += 1;
    }
    let kind = if are_integers { Kind::Signed } else { Kind::Float };
    Ok(Array::of_words(words, Table::row_major((kind, 8), rows, dim.unwrap_or(1), 0)))
}

struct Column {
    name: String,
    rows: usize,
    /// The row of each cell that is not null, in order, and where its text is.
    cells: Vec<(usize, Range<usize>)>,
}

/// Gathers the columns of a text.
struct Columns<'a> {
    text: &'a str,
    /// Each name's place in `all`.
    places: HashMap<String, usize>,
    all: Vec<Column>,
}

impl Columns<'_> {
    /// Adds a file's only value. An object may hold the array of records, or have a member for each column, as Chroma and
    /// pandas write it, or be the only record.
    fn add_document(&mut self, document: &str) -> Outcome<()> {
        if document.starts_with('[') {
            return self.add_records("", &values_in(document)?);
        }
        let members = if document.starts_with('{') { parts_of(document)? } else { Vec::new() };
        if members.iter().any(|(_, member)| is_array_of(member, '['))
            || !members.is_empty() && members.iter().all(|(_, member)| member.starts_with('{'))
        {
            let mut columns = members.iter().filter(|(_, member)| member.starts_with(['[', '{']));
            return columns.try_for_each(|(name, column)| self.add_records(name, &values_in(column)?));
        }
        let has_vector = members.iter().any(|(_, member)| rank_of(member) == 2);
        match members.iter().filter(|(_, member)| is_array_of(member, '{')).collect::<Vec<_>>()[..] {
            [(_, records)] if !has_vector => self.add_records("", &values_in(records)?),
            _ => self.add_records("", &[document]),
        }
    }

    fn add_records(&mut self, name: &str, records: &[&str]) -> Outcome<()> {
        let known = self.all.len();
        records.iter().enumerate().try_for_each(|(row, record)| self.add_cell(name, row, record, 0))?;
        self.all[known..].iter_mut().for_each(|column| column.rows = records.len());
        Ok(())
    }

    /// `value` is a part of the text.
    fn add_cell(&mut self, name: &str, row: usize, value: &str, depth: usize) -> Outcome<()> {
        if value.starts_with('{') && depth < MAX_DEPTH {
            for (field, member) in parts_of(value)? {
                let field = if name.is_empty() { field } else { format!("{name}.{field}") };
                self.add_cell(&field, row, member, depth + 1)?;
            }
        } else if value != "null" {
            let name = if name.is_empty() { UNNAMED } else { name };
            let place = *self.places.entry(name.into()).or_insert(self.all.len());
            if place == self.all.len() {
                self.all.push(Column { name: name.into(), rows: 0, cells: Vec::new() });
            }
            let start = value.as_ptr().addr() - self.text.as_ptr().addr();
            self.all[place].cells.push((row, start..start + value.len()));
        }
        Ok(())
    }
}

struct Json {
    text: String,
    columns: Vec<Column>,
}

impl Json {
    fn texts<'a>(&'a self, column: &'a Column) -> impl Iterator<Item = &'a str> {
        column.cells.iter().map(|(_, place)| &self.text[place.clone()])
    }

    fn column(&self, name: &str) -> Outcome<&Column> {
        let column = self.columns.iter().find(|column| column.name == name).ok_or("it is missing")?;
        let is_single =
            column.cells.is_sorted_by(|a, b| a.0 < b.0) && column.cells.iter().all(|(row, _)| *row < column.rows);
        if is_single { Ok(column) } else { Err("several fields have that name".into()) }
    }

    /// Each row's cell, if it has one.
    fn cells<'a>(&'a self, column: &'a Column) -> impl Iterator<Item = Option<&'a str>> {
        let mut cells = column.cells.iter().peekable();
        (0..column.rows)
            .map(move |row| cells.next_if(|(own, _)| *own == row).map(|(_, place)| &self.text[place.clone()]))
    }
}

impl Container for Json {
    fn entries(&self) -> Outcome<Vec<Entry>> {
        let entry = |column: &Column| {
            // One faulty row must not hide a column, so that the error can name that row.
            let rank = self.texts(column).map(rank_of).max().unwrap_or(0);
            let is_integer = rank > 0 && self.texts(column).all(has_integers);
            let is_text = self.texts(column).any(|text| text.starts_with('"'));
            Entry { name: column.name.clone(), rank, is_integer, is_text, is_alias: false }
        };
        Ok(self.columns.iter().map(entry).collect())
    }

    fn is_table(&self) -> bool {
        true
    }

    fn load(&self, name: &str) -> Outcome<Array> {
        let column = self.column(name)?;
        let cells =
            self.cells(column).enumerate().map(|(row, cell)| Ok(cell.ok_or_else(|| format!("row {row} is null"))?));
        numbers_of(cells, self.texts(column).all(has_integers))
    }

    fn names(&self, name: &str) -> Outcome<Option<Labels>> {
        let mut rows = Labels::default();
        for (row, cell) in self.cells(self.column(name)?).enumerate() {
            let values = match cell.map(serde_json::from_str).transpose()? {
                Some(Value::Array(list)) => list,
                one => Vec::from_iter(one),
            };
            let name_of = |value: &'_ Value| match value {
                Value::String(text) => Some(Key::from(text.clone())),
                other => other.as_number()?.as_i128().map(Key::Integer),
            };
            let names = values.iter().filter(|value| !value.is_null()).map(name_of).collect::<Option<Vec<_>>>();
            rows.push(names.ok_or_else(|| format!("row {row} has what is neither a string nor an integer"))?);
        }
        Ok(Some(rows))
    }
}
