//! What one walk keeps: its best nodes so far, and the set of those that it has met.

/// The best nodes, in order. An entry is a cost's rank, then a node, and then a bit that says whether it was expanded.
#[derive(Default)]
pub struct Beam {
    entries: Vec<u64>,
    capacity: usize,
    /// Unless this is 0, the beam takes no node whose cost this many of its nodes have already.
    max_ties: usize,
    /// Every entry before this one has been expanded.
    cursor: usize,
}

impl Beam {
    pub fn restart(&mut self, capacity: usize, max_ties: usize) {
        self.entries.clear();
        (self.capacity, self.max_ties, self.cursor) = (capacity, max_ties, 0);
    }

    /// No node of a higher rank can enter.
    #[inline(always)]
    pub fn worst_rank(&self) -> u32 {
        self.entries.get(self.capacity - 1).map_or(u32::MAX, |entry| (entry >> 32) as u32)
    }

    /// Takes a node that it has not been offered before, if that is among the best. Returns whether it is now the next to
    /// be expanded.
    #[inline(always)]
    pub fn offer(&mut self, rank: u32, node: u32) -> bool {
        let entry = u64::from(rank) << 32 | u64::from(node) << 1;
        let place = self.entries.partition_point(|other| *other < entry);
        if place >= self.capacity || self.max_ties > 0 && self.is_full_of(rank) {
            return false;
        }
        self.entries.truncate(self.capacity - 1);
        self.entries.insert(place, entry);
        self.cursor = self.cursor.min(place);
        place == self.cursor
    }

    fn is_full_of(&self, rank: u32) -> bool {
        let first_tie = self.entries.partition_point(|entry| ((entry >> 32) as u32) < rank);
        self.entries.get(first_tie + self.max_ties - 1).is_some_and(|entry| (entry >> 32) as u32 == rank)
    }

    /// The best node that has not been expanded.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u32> {
        while self.entries.get(self.cursor)? & 1 == 1 {
            self.cursor += 1;
        }
        Some(self.entries[self.cursor] as u32 >> 1)
    }

    /// The same node, which now counts as expanded.
    #[inline(always)]
    pub fn expand(&mut self) -> Option<u32> {
        self.peek().inspect(|_| self.entries[self.cursor] |= 1)
    }

    pub fn nodes(&self) -> impl Iterator<Item = u32> {
        self.entries.iter().map(|entry| *entry as u32 >> 1)
    }
}

/// A bit for each node, with a list of those that are set, so that clearing takes no longer than the walk did.
#[derive(Default)]
pub struct Visited {
    bits: Vec<u64>,
    /// The nodes in the order that they were met, and then room for more.
    nodes: Vec<u32>,
    len: usize,
}

impl Visited {
    /// Empties the set, for a graph with this many slots.
    pub fn restart(&mut self, slots: usize) {
        self.nodes[..self.len].iter().for_each(|node| self.bits[*node as usize / 64] = 0);
        self.len = 0;
        if self.bits.len() < slots.div_ceil(64) {
            self.bits = vec![0; slots.div_ceil(64)];
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Adds those of some nodes that are new. Any that is not a slot is passed over.
    #[inline(always)]
    pub fn meet(&mut self, nodes: &[u32]) {
        if self.nodes.len() < self.len + nodes.len() {
            self.nodes.resize(2 * (self.len + nodes.len()), 0);
        }
        let room = &mut self.nodes[self.len..];
        let mut count = 0;
        for node in nodes {
            let Some(word) = self.bits.get_mut(*node as usize / 64) else { continue };
            let bit = 1 << (node % 64);
            // Whether a node is new cannot be predicted, so this has no branch.
            room[count] = *node;
            count += usize::from(*word & bit == 0);
            *word |= bit;
        }
        self.len += count;
    }

    /// The nodes that were met after the set had this many.
    pub fn since(&self, len: usize) -> &[u32] {
        &self.nodes[len..self.len]
    }
}
