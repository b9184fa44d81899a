//! The `nearwarp` command. It is a library only so that the Python package can install the command too.

mod bench;
mod index;
mod info;
mod input;
mod joins;
mod kmeans;
mod knn;
mod output;
mod progress;
mod save;

use std::ffi::OsString;
use std::io;

use clap::{Args, Parser};
use nearwarp::{Device, DeviceOptions};

/// Vector search on NVIDIA GPUs and on CPUs
#[derive(Parser)]
#[command(name = "nearwarp", version)]
enum Command {
    /// Find the exact nearest rows of BASE to each row of QUERIES
    Knn(knn::Arguments),
    /// Find the nearest other rows to each row of BASE
    Graph(joins::Graph),
    /// Find the near-duplicates among the rows of BASE, exactly
    Dedup(joins::Dedup),
    /// Build an index of BASE, and save it
    Build(index::build::Arguments),
    /// Search a saved index for each row of QUERIES
    Search(index::search::Arguments),
    /// Add vectors to a saved index
    Add(index::change::Addition),
    /// Remove rows from a saved index, by id or by key
    Remove(index::change::Removal),
    /// Measure the settings that `search --recall` takes, and keep them in a saved index
    Tune(index::change::Tuning),
    /// Make an index of one that Faiss saved
    Import(index::exchange::Import),
    /// Write an index as a file for hnswlib or Faiss
    Export(index::exchange::Export),
    /// Cluster the rows of BASE
    Kmeans(kmeans::Arguments),
    /// Run a config of cuVS's benchmarks
    Bench(bench::Arguments),
    /// Describe the device, a file of vectors, or an index
    Info(info::Arguments),
}

#[derive(Args)]
struct DeviceName {
    /// auto, cpu, emulator or cuda:N. `auto` obeys NEARWARP_DEVICE, and else takes the first GPU, or with none, the CPU
    #[arg(long, default_value = "auto")]
    device: String,
}

#[derive(Args)]
struct DeviceArgument {
    #[command(flatten)]
    name: DeviceName,
    /// The most threads that the CPU works on [default: NEARWARP_THREADS, or one for each core]
    #[arg(long)]
    threads: Option<usize>,
}

impl DeviceArgument {
    fn open(&self) -> nearwarp::Result<Device> {
        Device::open(&self.name.device, &DeviceOptions::new().with(self.threads, DeviceOptions::threads))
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

/// Runs the command line of a process, whose first word is the program's name, and returns its exit status.
pub fn run(words: impl IntoIterator<Item = OsString>) -> u8 {
    _ = tracing_subscriber::fmt().with_writer(io::stderr).without_time().with_target(false).try_init();
    let outcome = match Command::parse_from(words) {
        Command::Knn(arguments) => knn::run(arguments),
        Command::Graph(arguments) => joins::graph(arguments),
        Command::Dedup(arguments) => joins::dedup(arguments),
        Command::Build(arguments) => index::build::run(arguments),
        Command::Search(arguments) => index::search::run(arguments),
        Command::Add(arguments) => index::change::add(arguments),
        Command::Remove(arguments) => index::change::remove(arguments),
        Command::Tune(arguments) => index::change::tune(arguments),
        Command::Import(arguments) => index::exchange::import(arguments),
        Command::Export(arguments) => index::exchange::export(arguments),
        Command::Kmeans(arguments) => kmeans::run(arguments),
        Command::Bench(arguments) => bench::run(arguments),
        Command::Info(arguments) => info::run(arguments),
    };
    match outcome {
        // A reader such as `head` has seen enough.
        Err(error)
            if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) => {}
        Err(error) => {
            eprintln!("error: {}", input::with_flags(&error));
            return 1;
        }
        Ok(()) => {}
    }
    0
}
