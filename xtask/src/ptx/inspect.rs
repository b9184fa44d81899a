//! Faults that only show in the compilers' output.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::shell;

pub fn check(path: &Path, architecture: &str, text: &str) -> Result<()> {
    check_canary(text)?;
    let mut ptxas = Command::new("ptxas");
    ptxas.args(["-v", "-arch", architecture]).arg(path).arg("-o").arg(shell::target_folder().join("kernels.cubin"));
    let output = ptxas.output().context("cannot run ptxas: see docs/development.md")?;
    let report = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "ptxas failed:\n{report}");
    for kernel in report.split("Compiling entry function '").skip(1) {
        let name = kernel.split('\'').next().unwrap_or_default();
        let registers = kernel.split("Used ").nth(1).and_then(|rest| rest.split(',').next()).unwrap_or_default();
        println!("{architecture:7} {name:24} {registers}");
    }
    check_report(&report)
}

fn check_canary(text: &str) -> Result<()> {
    let Some(canary) = text.split(".entry ").find(|entry| entry.starts_with("probe_canary")) else {
        ensure!(!text.contains(".entry probe_"), "the canary kernel is missing");
        return Ok(());
    };
    for instruction in ["\nbar", "\nshfl."] {
        let count = canary.matches(instruction).count();
        ensure!(count == 1, "the canary holds {count} of `{}`: the compiler is copying them", instruction.trim());
    }
    Ok(())
}

fn check_report(report: &str) -> Result<()> {
    let mut kernel = "";
    for line in report.lines() {
        kernel = line.split_once("Function properties for ").map_or(kernel, |(_, name)| name);
        if line.contains("bytes stack frame") && !line.trim().starts_with("0 bytes stack frame, 0 bytes spill stores") {
            bail!("{kernel} uses local memory: {}", line.trim());
        }
        // This is how ptxas reports a serialised `wgmma` and an ignored `setmaxnreg`.
        ensure!(!line.contains("Potential Performance Loss") && !line.contains("warning"), "{line}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::{check_canary, check_report};

    #[test]
    fn a_copied_barrier_or_shuffle_fails_the_canary() {
        let canary =
            |body: &str| check_canary(&format!(".entry probe_canary(\n{body}.entry probe_other(\nbar.sync 0;"));
        assert!(canary("shfl.sync;\nbar.sync 0;\n").is_ok());
        assert!(canary("shfl.sync;\nbar.sync 0;\nbar.sync 0;\n").is_err());
        assert!(canary("shfl.sync;\nshfl.sync;\nbar.sync 0;\n").is_err());
        assert!(check_canary(".entry probe_other(").is_err());
    }

    #[test]
    fn spills_and_serialised_products_fail() {
        let frame =
            |bytes| format!("Function properties for k\n {bytes} bytes stack frame, {bytes} bytes spill stores");
        assert!(check_report(&frame(0)).is_ok());
        assert!(check_report(&frame(80)).unwrap_err().to_string().starts_with("k uses local memory"));
        assert!(check_report("info: Potential Performance Loss: wgmma.mma_async instructions are serialized").is_err());
    }
}
