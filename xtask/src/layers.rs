//! Checks that the host crate's layers import only downward, and that only the back end launches kernels.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::shell;

/// The folders of `host/src`, from the lowest layer up.
const LAYERS: [&str; 10] = ["base", "device", "data", "io", "store", "ops", "backend", "algo", "index", "api"];
/// The layer that launches kernels. No layer above it may name a kernel's types.
const BACKEND: &str = "backend";
/// These define how a launch is queued, and the device's own fills and copies.
const DEVICE_PRIMITIVES: [&str; 3] = ["device/stream.rs", "device/lent.rs", "device/copy.rs"];

pub fn check() -> Result<()> {
    let source = shell::root().join("host/src");
    let mut problems = Vec::new();
    check_folder(&source, &source, &mut problems)?;
    ensure!(problems.is_empty(), "the layers of ARCHITECTURE.md are broken:\n{}", problems.join("\n"));
    Ok(())
}

fn check_folder(source: &Path, folder: &Path, problems: &mut Vec<String>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            check_folder(source, &path, problems)?;
        } else {
            let name = path.strip_prefix(source)?.to_string_lossy();
            problems.extend(problems_in(&name, &fs::read_to_string(&path)?));
        }
    }
    Ok(())
}

fn rank(layer: &str) -> Option<usize> {
    LAYERS.iter().position(|known| *known == layer)
}

/// What is wrong with one file, whose name is relative to `host/src`. Tests may use any layer.
fn problems_in(name: &str, text: &str) -> Vec<String> {
    if name == "lib.rs" || name.ends_with("tests.rs") {
        return Vec::new();
    }
    let layer = name.split('/').next().unwrap_or_default();
    if rank(layer).is_none() {
        return vec![format!("{name} is in no layer")];
    }
    let depth = name.trim_end_matches("/mod.rs").split('/').count();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let mut problems = Vec::new();
    for (number, line) in (1..).zip(code.lines()).filter(|(_, line)| !line.trim_start().starts_with("//")) {
        let mut report = |problem: &str| problems.push(format!("{name}:{number} {problem}"));
        for path in line.split("crate::").skip(1) {
            let target = path.split(|letter: char| !letter.is_alphanumeric()).next().unwrap_or_default();
            match rank(target) {
                None => report("imports through the crate's root, which hides the layer"),
                found if found > rank(layer) => report(&format!("imports `{target}`, which is above it")),
                _ => {}
            }
        }
        if line.contains(&"super::".repeat(depth)) {
            report("leaves its layer through `super`");
        }
        if line.contains(".launch(") && layer != BACKEND && !DEVICE_PRIMITIVES.contains(&name) {
            report("launches a kernel outside the back end");
        }
        let names_kernel_crate = line.contains("nearwarp_kernels") || line.contains("nearwarp_simt");
        if names_kernel_crate && (rank(layer) > rank(BACKEND) || layer == "ops") {
            report("names a kernel's types, which only the back end may see");
        }
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::{check, problems_in};

    #[test]
    fn the_host_crate_keeps_its_layers() {
        check().unwrap();
    }

    #[test]
    fn each_breach_is_named() {
        for (name, line, words) in [
            ("store/a.rs", "use crate::index::Ivf;", "store/a.rs:1 imports `index`"),
            ("store/a.rs", "use crate::{Error, Result};", "through the crate's root"),
            ("store/a.rs", "use super::super::api::Index;", "through `super`"),
            ("store/mod.rs", "use super::api::Index;", "through `super`"),
            ("algo/a.rs", "unsafe { work.launch(args, grid) }", "launches a kernel"),
            ("index/a.rs", "use nearwarp_simt::Global;", "names a kernel's types"),
            ("loose.rs", "", "in no layer"),
        ] {
            assert!(problems_in(name, line).concat().contains(words), "{name}: {line}");
        }
    }

    #[test]
    fn downward_imports_comments_and_tests_are_allowed() {
        let text = "/// See [`crate::Index`].\nuse crate::base::Error;\nuse super::b;\n#[cfg(test)]\nmod tests {\nuse crate::api;";
        assert_eq!(problems_in("store/a.rs", text), [""; 0]);
        assert_eq!(problems_in("backend/gpu/a.rs", "work.launch(nearwarp_kernels::Fill, grid)"), [""; 0]);
    }
}
