//! Telling which of a table's columns hold its vectors, and which its ids.

use std::collections::{HashMap, HashSet};

use super::{Line, cell};
use crate::io::ReadOptions;
use crate::io::flaw::{Flaw, Outcome};

const ID_NAMES: [&str; 12] =
    ["", "#", "id", "ids", "idx", "index", "key", "row", "rowid", "label", "no.", "unnamed: 0"];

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
        let name = self.header.and_then(|header| header.cells.get(column)).map(str::to_lowercase);
        if self.width() > 1 && name.is_some_and(|name| ID_NAMES.contains(&&*name) || name.ends_with("_id")) {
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

    /// Puts columns that the caller did not choose in the order of another table's `names`, if they have just those.
    /// If they have only some, returns any name that stands in another place there.
    pub fn match_order(&self, columns: &mut Columns, names: &[String]) -> Option<String> {
        let own = self.names_of(&columns.values);
        if columns.width.is_none() || own.len() != names.len() || own == names {
            return None;
        }
        // Names are compared exactly if that matches them all, and else in lower case.
        for fold in [str::to_owned, str::to_lowercase] {
            let mut places: HashMap<_, _> = own.iter().map(|name| fold(name)).zip(columns.values.clone()).collect();
            if let Some(reordered) = names.iter().map(|name| places.remove(&fold(name))).collect() {
                columns.values = reordered;
                return None;
            }
        }
        let known: HashSet<_> = names.iter().collect();
        own.into_iter().zip(names).find(|(own, other)| own != *other && known.contains(own)).map(|(own, _)| own)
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
        let is_list = |column: &usize| self.cells(*column).next().is_some_and(|first| cell::list(first).is_some());
        match Vec::from_iter(others().filter(is_list))[..] {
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
            (None, Some(column)) => {
                let name = self.name(*column);
                let problem = format!("column {name} may hold row numbers or ids, and not a part of each vector");
                return Err(Flaw::unclear(
                    problem,
                    [("row_numbers", "true"), ("id_column", &name), ("row_numbers", "false")],
                ));
            }
        }
        let width = self.width() + usize::from(labels == Some(self.width()));
        Ok(Columns { values, ids, labels, width: Some(width) })
    }
}
