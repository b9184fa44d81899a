//! Saving a file, so that a failure leaves nothing partial.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub type Sink<'a> = BufWriter<&'a File>;

/// Refuses now what would otherwise fail after the work is done.
pub fn check(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "{}: is a folder", path.display());
    let probe = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new("")));
    probe.map(drop).with_context(|| path.display().to_string())
}

pub fn write(path: &Path, content: impl FnOnce(&mut Sink) -> Result<()>) -> Result<()> {
    nearwarp::io::replace_file(path, |out| content(out).with_context(|| path.display().to_string()))
}
