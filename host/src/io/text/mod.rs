//! Text files, as lines of cells.

mod cell;
mod columns;
mod header;
mod list;
mod table;

use csv::{ReaderBuilder, StringRecord};

use super::flaw::Outcome;

/// The lines that are looked at to tell a file's layout.
const SAMPLE: usize = 200;

pub struct Text(String);

/// A line that has any cells. They are trimmed, and empty ones at its end are dropped.
#[derive(Clone)]
struct Line {
    cells: StringRecord,
    /// The first byte after it, in the text.
    end: usize,
}

impl Text {
    pub fn decode(bytes: &[u8]) -> Outcome<Self> {
        let (text, _, is_garbled) = encoding_rs::UTF_8.decode(bytes);
        if is_garbled || text.contains('\0') {
            return Err("it is not UTF-8 text; save it as UTF-8".into());
        }
        Ok(Self(text.into_owned()))
    }

    /// The first that cuts most lines of a sample, or that ends a line of a list; or else a space.
    fn delimiter(&self, decimal_comma: bool) -> u8 {
        let cuts = |delimiter: &u8| {
            let sample = Vec::from_iter(self.cut_at(*delimiter).take(20).map(|line| line.cells.len()));
            2 * sample.iter().filter(|cells| **cells > 1).count() > sample.len().saturating_sub(1).max(1)
        };
        let has_commas = !decimal_comma || self.0.contains("\",") || self.0.contains(",\"");
        let ends = |delimiter: &u8| {
            self.0.lines().take(20).any(|line| line.strip_suffix(char::from(*delimiter)).is_some_and(cell::is_data))
        };
        let mut delimiters = b"\t;|,".iter().copied().filter(|delimiter| *delimiter != b',' || has_commas);
        delimiters.clone().find(cuts).or_else(|| delimiters.find(ends)).unwrap_or(b' ')
    }

    fn lines(&self, decimal_comma: bool) -> impl Iterator<Item = Line> {
        self.cut_at(self.delimiter(decimal_comma))
    }

    /// Blank lines and comments are left out. A comment starts with `# `, since `#N/A` and `#tag` are none.
    fn cut_at(&self, delimiter: u8) -> impl Iterator<Item = Line> {
        let mut reader =
            ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(self.0.as_bytes());
        let mut record = StringRecord::new();
        let lines = std::iter::from_fn(move || {
            // Valid text in memory, with any number of cells in a line, has no errors.
            reader.read_record(&mut record).unwrap_or(false).then(|| {
                let mut cells: StringRecord =
                    record.iter().map(str::trim).filter(|cell| delimiter != b' ' || !cell.is_empty()).collect();
                cells.truncate(cells.len() - cells.iter().rev().take_while(|cell| cell.is_empty()).count());
                Line { cells, end: reader.position().byte() as usize }
            })
        });
        lines.filter(move |line| match line.cells.get(0) {
            Some("#") => delimiter != b' ' && line.cells.len() > 1,
            first => first.is_some_and(|cell| !cell.starts_with("# ") && !cell.starts_with("##")),
        })
    }

    /// As an editor counts it.
    fn number_of(&self, line: &Line) -> usize {
        let before = self.0[..line.end].trim_end_matches(['\r', '\n']);
        1 + before.matches('\n').count().max(before.matches('\r').count())
    }
}
