//! The `nearwarp` command.

mod bench;
mod info;
mod kmeans;
mod knn;
mod output;
mod progress;
mod save;
mod text;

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
    /// Cluster the rows of BASE
    Kmeans(kmeans::Arguments),
    /// Run a config of cuVS's benchmarks
    Bench(bench::Arguments),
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

/// For chaining the setters of settings that may not have been given.
trait Setters: Sized {
    fn with<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<T> Setters for T {}

fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(io::stderr).without_time().with_target(false).init();
    let outcome = match Command::parse() {
        Command::Knn(arguments) => knn::run(arguments),
        Command::Kmeans(arguments) => kmeans::run(arguments),
        Command::Bench(arguments) => bench::run(arguments),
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
