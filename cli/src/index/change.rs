//! `nearwarp add` and `nearwarp remove`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use nearwarp::io::{ReadOptions, Vectors};
use nearwarp::{Index, KeptRows};

use super::{Keeping, blame, lock};
use crate::DeviceArgument;
use crate::input::Reading;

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
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    keeping: Keeping,
    #[command(flatten)]
    device: DeviceArgument,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub struct Removal {
    /// The index file to change
    index: PathBuf,
    /// The ids to remove: an integer .npy, or text
    ids: PathBuf,
    #[command(flatten)]
    keeping: Keeping,
    #[command(flatten)]
    device: DeviceArgument,
    #[command(flatten)]
    reading: Reading,
}

pub fn add(Addition { index, vectors, ids: id_file, replace, keeping, device, reading }: Addition) -> Result<()> {
    change(&index, &keeping, &device, |index| {
        let like_index = |options: ReadOptions| options.metric(index.metric()).column_order(index.column_names());
        let Vectors { rows, ids, .. } = reading.rows(&vectors, id_file.as_deref(), like_index)?;
        ensure!(!replace || ids.is_some(), "--replace needs --ids or --id-column");
        let added = match ids.as_deref() {
            Some(ids) if replace => index.upsert(&rows, ids),
            ids => index.add(&rows, ids),
        };
        added.map_err(|error| blame(error, &vectors, id_file.as_deref()))?;
        Ok(format!("{} {} rows", if replace { "added or replaced" } else { "added" }, rows.rows()))
    })
}

pub fn remove(Removal { index, ids, keeping, device, reading }: Removal) -> Result<()> {
    let ids = reading.id_list(&ids, true)?;
    change(&index, &keeping, &device, |index| Ok(format!("removed {} of the {} ids", index.remove(&ids)?, ids.len())))
}

/// `edit` says what it did.
fn change(
    path: &Path,
    keeping: &Keeping,
    device: &DeviceArgument,
    edit: impl FnOnce(&Index) -> Result<String>,
) -> Result<()> {
    ensure!(keeping.keep_rows != Some(KeptRows::None), "--keep-rows none would drop the rows from the file");
    let device = device.open()?;
    let _lock = lock(path)?;
    let index = keeping.open(&device, path)?;
    let done = edit(&index)?;
    index.save(path)?;
    eprintln!("{done}; {} now has {} rows", path.display(), index.len());
    Ok(())
}
