//! The text of GloVe, word2vec and fastText. Each line has a word and then its vector, and nothing is quoted or a comment.

use super::{SAMPLE, Text, cell};
use crate::base::{MAX_DIM, at_most};
use crate::data::Keys;
use crate::io::ReadOptions;
use crate::io::array::{Array, Kind, Table};
use crate::io::flaw::Outcome;
use crate::io::options::IdForm;
use crate::io::read::Content;
use crate::io::row_tags::RowTags;

/// Other white space may be a word, or part of one.
const SPACES: [char; 2] = [' ', '\t'];

fn fields(line: &str) -> impl DoubleEndedIterator<Item = &str> {
    line.split(SPACES).filter(|field| !field.is_empty())
}

fn is_number(field: &str) -> bool {
    cell::number(field, false).is_some()
}

/// The first cell of a table may be a number, and may be followed by its delimiter and a space.
fn is_plainly_a_word(field: &str) -> bool {
    cell::is_word(field) && (field.len() == 1 || !field.ends_with([',', ';', '|']))
}

/// How many numbers end a line, after its first field.
fn trailing_numbers(line: &str) -> usize {
    fields(line).rev().take(fields(line).count() - 1).take_while(|field| is_number(field)).count()
}

struct Layout {
    /// The number of words, if a first line gives that.
    count: Option<usize>,
    dim: usize,
}

impl Layout {
    /// That of word vectors that start with these lines, unless they look like a table.
    fn of(sample: &[&str]) -> Option<Self> {
        let (first, rest) = sample.split_first()?;
        let counts = fields(first).map(|field| field.parse().ok()).collect::<Option<Vec<usize>>>();
        let next_dim = rest.first().map(|line| trailing_numbers(line));
        // Lines of two numbers are likelier to be a table than to be words of one dimension.
        if let Some(&[count, dim @ (2..)]) = counts.as_deref().filter(|counts| counts.last().copied() == next_dim) {
            return Some(Self { count: Some(count), dim });
        }
        let dim = fields(first).count() - 1;
        let fitting = || sample.iter().filter(|line| trailing_numbers(line) >= dim);
        let words = fitting().filter(|line| fields(line).next().is_some_and(is_plainly_a_word)).count();
        (dim > 0 && trailing_numbers(first) == dim && 2 * words > sample.len()).then_some(Self { count: None, dim })
    }
}

/// Adds a line's last `dim` numbers to `values`, and returns the word before them, which may have spaces.
fn split_line<'a>(line: &'a str, dim: usize, values: &mut Vec<f32>) -> Result<&'a str, String> {
    let start = values.len();
    let mut rest = line.trim_matches(SPACES);
    for _ in 0..dim {
        let (before, last) = rest.rsplit_once(SPACES).ok_or_else(|| format!("it has no word and {dim} numbers"))?;
        let value = last.parse().ok().filter(|value: &f32| value.is_finite());
        values.push(value.ok_or_else(|| format!("{} is not a finite number", cell::shown(last)))?);
        rest = before.trim_end_matches(SPACES);
    }
    values[start..].reverse();
    let has_fraction = |last: &str| last.contains('.') && is_number(last);
    match rest.rsplit_once(SPACES) {
        Some((_, last)) if has_fraction(last) => Err(format!("it has more than {dim} numbers")),
        _ => Ok(rest),
    }
}

impl Text {
    /// The rows, with their words as keys, if the text is word vectors.
    pub fn word_vectors(&self, options: &ReadOptions) -> Outcome<Option<Content>> {
        let line_end = if self.content.contains('\n') { '\n' } else { '\r' };
        let all_lines = || self.content.split(line_end).map(|line| line.trim_end_matches('\r'));
        let lines = || (1..).zip(all_lines()).filter(|(_, line)| fields(line).next().is_some());
        let sample = Vec::from_iter(lines().take(SAMPLE).map(|(_, line)| line));
        let chooses_columns = !options.lenient && (options.column.is_some() || options.label_column.is_some());
        let Some(Layout { count, dim }) = Layout::of(&sample).filter(|_| !chooses_columns) else { return Ok(None) };
        at_most("the dimension", dim, MAX_DIM)?;
        let mut values = Vec::new();
        let mut words = Vec::new();
        for (number, line) in lines().skip(usize::from(count.is_some())) {
            words.push(split_line(line, dim, &mut values).map_err(|problem| format!("line {number}: {problem}"))?);
        }
        if let Some(count) = count.filter(|count| *count != words.len()) {
            return Err(format!("its first line gives {count} words, and it has {}", words.len()).into());
        }
        let wants_ids = options.id_column.is_some() && options.id_form != IdForm::Keys;
        let ids = words.iter().map(|word| cell::id(word).filter(|_| wants_ids)).collect::<Option<Vec<_>>>();
        let keys = ids.is_none().then(|| Keys::from_iter(words.iter().copied()).in_one_form());
        let tags =
            if options.row_numbers == Some(true) { RowTags::default() } else { RowTags { ids, keys, labels: None } };
        let table = Table::row_major((Kind::Float, size_of::<f32>()), words.len(), dim, 0);
        Ok(Some(Content { tags, ..Array::of_words(values, table).into() }))
    }
}
