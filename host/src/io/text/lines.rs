//! Cutting text into lines of cells, and telling its rows from its comments.

use csv::{Reader, ReaderBuilder, StringRecord};

use super::{SAMPLE, Text, cell};

/// The lines that are looked at to tell the delimiter.
const DELIMITER_SAMPLE: usize = 20;

/// A line that has any cells. They are trimmed, and empty ones at its end are dropped.
#[derive(Clone)]
pub(super) struct Line {
    pub cells: StringRecord,
    /// The number of its cells, with the empty ones at its end.
    pub width: usize,
    /// The first byte after it, in the text.
    pub end: usize,
}

/// A line as the CSV parser gives it, which may yet turn out to be blank or a comment.
struct Record<'a> {
    line: Line,
    /// Its text, which ends at `line.end`.
    raw: &'a str,
}

impl Record<'_> {
    /// A comment starts with `# ` or `##`, since `#N/A` and `#tag` are cells.
    fn starts_as_comment(&self, delimiter: u8) -> bool {
        match self.line.cells.get(0) {
            Some("#") => delimiter == b' ' || self.line.cells.len() == 1,
            first => first.is_some_and(|cell| cell.starts_with("# ") || cell.starts_with("##")),
        }
    }

    fn has_data_after_first_cell(&self) -> bool {
        self.line.cells.iter().skip(1).any(cell::is_data)
    }
}

struct Records<'a> {
    text: &'a str,
    delimiter: u8,
    reader: Reader<&'a [u8]>,
    /// Where in the text the reader started.
    origin: usize,
    buffer: StringRecord,
}

impl<'a> Records<'a> {
    fn new(text: &'a str, delimiter: u8, origin: usize) -> Self {
        let mut builder = ReaderBuilder::new();
        let reader =
            builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(&text.as_bytes()[origin..]);
        Self { text, delimiter, reader, origin, buffer: StringRecord::new() }
    }

    fn byte(&self) -> usize {
        self.origin + self.reader.position().byte() as usize
    }

    /// Goes on after the first line of a comment. A quote in it opens no cell, though the parser took it to.
    fn skip_comment(&mut self, comment: &Record) {
        let first_line = comment.raw.trim_end().find(['\r', '\n']).filter(|_| !comment.raw.starts_with('"'));
        if let Some(len) = first_line {
            *self = Self::new(self.text, self.delimiter, comment.line.end - comment.raw.len() + len);
        }
    }

    /// The next line that is neither blank nor starts as a comment.
    fn next_plain(&mut self) -> Option<Record<'a>> {
        loop {
            let record = self.next()?;
            if record.starts_as_comment(self.delimiter) {
                self.skip_comment(&record);
            } else if !record.line.cells.is_empty() {
                return Some(record);
            }
        }
    }

    fn sample(mut self, len: usize) -> Vec<Record<'a>> {
        std::iter::from_fn(|| self.next_plain()).take(len).collect()
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        let start = self.byte();
        // Valid text in memory, with any number of cells in a line, has no errors.
        if !self.reader.read_record(&mut self.buffer).unwrap_or(false) {
            return None;
        }
        // Several spaces in a row are one delimiter.
        let is_cell = |cell: &&str| self.delimiter != b' ' || !cell.is_empty();
        let mut cells: StringRecord = self.buffer.iter().map(str::trim).filter(is_cell).collect();
        let width = cells.len();
        cells.truncate(width - cells.iter().rev().take_while(|cell| cell.is_empty()).count());
        let end = self.byte();
        Some(Record { line: Line { cells, width, end }, raw: self.text[start..end].trim_start_matches(['\r', '\n']) })
    }
}

/// What a table's rows look like, going by its first lines that are surely no comments.
struct Shape {
    width: Option<usize>,
    /// Whether the first column holds text, so that a row could start as a comment does.
    starts_with_text: bool,
}

impl Shape {
    fn of(sample: &[Record]) -> Self {
        let mut rows = sample.iter().filter(|record| record.line.cells.iter().any(cell::is_data)).peekable();
        let has_no_rows = rows.peek().is_none();
        let starts_with_text = has_no_rows || rows.any(|row| cell::is_word(&row.line.cells[0]));
        Self { width: sample.last().map(|last| last.line.width), starts_with_text }
    }

    fn fits(&self, record: &Record) -> bool {
        let has_width = |width| record.line.width == width || record.line.cells.len() == width;
        self.width.is_none_or(has_width) && record.has_data_after_first_cell()
    }

    /// Whether a line that starts as a comment is a row all the same.
    fn claims(&self, record: &Record) -> bool {
        let is_quoted = record.raw.starts_with('"');
        is_quoted && record.has_data_after_first_cell() || self.starts_with_text && self.fits(record)
    }

    /// Whether a quoted cell holds a line that has a row's cells, as when its closing quote is missing.
    fn is_swallowed_by(&self, record: &Record, delimiter: u8) -> bool {
        let is_row = |text: &str| {
            let cells = Vec::from_iter(text.split(char::from(delimiter)).map(str::trim));
            Some(cells.len()) == self.width && cells.iter().skip(1).any(|text| cell::is_data(text))
        };
        let mut quoted = record.line.cells.iter().filter(|text| text.contains('\n') && cell::list(text).is_none());
        quoted.any(|text| text.lines().any(is_row))
    }
}

impl Text {
    /// The first delimiter that cuts most lines of a sample, or that ends a line of a list; or else a space.
    fn delimiter(&self, decimal_comma: bool) -> u8 {
        let text = &*self.content;
        // A list needs no quotes where it is a line's only cell.
        let is_one_list = |line: &str| cell::list(line).is_some() && line.matches(['[', '{']).count() == 1;
        if text
            .lines()
            .filter(|line| !line.trim().is_empty())
            .take(2)
            .last()
            .is_some_and(|line| is_one_list(line.trim()))
        {
            return b'\t';
        }
        let cuts = |delimiter: &u8| {
            let mut sample = Records::new(text, *delimiter, 0).sample(DELIMITER_SAMPLE);
            if sample.is_empty() {
                sample.extend(Records::new(text, *delimiter, 0).take(DELIMITER_SAMPLE));
            }
            2 * sample.iter().filter(|record| record.line.cells.len() > 1).count()
                > sample.len().saturating_sub(1).max(1)
        };
        let ends = |delimiter: &u8| {
            let mut lines = text.lines().take(DELIMITER_SAMPLE);
            lines.any(|line| line.strip_suffix(char::from(*delimiter)).is_some_and(cell::is_data))
        };
        let has_commas = !decimal_comma || text.contains("\",") || text.contains(",\"");
        let mut delimiters = b"\t;|,".iter().copied().filter(|delimiter| *delimiter != b',' || has_commas);
        delimiters.clone().find(cuts).or_else(|| delimiters.find(ends)).unwrap_or(b' ')
    }

    /// Every line that is not blank, of text whose cells may have spaces and may start as comments do.
    pub(super) fn all_lines(&self) -> impl Iterator<Item = Line> {
        let mut first_lines = self.content.lines().filter(|line| !line.is_empty()).take(DELIMITER_SAMPLE).peekable();
        let last_letter = first_lines.peek().and_then(|line| line.bytes().last()).filter(|last| b",;".contains(last));
        let ends_each = last_letter.filter(|last| first_lines.all(|line| line.ends_with(char::from(*last))));
        let delimiter = Some(self.delimiter(false)).filter(|found| *found != b' ').or(ends_each).unwrap_or(b'\t');
        Records::new(&self.content, delimiter, 0).map(|record| record.line).filter(|line| !line.cells.is_empty())
    }

    /// Every line but the blank ones and the comments. The first line of each kind that may have been meant as a row
    /// gets a warning.
    pub(super) fn lines(&self, decimal_comma: bool) -> impl Iterator<Item = Line> {
        let delimiter = self.delimiter(decimal_comma);
        let shape = Shape::of(&Records::new(&self.content, delimiter, 0).sample(SAMPLE));
        let mut records = Records::new(&self.content, delimiter, 0);
        let mut warned = Vec::new();
        let mut warn_once = move |line: &Line, doubt: &'static str| {
            if !warned.contains(&doubt) {
                warned.push(doubt);
                self.warn(format_args!("line {} {doubt}", self.number_of(line)));
            }
        };
        let mut has_rows = false;
        std::iter::from_fn(move || {
            let mut empty_row = None;
            loop {
                let record = records.next()?;
                if record.line.cells.is_empty() {
                    // This is how pandas writes a row of NaNs. Such lines above or below a table are only padding.
                    let is_row = has_rows && (record.line.width > 1 || record.raw.starts_with('"'));
                    empty_row = empty_row.or(is_row.then_some(record.line));
                } else if record.starts_as_comment(delimiter) && !shape.claims(&record) {
                    if shape.fits(&record) {
                        warn_once(&record.line, "has a row's cells, and is passed over as a comment");
                    }
                    records.skip_comment(&record);
                } else {
                    if let Some(empty) = empty_row {
                        warn_once(&empty, "has only empty cells, and does not count as a row");
                    }
                    if shape.is_swallowed_by(&record, delimiter) {
                        warn_once(
                            &record.line,
                            "ends a quoted cell that seems to hold whole rows; is a quote missing?",
                        );
                    }
                    has_rows |= record.line.cells.iter().any(cell::is_data);
                    return Some(record.line);
                }
            }
        })
    }
}
