//! Telling which of a table's columns hold its vectors, and which its ids.

use std::collections::HashSet;

use super::{Line, cell};
use crate::io::ReadOptions;
use crate::io::dimensions::{is_name_of_ids, may_number_rows};
use crate::io::flaw::{Flaw, Outcome};

/// The first lines of a table.
pub(super) struct Sample<'a> {
    pub header: Option<&'a Line>,
    pub rows: &'a [Line],
}

pub(super) struct Columns {
    /// Those of a vector's numbers, or the one of its list.
    pub values: Vec<usize>,
    pub ids: Option<usize>,
    pub labels: Option<usize>,
    /// How many cells each row must have, if every column is used.
    pub width: Option<usize>,
}

impl Columns {
    /// The number of a line's cells. Of the empty ones at its end, only that of its labels counts.
    pub fn width_of(&self, line: &Line) -> usize {
        line.width.min(line.cells.len() + usize::from(self.labels == Some(line.cells.len())))
    }
}

impl Sample<'_> {
    pub fn width(&self) -> usize {
        self.rows.first().or(self.header).map_or(0, |line| line.cells.len())
    }

    pub fn name(&self, column: usize) -> String {
        let name = self.header.and_then(|header| header.cells.get(column)).filter(|name| !name.is_empty());
        name.map_or_else(|| column.to_string(), |name| name.chars().take(40).flat_map(char::escape_debug).collect())
    }

    /// By its name, or else by its position. A lenient search goes by name alone, and may find none.
    pub fn find(&self, name: &str, lenient: bool) -> Outcome<Option<usize>> {
        let named = self.header.and_then(|header| header.cells.iter().position(|own| own == name));
        let placed = || name.parse().ok().filter(|column| *column < self.width());
        if lenient {
            return Ok(named.filter(|_| placed().is_none()).or_else(|| placed().filter(|at| self.labels_rows(*at))));
        }
        // Names that are numbers would make a position unclear, so the position comes first.
        placed().or(named).map(Some).ok_or_else(|| {
            let names = Vec::from_iter((0..self.width().min(12)).map(|column| self.name(column))).join(", ");
            format!("it has no column `{name}`; its {} columns start {names}", self.width()).into()
        })
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |line| line.cells.get(column).unwrap_or_default())
    }

    /// Whether it looks like row numbers, ids or names, and not like a dimension.
    pub fn labels_rows(&self, column: usize) -> bool {
        let name = self.header.and_then(|header| header.cells.get(column));
        if self.width() > 1 && name.is_some_and(is_name_of_ids) {
            return true;
        }
        if column > 0 || self.width() < 2 || self.rows.is_empty() {
            return false;
        }
        let Some(numbers) = self.cells(0).map(cell::plain_integer).collect::<Option<Vec<_>>>() else {
            // `savetxt` writes row numbers as floats.
            let counted = self.cells(0).map(cell::integer).collect::<Option<Vec<_>>>();
            let counts = counted.is_some_and(|all| all.len() > 2 && (0..=1).contains(&all[0]) && cell::counts_up(&all));
            return counts || self.cells(0).all(cell::is_word);
        };
        let are_distinct = numbers.iter().collect::<HashSet<_>>().len() == numbers.len();
        let others = self.rows.iter().flat_map(|line| line.cells.iter().skip(1));
        match numbers.len() {
            1 => false,
            2 => numbers[0] <= 1 && cell::counts_up(&numbers),
            _ => cell::counts_up(&numbers) || are_distinct && cell::mostly_fractions(others),
        }
    }

    /// The header's names for some columns, or none if it lacks any.
    pub fn names_of(&self, columns: &[usize]) -> Vec<String> {
        let name = |column: &usize| Some(self.header?.cells.get(*column)?.to_owned());
        columns.iter().map(name).collect::<Option<_>>().unwrap_or_default()
    }

    pub fn columns(&self, options: &ReadOptions) -> Outcome<Columns> {
        let find = |name: &str| self.find(name, options.lenient);
        let ids = options.id_column.as_deref().map(find).transpose()?.flatten();
        let labels = options.label_column.as_deref().map(find).transpose()?.flatten();
        let others = || (0..self.width()).filter(|column| ![ids, labels].contains(&Some(*column)));
        if let Some(names) = &options.column {
            let whole = self.find(names, true)?.map(|only| vec![only]);
            let each = || names.split(',').map(|name| find(name.trim())).collect::<Outcome<Option<Vec<_>>>>();
            if let Some(values) = if whole.is_some() { whole } else { each()? } {
                return Ok(Columns { values, ids, labels, width: None });
            }
        }
        let lists_opening_with = |bracket: char| {
            let is_list = |first: &str| first.starts_with(bracket) && cell::list(first).is_some();
            Vec::from_iter(others().filter(|column| self.cells(*column).next().is_some_and(is_list)))
        };
        // Postgres writes a vector in square brackets, and any other array in braces.
        let lists = Some(lists_opening_with('[')).filter(|lists| !lists.is_empty());
        match lists.unwrap_or_else(|| lists_opening_with('{'))[..] {
            [] => {}
            [only] => return Ok(Columns { values: vec![only], ids, labels, width: None }),
            [a, b, ..] => {
                let problem = format!("both column {} and column {} hold lists", self.name(a), self.name(b));
                return Err(Flaw::unclear(problem, [("column", "NAME")]));
            }
        }
        let mut values = Vec::from_iter(others());
        let numbering = Vec::from_iter(values.iter().copied().filter(|column| self.labels_rows(*column)));
        match (options.row_numbers, numbering.first()) {
            (Some(true), None) if !options.lenient => values.retain(|column| *column > 0),
            (Some(true), _) => values.retain(|column| !numbering.contains(column)),
            (Some(false), _) | (None, None) => {}
            (None, Some(column)) => return Err(may_number_rows(&self.name(*column))),
        }
        let width = self.width() + usize::from(labels == Some(self.width()));
        Ok(Columns { values, ids, labels, width: Some(width) })
    }
}
