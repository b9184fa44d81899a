//! The sections of an index file that hold its keys and its labels.

use super::catalog::Catalog;
use super::dictionary::{Dictionary, NewNames};
use super::labels::LabelStore;
use crate::base::{MAX_KEY_BYTES, MAX_LABELS, Result};
use crate::data::{Key, Keys};
use crate::io::index_file::{Reader, Writer, corrupt};

/// A piece has this many names, or this many of the labels' ids. The last may have fewer.
const PIECE_LEN: usize = 1 << 14;

fn pieces<T>(mut items: impl Iterator<Item = T>) -> impl Iterator<Item = Vec<T>> {
    std::iter::from_fn(move || Some(Vec::from_iter(items.by_ref().take(PIECE_LEN))).filter(|piece| !piece.is_empty()))
}

fn piece_lens(len: usize) -> impl Iterator<Item = usize> {
    (0..len).step_by(PIECE_LEN).map(move |first| PIECE_LEN.min(len - first))
}

/// Writes names that each have a number.
fn write_names<'a>(names: impl Iterator<Item = (u64, &'a [u8])>, out: &mut Writer) -> Result<()> {
    pieces(names).try_for_each(|piece| {
        let (numbers, names): (Vec<_>, Vec<_>) = piece.into_iter().unzip();
        out.section(b"NUMS", &numbers)?;
        out.section(b"LENS", &Vec::from_iter(names.iter().map(|name| name.len() as u16)))?;
        out.section(b"TEXT", &names.concat())
    })
}

fn read_names(count: usize, input: &mut Reader) -> Result<(Vec<u64>, Keys)> {
    let mut numbers = Vec::new();
    let mut names = Keys::default();
    for len in piece_lens(count) {
        numbers.extend(input.values::<u64>(b"NUMS", len)?);
        let lens = Vec::from_iter(input.values::<u16>(b"LENS", len)?.into_iter().map(usize::from));
        let mut text = input.sized(b"TEXT", lens.iter().sum())?;
        for len in lens {
            let name = text.split_off(..len).filter(|_| len <= MAX_KEY_BYTES).and_then(Key::decode);
            names.push(name.ok_or_else(|| corrupt("section TEXT holds something that is no key or label"))?);
        }
    }
    names.check("keys", count).map_err(corrupt)?;
    Ok((numbers, names))
}

impl Catalog {
    pub fn write(&self, out: &mut Writer) -> Result<()> {
        out.section(b"TAGS", &[self.keys.is_some().into(), self.labels.len() as u64])?;
        write_names(self.keys.iter().flat_map(Dictionary::iter), out)?;
        write_names(self.labels.iter().map(|(label, name)| (label.rows as u64, name)), out)?;
        let ids = self.labels.iter().flat_map(|(label, _)| self.labels.ids_of(label));
        pieces(ids).try_for_each(|piece| out.section(b"LIDS", &piece))
    }

    /// Reads the catalog of an index of this many rows.
    pub fn read(rows: usize, input: &mut Reader) -> Result<Self> {
        let [has_keys, labels] = input.words(b"TAGS")?;
        if has_keys > 1 || labels > MAX_LABELS {
            return Err(corrupt("section TAGS holds a number that is out of range"));
        }
        let mut catalog = Self::default();
        if has_keys == 1 {
            let (ids, keys) = read_names(rows, input)?;
            if !ids.is_sorted_by(|a, b| a < b) {
                return Err(corrupt("the ids of its keys are not in ascending order"));
            }
            let keys = NewNames::new("keys", &keys).map_err(corrupt)?;
            catalog.keys = Some(Dictionary::default().with(&keys, |at| ids[at]));
        }
        let (counts, names) = read_names(labels, input)?;
        if counts.iter().any(|count| !(1..=rows as u64).contains(count)) {
            return Err(corrupt("one of its labels has no rows, or more than there are"));
        }
        let mut numbers = (0..).zip(&counts).flat_map(|(number, count)| std::iter::repeat_n(number, *count as usize));
        let mut pairs = Vec::new();
        for len in piece_lens(counts.iter().sum::<u64>() as usize) {
            pairs.extend(input.values::<u64>(b"LIDS", len)?.into_iter().zip(numbers.by_ref()).map(<[u64; 2]>::from));
        }
        catalog.labels = LabelStore::of_pairs(&NewNames::new("labels", &names).map_err(corrupt)?, pairs)?;
        Ok(catalog)
    }

    /// Whether any keys are for just these ascending ids, and no other id has a label.
    pub fn suits(&self, ids: &[u64]) -> bool {
        let mut later = ids.iter().copied().peekable();
        let is_present = |id: u64| {
            while later.next_if(|own| *own < id).is_some() {}
            later.peek() == Some(&id)
        };
        let are_keyed = |keys: &Dictionary| keys.iter().map(|(id, _)| id).eq(ids.iter().copied());
        self.keys.as_ref().is_none_or(are_keyed) && self.labels.labelled_ids().all(is_present)
    }
}
