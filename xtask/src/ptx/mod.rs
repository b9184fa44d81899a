//! `cargo xtask ptx`: compiles the kernels, and writes or checks `host/ptx`.

mod inspect;
mod split;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::shell;

/// Each architecture, with the oldest PTX version that has its instructions. The portable one comes last.
const ARCHITECTURES: [(&str, &str); 2] = [("sm_90a", "ptx80"), ("sm_80", "ptx71")];

const RUSTFLAGS: &[&str] = &[
    "-Zunstable-options",
    "-Cpanic=immediate-abort",
    // Jump threading copies barriers into divergent branches (rust-lang/rust#137086).
    "-Zmir-enable-passes=-JumpThreading",
    // A call would put its arguments, accumulators included, in local memory.
    "-Cllvm-args=-inline-threshold=1000000",
    // Unrolling a loop of unknown length would only lengthen the driver's first compilation.
    "-Cllvm-args=-unroll-runtime=false",
];

/// These families are also compiled with [`NO_HOISTING`]. Their long loops would otherwise hold more addresses in
/// registers than they have.
const UNHOISTED_FAMILIES: &[&str] = &[
    "assign", "brute", "features", "levels1", "levels2", "levels3", "levels4", "levels5", "levels6", "levels7",
    "levels8", "lists8", "lookup", "second", "second8", "serve", "step", "walk",
];
const NO_HOISTING: &str = "-Cllvm-args=-opt-disable=licm";

pub fn run(check: bool) -> Result<()> {
    let folder = shell::root().join("host/ptx");
    let compiled = thread::scope(|scope| {
        let jobs = ARCHITECTURES.map(|(architecture, version)| scope.spawn(move || families(architecture, version)));
        jobs.map(|job| job.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let [hopper, portable] = compiled;
    let mut files = BTreeMap::new();
    let mut checks = Vec::new();
    for ((family, hopper), (_, portable)) in hopper?.into_iter().zip(portable?) {
        // A GPU of any later generation runs `sm_80` code, so a family that is the same for both is stored once.
        let is_shared = split::kernels_of(&hopper) == split::kernels_of(&portable);
        for ((architecture, _), text) in ARCHITECTURES.into_iter().zip([hopper, portable]) {
            let name = if is_shared { format!("{family}.ptx") } else { format!("{family}.{architecture}.ptx") };
            files.insert(folder.join(&name), text);
            checks.push((folder.join(name), architecture));
        }
    }
    fs::create_dir_all(&folder)?;
    let present: Vec<PathBuf> = fs::read_dir(&folder)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    for path in present.iter().filter(|path| !files.contains_key(*path)) {
        ensure!(!check, "{} belongs to no kernel family: run `cargo xtask ptx`", path.display());
        fs::remove_file(path)?;
    }
    for (path, text) in &files {
        if fs::read_to_string(path).ok().as_ref() != Some(text) {
            ensure!(!check, "{} is stale: run `cargo xtask ptx`", path.display());
            fs::write(path, text)?;
        }
    }
    let fault = |(path, architecture): &(PathBuf, &str)| {
        inspect::check(path, architecture, &files[path]).err().map(|error| format!("{}: {error:#}", path.display()))
    };
    let faults: Vec<_> = checks.iter().filter_map(fault).collect();
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

/// Each family's name and PTX, in the same order for every architecture.
fn families(architecture: &str, version: &str) -> Result<Vec<(String, String)>> {
    let mut families = Vec::new();
    for flag in [None, Some(NO_HOISTING)] {
        let all = split::by_family(&compile(architecture, version, flag)?)?;
        families.extend(all.into_iter().filter(|(name, _)| UNHOISTED_FAMILIES.contains(&&name[..]) == flag.is_some()));
    }
    Ok(families)
}

fn compile(architecture: &str, version: &str, flag: Option<&str>) -> Result<String> {
    let folder = shell::target_folder().join(architecture);
    let assembly = folder.join("kernels.s");
    let mut cargo = shell::cargo(
        "rustc --quiet --package nearwarp-kernels --profile ptx --target nvptx64-nvidia-cuda -Zbuild-std=core \
         --crate-type cdylib",
    );
    // The assembly is all that is wanted, so the linker is one that does nothing.
    cargo.arg("--target-dir").arg(&folder).args(["--", "-Clinker=true", &format!("--emit=asm={}", assembly.display())]);
    cargo.args(flag);
    // An incremental build inlines less, which changes every kernel. This overrides a developer's own setting.
    cargo.env("CARGO_INCREMENTAL", "0");
    let flags = format!("-Ctarget-cpu={architecture} -Ctarget-feature=+{version} {}", RUSTFLAGS.join(" "));
    shell::run(cargo.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", flags))
        .context("compiling kernels needs the source of `core`: see docs/development.md")?;
    Ok(fs::read_to_string(assembly)?)
}
