//! Which pages each inverted list has. This is the host's copy, and it knows nothing of the device.

use nearwarp_kernels::ivf::position;

use super::tiles::PAGE_ROWS;

/// A list's length, and its region of the table.
#[derive(Clone, Copy, Debug, Default)]
struct Extent {
    len: usize,
    start: usize,
    room: usize,
}

impl Extent {
    fn pages(&self) -> usize {
        self.len.div_ceil(PAGE_ROWS)
    }
}

#[derive(Debug)]
pub struct Directory {
    extents: Vec<Extent>,
    /// Each list's page numbers, in a region of its own. A list that outgrows its region gets one twice as long at the
    /// end, so adding a row takes constant time on average.
    pub table: Vec<u32>,
    /// For each page that has been handed out, its list and the offset of its first row.
    owners: Vec<(u32, u32)>,
    /// The pages that lists have given back.
    free: Vec<u32>,
    pub rows: usize,
    /// An upper bound on the number of pages in any list.
    pub longest_pages: usize,
}

/// The changes that have yet to be sent to the device's copy.
#[derive(Default)]
pub struct TableChanges {
    /// The entries of the table that changed.
    pub entries: Vec<u32>,
    /// The pages that lists gained, and then the position of each one's first row.
    pub pages: Vec<u32>,
    pub positions: Vec<u64>,
}

/// The undo log of a change, which takes a directory back to its state before that.
pub struct Journal {
    extents: Vec<(u32, Extent)>,
    table_len: usize,
    pages: usize,
    reused: Vec<u32>,
    rows: usize,
}

/// The slots whose rows move, the slots that they fill, and the lists' new lengths.
#[derive(Default)]
pub struct Removal {
    pub movers: Vec<u32>,
    pub holes: Vec<u32>,
    pub lens: Vec<(u32, usize)>,
}

impl Directory {
    pub fn new(lists: usize) -> Self {
        Self {
            extents: vec![Extent::default(); lists],
            table: Vec::new(),
            owners: Vec::new(),
            free: Vec::new(),
            rows: 0,
            longest_pages: 0,
        }
    }

    pub fn lists(&self) -> usize {
        self.extents.len()
    }

    /// The number of pages that have ever been handed out. They are numbered from 0.
    pub fn pages(&self) -> usize {
        self.owners.len()
    }

    /// The list of a slot that holds a row, and its offset there.
    pub fn place_of(&self, slot: u32) -> (u32, u32) {
        let (list, first) = self.owners[slot as usize / PAGE_ROWS];
        (list, first + slot % PAGE_ROWS as u32)
    }

    pub fn len(&self, list: usize) -> usize {
        self.extents[list].len
    }

    /// A list's record for the device: its number, the start of its region, its length, and a word of padding.
    pub fn head(&self, list: u32) -> [u32; 4] {
        let Extent { start, len, .. } = self.extents[list as usize];
        [list, start as u32, len as u32, 0]
    }

    pub fn pages_of(&self, list: usize) -> &[u32] {
        &self.table[self.extents[list].start..][..self.extents[list].pages()]
    }

    pub fn slot(&self, position: u64) -> u32 {
        let offset = position as u32 as usize;
        self.pages_of((position >> 32) as usize)[offset / PAGE_ROWS] * PAGE_ROWS as u32 + (offset % PAGE_ROWS) as u32
    }

    pub fn slots_of(&self, list: usize) -> impl Iterator<Item = u32> {
        (0..self.len(list) as u32).map(move |offset| self.slot(position(list as u32, offset)))
    }

    /// The slots that hold rows, list after list.
    pub fn all_slots(&self) -> impl Iterator<Item = u32> {
        (0..self.lists()).flat_map(|list| self.slots_of(list))
    }

    /// The value of `pages` after these lists have each gained this many rows.
    pub fn pages_after(&self, gains: &[(u32, usize)]) -> usize {
        let new_pages = |(list, gain): &(u32, usize)| {
            let extent = self.extents[*list as usize];
            (extent.len + gain).div_ceil(PAGE_ROWS) - extent.pages()
        };
        self.pages() + gains.iter().map(new_pages).sum::<usize>().saturating_sub(self.free.len())
    }

    pub fn journal(&self) -> Journal {
        Journal {
            extents: Vec::new(),
            table_len: self.table.len(),
            pages: self.pages(),
            reused: Vec::new(),
            rows: self.rows,
        }
    }

    /// Lengthens a list by `gain` rows, and gives it the pages that this takes.
    pub fn extend(&mut self, list: u32, gain: usize, changes: &mut TableChanges, journal: &mut Journal) {
        let old = self.extents[list as usize];
        journal.extents.push((list, old));
        let mut new = Extent { len: old.len + gain, ..old };
        if new.pages() > old.room {
            (new.start, new.room) = (self.table.len(), new.pages().max(2 * old.room));
            self.table.extend_from_within(old.start..old.start + old.pages());
            changes.entries.extend(new.start as u32..self.table.len() as u32);
            self.table.resize(new.start + new.room, 0);
        }
        for at in old.pages()..new.pages() {
            let page = self.free.pop().inspect(|page| journal.reused.push(*page)).unwrap_or(self.pages() as u32);
            self.owners.resize(self.pages().max(page as usize + 1), (0, 0));
            (self.table[new.start + at], self.owners[page as usize]) = (page, (list, (at * PAGE_ROWS) as u32));
            changes.entries.push((new.start + at) as u32);
            changes.pages.push(page);
            changes.positions.push(position(list, (at * PAGE_ROWS) as u32));
        }
        self.extents[list as usize] = new;
        self.rows += gain;
        self.longest_pages = self.longest_pages.max(new.pages());
    }

    /// Undoes the extensions in a journal, and returns the lists that this changes. It works because extending a list
    /// leaves its old region of the table intact.
    pub fn roll_back(&mut self, journal: Journal) -> Vec<u32> {
        journal.extents.iter().rev().for_each(|(list, extent)| self.extents[*list as usize] = *extent);
        self.table.truncate(journal.table_len);
        self.owners.truncate(journal.pages);
        self.free.extend(journal.reused.iter().rev());
        self.rows = journal.rows;
        let mut lists: Vec<u32> = journal.extents.into_iter().map(|(list, _)| list).collect();
        lists.sort_unstable();
        lists.dedup();
        lists
    }

    /// Works out how each list's last rows fill the holes that a removal leaves. The slots must be distinct, and hold
    /// rows.
    pub fn plan_removal(&self, slots: &[u32]) -> Removal {
        let mut places = Vec::from_iter(slots.iter().map(|slot| self.place_of(*slot)));
        let mut removal = Removal::default();
        places.sort_unstable();
        for gone in places.chunk_by(|a, b| a.0 == b.0) {
            let list = gone[0].0;
            let old_len = self.len(gone[0].0 as usize) as u32;
            let len = old_len - gone.len() as u32;
            let slot = |offset| self.slot(position(list, offset));
            removal.holes.extend(gone.iter().take_while(|(_, offset)| *offset < len).map(|(_, offset)| slot(*offset)));
            removal
                .movers
                .extend((len..old_len).filter(|offset| gone.binary_search(&(list, *offset)).is_err()).map(slot));
            removal.lens.push((list, len as usize));
        }
        removal
    }

    pub fn shorten(&mut self, lens: &[(u32, usize)]) {
        for (list, len) in lens.iter().map(|(list, len)| (*list as usize, *len)) {
            let emptied = self.pages_of(list)[len.div_ceil(PAGE_ROWS)..].to_vec();
            self.free.extend(emptied.into_iter().rev());
            self.rows -= self.len(list) - len;
            self.extents[list].len = len;
        }
    }

    /// The same lists with their pages in order and nothing between them.
    pub fn packed(&self) -> Self {
        let mut packed = Self::new(self.lists());
        let mut changes = TableChanges::default();
        let mut journal = packed.journal();
        (0..self.lists()).for_each(|list| packed.extend(list as u32, self.len(list), &mut changes, &mut journal));
        packed
    }
}
