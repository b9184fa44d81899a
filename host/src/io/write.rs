//! Writing results and vectors. A failure leaves any old file as it was.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use npyz::WriterBuilder;

use super::array::Kind;
use super::flaw::Flaw;
use super::format::Format;
use super::table::{RowNames, Table, Values};
use super::{io_error, replace_file};
use crate::base::{Error, Result};
use crate::data::{KeyTable, Matrix, Neighbors, Ranges, Real};

pub(super) type Sink<'a> = BufWriter<&'a File>;

/// How results are written. Padding has the id -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ResultFormat {
    /// `.npz`: `ids` and `distances`, with `offsets` for a radius and `keys` if there are any; or `centroids` and `labels`.
    Npz,
    /// `.csv`: the columns `query`, `rank`, `id`, `distance` and any `key`; or `row` and `label`. A key that a spreadsheet
    /// would run as a formula, or that starts with an apostrophe, gets an apostrophe in front.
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

/// Where results go.
pub enum Destination<'a> {
    /// A file, in the [`ResultFormat`] of its name.
    File(&'a Path),
    /// A table for a person to read.
    #[cfg_attr(not(feature = "unstable"), allow(dead_code))]
    Printed(&'a mut dyn Write),
}

impl Destination<'_> {
    /// Writes a table, unless the format is one of arrays. `arrays` is then called with the format and the file.
    pub(super) fn write(
        self,
        table: Table,
        arrays: impl FnOnce(ResultFormat, &mut Sink) -> io::Result<()>,
    ) -> Result<()> {
        let path = match self {
            Self::File(path) => path,
            Self::Printed(out) => {
                return table.print(out).and_then(|()| out.flush()).map_err(io_error(Path::new("the output")));
            }
        };
        let format = ResultFormat::of(path)?;
        save(path, |out| match format {
            ResultFormat::Csv => table.write_csv(out),
            #[cfg(feature = "parquet")]
            ResultFormat::Parquet => super::parquet_table::write(out, table).map_err(io::Error::other),
            _ => arrays(format, out),
        })
    }

    /// Refuses names that are not one for each of `rows`, or that the format has no room for.
    fn check_names(&self, column: &str, names: Option<RowNames>, rows: usize) -> Result<()> {
        match (names, self) {
            (Some(names), _) if names.len() != rows => {
                Err(Error::invalid("ids", format!("there are {} for {rows} rows", names.len())))
            }
            (Some(_), Self::File(path)) if ResultFormat::of(path)? == ResultFormat::BigAnn => {
                Err(Flaw::from(format!("an .ibin has no place for `{column}`")).of(path))
            }
            _ => Ok(()),
        }
    }
}

/// Writes k results for each query, in the [`ResultFormat`] of the path.
pub fn write_neighbors<T: Real>(path: impl AsRef<Path>, found: &Neighbors<T>) -> Result<()> {
    write_named_neighbors(Destination::File(path.as_ref()), found, None)
}

/// [`write_neighbors`], with each query's name in a last column `query_id`, or in an array `query_ids`.
pub fn write_named_neighbors<T: Real>(to: Destination, found: &Neighbors<T>, names: Option<RowNames>) -> Result<()> {
    let (ids, distances, keys) = (found.ids(), found.distances(), found.key_table.as_ref());
    Results { ids, distances, keys, shape: &[found.rows(), found.k()], offsets: None }.write(to, names)
}

/// Writes the results of a radius, in the [`ResultFormat`] of the path.
pub fn write_ranges<T: Real>(path: impl AsRef<Path>, found: &Ranges<T>) -> Result<()> {
    write_named_ranges(Destination::File(path.as_ref()), found, None)
}

/// [`write_ranges`], with each query's name in a last column `query_id`, or in an array `query_ids`.
pub fn write_named_ranges<T: Real>(to: Destination, found: &Ranges<T>, names: Option<RowNames>) -> Result<()> {
    let (ids, distances, keys) = (found.ids(), found.distances(), found.key_table.as_ref());
    Results { ids, distances, keys, shape: &[ids.len()], offsets: Some(found.offsets()) }.write(to, names)
}

/// Writes a fit's labels, and in an `.npz` its centroids too.
pub fn write_clusters(path: impl AsRef<Path>, centroids: &Matrix, labels: &[u32]) -> Result<()> {
    write_named_clusters(Destination::File(path.as_ref()), centroids, labels, None)
}

/// [`write_clusters`], with each row's name in a last column `id`, or in an array `ids`.
pub fn write_named_clusters(
    to: Destination,
    centroids: &Matrix,
    labels: &[u32],
    names: Option<RowNames>,
) -> Result<()> {
    to.check_names("id", names, labels.len())?;
    let rows = || 0..labels.len() as u64;
    let mut columns =
        vec![("row", Values::integers(rows())), ("label", Values::integers(labels.iter().copied().map(u64::from)))];
    columns.extend(names.map(|names| ("id", names.of(rows()))));
    to.write(Table(columns), |format, out| match format {
        #[cfg(feature = "npz")]
        ResultFormat::Npz => super::npz_writer::write(out, |archive| {
            archive.add("centroids", &[centroids.rows(), centroids.dim()], centroids.to_f32_vec())?;
            archive.add("labels", &[labels.len()], labels.iter().map(|label| *label as i32))?;
            names.map_or(Ok(()), |names| archive.add_column("ids", &[labels.len()], names.of(rows())))
        }),
        _ => write_words(out, [labels.len() as u32, 1].iter().chain(labels).copied()),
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

fn save(path: &Path, content: impl FnOnce(&mut Sink) -> io::Result<()>) -> Result<()> {
    replace_file(path, |out| content(out).map_err(io_error(path)))
}

/// The results of a search for k neighbours, or with offsets, of a search by radius.
#[derive(Clone, Copy)]
struct Results<'a, T> {
    ids: &'a [u64],
    distances: &'a [T],
    keys: Option<&'a KeyTable>,
    shape: &'a [usize],
    offsets: Option<&'a [u64]>,
}

impl<'a, T: Real> Results<'a, T> {
    fn queries(self) -> u64 {
        self.offsets.map_or(self.shape[0], |offsets| offsets.len() - 1) as u64
    }

    /// How many results each query has.
    fn counts(self) -> impl Iterator<Item = u64> + Clone + 'a {
        let count =
            move |query| self.offsets.map_or_else(|| self.shape[1] as u64, |ends| ends[query + 1] - ends[query]);
        (0..self.queries() as usize).map(count)
    }

    fn ids(self) -> Values<'a> {
        Values::integers(self.ids.iter().copied())
    }

    fn distances(self) -> Values<'a> {
        let values = self.distances.iter().map(|distance| (*distance).into());
        match size_of::<T>() == size_of::<f64>() {
            true => Values::Doubles(Box::new(values)),
            false => Values::Floats(Box::new(values.map(|value: f64| value as f32))),
        }
    }

    fn keys(self) -> Option<Values<'a>> {
        self.keys.map(|keys| Values::Keys(Box::new(self.ids.iter().map(|id| keys.get(*id)))))
    }

    fn write(self, to: Destination, query_names: Option<RowNames>) -> Result<()> {
        to.check_names("query_id", query_names, self.queries() as usize)?;
        let queries = || (0..).zip(self.counts()).flat_map(|(query, count)| std::iter::repeat_n(query, count as usize));
        let mut columns = vec![
            ("query", Values::integers(queries())),
            ("rank", Values::integers(self.counts().flat_map(|count| 0..count))),
            ("id", self.ids()),
            ("distance", self.distances()),
        ];
        columns.extend(self.keys().map(|keys| ("key", keys)));
        columns.extend(query_names.map(|names| ("query_id", names.of(queries()))));
        to.write(Table(columns), |format, out| match format {
            #[cfg(feature = "npz")]
            ResultFormat::Npz => super::npz_writer::write(out, |archive| {
                archive.add_column("ids", self.shape, self.ids())?;
                archive.add_column("distances", self.shape, self.distances())?;
                if let Some(offsets) = self.offsets {
                    archive.add_column("offsets", &[offsets.len()], Values::integers(offsets.iter().copied()))?;
                }
                self.keys().map_or(Ok(()), |keys| archive.add_column("keys", self.shape, keys))?;
                let Some(names) = query_names else { return Ok(()) };
                archive.add_column("query_ids", &[names.len()], names.of(0..self.queries()))
            }),
            _ => self.write_big_ann(out),
        })
    }

    fn write_big_ann(self, out: &mut Sink) -> io::Result<()> {
        let sizes = match self.offsets {
            Some(_) => Vec::from_iter([self.queries(), self.ids.len() as u64].into_iter().chain(self.counts())),
            None => self.shape.iter().map(|len| *len as u64).collect(),
        };
        let integers = sizes.iter().chain(self.ids).map(|value| value.cast_signed());
        if let Some(large) = integers.clone().find(|value| i32::try_from(*value).is_err()) {
            return Err(io::Error::other(format!("{large} does not fit in its 31 bits; write an .npz or a .parquet")));
        }
        let distances = self.distances.iter().map(|distance| ((*distance).into() as f32).to_bits());
        write_words(out, integers.map(|value| value as u32).chain(distances))
    }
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
