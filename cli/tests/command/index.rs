//! The commands that work on index files.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::Folder;

/// Row `r` is at `r`, and has the id `100 + r`.
fn folder_with(kind: &str) -> Folder {
    let folder = Folder::new();
    folder.write_fbin("base.fbin", 1, &Vec::from_iter((0..40).map(|row| row as f32)));
    folder.write_fbin("query.fbin", 1, &[3.25]);
    fs::write(folder.path("ids.txt"), String::from_iter((100..140).map(|id| format!("{id}\n")))).unwrap();
    folder.succeeds(&format!("build base.fbin --ids ids.txt -o index.nw --kind {kind}"));
    folder
}

fn ids(folder: &Folder, flags: &str) -> Vec<i64> {
    folder.succeeds(&format!("search index.nw query.fbin {flags} -o out.npz"));
    folder.array("out.npz", "ids").1
}

#[test]
fn every_kind_is_built_changed_and_searched() {
    for kind in [
        "flat --storage f16",
        "ivf-flat --n-lists 2",
        "ivf-pq --pq-bits 4 --keep-rows device",
        "ivf-rabitq --bits-per-dim 2 --keep-rows device --id-storage device32",
        "cagra --graph-degree 4",
    ] {
        let folder = folder_with(kind);
        fs::write(folder.path("some.txt"), "103, 7, 120").unwrap();
        fs::write(folder.path("one.txt"), "104").unwrap();
        assert_eq!((ids(&folder, "-k 2"), ids(&folder, "-k 3 --allow some.txt")), (vec![103, 104], vec![103, 120, -1]));
        folder.succeeds("remove index.nw some.txt");
        folder.fails("add index.nw query.fbin --ids one.txt", "one.txt: ids: 104 is already in the index");
        folder.succeeds("add index.nw query.fbin --ids one.txt --replace");
        folder.succeeds("add index.nw query.fbin");
        assert_eq!(
            (ids(&folder, "--radius 1.5625"), folder.array::<i64>("out.npz", "offsets").1),
            (vec![104, 140, 102], vec![0, 3])
        );
        let facts = folder.succeeds("info index.nw");
        assert!(facts.contains(&format!("kind: {}\nrows: 39\n", kind.split(' ').next().unwrap())), "{facts}");
    }
}

#[test]
fn lists_from_a_folder_are_those_from_one_file() {
    let folder = Folder::new();
    let mut values = Vec::from_iter((0..2400).map(|at| ((at * at) as f32).sin()));
    folder.write_fbin("whole.fbin", 2, &values);
    fs::create_dir(folder.path("parts")).unwrap();
    let write_parts = |values: &[f32]| {
        values.chunks(1000).enumerate().for_each(|(at, part)| folder.write_fbin(&format!("parts/{at}.fbin"), 2, part));
    };
    write_parts(&values);
    for kind in ["ivf-flat", "ivf-pq --pq-bits 4", "ivf-rabitq"] {
        let [whole, streamed] = ["whole.fbin", "parts"].map(|base| {
            folder.succeeds(&format!("build {base} --kind {kind} --n-lists 3 --kmeans-n-iters 2 -o out.nw"));
            fs::read(folder.path("out.nw")).unwrap()
        });
        assert!(whole == streamed, "{kind}");
    }
    values[2201] = f32::NAN;
    write_parts(&values);
    folder.fails("build parts --kind ivf-rabitq --n-lists 1 -o out.nw", "row 1100, column 1");
    folder.fails("build whole.fbin --kind ivf-pq --bits-per-dim 2 -o out.nw", "is for --kind ivf-rabitq");
}

#[test]
fn rows_may_be_kept_on_the_host_or_in_the_file() {
    for kind in ["flat", "ivf-flat", "cagra --graph-degree 4"] {
        let folder = folder_with(&format!("{kind} --keep-rows host"));
        assert_eq!(ids(&folder, "-k 2 --keep-rows file"), [103, 104]);
        folder.fails("add index.nw query.fbin --keep-rows file", "cannot be changed");
        folder.fails("add index.nw query.fbin --keep-rows none", "would drop the rows");
        folder.succeeds("add index.nw query.fbin --keep-rows host");
        assert_eq!(ids(&folder, "-k 2 --keep-rows host"), [140, 103]);
    }
}

#[test]
fn recall_is_printed_and_mistakes_are_named() {
    let folder = folder_with("flat");
    fs::write(folder.path("truth.ibin"), [1, 2, 103, 999].map(u32::to_le_bytes).concat()).unwrap();
    assert!(
        String::from_utf8(folder.run("search index.nw query.fbin -k 2 --truth truth.ibin").stderr)
            .unwrap()
            .contains("recall: 0.5000")
    );
    folder.fails("search index.nw query.fbin -k 3 --truth truth.ibin", "truth.ibin: has 1 rows of 2 ids");
    folder.fails("search base.fbin query.fbin -k 3", "base.fbin: it is not an index file");
    folder.fails("build base.fbin --kind flat --graph-degree 4 -o other.nw", "are for --kind cagra");
    folder.fails("build query.fbin --kind flat --ids ids.txt -o other.nw", "ids.txt: ids: there are 40 for 1 rows");
    fs::write(folder.path("negative.txt"), "-1").unwrap();
    folder.fails("remove index.nw negative.txt", "negative.txt: line 1, column 0: `-1` is negative");
}

#[test]
fn two_commands_at_once_lose_no_update() {
    let folder = folder_with("flat");
    let held = File::open(folder.path("index.nw")).unwrap();
    held.lock().unwrap();
    let mut commands =
        [(); 2].map(|()| folder.command("add index.nw query.fbin").stderr(Stdio::piped()).spawn().unwrap());
    for command in &mut commands {
        assert!(
            BufReader::new(command.stderr.as_mut().unwrap())
                .lines()
                .any(|line| line.unwrap().contains("waiting for another command"))
        );
    }
    drop(held);
    assert!(commands.map(|command| command.wait_with_output().unwrap().status.success()) == [true; 2]);
    assert_eq!(ids(&folder, "-k 3"), [140, 141, 103]);
}

#[test]
fn a_command_that_is_killed_while_it_saves_leaves_the_old_file() {
    let folder = folder_with("flat");
    let before = fs::read(folder.path("index.nw")).unwrap();
    let add = folder.command("add index.nw base.fbin");
    // A write past this limit on a file's size kills the process.
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -c 0; ulimit -f 1; exec \"$@\"", "sh"]).arg(add.get_program()).args(add.get_args());
    assert_eq!(
        limited.current_dir(folder.path("")).env("CUDA_CACHE_DISABLE", "1").output().unwrap().status.code(),
        None
    );
    assert!(fs::read(folder.path("index.nw")).unwrap() == before);
    folder.succeeds("add index.nw base.fbin");
}
