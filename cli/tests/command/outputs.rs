//! What `-o` may name: inputs, links, pipes, full disks, and files with a mode and an owner.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown, symlink};
use std::thread;

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::Folder;

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("a.csv", "1.5\n7\n");
    folder
}

#[test]
fn no_input_is_overwritten() {
    let folder = folder();
    symlink("a.csv", folder.path("link.csv")).unwrap();
    folder.succeeds("build a.csv --kind flat -o a.nw");
    for command in [
        "build a.csv --kind flat -o ./a.csv",
        "build . --kind flat -o a.csv",
        "knn a.csv a.csv -k 1 -o link.csv",
        "search a.nw a.csv -k 1 -o a.csv",
        "kmeans a.csv --n-clusters 1 -o a.csv",
        "export a.nw --format faiss -o a.nw",
        "import a.nw -o a.nw",
    ] {
        folder.fails(command, "is an input of this command");
    }
    assert_eq!(folder.read("a.csv"), "1.5\n7\n");
}

#[test]
fn a_save_keeps_the_old_files_mode_and_owner() {
    let folder = folder();
    folder.succeeds("build a.csv --kind flat -o a.nw");
    // Only root can give a file away. For anyone else, the owner to keep is their own.
    _ = chown(folder.path("a.nw"), Some(4321), Some(8765));
    for mode in [0o664, 0o666, 0o600] {
        fs::set_permissions(folder.path("a.nw"), Permissions::from_mode(mode)).unwrap();
        let before = fs::metadata(folder.path("a.nw")).unwrap();
        folder.succeeds("add a.nw a.csv");
        let after = fs::metadata(folder.path("a.nw")).unwrap();
        assert_eq!((after.mode() & 0o777, after.uid(), after.gid()), (mode, before.uid(), before.gid()));
        assert_ne!(after.ino(), before.ino());
    }
}

#[test]
fn a_dangling_link_is_written_through() {
    let folder = folder();
    symlink("later.nw", folder.path("link.nw")).unwrap();
    folder.succeeds("build a.csv --kind flat -o link.nw");
    assert!(folder.path("link.nw").is_symlink() && folder.succeeds("info later.nw").contains("rows: 2"));
    symlink("no/folder.nw", folder.path("lost.nw")).unwrap();
    folder.fails("build a.csv --kind flat -o lost.nw", "lost.nw: No such file");
}

#[test]
fn a_pipe_is_written_to_or_refused() {
    let folder = folder();
    folder.succeeds("build a.csv --kind flat -o a.nw");
    let pipe = folder.path("pipe.nw");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    folder.fails("build a.csv --kind flat -o pipe.nw", "no program is reading");
    folder.fails("add pipe.nw a.csv", "no ordinary file");
    let reader = thread::spawn(move || fs::read(pipe).unwrap());
    folder.succeeds("build a.csv --kind flat -o pipe.nw");
    assert!(reader.join().unwrap() == fs::read(folder.path("a.nw")).unwrap());
    assert!(fs::metadata(folder.path("pipe.nw")).unwrap().file_type().is_fifo());
}

#[test]
fn a_full_disk_gives_one_message() {
    let folder = folder();
    for name in ["full.npz", "full.csv", "full.parquet"] {
        symlink("/dev/full", folder.path(name)).unwrap();
        let output = folder.run(&format!("knn a.csv a.csv -k 9000 --device emulator -o {name}"));
        let messages = String::from_utf8(output.stderr).unwrap();
        assert!(messages.lines().count() == 1 && messages.contains("No space left"), "{messages}");
    }
}
