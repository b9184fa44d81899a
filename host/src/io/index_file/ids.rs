//! Checking the ids of a file as its pieces come.

use super::header::Header;
use super::sections::corrupt;
use crate::base::{Result, check_ids};

/// The ids that have been read so far. They must be distinct, and below the file's next id.
pub struct SeenIds {
    next_id: u64,
    seen: Seen,
}

/// Whichever of these two forms is smaller is used.
enum Seen {
    /// A bit for each id below the next id. It suits ids that count the rows.
    Bits(Vec<u64>),
    List(Vec<u64>),
}

impl SeenIds {
    /// `credible_rows` bounds the memory that a damaged header can make this take.
    pub fn new(header: &Header, credible_rows: usize) -> Self {
        let words = header.next_id.div_ceil(u64::BITS.into());
        let is_dense = words <= credible_rows as u64;
        let seen = if is_dense { Seen::Bits(vec![0; words as usize]) } else { Seen::List(Vec::new()) };
        Self { next_id: header.next_id, seen }
    }

    pub fn add(&mut self, piece: &[u64]) -> Result<()> {
        if let Some(id) = piece.iter().find(|id| **id >= self.next_id) {
            return Err(corrupt(format!("id {id} is not below the next id, {}", self.next_id)));
        }
        match &mut self.seen {
            Seen::List(ids) => ids.extend(piece),
            Seen::Bits(words) => {
                for id in piece {
                    let word = &mut words[(id / 64) as usize];
                    if *word >> (id % 64) & 1 == 1 {
                        return Err(corrupt(format!("id {id} appears twice")));
                    }
                    *word |= 1 << (id % 64);
                }
            }
        }
        Ok(())
    }

    /// Ends the check, once every piece has been added.
    pub fn finish(self) -> Result<()> {
        match self.seen {
            Seen::Bits(_) => Ok(()),
            Seen::List(ids) => check_ids(&ids, ids.len()).map(drop),
        }
    }
}
