//! Text files, and lists of integers.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nearwarp::io;

pub fn read(path: &Path) -> Result<String> {
    let bytes = fs::read(path)?;
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_garbled && !text.contains('\0'), "it is not UTF-8 text; save it as UTF-8");
    Ok(text.into_owned())
}

/// From an integer `.npy` with one row or one column, or else from text.
pub fn read_integers(path: &Path) -> Result<Vec<i64>> {
    if !path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("npy")) {
        return read(path).and_then(|text| integers(&text)).with_context(|| path.display().to_string());
    }
    let table = io::read_ids(path)?;
    let is_list = table.columns <= 1 || table.columns == table.ids.len();
    ensure!(is_list, "{}: it has {} columns, and one list of integers is needed", path.display(), table.columns);
    Ok(table.ids.into_iter().map(|id| id as i64).collect())
}

/// One on each line, or all on one line. Comments after `#`, blank lines and a header are passed over.
fn integers(text: &str) -> Result<Vec<i64>> {
    let is_separator = |letter: char| letter.is_whitespace() || ",;[]\"".contains(letter);
    let cells =
        |line| str::split(line, '#').take(1).flat_map(|line| line.split(is_separator)).filter(|cell| !cell.is_empty());
    let lines = text
        .lines()
        .flat_map(|line| line.split('\r'))
        .zip(1..)
        .map(|(line, number)| (number, Vec::from_iter(cells(line))));
    let mut lines = lines.filter(|(_, cells)| !cells.is_empty()).peekable();
    lines.next_if(|(_, cells)| {
        cells.iter().all(|cell| cell.starts_with(char::is_alphabetic) && cell.parse::<f64>().is_err())
    });
    let lines = Vec::from_iter(lines);
    if let Some((number, cells)) = lines.iter().find(|(_, cells)| cells.len() > 1 && lines.len() > 1) {
        bail!(
            "line {number} has {} values, and one is needed: remove any column of row numbers, and any separators of thousands",
            cells.len()
        );
    }
    let of_line = |(number, cells): (usize, Vec<_>)| {
        cells
            .into_iter()
            .map(move |cell| integer(cell).with_context(|| format!("line {number}: `{cell:.40}` is not an integer")))
    };
    lines.into_iter().flat_map(of_line).collect()
}

/// NumPy's `savetxt` writes 3 as 3.000000000000000000e+00.
fn integer(cell: &str) -> Option<i64> {
    const EXACT_END: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let whole = || cell.parse::<f64>().ok().filter(|value| value.fract() == 0.0 && value.abs() < EXACT_END);
    cell.parse().ok().or_else(|| whole().map(|value| value as i64))
}

#[cfg(test)]
mod tests {
    use super::integers;

    #[test]
    fn lists_read_as_people_save_them() {
        for text in [
            "0\n3\n12\n",
            "offset\r\n0\r\n\r\n3\r\n12",
            "[0, 3, 12]\n",
            "0 3\t12",
            "# from savetxt\n0.0\n3.00e+00\n1.2e1\n",
            "\"0\"\r\"3\"\r\"12\"",
        ] {
            assert_eq!(integers(text).unwrap(), [0, 3, 12], "{text:?}");
        }
    }

    #[test]
    fn what_is_unclear_is_refused_by_line() {
        for (text, words) in [
            (",offset\n0,0\n1,3\n", "line 2 has 2 values"),
            ("0\n1,024\n", "thousands"),
            ("0\n2.5", "line 2: `2.5`"),
            ("nan\n1", "line 1"),
            ("0\nend", "line 2"),
        ] {
            assert!(integers(text).unwrap_err().to_string().contains(words), "{text:?}");
        }
    }
}
