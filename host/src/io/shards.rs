//! Which files of a folder are its shards, and in what order.

use std::fs;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::flaw::Flaw;
use super::format::{Format, folded_name, is_gzipped};
use super::{ReadOptions, io_error};
use crate::base::Result;
use crate::data::Keys;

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
        let mut shards = find_shards(folder)?;
        if shards.is_empty() {
            return Err(Flaw::from("the folder holds no files of vectors").of(folder));
        }
        let mut by_number = shards.clone();
        by_number.sort_by_cached_key(|path| numeric_key(&path.to_string_lossy()));
        let first_difference = shards.iter().zip(&by_number).find(|(by_name, by_number)| by_name != by_number);
        match (self.numeric_order, first_difference) {
            (Some(true), _) => shards = by_number,
            (None, Some((early, late))) => tracing::warn!(
                "{}: shards are read in name order, so {} comes before {}; \
                 set `numeric_order` (--numeric-order) to read them by number, or set it to false to keep this order",
                folder.display(),
                early.strip_prefix(folder).unwrap_or(early).display(),
                late.strip_prefix(folder).unwrap_or(late).display()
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

/// How likely a folder's entry is to hold its rows. Only those of the likeliest kind that a folder has are read, since
/// notes and settings often lie beside shards.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likelihood {
    /// Plain `.txt` and `.json`.
    Doubtful,
    /// A folder whose name is `column=value`.
    Partition,
    /// Compressed text, JSON Lines and word vectors.
    Fair,
    High,
}

impl Likelihood {
    fn of(path: &Path) -> Option<Self> {
        let name = folded_name(path);
        // Hugging Face's `datasets` keeps the result of each `map` beside a data set, as a second copy of its rows.
        let is_cache = name.starts_with("cache-") && path.with_file_name("dataset_info.json").exists();
        if is_cache || name.starts_with("readme") && name.ends_with(".txt") {
            return None;
        }
        if path.is_dir() && !path.is_symlink() && name.contains('=') {
            return Some(Self::Partition);
        }
        match Format::of(path).ok()? {
            Format::Faiss => None,
            _ if is_gzipped(path) => Some(Self::Fair),
            _ if name.ends_with(".txt") || name.ends_with(".json") => Some(Self::Doubtful),
            Format::TextOrWords | Format::Json => Some(Self::Fair),
            _ => Some(Self::High),
        }
    }
}

/// A folder's shards in name order, with those of any partitions.
fn find_shards(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = visible_entries(folder).map_err(io_error(folder))?;
    let Some(likeliest) = entries.iter().filter_map(|path| Likelihood::of(path)).max() else { return Ok(Vec::new()) };
    let (chosen, others): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|path| Likelihood::of(path) == Some(likeliest));
    warn_of_strays(folder, &chosen, &others);
    if likeliest != Likelihood::Partition {
        return Ok(chosen);
    }
    Ok(chosen.iter().map(|partition| find_shards(partition)).collect::<Result<Vec<_>>>()?.concat())
}

/// The value that a folder above a file gives to a column, as Hive names partitions. It is one text, or none for null.
pub(super) fn partition_value(file: &Path, column: &str) -> Option<Keys> {
    const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
    let value_of = |folder: &Path| Some(name_of(folder).strip_prefix(column)?.strip_prefix('=')?.to_owned());
    let value = file.ancestors().skip(1).find_map(value_of)?;
    let text = (value != NULL).then(|| percent_decode_str(&value).decode_utf8_lossy().into_owned());
    Some(Keys::from_iter(text).in_one_form())
}

/// Warns of what suggests that the shards are not exactly the folder's rows.
fn warn_of_strays(folder: &Path, shards: &[PathBuf], others: &[PathBuf]) {
    let is_shard = |path: &Path| Likelihood::of(path) > Some(Likelihood::Doubtful);
    let holds_shards = |path: &Path| visible_entries(path).is_ok_and(|inside| inside.iter().any(|path| is_shard(path)));
    // This finds `part-3.npy.gz` and `part-3.npy.partial`, but not a checksum beside its shard.
    let is_disguised = |path: &Path| is_shard(&path.with_extension("")) && !path.with_extension("").exists();
    if let Some(stray) = others.iter().find(|path| is_shard(path) || holds_shards(path) || is_disguised(path)) {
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
