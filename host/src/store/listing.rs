//! Writing a filter out as a list of ids, which suits one that passes few rows.

use super::filter::{Filter, Rule};
use super::labels::LabelStore;

/// A filter that can be written out as a list of ids, with the labels of one version of an index.
pub struct Listing<'a> {
    filter: &'a Filter,
    labels: &'a LabelStore,
    /// An upper bound on the length of the list.
    pub max_len: usize,
    /// Listings that have the same serials have the same ids.
    pub serials: [u64; 2],
}

impl Listing<'_> {
    /// The distinct ids, in ascending order. They need not all be in the index.
    pub fn ids(&self) -> Vec<u64> {
        let mut ids = self.filter.ids(self.labels);
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

impl Filter {
    /// The filter as a list of ids, if it has one. A filter that denies some rows and allows all others has none.
    pub(crate) fn listing<'a>(&'a self, labels: &'a LabelStore) -> Option<Listing<'a>> {
        let (max_len, serials) = match self.rule() {
            Rule::Label(name) => labels.find(name).map_or((0, [0, 0]), |label| (label.rows, [label.serial, 0])),
            _ => (self.max_len(labels)?, [self.serial(), if self.names_labels() { labels.serial } else { 0 }]),
        };
        Some(Listing { filter: self, labels, max_len, serials })
    }

    fn max_len(&self, labels: &LabelStore) -> Option<usize> {
        match self.rule() {
            Rule::Ids(_, max_len) => Some(*max_len),
            Rule::Label(name) => Some(labels.find(name).map_or(0, |label| label.rows)),
            Rule::All(parts) => parts.iter().filter_map(|part| part.max_len(labels)).min(),
            Rule::Any(parts) => parts.iter().try_fold(0, |sum, part| part.max_len(labels)?.checked_add(sum)),
            Rule::Not(_) | Rule::TooLarge => None,
        }
    }

    /// The ids of a filter that has a [`Self::max_len`], in any order. Some may come twice.
    fn ids(&self, labels: &LabelStore) -> Vec<u64> {
        match self.rule() {
            Rule::Ids(ids, _) => ids.iter().collect(),
            Rule::Label(name) => labels.find(name).into_iter().flat_map(|label| labels.ids_of(label)).collect(),
            Rule::Any(parts) => parts.iter().flat_map(|part| part.ids(labels)).collect(),
            Rule::All(parts) => {
                let listed = parts.iter().filter_map(|part| Some((part.max_len(labels)?, part)));
                let (_, rarest) = listed.min_by_key(|(len, _)| *len).expect("some part has a length");
                let mut ids = rarest.ids(labels);
                for other in parts.iter().filter(|part| part.identity() != rarest.identity()) {
                    ids.retain(other.test(labels));
                }
                ids
            }
            Rule::Not(_) | Rule::TooLarge => unreachable!("these have no length"),
        }
    }

    /// A function that tells whether an id passes.
    fn test<'a>(&'a self, labels: &'a LabelStore) -> Box<dyn Fn(&u64) -> bool + 'a> {
        let tests = |parts: &'a [Self]| Vec::from_iter(parts.iter().map(|part| part.test(labels)));
        match self.rule() {
            Rule::Ids(ids, _) => Box::new(|id| ids.contains(*id)),
            Rule::Label(name) => {
                let label = labels.find(name);
                Box::new(move |id| label.is_some_and(|label| labels.has(label, *id)))
            }
            Rule::Not(inner) => {
                let test = inner.test(labels);
                Box::new(move |id| !test(id))
            }
            Rule::All(parts) => {
                let tests = tests(parts);
                Box::new(move |id| tests.iter().all(|test| test(id)))
            }
            Rule::Any(parts) => {
                let tests = tests(parts);
                Box::new(move |id| tests.iter().any(|test| test(id)))
            }
            Rule::TooLarge => unreachable!("a filter with a part that is too large is too large itself"),
        }
    }
}
