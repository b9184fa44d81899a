//! Writing results. A file is written beside its target and renamed, so a failure leaves nothing partial.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nearwarp::Neighbors;
use npyz::WriterBuilder;
use tempfile::NamedTempFile;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

type Archive<'a> = ZipWriter<BufWriter<&'a File>>;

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
        ensure!(!path.is_dir(), "{}: is a folder", path.display());
        file_beside(path).with_context(|| path.display().to_string())?;
        Ok(Self::File(path.into(), format))
    }

    pub fn write_neighbors(&self, found: &Neighbors) -> Result<()> {
        let results =
            (0..found.rows()).flat_map(|query| found.row(query).enumerate().map(move |result| (query, result)));
        // As a signed number, the id that pads a row is -1.
        let lines = results.map(|(query, (rank, (id, distance)))| {
            [query.to_string(), rank.to_string(), (id as i64).to_string(), format!("{distance:?}")]
        });
        self.write(["query", "rank", "id", "distance"], lines, |archive| {
            let shape = [found.rows(), found.k()];
            add_array(archive, "ids", &shape, found.ids().iter().map(|id| *id as i64))?;
            add_array(archive, "distances", &shape, found.distances().iter().copied())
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
        let save = || -> Result<()> {
            let file = file_beside(path)?;
            let mut out = BufWriter::new(file.as_file());
            match format {
                Format::Csv => lines.try_for_each(|line| writeln!(out, "{}", line.join(",")))?,
                Format::Npz => {
                    let mut archive = ZipWriter::new(out);
                    arrays(&mut archive)?;
                    out = archive.finish()?;
                }
            }
            out.into_inner().map_err(io::Error::from)?.sync_all()?;
            file.persist(path).map_err(io::Error::from)?;
            Ok(())
        };
        save().with_context(|| path.display().to_string())
    }
}

fn file_beside(path: &Path) -> io::Result<NamedTempFile> {
    // The mode of any new file, before the umask; a temporary one would be private.
    let ordinary = Permissions::from_mode(0o666);
    tempfile::Builder::new().permissions(ordinary).tempfile_in(path.parent().unwrap_or(Path::new("")))
}

fn add_array<T: npyz::AutoSerialize>(
    archive: &mut Archive,
    name: &str,
    shape: &[usize],
    values: impl Iterator<Item = T>,
) -> Result<()> {
    archive.start_file(format!("{name}.npy"), SimpleFileOptions::default().large_file(true))?;
    let shape: Vec<u64> = shape.iter().map(|len| *len as u64).collect();
    let mut array =
        npyz::WriteOptions::new().default_dtype().shape(&shape).writer(BufWriter::new(archive)).begin_nd()?;
    array.extend(values)?;
    Ok(array.finish()?)
}
