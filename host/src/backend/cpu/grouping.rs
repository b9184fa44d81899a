//! Sorting items by small keys, such as rows by their lists.

use std::ops::Range;

/// Items in the order of their keys, and in their own order where those are equal.
#[derive(Default)]
pub struct Groups {
    pub items: Vec<u32>,
    /// Each key that some item has, in ascending order, with the places of its items.
    pub runs: Vec<(u32, Range<usize>)>,
}

impl Groups {
    /// Each entry is a key and an item. The keys are below `key_count`.
    pub fn new(entries: impl Iterator<Item = (u32, u32)> + Clone, key_count: usize) -> Self {
        /// With fewer than one item for this many keys, sorting is quicker than counting.
        const KEYS_PER_ITEM: usize = 16;
        if entries.clone().nth(key_count / KEYS_PER_ITEM).is_none() {
            return Self::by_sorting(entries.collect());
        }
        let mut next_places = vec![0; key_count];
        entries.clone().for_each(|(key, _)| next_places[key as usize] += 1);
        let mut runs = Vec::new();
        let mut end = 0;
        for (key, place) in (0..).zip(&mut next_places).filter(|(_, count)| **count > 0) {
            let count = std::mem::replace(place, end);
            runs.push((key, end..end + count));
            end += count;
        }
        let mut items = vec![0; end];
        // Unlike `for`, this turns a flattened iterator into plain nested loops.
        entries.for_each(|(key, item)| {
            items[next_places[key as usize]] = item;
            next_places[key as usize] += 1;
        });
        Self { items, runs }
    }

    fn by_sorting(mut entries: Vec<(u32, u32)>) -> Self {
        entries.sort_by_key(|(key, _)| *key);
        let mut end = 0;
        let run = |same: &[(u32, u32)]| {
            end += same.len();
            (same[0].0, end - same.len()..end)
        };
        let runs = entries.chunk_by(|a, b| a.0 == b.0).map(run).collect();
        Self { items: entries.into_iter().map(|(_, item)| item).collect(), runs }
    }

    /// The items are the places of the keys.
    pub fn of_keys(keys: &[u32], key_count: usize) -> Self {
        Self::new(keys.iter().copied().zip(0..), key_count)
    }

    /// The key and the items of one run.
    pub fn run(&self, number: usize) -> (u32, &[u32]) {
        let (key, places) = &self.runs[number];
        (*key, &self.items[places.clone()])
    }
}
