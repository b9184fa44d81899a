//! The flags for reading files, and naming a file in an error.

use std::mem::discriminant;
use std::path::Path;

use clap::Args;
use nearwarp::io::{ReadOptions, Shards, Vectors};
use nearwarp::{Error, Index, Key, Keys, Labels, Metric};

use crate::{Setters, progress};

/// They are about a command's first file of vectors. Its other files take them only where those leave the same choice.
#[derive(Args)]
#[command(next_help_heading = "For reading files")]
pub struct Reading {
    /// The column or array that holds the vectors. For a table, also several, as in x,y,z
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// The column or array that holds the ids: in the file of ids if there is one, and else beside the vectors. If it
    /// has text, it holds keys
    #[arg(long, value_name = "NAME", group = "naming_column")]
    id_column: Option<String>,
    /// As --id-column, for a column that holds keys even if they are all integers
    #[arg(long, value_name = "NAME", group = "naming_column")]
    key_column: Option<String>,
    /// The column or array that holds each row's labels, or for a search, each query's
    #[arg(long, value_name = "NAME")]
    label_column: Option<String>,
    /// Whether the first line of text is a header
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    header: Option<bool>,
    /// Whether a table has a column that numbers or labels its rows, to pass over
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    row_numbers: Option<bool>,
    /// Text writes a half as 0,5
    #[arg(long)]
    decimal_comma: bool,
    /// Whether a first line of 0 in a file of ids is a header, as pandas writes it above a series with no name
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    id_header: Option<bool>,
    /// Whether a folder's shards go by the numbers in their names, so that x_2 comes before x_10
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    numeric_order: Option<bool>,
    /// Whether the rows are for an index that has keys, so that what looks like an id is one of those.
    #[arg(skip)]
    pub is_for_keys: bool,
}

#[derive(Args)]
pub struct MetricArgument {
    /// l2 (squared), ip, cosine, or hamming for packed bits [default: the one that an HDF5 file names, and else l2]
    #[arg(long)]
    metric: Option<Metric>,
}

impl MetricArgument {
    /// Has the reader warn if the file names another metric than the flag.
    pub fn checking(&self, options: ReadOptions) -> ReadOptions {
        options.with(self.metric, ReadOptions::metric)
    }

    /// The flag's metric, or else the one that a file names.
    pub fn or(&self, named: Option<Metric>) -> Metric {
        self.metric.or(named).unwrap_or_default()
    }
}

impl Reading {
    pub fn layout(&self) -> ReadOptions {
        ReadOptions::new()
            .with(self.header, ReadOptions::header)
            .with(self.row_numbers, ReadOptions::row_numbers)
            .with(self.numeric_order, ReadOptions::numeric_order)
            .with(self.id_header, ReadOptions::zero_is_header)
            .decimal_comma(self.decimal_comma)
    }

    pub fn without_ids(&self) -> ReadOptions {
        let labelled = self.layout().with(self.label_column.as_ref(), ReadOptions::label_column);
        labelled.with(self.column.as_ref(), ReadOptions::column)
    }

    pub fn first(&self) -> ReadOptions {
        let name = self.id_column.as_ref().or(self.key_column.as_ref());
        self.without_ids().with(name, ReadOptions::id_column).ids_are_keys(self.reads_keys())
    }

    fn reads_keys(&self) -> bool {
        self.key_column.is_some() || self.is_for_keys
    }

    pub fn other(&self) -> ReadOptions {
        self.first().lenient(true)
    }

    /// A file's list of ids, or if the index has keys, of those.
    pub fn listed(&self, path: &Path, is_first: bool, index: &Index) -> nearwarp::Result<Listed> {
        let options = self.first().lenient(!is_first);
        if !index.has_keys() {
            return options.read_id_list(path).map(Listed::Ids);
        }
        Ok(Listed::Keys(keys_like(options.read_key_list(path)?, index)))
    }

    /// With the ids of a file of their own, if there is one. `adjust` adds settings for the vectors.
    pub fn rows(
        &self,
        path: &Path,
        ids: Option<&Path>,
        adjust: impl FnOnce(ReadOptions) -> ReadOptions,
    ) -> nearwarp::Result<Vectors> {
        let mut vectors = adjust(self.beside(ids)).read_vectors(path)?;
        self.read_own(ids, &mut vectors.ids, &mut vectors.keys)?;
        Ok(vectors)
    }

    /// As [`Self::rows`], without holding them all.
    pub fn shards(
        &self,
        path: &Path,
        ids: Option<&Path>,
        adjust: impl FnOnce(ReadOptions) -> ReadOptions,
    ) -> nearwarp::Result<Shards> {
        let mut shards = adjust(self.beside(ids)).open_shards(path, progress::bar("reading"))?;
        self.read_own(ids, &mut shards.ids, &mut shards.keys)?;
        Ok(shards)
    }

    /// The settings for vectors whose ids may have a file of their own.
    fn beside(&self, ids: Option<&Path>) -> ReadOptions {
        if ids.is_some() { self.without_ids() } else { self.first() }
    }

    /// Reads a file of ids, or of keys.
    fn read_own(
        &self,
        file: Option<&Path>,
        ids: &mut Option<Vec<u64>>,
        keys: &mut Option<Keys>,
    ) -> nearwarp::Result<()> {
        let Some(file) = file else { return Ok(()) };
        // A header that is taken for an id makes one id too many, which is an error, so no warning is needed here.
        let options = self.other().zero_is_header(self.id_header.unwrap_or(false));
        match self.reads_keys() {
            true => *keys = Some(options.read_key_list(file)?),
            false => *ids = Some(options.read_id_list(file)?),
        }
        Ok(())
    }
}

/// The rows that a file names.
pub enum Listed {
    Ids(Vec<u64>),
    Keys(Keys),
}

/// Keys from a file, in the form of the index's own.
pub fn keys_like(keys: Keys, index: &Index) -> Keys {
    only_form_of(&index.keys().unwrap_or_default()).map(|own| keys.like(&own)).unwrap_or(keys)
}

/// Labels from a file or from a flag, in the form of the index's own.
pub fn labels_like(labels: Labels, index: &Index) -> Labels {
    // Most searches have none, and listing the index's own takes a sort of them all.
    if labels.is_empty() {
        return labels;
    }
    only_form_of(&index.labels()).map(|own| labels.like(&own)).unwrap_or(labels)
}

/// One of the keys, if all of them are text or all are integers.
fn only_form_of(keys: &Keys) -> Option<Key<'_>> {
    keys.get(0).filter(|first| keys.iter().all(|key| discriminant(&key) == discriminant(first)))
}

/// For queries that are not laid out like the base.
#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "For reading queries that differ from the base")]
pub struct QueryReading {
    /// As --column
    #[arg(long, value_name = "NAME")]
    query_column: Option<String>,
    /// As --header
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    query_header: Option<bool>,
    /// As --row-numbers
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    query_row_numbers: Option<bool>,
    /// As --decimal-comma
    #[arg(long)]
    query_decimal_comma: bool,
}

impl QueryReading {
    /// The base's --id-column also holds for queries with flags of their own if `wants_ids`.
    pub fn options(&self, of_base: &Reading, wants_ids: bool) -> ReadOptions {
        let own = Reading {
            column: self.query_column.clone(),
            id_column: of_base.id_column.clone().filter(|_| wants_ids),
            key_column: of_base.key_column.clone().filter(|_| wants_ids),
            label_column: None,
            is_for_keys: false,
            id_header: None,
            numeric_order: of_base.numeric_order,
            header: self.query_header,
            row_numbers: self.query_row_numbers,
            decimal_comma: self.query_decimal_comma,
        };
        if *self == Self::default() { of_base.other() } else { own.first() }.queries(true)
    }

    /// Has an error name these flags.
    pub fn blame(mut error: Error) -> Error {
        if let Error::UnclearFile { remedies, .. } = &mut error {
            let own = ["query_column", "query_header", "query_row_numbers", "query_decimal_comma"];
            let renamed = |(setting, value): (&str, _)| {
                Some((own.into_iter().find(|own| own.strip_prefix("query_") == Some(setting))?, value))
            };
            *remedies = remedies.drain(..).filter_map(renamed).collect();
        }
        error
    }
}

/// The error, after the name of any file that it is about.
pub fn naming(file: Option<&Path>, error: Error) -> anyhow::Error {
    match file {
        Some(file) => anyhow::anyhow!("{}: {error}", file.display()),
        None => error.into(),
    }
}

/// The message, with flags in place of the library's settings.
pub fn with_flags(error: &anyhow::Error) -> String {
    let Some(Error::UnclearFile { path, problem, remedies, .. }) = error.downcast_ref() else {
        return format!("{error:#}");
    };
    let flag = |(setting, value): &(&str, String)| match (setting.replace('_', "-"), value.as_str()) {
        (flag, "true") => format!("--{flag}"),
        (flag, "false") => format!("--{flag}=false"),
        (flag, value) => format!("--{flag} {value}"),
    };
    format!("{}: {problem}; give {}", path.display(), Vec::from_iter(remedies.iter().map(flag)).join(", or "))
}
