//! Results, in a file or as a table.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nearwarp::io::{
    ResultFormat, write_clusters_with_ids, write_groups, write_neighbors_with_ids, write_pairs, write_ranges_with_ids,
};
use nearwarp::{Matrix, Neighbors, Pairs, Ranges, Real};

use crate::save;

pub struct Output<'a> {
    /// With no file, results print.
    path: Option<&'a Path>,
    /// The ids of the queries, or of the clustered rows, if they are to be shown beside their numbers.
    ids: Option<&'a [u64]>,
}

impl<'a> Output<'a> {
    /// Refuses now what would otherwise fail after the work is done, or would replace one of `inputs`.
    pub fn new<'p>(path: Option<&'a Path>, inputs: impl IntoIterator<Item = &'p PathBuf>) -> Result<Self> {
        if let Some(path) = path {
            ResultFormat::of(path)?;
            save::check(path, inputs)?;
        }
        Ok(Self { path, ids: None })
    }

    /// Shows the `ids` that were read with the queries or the rows if `flag` was given. If it was not, says that the
    /// column `numbered` holds no ids, since that is easily assumed.
    pub fn showing(self, ids: Option<&'a [u64]>, flag: &str, is_given: bool, numbered: &str) -> Result<Self> {
        if !is_given {
            if ids.is_some() {
                tracing::warn!(
                    "`{numbered}` in the results counts rows from 0, and is not the id; {flag} adds the ids"
                );
            }
            return Ok(self);
        }
        let is_big_ann =
            self.path.is_some_and(|path| ResultFormat::of(path).is_ok_and(|it| it == ResultFormat::BigAnn));
        ensure!(!is_big_ann, "{flag} cannot be written to an .ibin");
        Ok(Self {
            ids: Some(ids.with_context(|| format!("{flag} needs --id-column, and a file that has it"))?),
            ..self
        })
    }

    pub fn write_neighbors<T: Real>(&self, found: &Neighbors<T>) -> Result<()> {
        let Some(path) = self.path else { return self.print_results((0..found.rows()).map(|query| found.row(query))) };
        Ok(write_neighbors_with_ids(path, found, self.ids)?)
    }

    pub fn write_ranges(&self, found: &Ranges) -> Result<()> {
        let Some(path) = self.path else { return self.print_results((0..found.rows()).map(|query| found.row(query))) };
        Ok(write_ranges_with_ids(path, found, self.ids)?)
    }

    pub fn write_clusters(&self, centroids: &Matrix, labels: &[u32]) -> Result<()> {
        let lines = labels.iter().enumerate().map(|(row, label)| (row, vec![label.to_string()]));
        let Some(path) = self.path else { return self.print(&["row", "label"], "id", lines) };
        Ok(write_clusters_with_ids(path, centroids, labels, self.ids)?)
    }

    /// Rows are shown by their `ids` if they have any.
    pub fn write_pairs(&self, pairs: &Pairs, ids: Option<&[u64]>) -> Result<()> {
        let Some(path) = self.path else {
            let rows = pairs.first().iter().zip(pairs.second()).zip(pairs.distances());
            let lines = rows.map(|((first, second), distance)| {
                (shown(ids, *first), vec![shown(ids, *second).to_string(), format!("{distance:?}")])
            });
            return self.print(&["first", "second", "distance"], "", lines);
        };
        Ok(write_pairs(path, pairs, ids)?)
    }

    /// Rows are shown as in [`Self::write_pairs`].
    pub fn write_groups(&self, groups: &[u64], keep: &[bool], ids: Option<&[u64]>) -> Result<()> {
        let Some(path) = self.path else {
            let lines = (0..)
                .zip(groups)
                .zip(keep)
                .map(|((row, group), keep)| (shown(ids, row), vec![shown(ids, *group).to_string(), keep.to_string()]));
            return self.print(&["id", "group", "keep"], "", lines);
        };
        Ok(write_groups(path, groups, keep, ids)?)
    }

    fn print_results<T: Real>(&self, rows: impl Iterator<Item = impl Iterator<Item = (u64, T)>>) -> Result<()> {
        let results = rows.enumerate().flat_map(|(query, row)| row.enumerate().map(move |result| (query, result)));
        // As a signed number, the id that pads a row is -1.
        let lines = results.map(|(query, (rank, (id, distance)))| {
            (query, vec![rank.to_string(), (id as i64).to_string(), format!("{distance:?}")])
        });
        self.print(&["query", "rank", "id", "distance"], "query_id", lines)
    }

    /// A line is the number of its query or row, and its other cells.
    fn print(&self, names: &[&str], id_name: &str, lines: impl Iterator<Item = (usize, Vec<String>)>) -> Result<()> {
        let header = Vec::from_iter(names.iter().chain(self.ids.map(|_| &id_name)).map(|name| name.to_string()));
        let lines = lines.map(|(number, cells)| {
            let id = self.ids.map(|ids| ids[number].to_string());
            Vec::from_iter([number.to_string()].into_iter().chain(cells).chain(id))
        });
        let mut out = BufWriter::new(io::stdout().lock());
        for line in [header].into_iter().chain(lines) {
            writeln!(out, "{}", Vec::from_iter(line.iter().map(|cell| format!("{cell:>11}"))).join(" "))?;
        }
        Ok(out.flush()?)
    }
}

fn shown(ids: Option<&[u64]>, row: u64) -> usize {
    ids.map_or(row, |ids| ids[row as usize]) as usize
}
