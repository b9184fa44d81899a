//! The cells of text that name rows: their ids or their keys, and their labels.

use super::columns::{Columns, Sample};
use super::{Line, SAMPLE, Text, cell};
use crate::data::{Keys, Labels};
use crate::io::ReadOptions;
use crate::io::flaw::{Flaw, Outcome};
use crate::io::options::IdForm;
use crate::io::row_tags::RowTags;

/// What a list of keys is often headed with.
const KEY_HEADERS: [&str; 4] = ["id", "ids", "key", "keys"];

/// Gathers the names of a table's rows, line by line. Only the whole column tells whether it holds ids or keys.
pub(super) struct NameCells<'a> {
    text: &'a Text,
    sample: &'a Sample<'a>,
    columns: &'a Columns,
    form: IdForm,
    ids: Vec<u64>,
    /// Why the first cell that is no id is none.
    first_flaw: Option<Flaw>,
    keys: Keys,
    has_text: bool,
    labels: Labels,
}

impl<'a> NameCells<'a> {
    pub fn new(text: &'a Text, sample: &'a Sample, columns: &'a Columns, form: IdForm) -> Self {
        let (ids, keys, labels) = Default::default();
        Self { text, sample, columns, form, ids, first_flaw: None, keys, has_text: false, labels }
    }

    pub fn add(&mut self, line: &Line) -> Outcome<()> {
        if let Some(column) = self.columns.labels {
            self.labels.push(labels_in(line.cells.get(column).unwrap_or_default()));
        }
        let Some(column) = self.columns.ids else { return Ok(()) };
        let cell = line.cells.get(column).unwrap_or_default();
        if self.form == IdForm::Ids {
            return self.text.id(line, column, self.sample).map(|id| self.ids.push(id));
        }
        self.keys.push(self.text.key(line, column, self.sample)?);
        match cell::id(cell) {
            Some(id) => self.ids.push(id),
            // Saying which line a cell is on takes a pass over the text, so it is done only once.
            None if self.first_flaw.is_none() => self.first_flaw = self.text.id(line, column, self.sample).err(),
            None => {}
        }
        self.has_text |= !cell::is_data(cell) && !cell::stands_for_nothing(cell);
        Ok(())
    }

    pub fn finish(self) -> Outcome<RowTags> {
        let labels = self.columns.labels.map(|_| self.labels.with_names(Keys::in_one_form));
        let Some(column) = self.columns.ids else { return Ok(RowTags { labels, ..RowTags::default() }) };
        let name = self.sample.name(column);
        if self.form == IdForm::Keys || self.has_text {
            if self.form == IdForm::Either && 2 * self.ids.len() > self.keys.len() {
                self.text
                    .warn(format_args!("column {name} has mostly integers, and is read as text since some are not"));
            }
            return Ok(RowTags { ids: None, keys: Some(self.keys.in_one_form()), labels });
        }
        match self.first_flaw {
            Some(Flaw::Wrong(problem)) => Err(Flaw::unclear(problem, [("key_column", &name)])),
            Some(other) => Err(other),
            None => Ok(RowTags { ids: Some(self.ids), keys: None, labels }),
        }
    }
}

/// A cell has no label, or one, or a list as Python, NumPy or JSON writes it.
fn labels_in(cell: &str) -> Vec<String> {
    let Some(mut rest) = cell.strip_prefix('[').and_then(|list| list.strip_suffix(']')) else {
        return Vec::from_iter((!cell.is_empty()).then(|| cell.into()));
    };
    let mut labels = Vec::new();
    loop {
        rest = rest.trim_start_matches(|letter: char| letter == ',' || letter.is_whitespace());
        let mut letters = rest.chars();
        let mut label = String::new();
        match letters.next() {
            None => return labels,
            Some(quote @ ('"' | '\'')) => {
                while let Some(letter) = letters.next().filter(|letter| *letter != quote) {
                    label.extend(if letter == '\\' { letters.next() } else { Some(letter) });
                }
                rest = letters.as_str();
            }
            Some(_) => {
                // NumPy puts only spaces between integers.
                let is_number = |word: &str| cell::plain_integer(word).is_some();
                let (part, _) = rest.split_once(',').unwrap_or((rest, ""));
                let first_word =
                    part.split_whitespace().next().filter(|_| part.split_whitespace().take(2).all(is_number));
                label += first_word.unwrap_or(part.trim_end());
                rest = &rest[label.len()..];
            }
        }
        labels.push(label);
    }
}

impl Text {
    fn key<'a>(&self, line: &'a Line, column: usize, sample: &Sample) -> Outcome<&'a str> {
        let refuse = || format!("line {}, column {}: it is empty", self.number_of(line), sample.name(column)).into();
        line.cells.get(column).filter(|cell| !cell.is_empty()).ok_or_else(refuse)
    }

    /// One key on each line, or one column of a table whose first line names its columns.
    pub fn key_list(&self, options: &ReadOptions) -> Outcome<Keys> {
        let mut lines = self.all_lines();
        let first = Vec::from_iter(lines.by_ref().take(SAMPLE));
        let Some(top) = first.first() else { return Ok(Keys::default()) };
        let is_named = |name: &String| top.cells.iter().any(|cell| cell == name);
        let is_usual = top.cells.iter().any(|cell| KEY_HEADERS.contains(&&*cell.to_lowercase()));
        let has_header = match options.header.filter(|_| !options.lenient) {
            Some(given) => given,
            None => options.id_column.as_ref().map_or(is_usual, is_named),
        };
        let sample = Sample { header: has_header.then_some(top), rows: &first[usize::from(has_header)..] };
        let is_list = first.iter().all(|line| line.cells.len() == 1);
        let named = options.id_column.as_deref().map(|name| sample.find(name, options.lenient && is_list));
        let Some(column) = named.transpose()?.flatten().or(is_list.then_some(0)) else {
            return Err(Flaw::unclear("it has several columns, and one of keys is needed", [("id_column", "NAME")]));
        };
        let mut keys = Keys::default();
        for line in sample.rows.iter().cloned().chain(lines) {
            if is_list && line.cells.len() > 1 {
                return Err(self.wrong_count(&line, line.cells.len(), top, 1));
            }
            keys.push(self.key(&line, column, &sample)?);
        }
        Ok(keys.in_one_form())
    }
}
