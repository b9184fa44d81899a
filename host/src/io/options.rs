//! What a reader is told where a file leaves a choice.

use crate::base::Metric;

/// Settings for reading a file, and the calls that read with them.
///
/// Where a file can be read in more than one way and no setting says which, the error is [`crate::Error::UnclearFile`].
///
/// ```
/// # #[cfg(feature = "csv")] {
/// use nearwarp::io::ReadOptions;
///
/// # let folder = tempfile::tempdir()?;
/// let path = folder.path().join("points.csv");
/// std::fs::write(&path, "key;x;y\n7;0,5;1\n9;2;3\n")?;
/// let read = ReadOptions::new().id_column("key").decimal_comma(true).read_vectors(&path)?;
/// assert_eq!((read.ids, read.rows.to_f32_vec()), (Some(vec![7, 9]), vec![0.5, 1.0, 2.0, 3.0]));
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadOptions {
    pub(super) column: Option<String>,
    pub(super) id_column: Option<String>,
    pub(super) id_form: IdForm,
    pub(super) label_column: Option<String>,
    pub(super) header: Option<bool>,
    pub(super) row_numbers: Option<bool>,
    pub(super) decimal_comma: bool,
    pub(super) queries: bool,
    pub(super) lenient: bool,
    pub(super) numeric_order: Option<bool>,
    pub(super) metric: Option<Metric>,
    pub(super) column_order: Vec<String>,
    pub(super) zero_is_header: Option<bool>,
}

/// What the column of ids holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum IdForm {
    #[default]
    Ids,
    /// Keys if it has text, and else ids.
    #[cfg_attr(not(feature = "unstable"), allow(dead_code))]
    Either,
    Keys,
}

impl ReadOptions {
    /// Everything automatic.
    pub fn new() -> Self {
        Self::default()
    }

    /// The column, array, tensor or dataset that holds the vectors. For a table it may be several names with commas
    /// between them, and for text also positions from 0.
    pub fn column(mut self, name: impl Into<String>) -> Self {
        self.column = Some(name.into());
        self
    }

    /// The one that holds an integer id for each row. For text it may be a position from 0.
    pub fn id_column(mut self, name: impl Into<String>) -> Self {
        self.id_column = Some(name.into());
        self
    }

    /// The one that holds a key for each row, in place of an id. Keys in text are integers if all of them are plainly
    /// that, and the spaces around them are dropped.
    pub fn key_column(self, name: impl Into<String>) -> Self {
        Self { id_form: IdForm::Keys, ..self.id_column(name) }
    }

    /// The one that holds each row's labels: none, one or a list. In text a list is written as `[a, b]`, in which each
    /// label may be in quotes.
    pub fn label_column(mut self, name: impl Into<String>) -> Self {
        self.label_column = Some(name.into());
        self
    }

    /// Has the column of ids give keys: always, or else only if it has text.
    #[cfg(feature = "unstable")]
    pub fn ids_are_keys(mut self, always: bool) -> Self {
        self.id_form = if always { IdForm::Keys } else { IdForm::Either };
        self
    }

    /// Whether the first line of text is a header. It is needed if that line has numbers that may be names.
    pub fn header(mut self, has_one: bool) -> Self {
        self.header = Some(has_one);
        self
    }

    /// Whether a table has a column that numbers or labels its rows, which is then passed over.
    pub fn row_numbers(mut self, has_them: bool) -> Self {
        self.row_numbers = Some(has_them);
        self
    }

    /// Whether text writes a half as `0,5`.
    pub fn decimal_comma(mut self, has_them: bool) -> Self {
        self.decimal_comma = has_them;
        self
    }

    /// Of several arrays, takes the one called `test` or `queries`, and not `train` or `base`.
    pub fn queries(mut self, wanted: bool) -> Self {
        self.queries = wanted;
        self
    }

    /// Whether a folder's shards go by the numbers in their names, so that `x_2` comes before `x_10`. Unless this is
    /// set, they go by name, with a warning if the two orders differ.
    pub fn numeric_order(mut self, by_number: bool) -> Self {
        self.numeric_order = Some(by_number);
        self
    }

    /// The metric that the rows will be used with. There is a warning if the file names another.
    pub fn metric(mut self, metric: Metric) -> Self {
        self.metric = Some(metric);
        self
    }

    /// The [`column_names`](super::Vectors::column_names) of another table. A table that has the same names in
    /// another order is read in this one, unless [`Self::column`] chooses its columns.
    pub fn column_order(mut self, names: impl Into<Vec<String>>) -> Self {
        self.column_order = names.into();
        self
    }

    /// Whether a list of ids whose first line is `0` has that as its header. Unlike [`Self::header`], this says nothing
    /// about any other file.
    #[cfg(feature = "unstable")]
    pub fn zero_is_header(mut self, is_header: bool) -> Self {
        self.zero_is_header = Some(is_header);
        self
    }

    /// Applies each setting only where the file leaves that choice, as suits settings that were given for another file.
    #[cfg(feature = "unstable")]
    pub fn lenient(mut self, lenient: bool) -> Self {
        self.lenient = lenient;
        self
    }
}
