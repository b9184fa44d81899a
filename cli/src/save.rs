//! Saving a file, so that a failure leaves nothing partial and no input is lost.

use std::fs::File;
use std::io::BufWriter;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nearwarp::io::{check_writable, replace_file, shard_files};
use tracing::subscriber::NoSubscriber;

pub type Sink<'a> = BufWriter<&'a File>;

/// Refuses now what would otherwise fail after the work is done, and an output that would replace one of `inputs`.
pub fn check<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    for input in inputs {
        // A folder stands for its shards. Reading it will give any warning or error.
        let shards = tracing::subscriber::with_default(NoSubscriber::new(), || shard_files(input)).unwrap_or_default();
        let is_input = shards.iter().any(|path| is_same_file(path, output));
        ensure!(!is_input, "{}: is an input of this command, and would be overwritten", output.display());
    }
    Ok(check_writable(output)?)
}

/// Whether both paths lead to one ordinary file, by whatever links.
fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity =
        |path: &Path| path.metadata().ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|own| identity(b) == Some(own))
}

/// Refuses two outputs that are one file.
pub fn check_distinct(a: Option<&Path>, b: Option<&Path>) -> Result<()> {
    let Some((a, b)) = a.zip(b) else { return Ok(()) };
    let is_same = is_same_file(a, b) || std::path::absolute(a)? == std::path::absolute(b)?;
    ensure!(!is_same, "{}: is named for two outputs", a.display());
    Ok(())
}

pub fn write(path: &Path, content: impl FnOnce(&mut Sink) -> Result<()>) -> Result<()> {
    replace_file(path, |out| content(out).with_context(|| path.display().to_string()))
}
