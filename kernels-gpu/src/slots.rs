//! Finding rows by id. An index keeps each row in a numbered place, called a *slot*.

use nearwarp_simt::warp::{self, LANES};
use nearwarp_simt::{Global, block, kernel};

use crate::exact::Ids;
use crate::ivf::Lists;
use crate::score::pack::is_allowed;

/// The slots of an index, with their ids.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slots {
    pub ids: Ids,
    pub count: u32,
    /// The inverted lists, if the index has any. A list's last page may have empty slots.
    pub lists: Lists,
}

impl Slots {
    fn id(&self, slot: u64) -> Option<u64> {
        let holds_row = slot < self.count.into() && (self.lists.count == 0 || self.lists.holds_row(slot as u32));
        holds_row.then(|| self.ids.of(slot as u32))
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

/// Writes the slot of each wanted id that the index holds, and leaves the other entries of `found` as they are.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Find {
    pub slots: Slots,
    pub wanted: IdList,
    pub found: Global<u32>,
}

kernel!(slots_find<A>(Find), threads: 256, blocks: 8, run: |Find { slots, wanted, found }: Find| {
    block::for_each_in_grid(slots.count.into(), |slot| {
        if let Some(place) = slots.id(slot).and_then(|id| wanted.place_of(id)) {
            found.set(place, slot as u32);
        }
    })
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
