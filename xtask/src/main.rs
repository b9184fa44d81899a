//! The project's own commands: `cargo xtask --help`.

mod api;
mod layers;
mod ptx;
mod shell;

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::Parser;

use shell::{cargo, run};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Search some made-up data, on a GPU if there is one and else on the CPU
    Demo,
    /// Run the test suite, on a GPU if there is one and else on the emulator, and then on the CPU
    Test {
        /// Passed on to `cargo test`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Compile the kernels into host/ptx
    Ptx {
        /// Write nothing, and fail if the committed files are stale
        #[arg(long)]
        check: bool,
    },
    /// List the library's public items and the command's flags in api/
    Api {
        /// Write nothing, and fail if the committed lists differ
        #[arg(long)]
        check: bool,
    },
    /// Check formatting, layers, lints, docs, the PTX and the public interface
    Ci,
    /// Run the scoreboard
    Bench {
        /// Passed on to the scoreboard
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Install the `nearwarp` command
    Install,
    /// Put the command, the scoreboard and the test programs in dist/, for a machine that has a GPU and no cargo
    Dist,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo => run(&mut cargo("run --package nearwarp --example demo --features dynamic-driver")),
        Task::Test { arguments } => test(&arguments),
        Task::Ptx { check } => ptx::run(check),
        Task::Api { check } => api::run(check),
        Task::Ci => ci(),
        Task::Bench { arguments } => {
            run(cargo("run --release --package nearwarp-bench --features cuda --").args(arguments))
        }
        Task::Install => run(&mut cargo("install --locked --path cli --features cuda")),
        Task::Dist => dist(),
    }
}

/// Runs all the tests, the suite again on the CPU, and then those of its ignored tests that this machine is equipped for.
fn test(arguments: &[String]) -> Result<()> {
    const TEST: &str = "test --workspace --all-features";
    run(cargo(TEST).args(arguments))?;
    if !arguments.is_empty() {
        return Ok(());
    }
    if env::var_os("NEARWARP_DEVICE").is_none() {
        run(cargo(&format!("{TEST} --test suite")).env("NEARWARP_DEVICE", "cpu"))?;
    }
    let has_gpu = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|driver| Path::new(driver).exists());
    let has_data = env::var_os("NEARWARP_TEST_DATA").is_some();
    let chosen = match (has_gpu, has_data) {
        (false, false) => return Ok(()),
        (false, true) => "published:: --skip on_a_gpu",
        (true, false) => "large::",
        (true, true) => "large:: published::",
    };
    run(&mut cargo(&format!("{TEST} --test suite -- --ignored {chosen}")))
}

fn ci() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    run(&mut cargo("fmt --check --manifest-path fuzz/Cargo.toml"))?;
    layers::check()?;
    run(&mut cargo("clippy --workspace --all-targets -- -D warnings"))?;
    run(&mut cargo("clippy --workspace --all-targets --all-features -- -D warnings"))?;
    for feature in ["", "csv", "cuda", "hdf5", "json", "npz", "parquet", "safetensors"] {
        run(cargo("clippy --package nearwarp --features").args([feature, "--", "-D", "warnings"]))?;
    }
    run(cargo("doc --no-deps --package nearwarp").env("RUSTDOCFLAGS", "-D warnings"))?;
    ptx::run(true)?;
    api::run(true)
}

fn dist() -> Result<()> {
    let folder = shell::root().join("dist");
    fs::create_dir_all(folder.join("tests"))?;
    let build =
        "build --workspace --exclude xtask --all-features --bins --tests --message-format json-render-diagnostics";
    for line in shell::read(&mut cargo(build))?.lines() {
        let message: serde_json::Value = serde_json::from_str(line)?;
        let Some(program) = message["executable"].as_str() else { continue };
        let name = message["target"]["name"].as_str().context("a target has no name")?;
        let is_test = message["profile"]["test"] == true;
        let kind = message["target"]["kind"][0].as_str().context("a target has no kind")?;
        let place = if is_test { format!("tests/{name}-{kind}") } else { name.into() };
        run(Command::new("strip").arg(program).arg("-o").arg(folder.join(place)))?;
    }
    Ok(())
}
