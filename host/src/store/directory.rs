//! Which pages each inverted list has, and which slot each of its rows is in. This is the host's copy.
//!
//! A list of `len` rows numbers them by *offset*, and the *home* of a row is the slot at its offset in the list's
//! pages. A row cannot be written to its home while an earlier version still reads another row there. It is then
//! *displaced* to a later slot of the list, until [`Directory::send_home`] finds its home unseen.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use nearwarp_kernels::ivf::position;

use super::numbering::fill_holes;
use super::shared_array::{SharedArray, SharedStack};
use super::tiles::PAGE_ROWS;
use super::version::{Retired, Version};

const PAGE: u32 = PAGE_ROWS as u32;

#[derive(Clone, Copy, Debug, Default)]
struct List {
    len: u32,
    /// How many slots of its pages a search must look at. It is more than `len` if rows are displaced.
    span: u32,
    /// Its region of the table.
    start: u32,
    room: u32,
}

impl List {
    fn pages(&self) -> u32 {
        self.span.div_ceil(PAGE)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Directory {
    lists: SharedArray<List>,
    count: usize,
    /// For each list that has displaced rows, the offset of each, and the offset of the slot that it is in.
    displaced: BTreeMap<u32, Arc<BTreeMap<u32, u32>>>,
    /// Each list's page numbers, in a region of its own. A list that outgrows its region gets one twice as long at the
    /// end, so adding a row takes constant time on average.
    table: SharedArray<u32>,
    pub table_len: usize,
    /// For each page that has been handed out, its list and the offset of its first slot.
    owners: SharedArray<(u32, u32)>,
    pages: usize,
    /// An upper bound on the number of pages in any list.
    pub longest_pages: usize,
    retired_slots: Retired,
    /// A bit for each retired slot.
    retired_bits: SharedArray<u32>,
    retired_pages: Retired,
    free_pages: SharedStack,
}

/// The changes that have yet to be sent to the device's copy.
#[derive(Default)]
pub struct TableChanges {
    /// The entries of the table that changed.
    pub entries: Vec<u32>,
    /// The pages that lists gained, and then the position of each one's first slot.
    pub pages: Vec<u32>,
    pub positions: Vec<u64>,
    /// The entries of the table of chunks that are new.
    pub chunks: Vec<u32>,
}

/// Rows that go from one slot to another.
#[derive(Default)]
pub struct Moves {
    pub from: Vec<u32>,
    pub to: Vec<u32>,
}

impl Directory {
    pub fn new(lists: usize) -> Self {
        Self { count: lists, ..Self::default() }
    }

    pub fn lists(&self) -> usize {
        self.count
    }

    /// The number of pages that have ever been handed out. They are numbered from 0.
    pub fn pages(&self) -> usize {
        self.pages
    }

    pub fn len(&self, list: usize) -> usize {
        self.lists.get(list).len as usize
    }

    /// For each list, the start of its region of the table, and its span.
    pub fn heads(&self) -> Vec<[u32; 2]> {
        (0..self.count).map(|list| self.lists.get(list)).map(|list| [list.start, list.span]).collect()
    }

    pub fn table_entry(&self, at: u32) -> u32 {
        self.table.get(at as usize)
    }

    pub fn pages_of(&self, list: usize) -> impl Iterator<Item = u32> {
        let list = self.lists.get(list);
        (list.start..list.start + list.pages()).map(|at| self.table_entry(at))
    }

    /// A list's pages from the one that holds an offset, each with the number of its slots that the list spans.
    pub fn spanned_pages(&self, list: u32, offset: u32) -> impl Iterator<Item = (u32, u32)> {
        let list = self.lists.get(list as usize);
        (offset / PAGE..list.pages())
            .map(move |at| (self.table_entry(list.start + at), PAGE.min(list.span - at * PAGE)))
    }

    pub fn all_spanned_pages(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..self.count as u32).flat_map(|list| self.spanned_pages(list, 0))
    }

    /// The list of a slot that holds a row, and the slot's offset in the list's pages.
    pub fn place_of(&self, slot: u32) -> (u32, u32) {
        let (list, first) = self.owners.get((slot / PAGE) as usize);
        (list, first + slot % PAGE)
    }

    /// The slot at an offset in a list's pages.
    pub fn slot_at(&self, list: u32, offset: u32) -> u32 {
        self.table_entry(self.lists.get(list as usize).start + offset / PAGE) * PAGE + offset % PAGE
    }

    /// The slot at a position, which is a list and an offset in its pages.
    pub fn slot(&self, position: u64) -> u32 {
        self.slot_at((position >> 32) as u32, position as u32)
    }

    /// The slots of a list's rows, in the list's order.
    pub fn slots_of(&self, list: usize) -> impl Iterator<Item = u32> {
        let displaced = self.displaced.get(&(list as u32));
        (0..self.len(list) as u32).map(move |offset| {
            let actual = displaced.and_then(|displaced| displaced.get(&offset));
            self.slot_at(list as u32, actual.copied().unwrap_or(offset))
        })
    }

    /// The slots that hold rows, list after list.
    pub fn all_slots(&self) -> impl Iterator<Item = u32> {
        (0..self.count).flat_map(|list| self.slots_of(list))
    }

    pub fn has_displaced_rows(&self) -> bool {
        !self.displaced.is_empty()
    }

    /// Whether an offset lies in a list's pages, at a slot that an earlier version may still read.
    fn is_retired(&self, list: u32, offset: u32) -> bool {
        if offset >= self.lists.get(list as usize).pages() * PAGE {
            return false;
        }
        let slot = self.slot_at(list, offset);
        self.retired_bits.get(slot as usize / 32) >> (slot % 32) & 1 == 1
    }

    fn retire(&mut self, slots: &[u32], version: &Version) {
        slots.iter().for_each(|slot| *self.retired_bits.get_mut(*slot as usize / 32) |= 1 << (slot % 32));
        self.retired_slots.add(version, slots);
    }

    /// Frees the slots and the pages that no version in use reads.
    pub fn release(&mut self, version: &Version) {
        for slot in self.retired_slots.release(version) {
            *self.retired_bits.get_mut(slot as usize / 32) &= !(1 << (slot % 32));
        }
        self.retired_pages.release(version).into_iter().rev().for_each(|page| self.free_pages.push(page));
    }

    /// Adds `gain` rows to the end of a list. Returns those that are displaced, each with its number among the new rows
    /// and its slot. The others are in their homes.
    pub fn append(&mut self, list: u32, gain: u32, changes: &mut TableChanges) -> Vec<(u32, u32)> {
        let old = self.lists.get(list as usize);
        let len = old.len + gain;
        let mut span = old.span.max(len);
        let mut displaced = Vec::new();
        if old.span > old.len || !self.retired_slots.is_empty() {
            let taken = self.taken_offsets(list);
            let is_blocked = |offset: &u32| taken.contains(offset) || self.is_retired(list, *offset);
            for offset in (old.len..len.min(old.pages() * PAGE)).filter(is_blocked) {
                let actual =
                    (span..).find(|offset| !is_blocked(offset)).expect("only the list's own slots are blocked");
                displaced.push((offset, actual));
                span = actual + 1;
            }
        }
        self.widen(list, len, span, changes);
        if !displaced.is_empty() {
            Arc::make_mut(self.displaced.entry(list).or_default()).extend(displaced.iter().copied());
        }
        displaced.into_iter().map(|(offset, actual)| (offset - old.len, self.slot_at(list, actual))).collect()
    }

    /// The offsets of the slots that a list's displaced rows are in.
    fn taken_offsets(&self, list: u32) -> HashSet<u32> {
        self.displaced.get(&list).into_iter().flat_map(|displaced| displaced.values().copied()).collect()
    }

    /// Sets a list's length and its span, and gives it the pages that this takes.
    fn widen(&mut self, list: u32, len: u32, span: u32, changes: &mut TableChanges) {
        let old = self.lists.get(list as usize);
        let mut new = List { len, span, ..old };
        if new.pages() > old.room {
            new.start = self.table_len as u32;
            new.room = new.pages().max(2 * old.room);
            self.table_len += new.room as usize;
            for at in 0..old.pages() {
                self.table.set((new.start + at) as usize, self.table_entry(old.start + at));
                changes.entries.push(new.start + at);
            }
        }
        let gained = old.pages()..new.pages();
        let known = changes.pages.len();
        for at in gained.clone() {
            let page = self.free_pages.pop().unwrap_or(self.pages as u32);
            self.pages = self.pages.max(page as usize + 1);
            changes.entries.push(new.start + at);
            changes.pages.push(page);
            changes.positions.push(position(list, at * PAGE));
        }
        let pages = gained.zip(changes.pages[known..].iter().copied());
        self.table.set_all(pages.clone().map(|(at, page)| ((new.start + at) as usize, page)));
        self.owners.set_all(pages.map(|(at, page)| (page as usize, (list, at * PAGE))));
        self.lists.set(list as usize, new);
        self.longest_pages = self.longest_pages.max(new.pages() as usize);
    }

    /// Takes out the rows in some distinct slots. Each list's last rows take their offsets, and stay where they are.
    pub fn remove(&mut self, slots: &[u32], version: &Version) {
        let mut places = Vec::from_iter(slots.iter().map(|slot| self.place_of(*slot)));
        places.sort_unstable();
        let mut emptied_pages = Vec::new();
        for places in places.chunk_by(|a, b| a.0 == b.0) {
            let list = places[0].0;
            let mut displaced = Arc::unwrap_or_clone(self.displaced.remove(&list).unwrap_or_default());
            let offsets = HashMap::<u32, u32>::from_iter(displaced.iter().map(|(offset, actual)| (*actual, *offset)));
            let mut gone = Vec::from_iter(places.iter().map(|(_, actual)| *offsets.get(actual).unwrap_or(actual)));
            gone.sort_unstable();
            let old_len = self.len(list as usize) as u32;
            for (hole, mover) in fill_holes(&gone, old_len) {
                displaced.insert(hole, *displaced.get(&mover).unwrap_or(&mover));
            }
            let len = old_len - gone.len() as u32;
            displaced.split_off(&len);
            self.narrow(list, len, displaced, &mut emptied_pages);
        }
        self.retire(slots, version);
        self.retired_pages.add(version, &emptied_pages);
    }

    /// Sets a list's length and its displaced rows, and takes away the pages that it then does not need.
    fn narrow(&mut self, list: u32, len: u32, displaced: BTreeMap<u32, u32>, emptied_pages: &mut Vec<u32>) {
        let span = displaced.values().map(|actual| actual + 1).fold(len, u32::max);
        emptied_pages.extend(self.pages_of(list as usize).skip(span.div_ceil(PAGE) as usize));
        let entry = self.lists.get_mut(list as usize);
        entry.len = len;
        entry.span = span;
        if !displaced.is_empty() {
            self.displaced.insert(list, Arc::new(displaced));
        }
    }

    /// Sends home the displaced rows whose homes are empty and unseen. The caller must copy them.
    pub fn send_home(&mut self, version: &Version) -> Moves {
        let mut moves = Moves::default();
        let mut emptied_pages = Vec::new();
        for list in Vec::from_iter(self.displaced.keys().copied()) {
            let taken = self.taken_offsets(list);
            let mut displaced = Arc::unwrap_or_clone(self.displaced.remove(&list).unwrap_or_default());
            displaced.retain(|home, actual| {
                let stays = taken.contains(home) || self.is_retired(list, *home);
                if !stays {
                    moves.from.push(self.slot_at(list, *actual));
                    moves.to.push(self.slot_at(list, *home));
                }
                stays
            });
            self.narrow(list, self.len(list as usize) as u32, displaced, &mut emptied_pages);
        }
        self.retire(&moves.from, version);
        self.retired_pages.add(version, &emptied_pages);
        moves
    }

    /// The same lists with their pages in order and nothing between them, for columns that no other version shares.
    pub fn packed(&self, changes: &mut TableChanges) -> Self {
        let mut packed = Self { displaced: self.displaced.clone(), ..Self::new(self.count) };
        for list in 0..self.count {
            let List { len, span, .. } = self.lists.get(list);
            packed.widen(list as u32, len, span, changes);
        }
        packed
    }
}
