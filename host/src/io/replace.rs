//! Saving a file so that a failure leaves nothing partial.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::io_error;
use crate::Error;

/// Has `content` write a file beside `path`, syncs it, and renames it to `path`. Until then, any old file is intact. Its
/// permissions are kept, and so is a symbolic link to it.
pub fn replace_file<E: From<Error>>(
    path: impl AsRef<Path>,
    content: impl FnOnce(&mut BufWriter<&File>) -> Result<(), E>,
) -> Result<(), E> {
    let (failed, target) = (io_error(path.as_ref()), fs::canonicalize(&path).unwrap_or_else(|_| path.as_ref().into()));
    let folder = target.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    // The mode of any new file is this, before the umask; a temporary one would be private.
    let mode = fs::metadata(&target).map_or(Permissions::from_mode(0o666), |old| old.permissions());
    let file = tempfile::Builder::new().permissions(mode).tempfile_in(folder).map_err(&failed)?;
    let mut out = BufWriter::new(file.as_file());
    content(&mut out)?;
    out.into_inner().map_err(io::Error::from).and_then(File::sync_all).map_err(&failed)?;
    file.persist(&target)
        .map_err(io::Error::from)
        .and_then(|_| File::open(folder)?.sync_all())
        .map_err(|error| failed(error).into())
}
