//! `nearwarp info`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::DeviceArgument;

#[derive(Args)]
pub struct Arguments {
    /// A file of vectors, or a folder of them
    file: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgument,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let facts = match &arguments.file {
        Some(file) => {
            let vectors = nearwarp::io::read_vectors(file)?;
            format!("rows: {}\ndimension: {}\ntype: {}", vectors.rows(), vectors.dim(), vectors.element_type())
        }
        None => {
            let device = arguments.device.open()?;
            let (kernels, gibibytes) = (device.info().architecture, device.info().memory as f64 / f64::from(1 << 30));
            format!(
                "version: {}\ndevice: {device}\nkernels: {kernels}\nmemory: {gibibytes:.1} GiB",
                env!("CARGO_PKG_VERSION")
            )
        }
    };
    Ok(writeln!(io::stdout(), "{facts}")?)
}
