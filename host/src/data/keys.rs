//! Keys and labels, which are the users' own names for rows and for groups of rows.

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;

use super::pair_map::PairMap;
use crate::base::{Error, MAX_KEY_BYTES, MAX_ROW_LABELS, Result};

/// An integer is stored as this byte, which UTF-8 never has, and then its shortest little-endian form with a sign.
const INTEGER: u8 = 0xFF;
const INTEGERS: RangeInclusive<i128> = i64::MIN as i128..=u64::MAX as i128;

/// A row's own name, which is a string or any 64-bit integer. The integer 7 and the text `7` are different keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Key<'a> {
    /// Any Unicode, of up to [`MAX_KEY_BYTES`] in UTF-8.
    Text(Cow<'a, str>),
    /// A value of `i64` or of `u64`.
    Integer(i128),
}

/// The name of a group of rows, such as a tenant's. It has the same forms as a key.
pub type Label<'a> = Key<'a>;

impl<'a> From<&'a str> for Key<'a> {
    #[inline]
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<&'a String> for Key<'a> {
    #[inline]
    fn from(text: &'a String) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Key<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Key<'_> {
            #[inline]
            fn from(value: $integer) -> Self {
                Self::Integer(value as i128)
            }
        }
    )*};
}
from_integers!(i32, u32, i64, u64, usize);

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Integer(value) => value.fmt(f),
        }
    }
}

impl<'a> Key<'a> {
    /// Appends the one form in which the key is stored, hashed and compared.
    pub(crate) fn encode(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Text(text) => bytes.extend_from_slice(text.as_bytes()),
            Self::Integer(value) => {
                let sign_bits = if *value < 0 { value.leading_ones() } else { value.leading_zeros() };
                bytes.push(INTEGER);
                bytes.extend_from_slice(&value.to_le_bytes()[..(i128::BITS + 1 - sign_bits).div_ceil(8) as usize]);
            }
        }
    }

    /// The key that some bytes stand for, unless they are no text and no integer.
    pub(crate) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let [INTEGER, digits @ ..] = bytes else { return str::from_utf8(bytes).ok().map(Self::from) };
        let mut word = [if digits.last()?.cast_signed() < 0 { u8::MAX } else { 0 }; size_of::<i128>()];
        word.get_mut(..digits.len())?.copy_from_slice(digits);
        Some(Self::Integer(i128::from_le_bytes(word)))
    }

    pub(crate) fn of_encoded(bytes: &'a [u8]) -> Self {
        Self::decode(bytes).expect("these bytes were written by `encode`")
    }

    /// The key as a message shows it, which is short and on one line.
    pub(crate) fn quoted(&self) -> String {
        match self {
            Self::Text(text) => format!("`{}`", String::from_iter(text.chars().take(60).flat_map(char::escape_debug))),
            Self::Integer(value) => value.to_string(),
        }
    }
}

/// The integer of 64 bits that is written as just this text, if there is one.
fn plain_integer(text: &str) -> Option<i128> {
    text.parse().ok().filter(|value: &i128| INTEGERS.contains(value) && value.to_string() == text)
}

/// Refuses an encoded key or label that is past the limits.
fn check_name(argument: &'static str, row: usize, name: &[u8]) -> Result<()> {
    let problem = match name {
        [INTEGER, ..] if matches!(Key::of_encoded(name), Key::Integer(value) if !INTEGERS.contains(&value)) => {
            "does not fit in 64 bits".into()
        }
        _ if name.len() > MAX_KEY_BYTES => format!("has {} bytes, and the limit is {MAX_KEY_BYTES}", name.len()),
        _ => return Ok(()),
    };
    Err(Error::invalid(argument, format!("{}, of row {row}, {problem}", Key::of_encoded(name).quoted())))
}

fn check_count(argument: &'static str, count: usize, rows: usize) -> Result<()> {
    if count != rows {
        return Err(Error::invalid(argument, format!("there are {count} for {rows} rows")));
    }
    Ok(())
}

/// A list of keys, packed into one block of memory. Collect it from strings or from integers.
///
/// ```
/// use nearwarp::{Key, Keys};
///
/// let keys = Keys::from_iter((0..3).map(|number| format!("doc/{number}")));
/// assert_eq!(keys.get(2), Some(Key::from("doc/2")));
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Keys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Keys {
    /// Adds a key to the end.
    pub fn push<'a>(&mut self, key: impl Into<Key<'a>>) {
        key.into().encode(&mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The key at a position, if there is one.
    pub fn get(&self, at: usize) -> Option<Key<'_>> {
        (at < self.len()).then(|| Key::of_encoded(self.encoded(at)))
    }

    /// The keys in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Key<'_>> {
        self.all_encoded().map(Key::of_encoded)
    }

    /// The keys in the form of another, as far as that loses nothing. A file of text cannot say whether its 7 is an
    /// integer, so its keys take the form of those that they go with.
    #[cfg(feature = "unstable")]
    pub fn like(&self, other: &Key) -> Self {
        self.converted(matches!(other, Key::Integer(_)))
    }

    /// The keys as text, or with `to_integers`, as integers wherever that loses nothing.
    pub(crate) fn converted(&self, to_integers: bool) -> Self {
        let convert = |key: Key| {
            let text = key.to_string();
            plain_integer(&text).filter(|_| to_integers).map_or(Key::from(text), Key::Integer)
        };
        self.iter().map(convert).collect()
    }

    pub(crate) fn has_text(&self) -> bool {
        self.all_encoded().any(|key| key.first() != Some(&INTEGER))
    }

    /// Integers if all the keys are plainly that, and else text.
    pub(crate) fn in_one_form(&self) -> Self {
        Some(self.converted(true)).filter(|integers| !integers.has_text()).unwrap_or_else(|| self.converted(false))
    }

    pub(crate) fn push_encoded(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len());
    }

    pub(crate) fn encoded(&self, at: usize) -> &[u8] {
        &self.bytes[if at == 0 { 0 } else { self.ends[at - 1] }..self.ends[at]]
    }

    pub(crate) fn all_encoded(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|at| self.encoded(at))
    }

    /// Refuses keys that are not one for each row, or are past the limits.
    pub(crate) fn check(&self, argument: &'static str, rows: usize) -> Result<()> {
        check_count(argument, self.len(), rows)?;
        self.all_encoded().enumerate().try_for_each(|(row, key)| check_name(argument, row, key))
    }
}

impl<'a, K: Into<Key<'a>>> Extend<K> for Keys {
    fn extend<I: IntoIterator<Item = K>>(&mut self, keys: I) {
        keys.into_iter().for_each(|key| self.push(key));
    }
}

impl<'a, K: Into<Key<'a>>> FromIterator<K> for Keys {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        let mut list = Self::default();
        list.extend(keys);
        list
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// The labels of some rows. Collect it from one label for each row, or [`push`](Self::push) each row's list.
///
/// ```
/// use nearwarp::{Label, Labels};
///
/// let mut labels = Labels::from_iter(["acme", "zeta"]);
/// labels.push(["acme", "public"]);
/// labels.push(None::<Label>);
/// assert_eq!((labels.len(), labels.row(2).count(), labels.row(3).count()), (4, 2, 0));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels {
    names: Keys,
    /// Where each row's names end.
    ends: Vec<usize>,
}

impl Labels {
    /// Adds a row that has these labels.
    pub fn push<'a>(&mut self, labels: impl IntoIterator<Item = impl Into<Label<'a>>>) {
        self.names.extend(labels);
        self.ends.push(self.names.len());
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// One row's labels.
    ///
    /// # Panics
    /// If there is no such row.
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = Label<'_>> {
        self.encoded_row(row).map(Key::of_encoded)
    }

    /// As [`Keys::like`].
    #[cfg(feature = "unstable")]
    pub fn like(&self, other: &Label) -> Self {
        self.with_names(|names| names.like(other))
    }

    /// The same rows, with each of their labels changed in place.
    pub(crate) fn with_names(&self, change: impl FnOnce(&Keys) -> Keys) -> Self {
        Self { names: change(&self.names), ends: self.ends.clone() }
    }

    /// The labels of all the rows, one after another.
    pub(crate) fn names(&self) -> &Keys {
        &self.names
    }

    pub(crate) fn encoded_row(&self, row: usize) -> impl ExactSizeIterator<Item = &[u8]> {
        (if row == 0 { 0 } else { self.ends[row - 1] }..self.ends[row]).map(|at| self.names.encoded(at))
    }

    /// Refuses labels that are not for this many rows, or are past the limits.
    pub(crate) fn check(&self, rows: usize) -> Result<()> {
        check_count("labels", self.len(), rows)?;
        (0..rows).try_for_each(|row| {
            let mut names = self.encoded_row(row);
            if names.len() > MAX_ROW_LABELS {
                let problem = format!("row {row} has {}, and the limit is {MAX_ROW_LABELS}", names.len());
                return Err(Error::invalid("labels", problem));
            }
            names.try_for_each(|name| check_name("labels", row, name))
        })
    }
}

impl<'a, L: Into<Label<'a>>> FromIterator<L> for Labels {
    fn from_iter<I: IntoIterator<Item = L>>(labels: I) -> Self {
        let names = Keys::from_iter(labels);
        Self { ends: (1..=names.len()).collect(), names }
    }
}

/// What is given with new rows: their ids, their keys and their labels. Each of them may be left out.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Tags<'a> {
    /// An id for each row.
    pub ids: Option<&'a [u64]>,
    /// A key for each row.
    pub keys: Option<&'a Keys>,
    /// Each row's labels.
    pub labels: Option<&'a Labels>,
}

impl<'a> Tags<'a> {
    /// Nothing is given.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the rows these ids, which are distinct and below 2^63.
    pub fn ids(self, ids: &'a [u64]) -> Self {
        Self { ids: Some(ids), ..self }
    }

    /// Gives the rows these keys, which are distinct. An index has keys for all its rows or for none.
    pub fn keys(self, keys: &'a Keys) -> Self {
        Self { keys: Some(keys), ..self }
    }

    /// Gives the rows these labels.
    pub fn labels(self, labels: &'a Labels) -> Self {
        Self { labels: Some(labels), ..self }
    }

    pub(crate) fn of_ids(ids: Option<&'a [u64]>) -> Self {
        Self { ids, ..Self::default() }
    }
}

/// The key of each id, in one version of an index. Results hold it, and so look up only the keys that are asked for.
#[derive(Clone)]
pub struct KeyTable(pub(crate) PairMap);

impl KeyTable {
    /// The key of an id, if that is present.
    pub fn get(&self, id: u64) -> Option<Key<'_>> {
        self.0.get([id, 0]).map(Key::of_encoded)
    }
}

impl fmt::Debug for KeyTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyTable")
    }
}
