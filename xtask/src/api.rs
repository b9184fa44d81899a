//! `cargo xtask api`: lists the public interface, and writes or checks `api/`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{self, cargo};

pub fn run(check: bool) -> Result<()> {
    for (name, lines) in [("rust.txt", library()?), ("command.txt", command()?)] {
        let path = shell::root().join("api").join(name);
        if !check {
            fs::write(&path, lines.join("\n") + "\n")?;
            continue;
        }
        let committed = fs::read_to_string(&path)?;
        let old = BTreeSet::from_iter(committed.lines());
        let new = BTreeSet::from_iter(lines.iter().map(|line| &**line));
        old.difference(&new).for_each(|line| eprintln!("- {line}"));
        new.difference(&old).for_each(|line| eprintln!("+ {line}"));
        ensure!(old == new, "api/{name} differs: if no program breaks by that, run `cargo xtask api`");
    }
    Ok(())
}

/// With every feature but `unstable`.
fn library() -> Result<Vec<String>> {
    // rustdoc's JSON is a nightly feature, and asking for those would have cargo rebuild the usual folder.
    let folder = shell::target_folder().join("api");
    let mut rustdoc = cargo("rustdoc --quiet --package nearwarp --lib --features dynamic-driver,formats,ndarray");
    rustdoc.args(["--config", "profile.dev.opt-level=0", "-Zunstable-options", "--output-format=json"]);
    shell::run(rustdoc.arg("--target-dir").arg(&folder).env("RUSTC_BOOTSTRAP", "1"))?;
    let api =
        public_api::Builder::from_rustdoc_json(folder.join("doc/nearwarp.json")).omit_blanket_impls(true).build()?;
    // Of the traits that the compiler implements, only `Send` and `Sync` are promised.
    let is_promised = |line: &String| {
        !["Freeze", "Unpin", "UnwindSafe", "StructuralPartialEq"].iter().any(|name| line.contains(name))
    };
    Ok(api.items().map(ToString::to_string).filter(is_promised).collect())
}

/// What `-h` says of each command's arguments, without their descriptions.
fn command() -> Result<Vec<String>> {
    // The tests' build has made this one already.
    shell::run(&mut cargo("build --quiet --workspace --all-features --bins --tests"))?;
    let program = shell::target_folder().join("debug/nearwarp");
    let help = |words: &[&str]| shell::read(Command::new(&program).args(words).arg("-h"));
    let entries = |text: &str| {
        let indented = text.lines().filter(|line| line.starts_with("  ") && !line.starts_with("        "));
        Vec::from_iter(indented.filter_map(|line| line.trim().split("  ").next().map(String::from)))
    };
    let mut lines = Vec::new();
    for name in entries(&help(&[])?).iter().filter(|name| !name.starts_with('-') && *name != "help") {
        let text = help(&[name])?;
        lines.extend(text.lines().filter_map(|line| line.strip_prefix("Usage: nearwarp ").map(String::from)));
        lines.extend(entries(&text).iter().filter(|entry| entry.starts_with('-')).map(|flag| format!("{name} {flag}")));
    }
    Ok(lines)
}
