//! Running cargo and other programs from the workspace's root.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

pub fn target_folder() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub fn cargo(arguments: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(root()).args(arguments.split_whitespace());
    command
}

/// Cargo, able to link `cust` with no CUDA toolkit. An empty archive stands in for the driver, whose symbols the
/// library's `dynamic-driver` feature defines.
pub fn cargo_with_cuda(arguments: &str) -> Result<Command> {
    let stub = target_folder().join("driver-stub");
    let archive = stub.join("lib64/libcuda.a");
    if !archive.exists() {
        fs::create_dir_all(stub.join("lib64"))?;
        fs::write(archive, "!<arch>\n")?;
    }
    let mut command = cargo(arguments);
    command.env("CUDA_LIBRARY_PATH", stub);
    Ok(command)
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

/// Runs a command and returns its standard output.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?)
}
