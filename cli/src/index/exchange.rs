//! `nearwarp import` and `nearwarp export`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use nearwarp::{Device, Error, ExportFormat};

use super::save_locked;
use crate::input::naming;
use crate::{DeviceArgument, save};

#[derive(Args)]
pub struct Import {
    /// An index that Faiss wrote. Flat, IVFFlat and IVFPQ keep their kind, and the others give a flat index of their rows
    file: PathBuf,
    /// The index file to write
    #[arg(short, long)]
    output: PathBuf,
    #[command(flatten)]
    device: DeviceArgument,
}

#[derive(Args)]
pub struct Export {
    /// The index file
    index: PathBuf,
    /// hnswlib for a graph, and faiss for the others
    #[arg(long)]
    format: ExportFormat,
    /// The file to write
    #[arg(short, long)]
    output: PathBuf,
}

pub fn import(Import { file, output, device }: Import) -> Result<()> {
    save::check(&output, [&file])?;
    save_locked(&nearwarp::import(&device.open()?, file)?, &output)
}

pub fn export(Export { index, format, output }: Export) -> Result<()> {
    save::check(&output, [&index])?;
    let exported = nearwarp::open(&Device::auto()?, &index)?.export(output, format);
    exported.map_err(|error| naming(matches!(error, Error::InvalidArgument { .. }).then_some(&index), error))
}
