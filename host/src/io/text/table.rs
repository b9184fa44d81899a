//! Text as rows of numbers.

use super::columns::Sample;
use super::names::NameCells;
use super::{Line, SAMPLE, Text, cell, header};
use crate::base::{MAX_DIM, at_most};
use crate::io::ReadOptions;
use crate::io::array::{Array, Kind, Table};
use crate::io::dimensions::match_order;
use crate::io::flaw::{Flaw, Outcome};
use crate::io::options::IdForm;
use crate::io::read::Content;

impl Text {
    /// The rows as f64 or as `integers`, and what names them.
    pub fn table(&self, options: &ReadOptions, integers: bool) -> Outcome<Content> {
        let has_points = || self.content.as_bytes().windows(2).any(|pair| pair[0] == b'.' && pair[1].is_ascii_digit());
        let options = &options.clone().decimal_comma(options.decimal_comma && !(options.lenient && has_points()));
        let mut lines = self.lines(options.decimal_comma);
        let mut first = Vec::from_iter(lines.next());
        at_most("the number of columns", first.first().map_or(0, |line| line.cells.len()), 2 * MAX_DIM)?;
        first.extend(lines.by_ref().take(SAMPLE));
        let (start, header) = header::find(&first, options)?;
        let sample = Sample { header, rows: &first[start..] };
        let first_row = sample.rows.first().ok_or("it has no rows of numbers")?;
        self.check_notation(&sample, options)?;
        let mut columns = sample.columns(options)?;
        if columns.width.is_some() {
            match_order(sample.names_of(&columns.values), &mut columns.values, &options.column_order, &self.path);
        }
        if let Some(header) = header.filter(|header| columns.width.is_some_and(|width| width != header.cells.len())) {
            return Err(self.wrong_count(first_row, first_row.cells.len(), header, header.cells.len()));
        }
        let mut words = Vec::<u64>::new();
        let mut names = NameCells::new(self, &sample, &columns, options.id_form);
        let mut dim = None;
        for line in sample.rows.iter().cloned().chain(lines) {
            if let Some(width) = columns.width.filter(|width| *width != columns.width_of(&line)) {
                return Err(self.wrong_count(&line, line.cells.len(), first_row, width));
            }
            let before = words.len();
            for column in &columns.values {
                let whole = line.cells.get(*column).unwrap_or_default();
                let mut push = |text: &str, decimal_comma| {
                    let word = match integers {
                        true => cell::integer(text).map(|value| value as u64),
                        false => cell::number(text, decimal_comma).filter(|value| value.is_finite()).map(f64::to_bits),
                    };
                    let wanted = if integers { "an integer" } else { "a finite number" };
                    word.map(|word| words.push(word))
                        .ok_or_else(|| self.bad_cell(&line, &sample.name(*column), text, wanted))
                };
                match cell::list(whole) {
                    Some(mut parts) => parts.try_for_each(|part| push(part, false)),
                    None => push(whole, options.decimal_comma),
                }?;
            }
            let count = words.len() - before;
            let dim = *dim.get_or_insert(words.len());
            at_most("the dimension", count, MAX_DIM)?;
            if count != dim {
                return Err(self.wrong_count(&line, count, first_row, dim));
            }
            names.add(&line)?;
        }
        let dim = dim.filter(|dim| *dim > 0).ok_or("its vectors have no dimensions")?;
        let kind = if integers { Kind::Signed } else { Kind::Float };
        let table = Table::row_major((kind, 8), words.len() / dim, dim, 0);
        let column_names =
            Some(sample.names_of(&columns.values)).filter(|names| names.len() == dim).unwrap_or_default();
        Ok(Content { array: Array::of_words(words, table), tags: names.finish()?, column_names, distance: None })
    }

    fn check_notation(&self, sample: &Sample, options: &ReadOptions) -> Outcome<()> {
        // A key or a label may be any text.
        let keys = options.id_column.as_ref().filter(|_| options.id_form == IdForm::Keys);
        let texts = [keys, options.label_column.as_ref()].map(|name| sample.find(name?, options.lenient).ok()?);
        let needs_comma = |text: &&str| cell::number(text, false).is_none() && cell::number(text, true).is_some();
        let found = sample.rows.iter().find_map(|line| {
            let numbers = line.cells.iter().enumerate().filter(|(column, _)| !texts.contains(&Some(*column)));
            numbers.map(|(_, text)| text).find(needs_comma).map(|text| (line, text))
        });
        match found.filter(|_| !options.decimal_comma && options.column.is_none()) {
            Some((line, text)) => Err(self.bad_cell(line, "", text, "")),
            None => Ok(()),
        }
    }

    pub(super) fn id(&self, line: &Line, column: usize, sample: &Sample) -> Outcome<u64> {
        let text = line.cells.get(column).unwrap_or_default();
        cell::id(text).ok_or_else(|| {
            let line = self.number_of(line);
            let name = sample.name(column);
            let text = cell::shown(text);
            format!("line {line}, column {name}: {text} is negative, or not an integer with all its digits").into()
        })
    }

    fn bad_cell(&self, line: &Line, column: &str, text: &str, wanted: &str) -> Flaw {
        let line = self.number_of(line);
        let shown = cell::shown(text);
        if text.contains(',') && cell::number(text, true).is_some() {
            let problem =
                format!("line {line} has {shown}, whose comma may be a decimal one or may separate thousands");
            return Flaw::unclear(problem, [("decimal_comma", "true")]);
        }
        let problem = format!("line {line}, column {column}: {shown} is not {wanted}");
        if cell::is_word(text) { Flaw::unclear(problem, [("column", "NAME,NAME,..")]) } else { problem.into() }
    }

    pub(super) fn wrong_count(&self, line: &Line, count: usize, other: &Line, others: usize) -> Flaw {
        let line = self.number_of(line);
        let other = self.number_of(other);
        format!(
            "line {line} has {count} values, and line {other} has {others}: one is missing, \
             or a decimal comma or a separator of thousands was not quoted"
        )
        .into()
    }
}
