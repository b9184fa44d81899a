//! The row numbers that users see in a file and in a graph, and the slots that they stand for.

use super::shared_array::SharedArray;

/// Rows are numbered in the order that they came, except that the last ones take the numbers of those that are removed.
/// The rows themselves never move.
#[derive(Clone, Default)]
pub struct Numbering {
    /// For each number, its slot minus itself, and for each slot, its number minus itself. Both wrap. They take no
    /// memory for as long as they are 0.
    slot_shifts: SharedArray<u32>,
    number_shifts: SharedArray<u32>,
}

impl Numbering {
    pub fn slot(&self, number: u32) -> u32 {
        number.wrapping_add(self.slot_shifts.get(number as usize))
    }

    pub fn number(&self, slot: u32) -> u32 {
        slot.wrapping_add(self.number_shifts.get(slot as usize))
    }

    /// Whether each row is known to be in the slot with its number.
    pub fn is_identity(&self) -> bool {
        self.slot_shifts.is_untouched()
    }

    pub fn assign(&mut self, number: u32, slot: u32) {
        if self.slot(number) != slot || self.number(slot) != number {
            self.slot_shifts.set(number as usize, slot.wrapping_sub(number));
            self.number_shifts.set(slot as usize, number.wrapping_sub(slot));
        }
    }

    /// Takes the rows in some distinct slots out of `len` rows.
    pub fn remove(&mut self, slots: &[u32], len: usize) {
        let mut gone = Vec::from_iter(slots.iter().map(|slot| self.number(*slot)));
        gone.sort_unstable();
        for (hole, mover) in fill_holes(&gone, len as u32) {
            self.assign(hole, self.slot(mover));
        }
    }
}

/// When some ascending numbers are taken out of `0..len`, each hole among the first, with the later number that fills
/// it.
pub fn fill_holes(gone: &[u32], len: u32) -> impl Iterator<Item = (u32, u32)> {
    let kept = len - gone.len() as u32;
    let (holes, beyond) = gone.split_at(gone.partition_point(|number| *number < kept));
    holes.iter().copied().zip((kept..len).filter(|number| beyond.binary_search(number).is_err()))
}
