//! The commands that work on index files.

pub mod build;
pub mod change;
pub mod search;

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use nearwarp::Error;

use crate::text;

/// Holds back other commands that change the file, until the result is dropped.
fn lock(path: &Path) -> Result<File> {
    let lock = || loop {
        let file = File::open(path)?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            tracing::warn!("waiting for another command to finish with {}", path.display());
        }
        file.lock()?;
        // A command that went first has put a new file in its place.
        if file.metadata()?.ino() == fs::metadata(path)?.ino() {
            return std::io::Result::Ok(file);
        }
    };
    lock().with_context(|| path.display().to_string())
}

fn read_ids(path: &Path) -> Result<Vec<u64>> {
    let id =
        |id: i64| u64::try_from(id).map_err(|_| anyhow!("{}: {id} is no id, since it is negative", path.display()));
    text::read_integers(path)?.into_iter().map(id).collect()
}

/// Puts before an error the name of the file that it is about.
fn blame(error: Error, vectors: &Path, ids: Option<&Path>) -> anyhow::Error {
    let file = match error {
        Error::InvalidArgument { argument: "ids", .. } => ids,
        Error::InvalidArgument { argument: "base" | "rows" | "queries", .. }
        | Error::BadValue { .. }
        | Error::LimitExceeded { what: "the dimension", .. } => Some(vectors),
        _ => None,
    };
    crate::naming(file, error)
}
