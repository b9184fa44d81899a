//! Writing what a join by radius found. Rows are shown by their ids or keys if they have any, and else by their numbers.

use std::path::Path;

use super::flaw::Flaw;
use super::table::{RowNames, Table, Values};
use super::write::{Destination, ResultFormat};
use crate::base::Result;
use crate::data::Pairs;

/// The format that a name asks for, if pairs and groups can be written in it.
pub fn duplicates_format(path: &Path) -> Result<ResultFormat> {
    match ResultFormat::of(path)? {
        ResultFormat::BigAnn => Err(Flaw::from("duplicates are written as .npz, .csv or .parquet").of(path)),
        format => Ok(format),
    }
}

fn shown<'a>(names: Option<RowNames<'a>>, rows: impl Iterator<Item = u64> + 'a) -> Values<'a> {
    match names {
        Some(names) => names.of(rows),
        None => Values::integers(rows),
    }
}

/// Writes a table. In an `.npz`, each of the `arrays` is instead one of its columns, by its position, under another name.
fn write<'a>(to: Destination, len: usize, table: impl Fn() -> Table<'a>, arrays: &[(&str, usize)]) -> Result<()> {
    if let Destination::File(path) = to {
        duplicates_format(path)?;
    }
    to.write(table(), |format, out| match format {
        #[cfg(feature = "npz")]
        ResultFormat::Npz => super::npz_writer::write(out, |archive| {
            arrays.iter().try_for_each(|(name, at)| archive.add_column(name, &[len], table().0.swap_remove(*at).1))
        }),
        _ => unreachable!("the other formats are tables, or were refused"),
    })
}

/// Writes the columns `first`, `second` and `distance`, or the arrays `first`, `second` and `distances`.
///
/// # Panics
/// If `names` lacks one of the rows.
pub fn write_pairs(to: Destination, pairs: &Pairs, names: Option<RowNames>) -> Result<()> {
    let table = || {
        Table(vec![
            ("first", shown(names, pairs.first().iter().copied())),
            ("second", shown(names, pairs.second().iter().copied())),
            ("distance", Values::Floats(Box::new(pairs.distances().iter().copied()))),
        ])
    };
    write(to, pairs.distances().len(), table, &[("first", 0), ("second", 1), ("distances", 2)])
}

/// Writes the columns `id`, `group` and `keep`, or the arrays `groups`, `keep` and any `ids`.
///
/// # Panics
/// If `names` lacks one of the rows.
pub fn write_groups(to: Destination, groups: &[u64], keep: &[bool], names: Option<RowNames>) -> Result<()> {
    let table = || {
        Table(vec![
            ("id", shown(names, 0..groups.len() as u64)),
            ("group", shown(names, groups.iter().copied())),
            ("keep", Values::Flags(Box::new(keep.iter().copied()))),
        ])
    };
    let arrays = [("groups", 1), ("keep", 2), ("ids", 0)];
    write(to, groups.len(), table, if names.is_some() { &arrays } else { &arrays[..2] })
}
