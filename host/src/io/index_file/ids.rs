//! Checking the ids of a file as its pieces come.

use super::header::Header;
use super::sections::corrupt;
use crate::base::{Result, check_ids};

/// The ids that have been read so far, in whichever form is smaller.
pub enum SeenIds {
    /// A bit for each id below the next id. It suits ids that count the rows.
    Bits {
        words: Vec<u64>,
        next_id: u64,
    },
    List {
        ids: Vec<u64>,
        next_id: u64,
    },
}

impl SeenIds {
    /// `credible_rows` bounds the memory that a damaged header can make this take.
    pub fn new(header: &Header, credible_rows: usize) -> Self {
        let next_id = header.next_id;
        match next_id.div_ceil(u64::BITS.into()) {
            words if words <= credible_rows as u64 => Self::Bits { words: vec![0; words as usize], next_id },
            _ => Self::List { ids: Vec::new(), next_id },
        }
    }

    pub fn add(&mut self, piece: &[u64]) -> Result<()> {
        let (Self::Bits { next_id, .. } | Self::List { next_id, .. }) = self;
        if let Some(id) = piece.iter().find(|id| **id >= *next_id) {
            return Err(corrupt(format!("id {id} is not below the next id, {next_id}")));
        }
        match self {
            Self::List { ids, .. } => ids.extend(piece),
            Self::Bits { words, .. } => {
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
        match self {
            Self::Bits { .. } => Ok(()),
            Self::List { ids, .. } => check_ids(&ids, ids.len()).map(drop),
        }
    }
}
