//! The `nearwarp` command.

mod info;
mod knn;
mod output;
mod progress;

use std::io;
use std::process::ExitCode;

use clap::{Args, Parser};
use nearwarp::{Device, DeviceOptions};

/// Vector search on NVIDIA GPUs
#[derive(Parser)]
#[command(name = "nearwarp", version)]
enum Command {
    /// Find the exact nearest rows of BASE to each row of QUERIES
    Knn(knn::Arguments),
    /// Describe the device, or a file of vectors
    Info(info::Arguments),
}

#[derive(Args)]
struct DeviceArgument {
    /// auto, emulator or cuda:N. `auto` obeys NEARWARP_DEVICE, and else takes the first GPU
    #[arg(long, default_value = "auto")]
    device: String,
}

impl DeviceArgument {
    fn open(&self) -> nearwarp::Result<Device> {
        Device::open(&self.device, &DeviceOptions::new())
    }
}

fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(io::stderr).without_time().with_target(false).init();
    let outcome = match Command::parse() {
        Command::Knn(arguments) => knn::run(arguments),
        Command::Info(arguments) => info::run(arguments),
    };
    match outcome {
        // A reader such as `head` has seen enough.
        Err(error)
            if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) => {}
        Err(error) => {
            eprintln!("error: {error:#}");
            return ExitCode::FAILURE;
        }
        Ok(()) => {}
    }
    ExitCode::SUCCESS
}
