//! Results, in a file or as a table.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use nearwarp::io::{ResultFormat, write_clusters, write_neighbors, write_ranges};
use nearwarp::{Matrix, Neighbors, Ranges, Real};

use crate::save;

/// With no file, results print.
pub struct Output<'a>(Option<&'a Path>);

impl<'a> Output<'a> {
    /// Refuses now what would otherwise fail after the work is done.
    pub fn new(path: Option<&'a Path>) -> Result<Self> {
        if let Some(path) = path {
            ResultFormat::of(path)?;
            save::check(path)?;
        }
        Ok(Self(path))
    }

    pub fn write_neighbors<T: Real>(&self, found: &Neighbors<T>) -> Result<()> {
        let Some(path) = self.0 else { return print_results((0..found.rows()).map(|query| found.row(query))) };
        Ok(write_neighbors(path, found)?)
    }

    pub fn write_ranges(&self, found: &Ranges) -> Result<()> {
        let Some(path) = self.0 else { return print_results((0..found.rows()).map(|query| found.row(query))) };
        Ok(write_ranges(path, found)?)
    }

    pub fn write_clusters(&self, centroids: &Matrix, labels: &[u32]) -> Result<()> {
        let lines = labels.iter().enumerate().map(|(row, label)| [row.to_string(), label.to_string()]);
        let Some(path) = self.0 else { return print(["row", "label"], lines) };
        Ok(write_clusters(path, centroids, labels)?)
    }
}

fn print_results<T: Real>(rows: impl Iterator<Item = impl Iterator<Item = (u64, T)>>) -> Result<()> {
    let results = rows.enumerate().flat_map(|(query, row)| row.enumerate().map(move |result| (query, result)));
    // As a signed number, the id that pads a row is -1.
    let lines = results.map(|(query, (rank, (id, distance)))| {
        [query.to_string(), rank.to_string(), (id as i64).to_string(), format!("{distance:?}")]
    });
    print(["query", "rank", "id", "distance"], lines)
}

fn print<const N: usize>(header: [&str; N], lines: impl Iterator<Item = [String; N]>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for line in [header.map(String::from)].into_iter().chain(lines) {
        writeln!(out, "{}", line.map(|cell| format!("{cell:>11}")).join(" "))?;
    }
    Ok(out.flush()?)
}
