//! What an index keeps besides its rows.

use std::sync::{Arc, Mutex};

use super::calibration::Calibrations;
use crate::base::lock;
use crate::store::Catalog;

/// Clones share nearly all their memory, so a change copies only what it touches.
#[derive(Clone, Default)]
pub struct IndexMeta {
    /// One more than the largest id so far.
    pub next_id: u64,
    /// The user's own bytes.
    pub metadata: Arc<[u8]>,
    /// The names of the table's columns that the rows came from. It is empty if they came from no table.
    pub column_names: Arc<[String]>,
    pub catalog: Catalog,
    pub calibrations: Calibrations,
    /// The warnings that have been given about searches, so that a service's log does not fill with them.
    warnings: Arc<Mutex<Vec<String>>>,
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
}
