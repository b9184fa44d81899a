//! Results as tables and as arrays.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use nearwarp::{Matrix, Neighbors, Ranges, Real};
use npyz::WriterBuilder;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::save::{self, Sink};

type Archive<'a, 'b> = ZipWriter<&'a mut Sink<'b>>;

#[derive(Clone, Copy)]
pub enum Format {
    Npz,
    Csv,
}

pub enum Output {
    Table,
    File(PathBuf, Format),
}

impl Output {
    /// Refuses now what would otherwise fail after the work is done.
    pub fn new(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::Table) };
        let format = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("npz") => Format::Npz,
            Some("csv") => Format::Csv,
            _ => bail!("{}: the output's name must end in .npz or .csv", path.display()),
        };
        save::check(path)?;
        Ok(Self::File(path.into(), format))
    }

    pub fn write_neighbors<T: Real>(&self, found: &Neighbors<T>) -> Result<()> {
        let rows = (0..found.rows()).map(|query| found.row(query));
        self.write_results(rows, (found.ids(), found.distances()), &[found.rows(), found.k()], None)
    }

    pub fn write_ranges(&self, found: &Ranges) -> Result<()> {
        let rows = (0..found.rows()).map(|query| found.row(query));
        self.write_results(rows, (found.ids(), found.distances()), &[found.ids().len()], Some(found.offsets()))
    }

    fn write_results<T: Real>(
        &self,
        rows: impl Iterator<Item = impl Iterator<Item = (u64, T)>>,
        (ids, distances): (&[u64], &[T]),
        shape: &[usize],
        offsets: Option<&[u64]>,
    ) -> Result<()> {
        let results = rows.enumerate().flat_map(|(query, row)| row.enumerate().map(move |result| (query, result)));
        // As a signed number, the id that pads a row is -1.
        let lines = results.map(|(query, (rank, (id, distance)))| {
            [query.to_string(), rank.to_string(), (id as i64).to_string(), format!("{distance:?}")]
        });
        self.write(["query", "rank", "id", "distance"], lines, |archive| {
            add_array(archive, "ids", shape, ids.iter().map(|id| *id as i64))?;
            add_array(archive, "distances", shape, distances.iter().map(|distance| (*distance).into() as f32))?;
            offsets.map_or(Ok(()), |offsets| {
                add_array(archive, "offsets", &[offsets.len()], offsets.iter().map(|at| *at as i64))
            })
        })
    }

    pub fn write_clusters(&self, centroids: &Matrix, labels: &[u32]) -> Result<()> {
        let lines = labels.iter().enumerate().map(|(row, label)| [row.to_string(), label.to_string()]);
        self.write(["row", "label"], lines, |archive| {
            add_array(archive, "centroids", &[centroids.rows(), centroids.dim()], centroids.to_f32_vec().into_iter())?;
            add_array(archive, "labels", &[labels.len()], labels.iter().map(|label| *label as i32))
        })
    }

    /// The lines hold numbers alone, so they need no quoting.
    fn write<const N: usize>(
        &self,
        header: [&str; N],
        lines: impl Iterator<Item = [String; N]>,
        arrays: impl FnOnce(&mut Archive) -> Result<()>,
    ) -> Result<()> {
        let mut lines = [header.map(String::from)].into_iter().chain(lines);
        let Self::File(path, format) = self else {
            let mut out = BufWriter::new(io::stdout().lock());
            lines.try_for_each(|line| writeln!(out, "{}", line.map(|cell| format!("{cell:>11}")).join(" ")))?;
            return Ok(out.flush()?);
        };
        save::write(path, |out| match format {
            Format::Csv => Ok(lines.try_for_each(|line| writeln!(out, "{}", line.join(",")))?),
            Format::Npz => {
                let mut archive = ZipWriter::new(out);
                arrays(&mut archive)?;
                Ok(archive.finish().map(drop)?)
            }
        })
    }
}

/// A file of vectors that `nearwarp` and other programs read.
pub struct VectorsOutput {
    path: PathBuf,
    is_npy: bool,
}

impl VectorsOutput {
    pub fn new(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        if !name.ends_with(".npy") && (!name.ends_with(".fbin") || name.ends_with("fp16.fbin")) {
            bail!("{}: f32 vectors are written as .npy or .fbin", path.display());
        }
        save::check(path).map(|()| Self { path: path.into(), is_npy: name.ends_with(".npy") })
    }

    pub fn write(&self, vectors: &Matrix) -> Result<()> {
        let (shape, values) = ([vectors.rows(), vectors.dim()], vectors.to_f32_vec().into_iter());
        save::write(&self.path, |out| {
            if self.is_npy {
                return write_npy(out, &shape, values);
            }
            let mut words = shape.into_iter().map(|len| len as u32).chain(values.map(f32::to_bits));
            Ok(words.try_for_each(|word| out.write_all(&word.to_le_bytes()))?)
        })
    }
}

fn add_array<T: npyz::AutoSerialize>(
    archive: &mut Archive,
    name: &str,
    shape: &[usize],
    values: impl Iterator<Item = T>,
) -> Result<()> {
    archive.start_file(format!("{name}.npy"), SimpleFileOptions::default().large_file(true))?;
    write_npy(BufWriter::new(archive), shape, values)
}

fn write_npy<T: npyz::AutoSerialize>(out: impl Write, shape: &[usize], values: impl Iterator<Item = T>) -> Result<()> {
    let shape: Vec<u64> = shape.iter().map(|len| *len as u64).collect();
    let mut array = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(out).begin_nd()?;
    array.extend(values)?;
    Ok(array.finish()?)
}
