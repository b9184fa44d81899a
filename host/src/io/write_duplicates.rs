//! Writing what a join by radius found. Rows are shown by their ids if they have any, and else by their numbers.

use std::io::Write;
use std::path::Path;

use super::flaw::Flaw;
use super::write::{ResultFormat, save, write_table};
use crate::base::Result;
use crate::data::Pairs;

/// The format that a name asks for, if pairs and groups can be written in it.
pub fn duplicates_format(path: &Path) -> Result<ResultFormat> {
    match ResultFormat::of(path)? {
        ResultFormat::BigAnn => Err(Flaw::from("duplicates are written as .npz, .csv or .parquet").of(path)),
        format => Ok(format),
    }
}

fn shown(ids: Option<&[u64]>, row: u64) -> i64 {
    ids.map_or(row, |ids| ids[row as usize]) as i64
}

/// Writes the columns `first`, `second` and `distance`, or the arrays `first`, `second` and `distances`.
///
/// # Panics
/// If `ids` lacks one of the rows.
pub fn write_pairs(path: &Path, pairs: &Pairs, ids: Option<&[u64]>) -> Result<()> {
    let format = duplicates_format(path)?;
    let [first, second] = [pairs.first(), pairs.second()].map(|rows| rows.iter().map(|row| shown(ids, *row)));
    let distances = pairs.distances().iter().copied();
    save(path, |out| match format {
        #[cfg(feature = "npz")]
        ResultFormat::Npz => super::npz_writer::write(out, |archive| {
            archive.add("first", &[distances.len()], first)?;
            archive.add("second", &[distances.len()], second)?;
            archive.add("distances", &[distances.len()], distances)
        }),
        _ => {
            let lines = first.zip(second).map(<[i64; 2]>::from).zip(distances);
            write_table(out, format, &["first", "second", "distance"], None, lines)
        }
    })
}

/// Writes the columns `id`, `group` and `keep`, or the arrays `groups`, `keep` and any `ids`.
///
/// # Panics
/// If `ids` lacks one of the rows.
pub fn write_groups(path: &Path, groups: &[u64], keep: &[bool], ids: Option<&[u64]>) -> Result<()> {
    const NAMES: [&str; 3] = ["id", "group", "keep"];
    let format = duplicates_format(path)?;
    let rows = (0..).zip(groups).map(|(row, group)| [row, *group].map(|row| shown(ids, row)));
    let mut lines = rows.zip(keep.iter().copied());
    save(path, |out| match format {
        #[cfg(feature = "npz")]
        ResultFormat::Npz => super::npz_writer::write(out, |archive| {
            archive.add("groups", &[groups.len()], lines.map(|([_, group], _)| group))?;
            archive.add("keep", &[keep.len()], keep.iter().copied())?;
            ids.map_or(Ok(()), |ids| archive.add("ids", &[ids.len()], ids.iter().map(|id| *id as i64)))
        }),
        #[cfg(feature = "parquet")]
        ResultFormat::Parquet => super::parquet_table::write_flagged(out, NAMES, lines).map_err(std::io::Error::other),
        _ => {
            writeln!(out, "{}", NAMES.join(","))?;
            lines.try_for_each(|([id, group], keep)| writeln!(out, "{id},{group},{keep}"))
        }
    })
}
