//! What an index keeps besides its rows.

use std::sync::{Arc, Mutex, Weak};

use crate::base::lock;

#[derive(Default)]
pub struct IndexMeta {
    /// One more than the largest id so far.
    pub next_id: u64,
    /// The user's own bytes.
    pub metadata: Vec<u8>,
    /// The names of the table's columns that the rows came from. It is empty if they came from no table.
    pub column_names: Vec<String>,
    /// The identity of the present arrangement of rows in slots. Filters hold weak references to it.
    version: Arc<()>,
    /// The warnings that have been given about searches, so that a service's log does not fill with them.
    warnings: Mutex<Vec<String>>,
}

impl IndexMeta {
    pub fn new(next_id: u64) -> Self {
        Self { next_id, ..Self::default() }
    }

    pub fn warn_once(&self, message: String) {
        let mut warnings = lock(&self.warnings);
        if !warnings.contains(&message) {
            tracing::warn!("{message}");
            warnings.push(message);
        }
    }

    pub fn version(&self) -> Weak<()> {
        Arc::downgrade(&self.version)
    }

    /// Makes stale what filters have cached about the index. It is called once a change has succeeded.
    pub fn advance_version(&mut self) {
        self.version = Arc::default();
    }
}
