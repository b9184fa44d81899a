//! Saving a file so that a failure, or the end of the process, leaves nothing partial.
//!
//! The new content goes to a *draft* beside the target, which is renamed over it once it is whole. Where the file
//! system allows, the draft has no name until then, so it vanishes with the process. Elsewhere it is called
//! `.TARGET.nearwarp-N.tmp`, and its writer holds a lock on it. The next save removes any draft that nobody has locked.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, OpenOptions, TryLockError};
use std::io::{self, BufWriter, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::Errno;

use super::io_error;
use crate::base::{Error, Result};

/// How many saves of one file can have a named draft at once.
const MAX_DRAFTS: usize = 64;
/// A draft's name holds this many bytes of its target's, so that it stays within the system's 255.
const MAX_NAME_BYTES: usize = 220;
/// Linux follows no more symbolic links in a row than this.
const MAX_LINKS: usize = 40;
/// How long a pipe may take to get a reader.
const READER_PATIENCE: Duration = Duration::from_secs(5);
const OWN_DESCRIPTORS: &str = "/proc/self/fd";

/// Has `content` write a file beside `path`, syncs it, and renames it to `path`. Until then, any old file is intact.
///
/// The old file's mode and owner are kept where the system allows, and so is a symbolic link to it. A pipe or a device
/// is written to, and not replaced.
pub fn replace_file<E: From<Error>>(
    path: impl AsRef<Path>,
    content: impl FnOnce(&mut BufWriter<&File>) -> Result<(), E>,
) -> Result<(), E> {
    let path = path.as_ref();
    let failed = io_error(path);
    let write = |file: &File| -> Result<(), E> {
        let mut out = BufWriter::new(file);
        content(&mut out)?;
        out.into_inner().map_err(|error| failed(error.into_error()))?;
        Ok(())
    };
    let Some(draft) = Draft::for_target(path).map_err(&failed)? else {
        return write(&open_stream(path).map_err(&failed)?);
    };
    write(&draft.file)?;
    Ok(draft.publish().map_err(&failed)?)
}

/// Refuses a path that [`replace_file`] could not write, so that this is known before the work is done.
#[cfg(feature = "unstable")]
pub fn check_writable(path: impl AsRef<Path>) -> Result<()> {
    Draft::for_target(path.as_ref()).map(drop).map_err(io_error(path.as_ref()))
}

/// Opens a pipe or a device. A plain open would wait for ever on a pipe that nobody reads.
fn open_stream(path: &Path) -> io::Result<File> {
    let started = Instant::now();
    loop {
        match OpenOptions::new().write(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) => {
                if started.elapsed() > READER_PATIENCE {
                    return Err(io::Error::other("it is a pipe or a socket that no program is reading"));
                }
                thread::sleep(Duration::from_millis(10));
            }
            opened => {
                let file = opened?;
                rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
                return Ok(file);
            }
        }
    }
}

struct Draft {
    file: File,
    target: PathBuf,
    /// The draft's name, while it has one. That is removed when the draft is dropped.
    name: Option<PathBuf>,
}

impl Draft {
    /// Gives `None` if the path is a pipe or a device.
    fn for_target(path: &Path) -> io::Result<Option<Self>> {
        let old = match fs::metadata(path) {
            Ok(old) if old.is_dir() => return Err(io::Error::new(ErrorKind::IsADirectory, "is a folder")),
            Ok(old) if !old.is_file() => return Ok(None),
            Ok(old) => Some(old),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let target = follow_links(path);
        draft_names(&target).for_each(|name| remove_if_abandoned(&name));
        let mut options = OpenOptions::new();
        // A draft of an old file is private until it gets that file's mode. A new file's mode comes from the umask.
        options.write(true).mode(if old.is_some() { 0o600 } else { 0o666 });
        let draft = Self::unnamed(&target, &options).map_or_else(|| Self::named(&target, &options), Ok)?;
        old.inspect(|old| draft.inherit(old));
        Ok(Some(draft))
    }

    /// Gives `None` on a file system that has no unnamed files, such as NFS.
    fn unnamed(target: &Path, options: &OpenOptions) -> Option<Self> {
        // Naming the file later goes through this folder.
        fs::metadata(OWN_DESCRIPTORS).ok()?;
        let file = options.clone().custom_flags(OFlags::TMPFILE.bits() as i32).open(folder_of(target)).ok()?;
        _ = file.try_lock();
        Some(Self { file, target: target.into(), name: None })
    }

    fn named(target: &Path, options: &OpenOptions) -> io::Result<Self> {
        let (name, file) = with_free_name(target, |name| {
            let file = options.clone().create_new(true).open(name)?;
            // Until it is locked, another save may take the draft for an abandoned one.
            let is_taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock)) || !is_called(&file, name);
            if is_taken { Err(ErrorKind::AlreadyExists.into()) } else { Ok(file) }
        })?;
        Ok(Self { file, target: target.into(), name: Some(name) })
    }

    /// Takes what the system allows of the old file's owner, group and mode.
    fn inherit(&self, old: &Metadata) {
        if fchown(&self.file, Some(old.uid()), Some(old.gid())).is_err() {
            // Only root may give a file away, but anyone may choose among their own groups.
            _ = fchown(&self.file, None, Some(old.gid()));
        }
        _ = self.file.set_permissions(old.permissions());
    }

    fn publish(mut self) -> io::Result<()> {
        self.file.sync_all()?;
        if self.name.is_none() {
            let descriptor = format!("{OWN_DESCRIPTORS}/{}", self.file.as_raw_fd());
            let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
            self.name = Some(with_free_name(&self.target, link)?.0);
        }
        fs::rename(self.name.as_ref().expect("it has a name by now"), &self.target)?;
        self.name = None;
        File::open(folder_of(&self.target))?.sync_all()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            _ = fs::remove_file(name);
        }
    }
}

/// Where a chain of symbolic links ends, whether or not a file is there.
fn follow_links(path: &Path) -> PathBuf {
    let mut target = path.to_path_buf();
    for _ in 0..MAX_LINKS {
        let Ok(link) = fs::read_link(&target) else { break };
        target = folder_of(&target).join(link);
    }
    target
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

fn draft_names(target: &Path) -> impl Iterator<Item = PathBuf> {
    let own = target.file_name().unwrap_or_default().as_bytes();
    let stem = &own[..own.len().min(MAX_NAME_BYTES)];
    (0..MAX_DRAFTS).map(move |number| {
        let name = [b".", stem, format!(".nearwarp-{number}.tmp").as_bytes()].concat();
        folder_of(target).join(OsStr::from_bytes(&name))
    })
}

/// Calls `create` with one draft name after another, until it finds one that does not exist.
fn with_free_name<T>(target: &Path, create: impl Fn(&Path) -> io::Result<T>) -> io::Result<(PathBuf, T)> {
    for name in draft_names(target) {
        match create(&name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return created.map(|value| (name, value)),
        }
    }
    Err(io::Error::other(format!("{MAX_DRAFTS} other saves of it are under way")))
}

fn remove_if_abandoned(name: &Path) {
    if fs::symlink_metadata(name).is_ok_and(|found| found.is_file())
        && let Ok(file) = File::open(name)
        && file.try_lock().is_ok()
        && is_called(&file, name)
    {
        _ = fs::remove_file(name);
    }
}

/// Whether the name still leads to this open file.
fn is_called(file: &File, name: &Path) -> bool {
    let inode = |found: io::Result<Metadata>| found.ok().map(|found| found.ino());
    inode(fs::symlink_metadata(name)).is_some_and(|named| inode(file.metadata()) == Some(named))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, OpenOptions};
    use std::io::Write;

    use super::{Draft, replace_file};

    /// Most file systems have unnamed drafts, so no other test reaches the named ones.
    #[test]
    fn a_named_draft_outlives_other_saves_only_while_it_is_held() {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("a.nw");
        let files = || fs::read_dir(folder.path()).unwrap().count();
        let save =
            || replace_file(&target, |out| out.write_all(b"other").map_err(crate::base::Error::unnamed_io)).unwrap();
        let start = || Draft::named(&target, OpenOptions::new().write(true)).unwrap();

        let mut held = start();
        save();
        held.file.write_all(b"held").unwrap();
        held.publish().unwrap();
        assert_eq!((fs::read(&target).unwrap(), files()), (b"held".to_vec(), 1));

        let abandoned = start().name.take().unwrap();
        assert!(abandoned.ends_with(".a.nw.nearwarp-0.tmp") && files() == 2);
        save();
        assert_eq!(files(), 1);
    }
}
