//! Reading vectors and ids, from one file or from a folder of shards.

use std::path::Path;

use super::array::{Array, Kind, Table};
use super::container::{Container, Role};
use super::flaw::{Outcome, attempt};
use super::format::{Format, Opened, map};
use super::options::IdForm;
use super::row_tags::RowTags;
use super::shards::partition_value;
use super::{ReadOptions, headers};
use crate::base::{ElementType, Metric, Reporter, Result};
use crate::data::{Keys, Labels, MISSING, Matrix, Tags};

/// Rows, with their ids if [`ReadOptions::id_column`] named any, or if they are those of a Faiss index.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vectors {
    /// The rows.
    pub rows: Matrix,
    /// One for each.
    pub ids: Option<Vec<u64>>,
    /// One for each, from [`ReadOptions::key_column`], or the words of word vectors.
    pub keys: Option<Keys>,
    /// Those of each, from [`ReadOptions::label_column`].
    pub labels: Option<Labels>,
    /// The name of each dimension if the file is a table with a column for each, and else none.
    pub column_names: Vec<String>,
    /// The metric that the file names, as ann-benchmarks' HDF5 files do.
    pub metric: Option<Metric>,
}

impl Vectors {
    /// The ids, the keys and the labels, as `build_with` and `add_with` take them.
    pub fn tags(&self) -> Tags<'_> {
        Tags { ids: self.ids.as_deref(), keys: self.keys.as_ref(), labels: self.labels.as_ref() }
    }
}

/// A file's array, with what the file says about it.
pub(super) struct Content {
    pub array: Array,
    pub tags: RowTags,
    pub column_names: Vec<String>,
    /// The file's own name for its metric.
    pub distance: Option<String>,
}

impl From<Array> for Content {
    fn from(array: Array) -> Self {
        Self { array, tags: RowTags::default(), column_names: Vec::new(), distance: None }
    }
}

/// Ids in rows of equal length, such as the true neighbours of each query.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IdTable {
    /// Row after row. A file's -1 is [`MISSING`].
    pub ids: Vec<u64>,
    /// The length of a row.
    pub columns: usize,
}

impl ReadOptions {
    /// As [`super::read_vectors`].
    pub fn read_vectors(&self, path: impl AsRef<Path>) -> Result<Vectors> {
        self.scan_shards(path.as_ref(), usize::MAX, &Reporter::default())?.into_vectors(path.as_ref())
    }

    pub(super) fn read_shard(&self, path: &Path) -> Result<Vectors> {
        self.with_table(path, self.role(), |Content { array, tags, column_names, distance }| {
            let RowTags { ids, keys, labels } = tags;
            let metric = distance.and_then(|name| self.metric_named(&name, path));
            Ok(Vectors {
                rows: array.into_matrix(&path.display().to_string())?,
                ids,
                keys,
                labels,
                column_names,
                metric,
            })
        })
    }

    /// The metric that a file's `distance` stands for. Warns if it is not the one that will be used.
    fn metric_named(&self, distance: &str, path: &Path) -> Option<Metric> {
        let named = match distance {
            "euclidean" | "sqeuclidean" | "l2" => Some(Metric::L2),
            "angular" | "cosine" => Some(Metric::Cosine),
            "dot" | "ip" | "inner_product" | "normalized" => Some(Metric::InnerProduct),
            _ => None,
        };
        let subject = format!("{}: its `distance` attribute is `{}`", path.display(), distance.escape_debug());
        match (named, self.metric) {
            // Such files often hold one bit in each value, so the name alone does not pick the metric for packed bits.
            (None, Some(Metric::Hamming)) if distance == "hamming" => {}
            (None, _) if distance == "hamming" => {
                tracing::warn!("{subject}: use the metric `hamming` for packed bits, or `l2` for values of 0 and 1")
            }
            (None, _) => tracing::warn!("{subject}, which nearwarp has no metric for"),
            (Some(named), Some(used)) if named != used => {
                tracing::warn!("{subject}, which stands for the metric `{named}`, and `metric` is `{used}`")
            }
            _ => {}
        }
        named
    }

    /// The values and the dimension of a file of f64 or of text, with no rounding, for [`crate::Segments::from_f64`].
    /// Any other file, a folder or a pipe gives `None`.
    pub fn read_f64(&self, path: impl AsRef<Path>) -> Result<Option<(Vec<f64>, usize)>> {
        // A caller that gets `None` reads the path again, and a pipe can be read only once.
        if path.as_ref().metadata().is_ok_and(|found| !found.is_file()) {
            return Ok(None);
        }
        self.with_table(path.as_ref(), self.role(), |content| content.array.to_f64())
    }

    /// As [`super::read_ids`].
    pub fn read_ids(&self, path: impl AsRef<Path>) -> Result<IdTable> {
        self.with_table(path.as_ref(), Role::Truth, |content| content.array.to_ids())
    }

    /// Reads one list of ids or of offsets. A file with no known suffix is text, with one on each line or all on one.
    /// Among several columns or arrays, [`Self::id_column`] chooses. An array of booleans lists the places that are true.
    pub fn read_id_list(&self, path: impl AsRef<Path>) -> Result<Vec<u64>> {
        let read = Self { id_form: IdForm::Ids, ..self.clone() }.read_list(path.as_ref())?;
        Ok(read.ids.expect("a list of ids was asked for"))
    }

    /// As [`Self::read_id_list`], for keys. In text they are one on each line, and [`Self::header`] says if one names them.
    pub fn read_key_list(&self, path: impl AsRef<Path>) -> Result<Keys> {
        let read = Self { id_form: IdForm::Keys, ..self.clone() }.read_list(path.as_ref())?;
        Ok(read.keys.unwrap_or_else(|| read.ids.into_iter().flatten().collect()))
    }

    fn read_list(&self, path: &Path) -> Result<RowTags> {
        let file = map(path)?;
        let of_ids = |ids| RowTags { ids: Some(ids), ..RowTags::default() };
        let format = Format::of(path).ok().filter(|format| *format != Format::Faiss).unwrap_or(Format::Text);
        attempt(path, || match format.open(file, path)? {
            Opened::One(array) if array.table.number.0 == Kind::Flag && self.id_form == IdForm::Keys => {
                Err("it holds booleans, which can choose ids but not keys".into())
            }
            Opened::One(array) => id_list(&array).map(of_ids),
            Opened::Faiss(_) => unreachable!("such a name was taken for text"),
            Opened::Several(arrays) => RowTags::identifying(&*arrays, self.id_column.as_deref(), self.id_form),
            #[cfg(feature = "csv")]
            Opened::Text(text) if self.id_form == IdForm::Ids => text.id_list(self).map(of_ids),
            #[cfg(feature = "csv")]
            Opened::Text(text) => Ok(RowTags { keys: Some(text.key_list(self)?), ..RowTags::default() }),
        })
    }

    fn role(&self) -> Role {
        if self.queries { Role::Queries } else { Role::Base }
    }

    fn with_table<T>(&self, path: &Path, role: Role, then: impl FnOnce(Content) -> Outcome<T>) -> Result<T> {
        let file = map(path)?;
        attempt(path, || {
            let format = Format::of(path)?;
            let content = self.table(format.open(file, path)?, format, role, path)?;
            let has_columns = matches!(format, Format::Text | Format::TextOrWords) || !content.column_names.is_empty();
            if !has_columns && self.row_numbers == Some(true) && !self.lenient {
                tracing::warn!(
                    "{}: `row_numbers` is only for text, and for tables with a column for each dimension, so no column \
                     is passed over",
                    path.display()
                );
            }
            content.tags.check_len(content.array.table.rows)?;
            then(content)
        })
    }

    fn table(&self, opened: Opened, format: Format, role: Role, path: &Path) -> Outcome<Content> {
        let named = [&self.column, &self.id_column, &self.label_column].into_iter().flatten().next();
        let named = named.filter(|_| !self.lenient);
        match opened {
            Opened::One(array) => match named {
                Some(name) => Err(format!("it is one array with no names, so it has no column `{name}`").into()),
                None => Ok(array.into()),
            },
            Opened::Faiss(rows) => {
                if let Some(name) = named {
                    tracing::warn!("{}: a file of Faiss's has no columns, so `{name}` is ignored", path.display());
                }
                rows.warn_if_lossy(path);
                let table = Table::row_major((Kind::Float, size_of::<f32>()), rows.len(), rows.dim, 0);
                let tags = RowTags { ids: rows.ids, ..RowTags::default() };
                Ok(Content {
                    tags,
                    distance: Some(rows.metric.to_string()),
                    ..Array::of_words(rows.values, table).into()
                })
            }
            Opened::Several(arrays) => self.table_among(&*arrays, role, path),
            #[cfg(feature = "csv")]
            Opened::Text(text) => {
                let is_truth = matches!(role, Role::Truth);
                let words = if format == Format::TextOrWords && !is_truth { text.word_vectors(self)? } else { None };
                words.map_or_else(|| text.table(self, is_truth), Ok)
            }
        }
    }

    fn table_among(&self, arrays: &(dyn Container + 'static), role: Role, path: &Path) -> Outcome<Content> {
        if let Some(partition) = self.partition_label(arrays, path)? {
            let unlabelled = Self { label_column: None, ..self.clone() };
            let mut content = unlabelled.table_among(arrays, role, path)?;
            let labels = content.tags.labels.insert(Labels::default());
            (0..content.array.table.rows).for_each(|_| labels.push(partition.iter()));
            return Ok(content);
        }
        let tags = RowTags::of_arrays(arrays, self)?;
        let column_names = if matches!(role, Role::Truth) { Vec::new() } else { arrays.dimensions(self, path)? };
        if !column_names.is_empty() {
            return Ok(Content { array: arrays.side_by_side(&column_names)?, tags, column_names, distance: None });
        }
        let column = self.column.as_deref().filter(|name| !self.lenient || arrays.has(name).unwrap_or(true));
        let chosen = arrays.name_besides(column, role, self.label_column.as_deref())?;
        let array = arrays.array(&chosen)?;
        Ok(Content { array, tags, column_names: Vec::new(), distance: arrays.distance() })
    }

    /// The label of all a file's rows, if the column of labels is not in the file but in the name of a folder above it.
    fn partition_label(&self, arrays: &(dyn Container + 'static), path: &Path) -> Outcome<Option<Keys>> {
        let Some(name) = &self.label_column else { return Ok(None) };
        Ok(if arrays.has(name)? { None } else { partition_value(path, name) })
    }
}

pub(super) fn id_list(array: &Array) -> Outcome<Vec<u64>> {
    let IdTable { ids, columns } = array.to_ids()?;
    if columns > 1 && columns != ids.len() {
        return Err(format!("it has {columns} columns, and one list of integers is needed").into());
    }
    if array.table.number.0 == Kind::Flag {
        return Ok((0..).zip(ids).filter(|(_, flag)| *flag != 0).map(|(place, _)| place).collect());
    }
    if ids.contains(&MISSING) { Err("it holds -1, which is negative".into()) } else { Ok(ids) }
}

/// Reads a big-ann-benchmarks file whose elements have this type, whatever its name.
pub fn read_big_ann(path: impl AsRef<Path>, element: ElementType) -> Result<Matrix> {
    let bytes = map(path.as_ref())?;
    attempt(path.as_ref(), || {
        let table = headers::big_ann(&bytes, (Kind::Unsigned, element.size()), &[element.size()])?;
        Array { bytes, table }.into_matrix_of(element)
    })
}
