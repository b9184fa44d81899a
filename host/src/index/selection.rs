//! The rows of one version of an index that a filter passes.

use std::fmt;
use std::sync::{Arc, OnceLock};

use nearwarp_kernels::exact::Ids;
use nearwarp_kernels::ivf::Lists;
use nearwarp_kernels::slots::{Choose, ListChosen, Slots};

use super::Engine;
use crate::cagra::Landmarks;
use crate::device::{Buffer, Evictable, Work};
use crate::plan::covering_grid;
use crate::prefix::counts_to_offsets;
use crate::tiles::Tiles;
use crate::{IdSet, Result};

pub struct Selection {
    /// A bit for each slot.
    pub mask: Buffer,
    /// The same slots, ascending.
    pub chosen: Buffer,
    /// How many are in each list, if the index has lists.
    pub by_list: Buffer,
    /// What a search makes of them when it first needs it: their own tiles, the lists that hold any, and landmarks.
    pub tiles: OnceLock<Tiles>,
    pub lists: OnceLock<(Arc<Self>, usize)>,
    pub landmarks: OnceLock<Landmarks>,
}

impl Selection {
    /// The rows that have one of the ids, or with `denies`, those that have none. They are taken from those `within`
    /// another selection of the same index, if one is given.
    pub fn new<E: Engine + ?Sized>(index: &E, ids: &IdSet, denies: bool, within: Option<&Self>) -> Result<Self> {
        index.device().blocking(|work| Self::of_slots(index.slots(work)?, ids, denies, within, work))
    }

    /// Among `count` rows whose ids are their numbers.
    pub fn of_rows(count: usize, ids: &IdSet, work: &mut Work) -> Result<Self> {
        Self::of_slots(Slots { ids: Ids::ROW_NUMBERS, count: count as u32, lists: Lists::NONE }, ids, false, None, work)
    }

    fn of_slots(slots: Slots, ids: &IdSet, denies: bool, within: Option<&Self>, work: &mut Work) -> Result<Self> {
        let (device, words, (listed, range, bits)) =
            (work.device, slots.count.div_ceil(32) as usize, ids.upload(work)?);
        let (mask, counts) = (device.allocate::<u32>(words)?, device.allocate::<u64>(words + 1)?);
        let by_list = device.allocate::<u32>(slots.lists.count as usize)?;
        work.fill(&by_list, 0)?;
        let choose = Choose {
            slots,
            listed,
            range,
            bits,
            denies,
            within: work.view_if(within.map(|other| &other.mask)),
            mask: work.view(&mask),
            counts: work.view(&counts),
            by_list: work.view(&by_list),
        };
        // SAFETY: each slot has a thread, and each 32 a word and a count. The second kernel takes any grid.
        let chosen = unsafe {
            work.launch(choose, covering_grid(slots.count as usize, 256))?;
            let chosen = device.allocate::<u32>(counts_to_offsets(&counts, work)? as usize)?;
            let listing = ListChosen {
                mask: choose.mask,
                words: words as u32,
                offsets: choose.counts,
                chosen: work.view(&chosen),
            };
            work.launch(listing, device.hardware().strided_grid(32 * words)).map(|()| chosen)
        }?;
        let (tiles, lists, landmarks) = Default::default();
        Ok(Self { mask, chosen, by_list, tiles, lists, landmarks })
    }

    pub fn len(&self) -> usize {
        self.chosen.bytes() / 4
    }
}

impl Evictable for Selection {
    fn device_bytes(&self) -> usize {
        let tiles = self.tiles.get().map_or(0, Tiles::bytes);
        let landmarks = self.landmarks.get().map_or(0, Landmarks::bytes);
        self.mask.bytes() + self.chosen.bytes() + self.by_list.bytes() + tiles + landmarks
    }
}

/// The cell's value, which is made now if need be. Of threads that make it at once, one's is kept.
pub fn made<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| make().map(|value| cell.get_or_init(|| value)), Ok)
}

impl fmt::Debug for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rows", self.len())
    }
}
