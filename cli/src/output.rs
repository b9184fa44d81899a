//! Results, in a file or as a table.

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nearwarp::io::{
    Destination, ResultFormat, RowNames, Vectors, write_groups, write_named_clusters, write_named_neighbors,
    write_named_ranges, write_pairs,
};
use nearwarp::{Matrix, Neighbors, Pairs, Ranges, Real};

use crate::save;

pub struct Output<'a> {
    /// With no file, results print.
    path: Option<&'a Path>,
    /// The ids or the keys of the queries, or of the clustered rows, if they are to be shown beside their numbers.
    names: Option<RowNames<'a>>,
}

impl<'a> Output<'a> {
    /// Refuses now what would otherwise fail after the work is done, or would replace one of `inputs`.
    pub fn new<'p>(path: Option<&'a Path>, inputs: impl IntoIterator<Item = &'p PathBuf>) -> Result<Self> {
        if let Some(path) = path {
            ResultFormat::of(path)?;
            save::check(path, inputs)?;
        }
        Ok(Self { path, names: None })
    }

    /// Shows the ids or the keys that were read with the queries or the rows if `flag` was given. If it was not,
    /// says that the column `numbered` holds no ids, since that is easily assumed.
    pub fn showing(self, read: &'a Vectors, flag: &str, is_given: bool, numbered: &str) -> Result<Self> {
        let names = names_of(read);
        if !is_given {
            if names.is_some() {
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
            names: Some(names.with_context(|| format!("{flag} needs --id-column, and a file that has it"))?),
            ..self
        })
    }

    pub fn write_neighbors<T: Real>(&self, found: &Neighbors<T>) -> Result<()> {
        self.write(|to| write_named_neighbors(to, found, self.names))
    }

    pub fn write_ranges(&self, found: &Ranges) -> Result<()> {
        self.write(|to| write_named_ranges(to, found, self.names))
    }

    pub fn write_clusters(&self, centroids: &Matrix, labels: &[u32]) -> Result<()> {
        self.write(|to| write_named_clusters(to, centroids, labels, self.names))
    }

    /// Rows are shown by the ids or the keys that were read with them, if any were.
    pub fn write_pairs(&self, pairs: &Pairs, read: &Vectors) -> Result<()> {
        self.write(|to| write_pairs(to, pairs, names_of(read)))
    }

    /// Rows are shown as in [`Self::write_pairs`].
    pub fn write_groups(&self, groups: &[u64], keep: &[bool], read: &Vectors) -> Result<()> {
        self.write(|to| write_groups(to, groups, keep, names_of(read)))
    }

    fn write(&self, write: impl FnOnce(Destination) -> nearwarp::Result<()>) -> Result<()> {
        let Some(path) = self.path else {
            return match write(Destination::Printed(&mut BufWriter::new(io::stdout().lock()))) {
                // The command goes by the system's own error to tell that a reader has seen enough.
                Err(nearwarp::Error::Io { cause, .. }) => Err(cause.into()),
                outcome => Ok(outcome?),
            };
        };
        Ok(write(Destination::File(path))?)
    }
}

pub fn names_of(read: &Vectors) -> Option<RowNames<'_>> {
    read.ids.as_deref().map(RowNames::Ids).or(read.keys.as_ref().map(RowNames::Keys))
}
