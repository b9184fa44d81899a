//! Writing results and vectors. A failure leaves any old file as it was.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use npyz::WriterBuilder;

use super::array::Kind;
use super::flaw::Flaw;
use super::format::Format;
use super::{io_error, replace_file};
use crate::base::{Error, Result};
use crate::data::{Matrix, Neighbors, Ranges, Real};

pub(super) type Sink<'a> = BufWriter<&'a File>;

/// How results are written. Padding has the id -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ResultFormat {
    /// `.npz`: `ids` and `distances`, with `offsets` for a radius; or `centroids` and `labels`.
    Npz,
    /// `.csv`: the columns `query`, `rank`, `id` and `distance`; or `row` and `label`.
    Csv,
    /// `.parquet`: the same columns.
    Parquet,
    /// `.ibin`: big-ann-benchmarks' ground truth, for k or for a radius. Its ids have 31 bits.
    BigAnn,
}

impl ResultFormat {
    /// The format that a name asks for, if this build can write it.
    pub fn of(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let refuse = |problem: String| Err(Flaw::from(problem).of(path));
        match Format::of(path) {
            Ok(Format::Npz) if cfg!(feature = "npz") => Ok(Self::Npz),
            Ok(Format::Parquet) if cfg!(feature = "parquet") => Ok(Self::Parquet),
            Ok(format @ (Format::Npz | Format::Parquet)) => refuse(format.missing_feature()),
            Ok(Format::Truth((Kind::Signed, 4))) => Ok(Self::BigAnn),
            _ if path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("csv")) => Ok(Self::Csv),
            _ => refuse("the output's name must end in .npz, .csv, .parquet or .ibin".into()),
        }
    }
}

/// An extra column that gives the caller's id for the number in a table's first column.
#[derive(Clone, Copy)]
pub struct IdColumn<'a> {
    pub name: &'static str,
    ids: &'a [u64],
}

impl<'a> IdColumn<'a> {
    /// There must be an id for each of `rows`, and the format must have room for them.
    fn new(name: &'static str, ids: Option<&'a [u64]>, rows: usize, path: &Path) -> Result<Option<Self>> {
        let Some(ids) = ids else { return Ok(None) };
        if ids.len() != rows {
            return Err(Error::invalid("ids", format!("there are {} for {rows} rows", ids.len())));
        }
        if ResultFormat::of(path)? == ResultFormat::BigAnn {
            return Err(Flaw::from(format!("an .ibin has no place for `{name}`")).of(path));
        }
        Ok(Some(Self { name, ids }))
    }

    pub fn of(&self, number: i64) -> i64 {
        self.ids[number as usize] as i64
    }

    #[cfg(feature = "npz")]
    fn add_to(&self, archive: &mut super::npz_writer::Archive<&mut Sink>) -> io::Result<()> {
        archive.add(&format!("{}s", self.name), &[self.ids.len()], self.ids.iter().map(|id| *id as i64))
    }
}

/// Writes k results for each query, in the [`ResultFormat`] of the path.
pub fn write_neighbors<T: Real>(path: impl AsRef<Path>, found: &Neighbors<T>) -> Result<()> {
    write_neighbors_with_ids(path.as_ref(), found, None)
}

/// [`write_neighbors`], with each query's id in a last column `query_id`, or in an array `query_ids`.
pub fn write_neighbors_with_ids<T: Real>(path: &Path, found: &Neighbors<T>, query_ids: Option<&[u64]>) -> Result<()> {
    let query_ids = IdColumn::new("query_id", query_ids, found.rows(), path)?;
    let rows = (0..found.rows()).map(|query| found.row(query));
    write_results(path, rows, (found.ids(), found.distances()), &[found.rows(), found.k()], None, query_ids)
}

/// Writes the results of a radius, in the [`ResultFormat`] of the path.
pub fn write_ranges<T: Real>(path: impl AsRef<Path>, found: &Ranges<T>) -> Result<()> {
    write_ranges_with_ids(path.as_ref(), found, None)
}

/// [`write_ranges`], with each query's id in a last column `query_id`, or in an array `query_ids`.
pub fn write_ranges_with_ids<T: Real>(path: &Path, found: &Ranges<T>, query_ids: Option<&[u64]>) -> Result<()> {
    let query_ids = IdColumn::new("query_id", query_ids, found.rows(), path)?;
    let rows = (0..found.rows()).map(|query| found.row(query));
    write_results(path, rows, (found.ids(), found.distances()), &[found.ids().len()], Some(found.offsets()), query_ids)
}

/// Writes a fit's labels, and in an `.npz` its centroids too.
pub fn write_clusters(path: impl AsRef<Path>, centroids: &Matrix, labels: &[u32]) -> Result<()> {
    write_clusters_with_ids(path.as_ref(), centroids, labels, None)
}

/// [`write_clusters`], with each row's id in a last column `id`, or in an array `ids`.
pub fn write_clusters_with_ids(path: &Path, centroids: &Matrix, labels: &[u32], ids: Option<&[u64]>) -> Result<()> {
    let format = ResultFormat::of(path)?;
    let ids = IdColumn::new("id", ids, labels.len(), path)?;
    save(path, |out| match format {
        #[cfg(feature = "npz")]
        ResultFormat::Npz => super::npz_writer::write(out, |archive| {
            archive.add("centroids", &[centroids.rows(), centroids.dim()], centroids.to_f32_vec())?;
            archive.add("labels", &[labels.len()], labels.iter().map(|label| *label as i32))?;
            ids.map_or(Ok(()), |ids| ids.add_to(archive))
        }),
        ResultFormat::BigAnn => write_words(out, [labels.len() as u32, 1].iter().chain(labels).copied()),
        _ => {
            let lines = (0..).zip(labels).map(|(row, label)| ([row, (*label).into()], 0f32));
            write_table(out, format, &["row", "label"], ids, lines)
        }
    })
}

/// Writes rows as f32, to an `.npy` or an `.fbin`.
pub fn write_vectors(path: impl AsRef<Path>, rows: &Matrix) -> Result<()> {
    let path = path.as_ref();
    let shape = [rows.rows(), rows.dim()];
    let values = (0..rows.rows()).filter_map(|row| rows.row_f32(row)).flatten();
    check_vectors_name(path)?;
    save(path, |out| match Format::of(path) {
        Ok(Format::Npy) => write_npy(out, &shape, values),
        _ => write_words(out, shape.map(|len| len as u32).into_iter().chain(values.map(f32::to_bits))),
    })
}

/// Refuses a name that [`write_vectors`] would, so that this can be known before the work is done.
pub fn check_vectors_name(path: impl AsRef<Path>) -> Result<()> {
    match Format::of(path.as_ref()) {
        Ok(Format::Npy | Format::BigAnn((Kind::Float, 4))) => Ok(()),
        _ => Err(Flaw::from("f32 vectors are written as .npy or .fbin").of(path.as_ref())),
    }
}

pub(super) fn save(path: &Path, content: impl FnOnce(&mut Sink) -> io::Result<()>) -> Result<()> {
    replace_file(path, |out| content(out).map_err(io_error(path)))
}

fn write_results<T: Real>(
    path: &Path,
    rows: impl Iterator<Item = impl Iterator<Item = (u64, T)>>,
    (ids, distances): (&[u64], &[T]),
    shape: &[usize],
    offsets: Option<&[u64]>,
    query_ids: Option<IdColumn>,
) -> Result<()> {
    let format = ResultFormat::of(path)?;
    // As a signed number, the id that pads a row is -1.
    let signed = ids.iter().map(|id| *id as i64);
    let rounded = distances.iter().map(|distance| (*distance).into() as f32);
    save(path, |out| match format {
        #[cfg(feature = "npz")]
        ResultFormat::Npz => super::npz_writer::write(out, |archive| {
            archive.add("ids", shape, signed)?;
            archive.add("distances", shape, rounded)?;
            if let Some(offsets) = offsets {
                archive.add("offsets", &[offsets.len()], offsets.iter().map(|at| *at as i64))?;
            }
            query_ids.map_or(Ok(()), |ids| ids.add_to(archive))
        }),
        ResultFormat::BigAnn => {
            let sizes = offsets.map_or(Vec::from_iter(shape.iter().map(|len| *len as i64)), |ends| {
                let counts = ends.windows(2).map(|pair| (pair[1] - pair[0]) as i64);
                [ends.len() as i64 - 1, ids.len() as i64].into_iter().chain(counts).collect()
            });
            let integers = sizes.into_iter().chain(signed);
            if let Some(large) = integers.clone().find(|value| i32::try_from(*value).is_err()) {
                return Err(io::Error::other(format!(
                    "{large} does not fit in its 31 bits; write an .npz or a .parquet"
                )));
            }
            write_words(out, integers.map(|value| value as u32).chain(rounded.map(f32::to_bits)))
        }
        _ => {
            let lines = (0..).zip(rows).flat_map(|(query, row)| {
                (0..).zip(row).map(move |(rank, (id, distance))| ([query, rank, id as i64], distance))
            });
            write_table(out, format, &["query", "rank", "id", "distance"], query_ids, lines)
        }
    })
}

/// Writes each line's integers under the first N names, its float if there is a further name, and `ids` last. Numbers
/// need no quoting.
pub(super) fn write_table<const N: usize, T: Real>(
    out: &mut Sink,
    format: ResultFormat,
    names: &[&str],
    ids: Option<IdColumn>,
    mut lines: impl Iterator<Item = ([i64; N], T)>,
) -> io::Result<()> {
    #[cfg(feature = "parquet")]
    if format == ResultFormat::Parquet {
        let lines = lines.map(|(integers, float)| (integers, float.into() as f32));
        return super::parquet_table::write(out, names, ids, lines).map_err(io::Error::other);
    }
    let header = Vec::from_iter(names.iter().copied().chain(ids.map(|ids| ids.name)));
    writeln!(out, "{}", header.join(","))?;
    lines.try_for_each(|(integers, float)| {
        write!(out, "{}", integers.map(|value| value.to_string()).join(","))?;
        if names.len() > N {
            write!(out, ",{float:?}")?;
        }
        match ids {
            Some(ids) => writeln!(out, ",{}", ids.of(integers[0])),
            None => writeln!(out),
        }
    })
}

fn write_words(out: &mut Sink, mut words: impl Iterator<Item = u32>) -> io::Result<()> {
    words.try_for_each(|word| out.write_all(&word.to_le_bytes()))
}

pub(super) fn write_npy<T: npyz::AutoSerialize>(
    out: impl Write,
    shape: &[usize],
    values: impl IntoIterator<Item = T>,
) -> io::Result<()> {
    let shape: Vec<u64> = shape.iter().map(|len| *len as u64).collect();
    let mut array = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(out).begin_nd()?;
    array.extend(values)?;
    array.finish()
}
