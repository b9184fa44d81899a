//! Finding rows by id. An index keeps each row in a numbered place, called a *slot*.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use crate::exact::Ids;
use crate::ivf::Lists;
use crate::score::pack::is_allowed;
use crate::{NONE, random_word};

/// The slots of an index, with their ids.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slots {
    pub ids: Ids,
    pub count: u32,
    /// A bit for each slot that holds a row. If this is absent, every slot does.
    pub live: Global<u32>,
    /// The inverted lists, if the index has any.
    pub lists: Lists,
}

impl Slots {
    fn id(&self, slot: u64) -> Option<u64> {
        (slot < self.count.into() && is_allowed(self.live, slot as u32)).then(|| self.ids.of(slot as u32))
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct IdList {
    /// The ids, in ascending order.
    pub ids: Global<u64>,
    pub len: u64,
}

impl IdList {
    fn place_of(&self, id: u64) -> Option<u64> {
        let mut first = 0;
        let mut len = self.len;
        while len > 1 {
            first += if self.ids.get(first + len / 2) <= id { len / 2 } else { 0 };
            len -= len / 2;
        }
        (len == 1 && self.ids.get(first) == id).then_some(first)
    }
}

/// A hash table from ids to slots. It holds only slots, and the index's own column of ids serves as its keys.
///
/// Entries are never taken out. One counts only if its slot is live and holds the wanted id, so one table serves every
/// version of an index. It always has vacant entries, which are [`NONE`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct IdTable {
    pub entries: Global<u32>,
    pub len: u64,
}

impl IdTable {
    /// The entry that an id tries at some attempt. Each id has its own sequence, so one that is replaced very often
    /// slows no other.
    fn place(&self, id: u64, attempt: u64) -> u64 {
        random_word(random_word(0, id), attempt) % self.len.max(1)
    }

    /// The slot of an id, or [`NONE`].
    pub fn find(&self, slots: &Slots, id: u64) -> u32 {
        let mut attempt = 0;
        loop {
            let slot = self.entries.poll(self.place(id, attempt));
            if slot == NONE || slots.id(slot.into()) == Some(id) {
                return slot;
            }
            attempt += 1;
        }
    }
}

/// Enters rows in the table. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct EnterIds {
    pub slots: Slots,
    /// The `len` slots to enter. If this is absent, they are the first `len`, less those that hold no row.
    pub chosen: Global<u32>,
    pub len: u32,
    pub table: IdTable,
}

kernel!(slots_enter<A>(EnterIds), threads: 256, blocks: 8, run: |EnterIds { slots, chosen, len, table }: EnterIds| {
    block::for_each_in_grid(len.into(), |at| {
        let slot = if chosen.is_present() { chosen.get(at) } else { at as u32 };
        let Some(id) = slots.id(slot.into()) else { return };
        let mut attempt = 0;
        loop {
            let found = table.entries.compare_swap(table.place(id, attempt), NONE, slot);
            if found == NONE || found == slot {
                return;
            }
            attempt += 1;
        }
    })
});

/// Writes the slot of each wanted id, or [`NONE`]. It takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Find {
    pub slots: Slots,
    pub table: IdTable,
    pub wanted: Global<u64>,
    pub len: u64,
    pub found: Global<u32>,
}

kernel!(slots_find<A>(Find), threads: 256, blocks: 8, run: |Find { slots, table, wanted, len, found }: Find| {
    block::for_each_in_grid(len, |at| found.set(at, table.find(&slots, wanted.get(at))))
});

/// Marks the slots whose ids a filter passes. A thread owns a slot.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MarkSlots {
    pub slots: Slots,
    /// The filter's set of ids is `listed`, together with the ids in `range`. If `bits` is present, an id in the range
    /// also needs its bit.
    pub listed: IdList,
    pub range: [u64; 2],
    pub bits: Global<u64>,
    pub denies: bool,
    /// If present, the mask of another filter, which a slot must pass too.
    pub within: Global<u32>,
    pub mask: Global<u32>,
    /// Receives the number of set bits in each word of the mask.
    pub counts: Global<u64>,
    /// Receives the number of marked slots in each list. It must start at 0.
    pub by_list: Global<u32>,
}

kernel!(slots_mark<A>(MarkSlots), threads: 256, blocks: 8, run: |args: MarkSlots| {
    let slot = block::grid_thread();
    let [start, end] = args.range;
    let is_in_range = |id: u64| start <= id && id < end && (!args.bits.is_present() || args.bits.get(id / 64) >> (id % 64) & 1 == 1);
    let passes = |id| (is_in_range(id) || args.listed.place_of(id).is_some()) != args.denies;
    let word = warp::ballot(args.slots.id(slot).is_some_and(passes) && is_allowed(args.within, slot as u32));
    if warp::lane() == 0 && slot < args.slots.count.into() {
        args.mask.set(slot / u64::from(LANES), word);
        args.counts.set(slot / u64::from(LANES), word.count_ones().into());
        if args.slots.lists.count > 0 && word != 0 {
            args.by_list.atomic_add(args.slots.lists.list_of(slot as u32), word.count_ones());
        }
    }
});

/// Lists the marked slots, ascending.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ListMarked {
    pub mask: Global<u32>,
    pub words: u32,
    /// The number of marked slots before each word of the mask.
    pub offsets: Global<u64>,
    pub chosen: Global<u32>,
}

kernel!(
    slots_list<A>(ListMarked), threads: 256, blocks: 8,
    run: |ListMarked { mask, words, offsets, chosen }: ListMarked| {
        block::for_each_in_grid(u64::from(words) * u64::from(LANES), |slot| {
            let word = mask.get(slot / u64::from(LANES));
            if word >> warp::lane() & 1 == 1 {
                chosen.set(offsets.get(slot / u64::from(LANES)) + u64::from(warp::rank_in(word)), slot as u32);
            }
        })
    }
);

/// Writes `first, first + 1, ..` as 64-bit numbers into `wide`, or if that is absent, as 32-bit numbers into `narrow`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Count {
    pub wide: Global<u64>,
    pub narrow: Global<u32>,
    pub first: u64,
    pub len: u64,
}

kernel!(slots_count<A>(Count), threads: 256, blocks: 8, run: |Count { wide, narrow, first, len }: Count| {
    block::for_each_in_grid(len, |at| if wide.is_present() { wide.set(at, first + at) } else { narrow.set(at, (first + at) as u32) })
});
