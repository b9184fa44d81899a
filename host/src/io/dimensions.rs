//! Tables that have a column for each dimension of their vectors.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::ReadOptions;
use super::array::{Array, Kind, Table};
use super::container::{Container, Entry};
use super::flaw::{Flaw, Outcome};
use crate::base::{MAX_DIM, at_most};

const ID_NAMES: [&str; 12] =
    ["", "#", "id", "ids", "idx", "index", "key", "row", "rowid", "label", "no.", "unnamed: 0"];

/// pandas saves an index that has no name as a column whose name starts so.
const PANDAS_INDEX: &str = "__index_level_";

pub fn is_name_of_ids(name: &str) -> bool {
    let name = name.to_lowercase();
    ID_NAMES.contains(&&*name) || name.ends_with("_id")
}

pub fn may_number_rows(name: &str) -> Flaw {
    let problem = format!("column {name} may hold row numbers or ids, and not a part of each vector");
    Flaw::unclear(problem, [("row_numbers", "true"), ("id_column", name), ("row_numbers", "false")])
}

/// Puts columns, whose names are `own`, in the order of another table's `names`, if they have just those. If they have
/// only some, there is a warning for a name that stands in another place there.
pub fn match_order<T: Clone>(own: Vec<String>, columns: &mut Vec<T>, names: &[String], path: &Path) {
    if own.len() != names.len() || own == names {
        return;
    }
    // Names are compared exactly if that matches them all, and else in lower case.
    for fold in [str::to_owned, str::to_lowercase] {
        let mut places: HashMap<_, _> = own.iter().map(|name| fold(name)).zip(columns.clone()).collect();
        if let Some(reordered) = names.iter().map(|name| places.remove(&fold(name))).collect() {
            *columns = reordered;
            return;
        }
    }
    let known: HashSet<_> = names.iter().collect();
    if let Some((moved, _)) = own.iter().zip(names).find(|(own, other)| own != other && known.contains(own)) {
        tracing::warn!(
            "{}: its column `{}` has another place in the table that it goes with, but their other names differ, so \
             columns are matched by position",
            path.display(),
            String::from_iter(moved.chars().take(40).flat_map(char::escape_debug))
        );
    }
}

impl dyn Container {
    /// The columns that are the dimensions of the vectors: those that the settings list, or if no column has lists, all
    /// that have numbers. There are none if the vectors are in one array.
    pub fn dimensions(&self, options: &ReadOptions, path: &Path) -> Outcome<Vec<String>> {
        if !self.is_table() {
            return Ok(Vec::new());
        }
        let entries = self.entries()?;
        let has = |name: &String| entries.iter().any(|entry| entry.name == *name);
        if let Some(given) = &options.column {
            let listed = Vec::from_iter(given.split(',').map(|name| name.trim().to_owned()));
            if !has(given) && listed.iter().all(has) {
                return Ok(listed);
            }
            if has(given) || !options.lenient {
                return Ok(Vec::new());
            }
        }
        let is_taken = |entry: &Entry| {
            let named =
                [&options.id_column, &options.label_column].into_iter().flatten().any(|name| *name == entry.name);
            named || entry.name.starts_with(PANDAS_INDEX)
        };
        let others = || entries.iter().filter(|entry| !is_taken(entry));
        if others().any(|entry| entry.rank == 2) {
            return Ok(Vec::new());
        }
        let mut numbers = Vec::from_iter(others().filter(|entry| entry.rank == 1));
        let has_floats = numbers.iter().any(|entry| !entry.is_integer);
        let may_be_ids = |entry: &Entry| is_name_of_ids(&entry.name) || entry.is_integer && has_floats;
        match (options.row_numbers, numbers.iter().find(|entry| may_be_ids(entry))) {
            (None, Some(doubtful)) if numbers.len() > 1 => {
                return Err(may_number_rows(&doubtful.name.escape_debug().to_string()));
            }
            (Some(false), _) => {}
            _ => numbers.retain(|entry| !may_be_ids(entry)),
        }
        // The vectors may have been saved as text, and these may be scores or the like.
        if let Some((first, other)) = numbers.first().zip(others().find(|entry| entry.rank != 1)) {
            tracing::warn!(
                "{}: its only numbers are in the columns from `{}` on, so each of those is taken as a dimension, and `{}` \
                 is passed over; set `column` to choose",
                path.display(),
                first.name.escape_debug(),
                other.name.escape_debug()
            );
        }
        let mut names = Vec::from_iter(numbers.iter().map(|entry| entry.name.clone()));
        match_order(names.clone(), &mut names, &options.column_order, path);
        Ok(names)
    }

    /// Rows whose values are in these columns, of which there is at least one. They are f32 if all the columns are, and else
    /// f64.
    pub fn side_by_side(&self, names: &[String]) -> Outcome<Array> {
        at_most("the dimension", names.len(), MAX_DIM)?;
        let columns = names.iter().map(|name| self.array(name)).collect::<Outcome<Vec<_>>>()?;
        let rows = columns[0].table.rows;
        if let Some((name, _)) =
            names.iter().zip(&columns).find(|(_, own)| (own.table.rows, own.table.columns) != (rows, 1))
        {
            return Err(Flaw::from(format!("it must have one number for each of the {rows} rows")).within(name));
        }
        let are_f32 = columns.iter().all(|column| column.table.number == (Kind::Float, 4));
        let mut readers = Vec::from_iter(columns.iter().map(Array::values));
        let values = (0..rows * names.len()).filter_map(|at| readers[at % names.len()].next());
        let table = |size| Table::row_major((Kind::Float, size), rows, names.len(), 0);
        Ok(match are_f32 {
            true => Array::of_words(values.map(|value| value as f32).collect(), table(size_of::<f32>())),
            false => Array::of_words(values.collect(), table(size_of::<f64>())),
        })
    }
}
