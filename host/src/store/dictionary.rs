//! A two-way map between names and numbers. It holds an index's keys by their ids, and its labels.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use rayon::prelude::*;

use crate::base::{Error, Result, parallel};
use crate::data::{Key, KeyTable, Keys, Pair, PairMap};

/// The hash has only 32 bits, so that it packs well. It is seeded at random, so that nobody can choose names that collide,
/// and no file or result depends on it.
fn hash_of(name: &[u8]) -> u64 {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SEED.hash_one(name) >> 32
}

/// Distinct names that are about to be looked up or entered.
pub struct NewNames<'a> {
    pub names: &'a Keys,
    /// Each name's hash and its position, in ascending order.
    by_hash: Vec<Pair>,
}

impl<'a> NewNames<'a> {
    /// Refuses a name that comes twice.
    pub fn new(argument: &'static str, names: &'a Keys) -> Result<Self> {
        let mut by_hash = vec![[0; 2]; names.len()];
        parallel::for_each(by_hash.par_iter_mut().enumerate(), 1 << 14, |(at, pair)| {
            *pair = [hash_of(names.encoded(at)), at as u64];
        });
        parallel::sort(&mut by_hash);
        let name = |pair: &Pair| names.encoded(pair[1] as usize);
        for alike in by_hash.chunk_by(|a, b| a[0] == b[0]) {
            for (count, later) in alike.iter().enumerate() {
                if let Some(earlier) = alike[..count].iter().find(|earlier| name(earlier) == name(later)) {
                    let key = Key::of_encoded(name(later)).quoted();
                    let problem = format!("{key} appears twice, in rows {} and {}", earlier[1], later[1]);
                    return Err(Error::invalid(argument, problem));
                }
            }
        }
        Ok(Self { names, by_hash })
    }
}

/// Each name is stored once, and takes about ten bytes besides its own.
#[derive(Clone, Default)]
pub struct Dictionary {
    /// The name of each number `n` is under `[n, 0]`.
    names: PairMap,
    /// The hash of each name, with its number.
    hashes: PairMap,
}

impl Dictionary {
    pub fn name(&self, number: u64) -> Option<&[u8]> {
        self.names.get([number, 0])
    }

    pub fn number(&self, name: &[u8]) -> Option<u64> {
        self.number_by_hash(name, hash_of(name))
    }

    fn number_by_hash(&self, name: &[u8], hash: u64) -> Option<u64> {
        self.hashes.under(hash).find(|number| self.name(*number) == Some(name))
    }

    /// The position and the number of each of these names that is present.
    pub fn present<'a>(&'a self, new: &'a NewNames) -> impl Iterator<Item = (usize, u64)> {
        new.by_hash.iter().filter_map(|&[hash, at]| {
            self.number_by_hash(new.names.encoded(at as usize), hash).map(|number| (at as usize, number))
        })
    }

    /// Each number with its name, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.names.iter().map(|([number, _], name)| (number, name))
    }

    pub fn table(&self) -> KeyTable {
        KeyTable(self.names.clone())
    }

    /// The dictionary without some ascending numbers.
    pub fn without(&self, numbers: &[u64]) -> Self {
        let names = Vec::from_iter(numbers.iter().map(|number| [*number, 0]));
        let mut hashes =
            Vec::from_iter(numbers.iter().filter_map(|number| Some([hash_of(self.name(*number)?), *number])));
        parallel::sort(&mut hashes);
        Self { names: self.names.edited_set(&names, &[]), hashes: self.hashes.edited_set(&hashes, &[]) }
    }

    /// The dictionary with names that it lacks. `number_of` gives the unused number for the name at each position.
    pub fn with(&self, new: &NewNames, number_of: impl Fn(usize) -> u64) -> Self {
        let mut pairs = Vec::from_iter((0..new.names.len()).map(|at| [number_of(at), at as u64]));
        parallel::sort(&mut pairs);
        let names = self.names.edited(&[], &pairs, |&[number, at]| ([number, 0], new.names.encoded(at as usize)));
        pairs.clear();
        pairs.extend(new.by_hash.iter().map(|&[hash, at]| [hash, number_of(at as usize)]));
        parallel::sort(&mut pairs);
        Self { names, hashes: self.hashes.edited_set(&[], &pairs) }
    }

    pub fn compacted(&self) -> Self {
        Self { names: self.names.compacted(), hashes: self.hashes.compacted() }
    }
}
