//! The commands that work on index files.

pub mod build;
pub mod change;
pub mod exchange;
pub mod search;

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Args;
use nearwarp::{Device, Error, Index, KeptRows, OpenParams};

use crate::Setters;
use crate::input::naming;

#[derive(Args)]
struct Keeping {
    /// Where the index's rows are kept meanwhile: device, host, or for a search, file [default: as for `build`]
    #[arg(long)]
    keep_rows: Option<KeptRows>,
}

impl Keeping {
    fn open(&self, device: &Device, path: &Path) -> nearwarp::Result<Index> {
        nearwarp::open_with(device, path, &OpenParams::new().with(self.keep_rows, OpenParams::keep_rows))
    }
}

/// Holds back other commands that change the file, until the result is dropped.
fn lock(path: &Path) -> Result<File> {
    ensure!(path.is_file() || !path.exists(), "{}: is no ordinary file, so it cannot be changed", path.display());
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

/// Waits for any command that is changing a file of this name.
fn save_locked(index: &Index, path: &Path) -> Result<()> {
    let _lock = path.is_file().then(|| lock(path)).transpose()?;
    Ok(index.save(path)?)
}

/// Puts before an error the name of the file that it is about.
fn blame(error: Error, vectors: &Path, ids: Option<&Path>) -> anyhow::Error {
    let file = match error {
        Error::InvalidArgument { argument: "ids" | "keys", .. } => ids.or(Some(vectors)),
        Error::InvalidArgument { argument: "base" | "rows" | "queries" | "labels", .. }
        | Error::BadValue { .. }
        | Error::LimitExceeded { what: "the dimension", .. } => Some(vectors),
        _ => None,
    };
    naming(file, error)
}
