//! `nearwarp add` and `nearwarp remove`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use nearwarp::{Index, io};

use super::{blame, lock, read_ids};
use crate::DeviceArgument;

#[derive(Args)]
pub struct Addition {
    /// The index file to change
    index: PathBuf,
    /// The vectors to add: a file, or a folder of shards
    vectors: PathBuf,
    /// An id for each: an integer .npy, or text [default: counting on from the largest so far]
    #[arg(long, value_name = "FILE")]
    ids: Option<PathBuf>,
    /// Replace the rows whose ids are present, in place of refusing them
    #[arg(long, requires = "ids")]
    replace: bool,
    #[command(flatten)]
    device: DeviceArgument,
}

#[derive(Args)]
pub struct Removal {
    /// The index file to change
    index: PathBuf,
    /// The ids to remove: an integer .npy, or text
    ids: PathBuf,
    #[command(flatten)]
    device: DeviceArgument,
}

pub fn add(Addition { index, vectors, ids: id_file, replace, device }: Addition) -> Result<()> {
    let (rows, ids) = (io::read_vectors(&vectors)?, id_file.as_deref().map(read_ids).transpose()?);
    change(&index, &device, |index| {
        let added = match ids.as_deref() {
            Some(ids) if replace => index.upsert(&rows, ids),
            ids => index.add(&rows, ids),
        };
        added.map_err(|error| blame(error, &vectors, id_file.as_deref()))?;
        Ok(format!("{} {} rows", if replace { "added or replaced" } else { "added" }, rows.rows()))
    })
}

pub fn remove(Removal { index, ids, device }: Removal) -> Result<()> {
    let ids = read_ids(&ids)?;
    change(&index, &device, |index| Ok(format!("removed {} of the {} ids", index.remove(&ids)?, ids.len())))
}

/// `edit` says what it did.
fn change(path: &Path, device: &DeviceArgument, edit: impl FnOnce(&Index) -> Result<String>) -> Result<()> {
    let (device, _lock) = (device.open()?, lock(path)?);
    let index = nearwarp::open(&device, path)?;
    let done = edit(&index)?;
    index.save(path)?;
    eprintln!("{done}; {} now has {} rows", path.display(), index.len());
    Ok(())
}
