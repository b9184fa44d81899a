//! `nearwarp info`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use nearwarp::{Device, Index, InvertedLists};

use crate::DeviceArgument;
use crate::input::Reading;

#[derive(Args)]
pub struct Arguments {
    /// An index, a file of vectors, or a folder of such files
    file: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgument,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let facts = match &arguments.file {
        Some(file) if is_index(file) => describe(&nearwarp::open(&arguments.device.open()?, file)?),
        Some(file) => {
            let vectors = arguments.reading.first().read_vectors(file)?.rows;
            format!("rows: {}\ndimension: {}\ntype: {}", vectors.rows(), vectors.dim(), vectors.element_type())
        }
        None => describe_device(&arguments.device.open()?),
    };
    Ok(writeln!(io::stdout(), "{facts}")?)
}

fn describe_device(device: &Device) -> String {
    let info = device.info();
    let lines = [
        Some(format!("version: {}", env!("CARGO_PKG_VERSION"))),
        Some(format!("device: {device}")),
        Some(format!("kernels: {}", info.architecture)),
        Some(format!("memory: {:.1} GiB", info.memory as f64 / f64::from(1 << 30))),
        info.threads.map(|threads| format!("threads: {threads}")),
        info.reason.map(|reason| format!("chosen because: {reason}")),
    ];
    Vec::from_iter(lines.into_iter().flatten()).join("\n")
}

fn is_index(path: &Path) -> bool {
    let mut start = [0; 8];
    // Looking into a pipe would use up its first bytes.
    let has_magic = path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"NEARWARP";
    has_magic || path.extension().is_some_and(|suffix| suffix == "nw")
}

fn describe(index: &Index) -> String {
    let of_lists = |lists: InvertedLists| format!("\nlists: {}\nimbalance: {:.2}", lists.count(), lists.imbalance());
    let (kind, storage, more) = match index {
        Index::Flat(flat) => ("flat", flat.params().storage, String::new()),
        Index::IvfFlat(ivf) => ("ivf-flat", ivf.params().storage, of_lists(ivf.lists())),
        Index::IvfPq(ivf) => {
            let params = ivf.params();
            let codes = format!(
                "\ncodes: {} of {} bits\nkept rows: {}",
                params.pq_dim.unwrap_or(0),
                params.pq_bits,
                params.keep_rows
            );
            ("ivf-pq", params.storage, of_lists(ivf.lists()) + &codes)
        }
        Index::IvfRabitq(ivf) => {
            let params = ivf.params();
            let codes = format!("\ncodes: {} bits a dimension\nkept rows: {}", params.bits_per_dim, params.keep_rows);
            ("ivf-rabitq", params.storage, of_lists(ivf.lists()) + &codes)
        }
        Index::Cagra(graph) => {
            ("cagra", graph.params().storage, format!("\ndegree: {}", graph.params().graph_degree.unwrap_or(0)))
        }
        _ => ("other", None, String::new()),
    };
    let storage = storage.map(|storage| storage.to_string()).unwrap_or_default();
    let mebibytes = index.memory_size() as f64 / f64::from(1 << 20);
    let keys = if index.has_keys() { "\nkeys: one for each row" } else { "" };
    let labels = Some(index.labels().len()).filter(|count| *count > 0).map(|count| format!("\nlabels: {count}"));
    let calibrations = index.calibrations().into_iter().map(|calibration| format!("\ncalibration: {calibration}"));
    let serving = String::from_iter([keys.into()].into_iter().chain(labels).chain(calibrations));
    format!(
        "kind: {kind}\nrows: {}\ndimension: {}\nmetric: {}\ntype: {storage}{more}\n\
         device memory: {mebibytes:.1} MiB\nmetadata: {} bytes{serving}",
        index.len(),
        index.dim(),
        index.metric(),
        index.metadata().len()
    )
}
