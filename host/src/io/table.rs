//! Results as a table, which is written as CSV or as Parquet, or is printed.

use std::io::{self, Write};

use crate::data::{Key, Keys};

/// What rows or queries are called in results, besides their numbers.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "unstable"), allow(dead_code))]
pub enum RowNames<'a> {
    /// An id for each.
    Ids(&'a [u64]),
    /// A key for each.
    Keys(&'a Keys),
}

impl<'a> RowNames<'a> {
    pub(super) fn len(self) -> usize {
        match self {
            Self::Ids(ids) => ids.len(),
            Self::Keys(keys) => keys.len(),
        }
    }

    /// The names of the rows with these numbers.
    pub(super) fn of(self, rows: impl Iterator<Item = u64> + 'a) -> Values<'a> {
        match self {
            Self::Ids(ids) => Values::integers(rows.map(|row| ids[row as usize])),
            Self::Keys(keys) => Values::Keys(Box::new(rows.map(|row| keys.get(row as usize)))),
        }
    }
}

type Cells<'a, T> = Box<dyn Iterator<Item = T> + 'a>;

/// One column's cells, from the top.
pub enum Values<'a> {
    Integers(Cells<'a, i64>),
    Floats(Cells<'a, f32>),
    /// Only text keeps all their digits.
    Doubles(Cells<'a, f64>),
    #[cfg_attr(not(feature = "unstable"), allow(dead_code))]
    Flags(Cells<'a, bool>),
    Keys(Cells<'a, Option<Key<'a>>>),
}

impl<'a> Values<'a> {
    /// As a signed number, the id that pads a row is -1.
    pub fn integers(values: impl Iterator<Item = u64> + 'a) -> Self {
        Self::Integers(Box::new(values.map(u64::cast_signed)))
    }

    /// The next cell as text. `show` gives that of a key which is text.
    fn next_text(&mut self, show: fn(&str) -> String) -> Option<String> {
        match self {
            Self::Integers(cells) => cells.next().map(|value| value.to_string()),
            Self::Floats(cells) => cells.next().map(|value| format!("{value:?}")),
            Self::Doubles(cells) => cells.next().map(|value| format!("{value:?}")),
            Self::Flags(cells) => cells.next().map(|value| value.to_string()),
            Self::Keys(cells) => cells.next().map(|key| match key {
                Some(Key::Text(text)) => show(&text),
                Some(Key::Integer(value)) => value.to_string(),
                None => String::new(),
            }),
        }
    }
}

/// Named columns of the same length.
pub struct Table<'a>(pub Vec<(&'static str, Values<'a>)>);

impl Table<'_> {
    /// The header, and then each line's cells.
    fn lines(mut self, show: fn(&str) -> String) -> impl Iterator<Item = Vec<String>> {
        let header = self.0.iter().map(|(name, _)| name.to_string()).collect();
        let next_line = move || self.0.iter_mut().map(|(_, values)| values.next_text(show)).collect();
        [header].into_iter().chain(std::iter::from_fn(next_line))
    }

    pub fn write_csv(self, out: &mut dyn Write) -> io::Result<()> {
        self.lines(as_csv_text).try_for_each(|cells| writeln!(out, "{}", cells.join(",")))
    }

    pub fn print(self, out: &mut dyn Write) -> io::Result<()> {
        let padded = |cells: Vec<String>| Vec::from_iter(cells.iter().map(|cell| format!("{cell:>11}"))).join(" ");
        self.lines(without_controls).try_for_each(|cells| writeln!(out, "{}", padded(cells)))
    }
}

/// A quoted cell. If a spreadsheet would run it as a formula, it starts with an apostrophe. So does one that starts with
/// an apostrophe already, so that a program can always take the first one off.
fn as_csv_text(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let guard = if is_formula || text.starts_with(['\'', '\t', '\r', '\n']) { "'" } else { "" };
    format!("\"{guard}{}\"", text.replace('"', "\"\""))
}

/// Text that stays on its line, and cannot steer a terminal.
fn without_controls(text: &str) -> String {
    text.chars()
        .map(|letter| if letter.is_control() { letter.escape_debug().to_string() } else { letter.into() })
        .collect()
}
