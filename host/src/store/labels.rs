//! Which rows have which labels, in one version of an index. Rows are known by their ids, since their slots can change.

use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use super::dictionary::{Dictionary, NewNames};
use super::shared_array::{SharedArray, SharedStack};
use crate::base::{MAX_LABELS, Result, at_most, lock, next_serial, parallel};
use crate::data::{Keys, Labels, Pair, PairMap};

/// This many labels are remembered by their names, and then all are forgotten.
const MAX_RECENT: usize = 1 << 14;

/// One label that some rows have.
#[derive(Clone, Copy, Debug, Default)]
pub struct KnownLabel {
    /// It is used again once no row has the label.
    pub number: u64,
    pub rows: usize,
    /// This is new whenever the label gains or loses a row, so copies of its ids are cached under it.
    pub serial: u64,
}

#[derive(Clone, Default)]
pub struct LabelStore {
    names: Dictionary,
    by_number: SharedArray<KnownLabel>,
    /// The numbers that have been handed out, and those of them that are free again.
    numbers: usize,
    free_numbers: SharedStack,
    /// Each label's number with each of its ids, and the same pairs the other way round.
    ids: PairMap,
    of_ids: PairMap,
    /// This is new whenever any label's is.
    pub serial: u64,
    /// The labels that searches of any version have found, since the dictionary takes several times as long. An entry holds
    /// for this version if its serial is still that of its number.
    recent: Arc<Mutex<HashMap<Box<[u8]>, KnownLabel>>>,
}

impl LabelStore {
    /// The number of different labels.
    pub fn len(&self) -> usize {
        self.numbers - self.free_numbers.len()
    }

    pub fn find(&self, name: &[u8]) -> Option<KnownLabel> {
        let mut recent = lock(&self.recent);
        let holds = |known: &&KnownLabel| self.by_number.get(known.number as usize).serial == known.serial;
        if let Some(known) = recent.get(name).filter(holds) {
            return Some(*known);
        }
        let found = self.by_number.get(self.names.number(name)? as usize);
        if recent.len() >= MAX_RECENT {
            recent.clear();
        }
        recent.insert(name.into(), found);
        Some(found)
    }

    /// Each label with its name.
    pub fn iter(&self) -> impl Iterator<Item = (KnownLabel, &[u8])> {
        self.names.iter().map(|(number, name)| (self.by_number.get(number as usize), name))
    }

    /// The ids that have a label, in ascending order.
    pub fn ids_of(&self, label: KnownLabel) -> impl Iterator<Item = u64> {
        self.ids.under(label.number)
    }

    pub fn has(&self, label: KnownLabel, id: u64) -> bool {
        self.ids.get([label.number, id]).is_some()
    }

    /// The names of an id's labels.
    pub fn names_of(&self, id: u64) -> impl Iterator<Item = &[u8]> {
        self.of_ids.under(id).filter_map(|number| self.names.name(number))
    }

    /// The ids that have any label, in ascending order and once for each of their labels.
    pub fn labelled_ids(&self) -> impl Iterator<Item = u64> {
        self.of_ids.iter().map(|([id, _], _)| id)
    }

    /// The store once some ascending ids have lost all their labels, and some rows have then been given theirs. `id_of`
    /// gives the id of each of those rows.
    pub fn changed(&self, cleared: &[u64], given: Option<&Labels>, id_of: impl Fn(usize) -> u64) -> Result<Self> {
        let mut next = self.clone();
        let mut new_names = Keys::default();
        let mut new_numbers = Vec::new();
        let mut numbers = HashMap::default();
        let mut added = Vec::new();
        let rows = given.into_iter().flat_map(|labels| (0..labels.len()).map(|row| labels.encoded_row(row)));
        for (row, names) in rows.enumerate() {
            for name in names {
                let number = *numbers.entry(name).or_insert_with(|| {
                    self.names.number(name).unwrap_or_else(|| {
                        new_names.push_encoded(name);
                        *new_numbers.push_mut(next.take_number())
                    })
                });
                added.push([id_of(row), number]);
            }
            at_most("the number of different labels", new_numbers.len(), MAX_LABELS)?;
        }
        next.names = self.names.with(&NewNames::new("labels", &new_names)?, |at| new_numbers[at]);
        let removed = cleared.iter().flat_map(|id| self.of_ids.under(*id).map(|number| [*id, number]));
        next.edit(removed.collect(), added)?;
        Ok(next)
    }

    /// A store of these labels. Each pair is an id, and the position of one of its labels' names.
    pub fn of_pairs(names: &NewNames, pairs: Vec<Pair>) -> Result<Self> {
        let dictionary = Dictionary::default().with(names, |at| at as u64);
        let mut store = Self { names: dictionary, numbers: names.names.len(), ..Self::default() };
        store.edit(Vec::new(), pairs)?;
        Ok(store)
    }

    fn take_number(&mut self) -> u64 {
        self.free_numbers.pop().map_or_else(
            || {
                self.numbers += 1;
                self.numbers as u64 - 1
            },
            u64::from,
        )
    }

    /// Takes out some ascending pairs of an id and a label's number, and puts in others.
    fn edit(&mut self, mut removed: Vec<Pair>, mut added: Vec<Pair>) -> Result<()> {
        parallel::sort(&mut added);
        added.dedup();
        // A row that is replaced often keeps its labels. Their serials then stay, and so does all that is cached.
        let unchanged = Vec::from_iter(removed.extract_if(.., |pair| added.binary_search(pair).is_ok()));
        added.retain(|pair| unchanged.binary_search(pair).is_err());
        if removed.is_empty() && added.is_empty() {
            return Ok(());
        }
        self.of_ids = self.of_ids.edited_set(&removed, &added);
        for pairs in [&mut removed, &mut added] {
            pairs.iter_mut().for_each(|pair| pair.reverse());
            parallel::sort(pairs);
        }
        self.ids = self.ids.edited_set(&removed, &added);

        for gained in added.chunk_by(|a, b| a[0] == b[0]) {
            self.recount(gained[0][0], gained.len() as isize);
        }
        let losses = removed.chunk_by(|a, b| a[0] == b[0]).map(|lost| (lost[0][0], -(lost.len() as isize)));
        let unused =
            Vec::from_iter(losses.filter_map(|(number, loss)| (self.recount(number, loss) == 0).then_some(number)));
        self.names = self.names.without(&unused);
        unused.into_iter().for_each(|number| self.free_numbers.push(number as u32));
        self.serial = next_serial();
        at_most("the number of different labels", self.len(), MAX_LABELS)
    }

    /// Notes that a label has gained or lost rows, and returns how many it now has.
    fn recount(&mut self, number: u64, gain: isize) -> usize {
        let label = self.by_number.get_mut(number as usize);
        *label = KnownLabel { number, rows: label.rows.strict_add_signed(gain), serial: next_serial() };
        label.rows
    }

    pub fn compacted(&self) -> Self {
        Self {
            names: self.names.compacted(),
            ids: self.ids.compacted(),
            of_ids: self.of_ids.compacted(),
            ..self.clone()
        }
    }
}
