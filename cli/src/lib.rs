//! The `nearwarp` command. It is a library only so that the Python package can install the command too.

mod bench;
mod index;
mod info;
mod kmeans;
mod knn;
mod output;
mod progress;
mod save;
mod text;

use std::ffi::OsString;
use std::io;
use std::path::Path;

use clap::{Args, Parser};
use nearwarp::{Device, DeviceOptions};

/// Vector search on NVIDIA GPUs
#[derive(Parser)]
#[command(name = "nearwarp", version)]
enum Command {
    /// Find the exact nearest rows of BASE to each row of QUERIES
    Knn(knn::Arguments),
    /// Build an index of BASE, and save it
    Build(index::build::Arguments),
    /// Search a saved index for each row of QUERIES
    Search(index::search::Arguments),
    /// Add vectors to a saved index
    Add(index::change::Addition),
    /// Remove rows from a saved index, by id
    Remove(index::change::Removal),
    /// Cluster the rows of BASE
    Kmeans(kmeans::Arguments),
    /// Run a config of cuVS's benchmarks
    Bench(bench::Arguments),
    /// Describe the device, a file of vectors, or an index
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

/// The error, after the name of any file that it is about.
fn naming(file: Option<&Path>, error: nearwarp::Error) -> anyhow::Error {
    match file {
        Some(file) => anyhow::anyhow!("{}: {error}", file.display()),
        None => error.into(),
    }
}

/// Runs the command line of a process, whose first word is the program's name, and returns its exit status.
pub fn run(words: impl IntoIterator<Item = OsString>) -> u8 {
    _ = tracing_subscriber::fmt().with_writer(io::stderr).without_time().with_target(false).try_init();
    let outcome = match Command::parse_from(words) {
        Command::Knn(arguments) => knn::run(arguments),
        Command::Build(arguments) => index::build::run(arguments),
        Command::Search(arguments) => index::search::run(arguments),
        Command::Add(arguments) => index::change::add(arguments),
        Command::Remove(arguments) => index::change::remove(arguments),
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
            return 1;
        }
        Ok(()) => {}
    }
    0
}
