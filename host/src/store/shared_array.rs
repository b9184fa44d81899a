//! An array on the host that versions of an index share.

use std::sync::Arc;

const CHUNK_LEN: usize = 1024;

/// An endless array of default values. Clones share their chunks, and a write copies only the chunk that it falls in.
#[derive(Clone, Debug, Default)]
pub struct SharedArray<T>(Vec<Option<Arc<Vec<T>>>>);

impl<T: Clone + Default> SharedArray<T> {
    pub fn get(&self, at: usize) -> T {
        let chunk = self.0.get(at / CHUNK_LEN).and_then(Option::as_ref);
        chunk.map_or_else(T::default, |chunk| chunk[at % CHUNK_LEN].clone())
    }

    /// The chunk that a position falls in, once no clone shares it.
    fn chunk_mut(&mut self, at: usize) -> &mut [T] {
        if self.0.len() <= at / CHUNK_LEN {
            self.0.resize(at / CHUNK_LEN + 1, None);
        }
        Arc::make_mut(self.0[at / CHUNK_LEN].get_or_insert_with(|| Arc::new(vec![T::default(); CHUNK_LEN])))
            .as_mut_slice()
    }

    pub fn get_mut(&mut self, at: usize) -> &mut T {
        &mut self.chunk_mut(at)[at % CHUNK_LEN]
    }

    /// Writes values at their positions. That is quicker than one by one where neighbours fall in the same chunk.
    pub fn set_all(&mut self, values: impl IntoIterator<Item = (usize, T)>) {
        let mut values = values.into_iter().peekable();
        while let Some(first) = values.peek().map(|(at, _)| *at) {
            let chunk = self.chunk_mut(first);
            while let Some((at, value)) = values.next_if(|(at, _)| at / CHUNK_LEN == first / CHUNK_LEN) {
                chunk[at % CHUNK_LEN] = value;
            }
        }
    }

    pub fn set(&mut self, at: usize, value: T) {
        *self.get_mut(at) = value;
    }

    /// Whether nothing was ever written.
    pub fn is_untouched(&self) -> bool {
        self.0.is_empty()
    }
}

/// A stack of numbers, whose clones share memory in the same way.
#[derive(Clone, Debug, Default)]
pub struct SharedStack {
    values: SharedArray<u32>,
    len: usize,
}

impl SharedStack {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, value: u32) {
        self.values.set(self.len, value);
        self.len += 1;
    }

    pub fn pop(&mut self) -> Option<u32> {
        self.len = self.len.checked_sub(1)?;
        Some(self.values.get(self.len))
    }
}
