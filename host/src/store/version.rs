//! Versions of a store, and telling when no search or save can see some memory any more.

use std::collections::VecDeque;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Weak};

/// One arrangement of rows in slots. It is *in use* for as long as a clone of it exists.
#[derive(Clone, Default)]
pub struct Version {
    token: Arc<()>,
    number: u64,
    /// The earlier versions that were in use when this one was made, oldest first.
    earlier: Vec<(u64, Weak<()>)>,
}

impl Version {
    pub fn next(&self) -> Self {
        let mut earlier = Vec::from_iter(self.earlier.iter().filter(|(_, token)| token.strong_count() > 0).cloned());
        earlier.push((self.number, self.identity()));
        Self { token: Arc::default(), number: self.number + 1, earlier }
    }

    /// What filters cache the rows that they pass under.
    pub fn identity(&self) -> Weak<()> {
        Arc::downgrade(&self.token)
    }

    /// Whether every earlier version is out of use.
    pub fn is_alone(&self) -> bool {
        self.oldest_in_use() == self.number
    }

    fn oldest_in_use(&self) -> u64 {
        let oldest = self.earlier.iter().find(|(_, token)| token.strong_count() > 0);
        // The reads of whoever dropped a version come before the writes that this answer allows.
        fence(Ordering::Acquire);
        oldest.map_or(self.number, |(number, _)| *number)
    }
}

/// Slots or pages that changes have given up, and that earlier versions may still read.
#[derive(Clone, Debug, Default)]
pub struct Retired(VecDeque<(u64, Arc<[u32]>)>);

impl Retired {
    /// Notes what `version` is the first to do without.
    pub fn add(&mut self, version: &Version, numbers: &[u32]) {
        if !numbers.is_empty() {
            self.0.push_back((version.number, numbers.into()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes out what neither `version` nor any earlier one in use can see.
    pub fn release(&mut self, version: &Version) -> Vec<u32> {
        let oldest = version.oldest_in_use();
        let unseen = self.0.partition_point(|(number, _)| *number <= oldest);
        let mut released = Vec::new();
        self.0.drain(..unseen).for_each(|(_, numbers)| released.extend_from_slice(&numbers));
        released
    }
}

#[cfg(test)]
mod tests {
    use super::{Retired, Version};

    #[test]
    fn nothing_is_released_while_a_version_that_saw_it_is_in_use() {
        let first = Version::default();
        let second = first.next();
        let third = second.next();
        let mut retired = Retired::default();
        retired.add(&second, &[1]);
        retired.add(&third, &[2]);
        let saving = first.clone();
        drop(first);
        assert!(retired.release(&third).is_empty());
        drop(saving);
        assert_eq!(retired.release(&third), [1]);
        drop(second);
        assert_eq!(retired.release(&third), [2]);
    }
}
