//! `nearwarp add`, `nearwarp remove` and `nearwarp tune`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use nearwarp::io::ReadOptions;
use nearwarp::{Index, KeptRows, SearchParams};

use super::{Keeping, blame, lock};
use crate::input::{Listed, Reading, keys_like, labels_like};
use crate::output::names_of;
use crate::{DeviceArgument, Setters};

#[derive(Args)]
pub struct Addition {
    /// The index file to change
    index: PathBuf,
    /// The vectors to add: a file, or a folder of shards
    vectors: PathBuf,
    /// An id for each: an integer .npy, or text [default: counting on from the largest so far]
    #[arg(long, value_name = "FILE")]
    ids: Option<PathBuf>,
    /// Replace the rows whose ids or keys are present, in place of refusing them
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
    /// The ids to remove, or if the index has keys, the keys: an integer .npy, or text
    ids: PathBuf,
    #[command(flatten)]
    keeping: Keeping,
    #[command(flatten)]
    device: DeviceArgument,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Args)]
pub struct Tuning {
    /// The index file to change
    index: PathBuf,
    /// Queries like those to come [default: a sample of the index's own rows]
    queries: Option<PathBuf>,
    /// How many neighbours searches will ask for
    #[arg(short, default_value_t = 10)]
    k: usize,
    /// The recall to measure the settings for [default: 0.9, 0.95 and 0.99]
    #[arg(long)]
    recall: Option<f64>,
    #[command(flatten)]
    keeping: Keeping,
    #[command(flatten)]
    device: DeviceArgument,
    #[command(flatten)]
    reading: Reading,
}

pub fn add(Addition { index, vectors, ids: id_file, replace, keeping, device, mut reading }: Addition) -> Result<()> {
    change(&index, &keeping, &device, |index| {
        let like_index = |options: ReadOptions| options.metric(index.metric()).column_order(index.column_names());
        reading.is_for_keys = index.has_keys();
        let mut read = reading.rows(&vectors, id_file.as_deref(), like_index)?;
        read.keys = read.keys.map(|keys| keys_like(keys, index));
        read.labels = read.labels.map(|labels| labels_like(labels, index));
        ensure!(!replace || names_of(&read).is_some(), "--replace needs --ids or --id-column");
        let added = if replace { Index::upsert_with } else { Index::add_with }(index, &read.rows, &read.tags());
        added.map_err(|error| blame(error, &vectors, id_file.as_deref()))?;
        Ok(format!("{} {} rows", if replace { "added or replaced" } else { "added" }, read.rows.rows()))
    })
}

pub fn remove(Removal { index, ids, keeping, device, reading }: Removal) -> Result<()> {
    change(&index, &keeping, &device, |index| {
        Ok(match reading.listed(&ids, true, index)? {
            Listed::Ids(ids) => format!("removed {} of the {} ids", index.remove(&ids)?, ids.len()),
            Listed::Keys(keys) => format!("removed {} of the {} keys", index.remove_keys(&keys)?, keys.len()),
        })
    })
}

pub fn tune(Tuning { index, queries, k, recall, keeping, device, reading }: Tuning) -> Result<()> {
    change(&index, &keeping, &device, |index| {
        let params = SearchParams::new().with(recall, SearchParams::recall);
        match &queries {
            Some(file) => {
                let options = reading.first().queries(true).metric(index.metric()).column_order(index.column_names());
                index.tune(&options.read_vectors(file)?.rows, k, &params).map_err(|error| blame(error, file, None))?;
            }
            None => index.tune_on_rows(k, &params)?,
        }
        index.calibrations().iter().for_each(|calibration| eprintln!("{calibration}"));
        Ok("tuned".into())
    })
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
