//! Saving a file. It is written beside its target and renamed, so a failure leaves nothing partial.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

pub type Sink<'a> = BufWriter<&'a File>;

/// Refuses now what would otherwise fail after the work is done.
pub fn check(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "{}: is a folder", path.display());
    file_beside(path).map(drop).with_context(|| path.display().to_string())
}

pub fn write(path: &Path, content: impl FnOnce(&mut Sink) -> Result<()>) -> Result<()> {
    let save = || -> Result<()> {
        let file = file_beside(path)?;
        let mut out = BufWriter::new(file.as_file());
        content(&mut out)?;
        out.into_inner().map_err(io::Error::from)?.sync_all()?;
        file.persist(path).map_err(io::Error::from)?;
        Ok(())
    };
    save().with_context(|| path.display().to_string())
}

fn file_beside(path: &Path) -> io::Result<NamedTempFile> {
    // The mode of any new file, before the umask; a temporary one would be private.
    let ordinary = Permissions::from_mode(0o666);
    tempfile::Builder::new().permissions(ordinary).tempfile_in(path.parent().unwrap_or(Path::new("")))
}
