//! The `nearwarp` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    nearwarp_cli::run(std::env::args_os()).into()
}
