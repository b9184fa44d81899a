//! Which files of a folder are its shards, and in what order.

use std::fs;
use std::path::{Path, PathBuf};

use super::flaw::Flaw;
use super::format::Format;
use super::{ReadOptions, io_error};
use crate::base::Result;

/// The files that [`super::read_vectors`] reads for this path: a folder's shards in name order, or else the path
/// itself.
pub fn shard_files(path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    ReadOptions::new().shard_files(path)
}

impl ReadOptions {
    /// As [`shard_files`], in the order that [`Self::numeric_order`] asks for.
    pub fn shard_files(&self, path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let folder = path.as_ref();
        if !folder.is_dir() {
            return Ok(vec![folder.into()]);
        }
        #[cfg(feature = "parquet")]
        if let Some(listed) = hugging_face_files(folder)? {
            return Ok(listed);
        }
        let entries = visible_entries(folder).map_err(io_error(folder))?;
        let (mut shards, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|path| is_shard(path));
        if shards.is_empty() {
            return Err(Flaw::from("the folder holds no files of vectors").of(folder));
        }
        warn_of_strays(folder, &shards, &others);
        let mut by_number = shards.clone();
        by_number.sort_by_cached_key(|path| numeric_key(&name_of(path)));
        let first_difference = shards.iter().zip(&by_number).find(|(by_name, by_number)| by_name != by_number);
        match (self.numeric_order, first_difference) {
            (Some(true), _) => shards = by_number,
            (None, Some((early, late))) => tracing::warn!(
                "{}: shards are read in name order, so {} comes before {}; \
                 set `numeric_order` (--numeric-order) to read them by number, or set it to false to keep this order",
                folder.display(),
                name_of(early),
                name_of(late)
            ),
            _ => {}
        }
        Ok(shards)
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// In name order, without the hidden files and markers that other programs leave.
fn visible_entries(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| !name_of(path).starts_with(['.', '_']));
    paths.sort();
    Ok(paths)
}

/// Whether a file of this name would be read as a shard of its folder.
pub fn is_shard(path: &Path) -> bool {
    // Hugging Face's `datasets` keeps the result of each `map` beside a data set, as a second copy of its rows.
    let is_cache = name_of(path).starts_with("cache-") && path.with_file_name("dataset_info.json").exists();
    Format::of(path).is_ok() && !is_cache
}

/// Warns of what suggests that the shards are not exactly the folder's rows.
fn warn_of_strays(folder: &Path, shards: &[PathBuf], others: &[PathBuf]) {
    let holds_shards = |path: &Path| visible_entries(path).is_ok_and(|inside| inside.iter().any(|path| is_shard(path)));
    // This finds `part-3.csv.gz` and `part-3.npy.partial`, but not a checksum beside its shard.
    let is_disguised = |path: &Path| is_shard(&path.with_extension("")) && !path.with_extension("").exists();
    if let Some(stray) = others.iter().find(|path| holds_shards(path) || is_disguised(path)) {
        tracing::warn!("{}: {} is passed over, though it seems to hold rows", folder.display(), name_of(stray));
    }
    if let Some(odd) = shards.iter().find(|path| Format::of(path).ok() != Format::of(&shards[0]).ok()) {
        let [first, odd] = [&shards[0], odd].map(|path| name_of(path));
        tracing::warn!("{}: {first} and {odd} differ in format, and both are read as shards", folder.display());
    }
}

/// The name's runs of digits and of other letters. A number sorts by its length and then by its digits.
fn numeric_key(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let key = |run: &[u8]| match run[0].is_ascii_digit() {
        true => {
            let digits = Vec::from_iter(run.iter().copied().skip_while(|digit| *digit == b'0'));
            (digits.len(), digits)
        }
        false => (usize::MAX, run.to_vec()),
    };
    runs.map(key).collect()
}

/// The data files that a folder of Hugging Face's `save_to_disk` lists, if it is one.
#[cfg(feature = "parquet")]
fn hugging_face_files(folder: &Path) -> Result<Option<Vec<PathBuf>>> {
    let path = folder.join("state.json");
    if !path.is_file() {
        return Ok(None);
    }
    let refuse = |problem: &str| Flaw::from(problem).of(&path);
    let state: serde_json::Value = match serde_json::from_slice(&fs::read(&path).map_err(io_error(&path))?) {
        Ok(state) => state,
        Err(error) if folder.join("dataset_info.json").exists() => {
            return Err(refuse(&format!("it is damaged: {error}")));
        }
        // The name is a common one, so the file may be another program's.
        Err(_) => return Ok(None),
    };
    let Some(listed) = state["_data_files"].as_array() else { return Ok(None) };
    if state["_indices_data_files"].as_array().is_some_and(|files| !files.is_empty()) {
        return Err(refuse(
            "its rows are selected through a file of indices; call `flatten_indices`, and save it again",
        ));
    }
    let file_of = |entry: &serde_json::Value| {
        let name = entry["filename"].as_str().filter(|name| name_of(Path::new(name)) == *name);
        name.map(|name| folder.join(name)).ok_or_else(|| refuse("it lists a data file that is not in its folder"))
    };
    let files = listed.iter().map(file_of).collect::<Result<Vec<_>>>()?;
    if files.is_empty() { Err(refuse("it lists no data files")) } else { Ok(Some(files)) }
}
