//! An ordered map on the host, of which each version of an index has its own.
//!
//! It is a B-tree whose nodes never change. An edit copies the leaves that it touches and the branches above them, and
//! shares the rest. A leaf stores each number as its difference from the leaf's least, in as few bytes as that takes.

use std::hint::select_unpredictable;
use std::iter;
use std::sync::Arc;

const LEAF_ENTRIES: usize = 256;
const BRANCH_CHILDREN: usize = 64;

/// What entries are sorted and found by.
pub type Pair = [u64; 2];

/// A node, with the least pair under it.
type Child = (Pair, Arc<Node>);

/// A map from pairs of numbers to bytes. With no bytes it is a set of pairs, which takes a few bytes for each.
#[derive(Clone, Default)]
pub struct PairMap(Option<Arc<Node>>);

enum Node {
    Leaf(Leaf),
    Branch(Vec<Child>),
}

#[derive(Default)]
struct Leaf {
    len: usize,
    pairs: [Numbers; 2],
    /// Where each entry's bytes end.
    ends: Numbers,
    bytes: Box<[u8]>,
}

#[derive(Default)]
struct Numbers {
    least: u64,
    width: usize,
    /// `width` bytes for each difference, and then enough padding to read any of them as a whole word.
    differences: Box<[u8]>,
}

impl Numbers {
    fn new(numbers: impl ExactSizeIterator<Item = u64> + Clone) -> Self {
        let least = numbers.clone().min().unwrap_or(0);
        let spread = numbers.clone().max().unwrap_or(0) - least;
        let width = (u64::BITS - spread.leading_zeros()).div_ceil(8) as usize;
        if width == 0 {
            return Self { least, ..Self::default() };
        }
        let mut differences = vec![0; width * numbers.len() + size_of::<u64>()];
        for (at, number) in numbers.enumerate() {
            differences[at * width..][..size_of::<u64>()].copy_from_slice(&(number - least).to_le_bytes());
        }
        Self { least, width, differences: differences.into() }
    }

    fn get(&self, at: usize) -> u64 {
        let Some(word) = self.differences[at * self.width..].first_chunk() else { return self.least };
        self.least + (u64::from_le_bytes(*word) & u64::MAX >> (64 - 8 * self.width))
    }
}

impl Leaf {
    fn new(entries: &[(Pair, &[u8])]) -> Self {
        let mut bytes = Vec::with_capacity(entries.iter().map(|(_, value)| value.len()).sum());
        let ends = Vec::from_iter(entries.iter().map(|(_, value)| {
            bytes.extend_from_slice(value);
            bytes.len() as u64
        }));
        Self {
            len: entries.len(),
            pairs: [0, 1].map(|side| Numbers::new(entries.iter().map(|(pair, _)| pair[side]))),
            ends: Numbers::new(ends.into_iter()),
            bytes: bytes.into(),
        }
    }

    fn pair(&self, at: usize) -> Pair {
        [self.pairs[0].get(at), self.pairs[1].get(at)]
    }

    fn entry(&self, at: usize) -> (Pair, &[u8]) {
        let start = if at == 0 { 0 } else { self.ends.get(at - 1) };
        (self.pair(at), &self.bytes[start as usize..self.ends.get(at) as usize])
    }

    /// How many of the entries come before a pair.
    fn count_before(&self, pair: Pair) -> usize {
        let as_one = |[high, low]: Pair| u128::from(high) << 64 | u128::from(low);
        let is_before = |at: usize| as_one(self.pair(at)) < as_one(pair);
        let mut first = 0;
        let mut len = self.len;
        while len > 1 {
            let middle = first + len / 2;
            first = select_unpredictable(is_before(middle), middle, first);
            len -= len / 2;
        }
        first + usize::from(len == 1 && is_before(first))
    }

    /// The leaves that take this one's place after an edit.
    fn edited<'a, T>(&self, removed: &[Pair], added: &[T], entry: &impl Fn(&T) -> (Pair, &'a [u8])) -> Vec<Child> {
        let leaf_len = even_len(self.len + added.len(), LEAF_ENTRIES);
        let old = (0..self.len).map(|at| self.entry(at));
        let mut kept = old.filter(|(pair, _)| removed.binary_search(pair).is_err()).peekable();
        let mut added = added.iter().map(entry).peekable();
        let mut merged = iter::from_fn(|| {
            let next_added = added.peek().map(|(pair, _)| *pair);
            kept.next_if(|(pair, _)| next_added.is_none_or(|next| *pair < next)).or_else(|| added.next())
        });
        let next_leaf = || {
            let entries = Vec::from_iter(merged.by_ref().take(leaf_len));
            entries.first().map(|(first, _)| (*first, Arc::new(Node::Leaf(Self::new(&entries)))))
        };
        iter::from_fn(next_leaf).collect()
    }
}

/// The length of the fewest even parts, of at most `most` items, into which this many can be cut.
fn even_len(items: usize, most: usize) -> usize {
    items.div_ceil(items.div_ceil(most).max(1)).max(1)
}

fn branches_over(children: &[Child]) -> Vec<Child> {
    let parts = children.chunks(even_len(children.len(), BRANCH_CHILDREN));
    parts.map(|part| (part[0].0, Arc::new(Node::Branch(part.to_vec())))).collect()
}

impl Node {
    /// The nodes that take this one's place after an edit. They are as high as it is.
    fn edited<'a, T>(
        &self,
        mut removed: &[Pair],
        mut added: &[T],
        entry: &impl Fn(&T) -> (Pair, &'a [u8]),
    ) -> Vec<Child> {
        let children = match self {
            Self::Leaf(leaf) => return leaf.edited(removed, added, entry),
            Self::Branch(children) => children,
        };
        let mut edited = Vec::with_capacity(children.len() + 1);
        for (at, child) in children.iter().enumerate() {
            let is_own = |pair: Pair| children.get(at + 1).is_none_or(|(next, _)| pair < *next);
            let (own_removed, own_added);
            (own_removed, removed) = removed.split_at(removed.partition_point(|pair| is_own(*pair)));
            (own_added, added) = added.split_at(added.partition_point(|item| is_own(entry(item).0)));
            if own_removed.is_empty() && own_added.is_empty() {
                edited.push(child.clone());
            } else {
                edited.extend(child.1.edited(own_removed, own_added, entry));
            }
        }
        branches_over(&edited)
    }
}

impl PairMap {
    /// The map without some pairs, and then with some entries. Both are in ascending order, and no pair that stays is
    /// added again.
    pub fn edited<'a, T>(&self, removed: &[Pair], added: &[T], entry: impl Fn(&T) -> (Pair, &'a [u8])) -> Self {
        if removed.is_empty() && added.is_empty() {
            return self.clone();
        }
        let mut level = match &self.0 {
            Some(root) => root.edited(removed, added, &entry),
            None => Leaf::default().edited(removed, added, &entry),
        };
        while level.len() > 1 {
            level = branches_over(&level);
        }
        Self(level.pop().map(|(_, root)| root))
    }

    /// [`Self::edited`] for a set.
    pub fn edited_set(&self, removed: &[Pair], added: &[Pair]) -> Self {
        self.edited(removed, added, |pair| (*pair, &[]))
    }

    /// The same entries in full leaves. Removals leave their leaves as short as they have made them.
    pub fn compacted(&self) -> Self {
        Self::default().edited(&[], &Vec::from_iter(self.iter()), |entry| *entry)
    }

    /// The leaf in which a pair is or would be, and the first pair of the next leaf.
    fn leaf_for(&self, pair: Pair) -> Option<(&Leaf, Option<Pair>)> {
        let mut node = self.0.as_deref()?;
        let mut next = None;
        loop {
            let children = match node {
                Node::Leaf(leaf) => return Some((leaf, next)),
                Node::Branch(children) => children,
            };
            let at = children.partition_point(|(first, _)| *first <= pair).saturating_sub(1);
            next = children.get(at + 1).map(|(first, _)| *first).or(next);
            node = &children[at].1;
        }
    }

    pub fn get(&self, pair: Pair) -> Option<&[u8]> {
        let (leaf, _) = self.leaf_for(pair)?;
        let at = leaf.count_before(pair);
        (at < leaf.len && leaf.pair(at) == pair).then(|| leaf.entry(at).1)
    }

    /// The leaves from the one for a pair on, each with the place of its first entry that is not before the pair.
    fn leaves_from(&self, start: Pair) -> impl Iterator<Item = (&Leaf, usize)> {
        let mut next = Some(start);
        iter::from_fn(move || {
            let pair = next?;
            let leaf;
            (leaf, next) = self.leaf_for(pair)?;
            Some((leaf, leaf.count_before(pair)))
        })
    }

    /// Every entry, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = (Pair, &[u8])> {
        self.leaves_from([0, 0]).flat_map(|(leaf, _)| (0..leaf.len).map(|at| leaf.entry(at)))
    }

    /// The second numbers of the pairs that start with `first`, in ascending order.
    pub fn under(&self, first: u64) -> impl Iterator<Item = u64> {
        let pairs = self.leaves_from([first, 0]).flat_map(|(leaf, start)| (start..leaf.len).map(|at| leaf.pair(at)));
        pairs.take_while(move |pair| pair[0] == first).map(|pair| pair[1])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::{Pair, PairMap};

    #[test]
    fn every_version_agrees_with_a_plain_map() {
        let mut dice = fastrand::Rng::with_seed(1);
        let mut versions = vec![(PairMap::default(), BTreeMap::<Pair, Vec<u8>>::new())];
        // The largest edit gives the tree three levels.
        for count in [3, 700, 1, 20_000, 5, 9000, 1, 300] {
            let (map, mut model) = versions.last().unwrap().clone();
            let removed = Vec::from_iter(model.keys().copied().filter(|_| dice.usize(..20_000) < count));
            removed.iter().for_each(|pair| _ = model.remove(pair));
            let mut entry = || ([dice.u64(..40), dice.u64(..) >> dice.u32(..64)], vec![dice.u8(..); dice.usize(..4)]);
            let mut added = BTreeMap::from_iter((0..count).map(|_| entry()));
            added.retain(|pair, _| !model.contains_key(pair));
            let edited = map.edited(&removed, &Vec::from_iter(&added), |&(pair, bytes)| (*pair, &bytes[..]));
            model.extend(added);
            assert!(removed.iter().all(|pair| edited.get(*pair).is_some() == model.contains_key(pair)));
            versions.push((edited, model));
        }
        for (map, model) in &versions {
            for map in [map, &map.compacted()] {
                assert!(map.iter().eq(model.iter().map(|(pair, bytes)| (*pair, &bytes[..]))));
                assert!(model.iter().all(|(pair, bytes)| map.get(*pair) == Some(bytes)));
                assert!(map.under(7).eq(model.keys().filter(|pair| pair[0] == 7).map(|pair| pair[1])));
            }
        }
        let (map, model) = versions.last().unwrap();
        assert!(map.edited_set(&Vec::from_iter(model.keys().copied()), &[]).iter().next().is_none());
    }
}
