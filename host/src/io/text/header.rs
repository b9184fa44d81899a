//! Telling where a table's rows start.

use super::{Line, cell};
use crate::io::ReadOptions;
use crate::io::flaw::{Flaw, Outcome};

/// From this many columns on, a first line that counts from 1 is hardly a vector.
const MIN_COUNTED_NAMES: usize = 8;

/// The number of lines before the first row, and the one of them that names the columns.
pub(super) fn find<'a>(sample: &'a [Line], options: &ReadOptions) -> Outcome<(usize, Option<&'a Line>)> {
    let width = sample.iter().map(|line| line.cells.len()).next_back().unwrap_or(0);
    let is_title = |line: &&Line| width > 1 && line.cells.len() == 1 && cell::is_word(&line.cells[0]);
    let titles = sample.iter().take_while(is_title).count();
    let Some((first, rest)) = sample[titles..].split_first() else { return Ok((titles, None)) };
    let has_header = match options.header {
        Some(given) if !options.lenient => given,
        _ if is_surely_header(first, rest) => true,
        given if may_be_header(first, rest) => given.ok_or_else(|| {
            let start = Vec::from_iter(first.cells.iter().take(3).map(cell::shown)).join(", ");
            let problem = format!("its first line, which starts {start}, may be a header of numbers or a row");
            Flaw::unclear(problem, [("header", "true"), ("header", "false")])
        })?,
        _ => false,
    };
    Ok((titles + usize::from(has_header), has_header.then_some(first)))
}

fn integers(line: &Line) -> Option<Vec<i64>> {
    line.cells.iter().filter(|cell| cell::is_data(cell)).map(cell::plain_integer).collect()
}

/// Words alone; or, as pandas writes it, a count from 0 beside a name or a gap that is above numbers.
fn is_surely_header(first: &Line, rest: &[Line]) -> bool {
    let Some(names) = integers(first) else { return false };
    let below = rest.first().into_iter().flat_map(|line| line.cells.iter());
    let mut pairs = first.cells.iter().zip(below).enumerate();
    match names[..] {
        [] => first.cells.iter().any(cell::is_word),
        [0, ..] if cell::counts_up(&names) => {
            pairs.any(|(at, (name, value))| (cell::is_word(name) || at == 0 && name.is_empty()) && cell::is_data(value))
        }
        _ => false,
    }
}

fn may_be_header(first: &Line, rest: &[Line]) -> bool {
    let Some(names) = integers(first).filter(|names| !names.is_empty() && !rest.is_empty()) else { return false };
    let counts = cell::counts_up(&names) && (names[0] == 0 || names[0] == 1 && names.len() >= MIN_COUNTED_NAMES);
    let ascends = names.len() > 1 && names.is_sorted_by(|a, b| a < b);
    let names_numbers =
        first.cells.iter().zip(&rest[0].cells).any(|(name, value)| cell::is_word(name) && cell::is_data(value));
    counts || names_numbers || ascends && cell::mostly_fractions(rest.iter().flat_map(|line| line.cells.iter()))
}
