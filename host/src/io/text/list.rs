//! Text as one list of integers.

use super::columns::Sample;
use super::{Line, SAMPLE, Text, cell, header};
use crate::io::ReadOptions;
use crate::io::flaw::{Flaw, Outcome};

impl Text {
    /// One on each line, all on one line, or one column of a table.
    pub fn id_list(&self, options: &ReadOptions) -> Outcome<Vec<u64>> {
        if let Some(parts) = cell::list(self.content.trim()) {
            let line = Line { cells: parts.collect(), width: 0, end: 0 };
            return self.along(&line);
        }
        let mut lines = self.lines(false);
        let first = Vec::from_iter(lines.by_ref().take(SAMPLE));
        // A list that starts with 0 is far likelier than one whose header is 0.
        let is_list = first.iter().all(|line| line.cells.len() == 1);
        let starts_list = first.first().is_some_and(|line| line.cells.len() == 1 && cell::is_data(&line.cells[0]));
        let starts_with_zero = starts_list && &first[0].cells[0] == "0";
        let header = options.header.filter(|_| !options.lenient);
        if starts_with_zero && header.or(options.zero_is_header).is_none() {
            let flag = if options.lenient { "--id-header" } else { "--header" };
            self.warn(format_args!(
                "its first line, 0, is read as an id, but pandas also writes that above a series with no name; \
                 set `header` to say which it is ({flag} or {flag}=false)"
            ));
        }
        let told = match header {
            None if starts_with_zero && options.zero_is_header == Some(true) => ReadOptions::new().header(true),
            None if is_list || starts_list => ReadOptions { header: Some(false), lenient: true, ..ReadOptions::new() },
            _ => options.clone(),
        };
        let (start, header) = header::find(&first, &told)?;
        let sample = Sample { header, rows: &first[start..] };
        let named = options
            .id_column
            .as_deref()
            .map(|name| sample.find(name, options.lenient && is_list))
            .transpose()?
            .flatten();
        let column = match (named, sample.rows, sample.width()) {
            (_, [], _) => return Ok(Vec::new()),
            (Some(column), ..) => column,
            (None, _, 1) => 0,
            (None, [only], _) if header.is_none_or(|header| header.cells.len() == 1) => return self.along(only),
            (None, _, 2) if options.row_numbers == Some(true) => 1,
            (None, _, width) => {
                let line = self.number_of(&sample.rows[0]);
                let problem = format!(
                    "line {line} has {width} values, and one is needed: \
                     it may have a column of row numbers, or separators of thousands"
                );
                return Err(Flaw::unclear(problem, [("id_column", &(width - 1).to_string())]));
            }
        };
        let id = |line: Line| match line.cells.len() {
            count if named.is_none() && count != sample.width() => {
                Err(self.wrong_count(&line, count, &sample.rows[0], sample.width()))
            }
            _ => self.id(&line, column, &sample),
        };
        sample.rows.iter().cloned().chain(lines).map(id).collect()
    }

    fn along(&self, line: &Line) -> Outcome<Vec<u64>> {
        let is_group = |text: &&str| text.len() == 3 && text.starts_with('0') && cell::plain_integer(text).is_some();
        if let Some(group) = line.cells.iter().skip(1).find(is_group) {
            return Err(format!("`{group}` seems to follow a separator of thousands; remove those").into());
        }
        (0..line.cells.len()).map(|column| self.id(line, column, &Sample { header: None, rows: &[] })).collect()
    }
}
