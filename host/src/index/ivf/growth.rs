//! Telling when an index has outgrown what it was trained on.

use super::Ivf;

/// Nothing is said until the index has this many rows, and this many times the rows that it was trained on.
const MIN_ROWS: usize = 256;
const MIN_GROWTH: usize = 4;
/// With fewer training rows for each centroid or codeword, those are little more than the rows themselves.
const MIN_ROWS_PER_CENTROID: usize = 8;
const MIN_ROWS_PER_CODEWORD: usize = 4;
/// Lists are too few once retraining would make this many times as many.
const MAX_LISTS_SHORTFALL: usize = 8;

impl Ivf {
    /// Warns when the index first outgrows its training, and again each time that it doubles. It had `before` rows.
    pub(super) fn warn_if_outgrown(&self, before: usize) {
        let rows = self.file.len();
        let Some(consequence) = self.outgrown(rows) else { return };
        if self.outgrown(before).is_none() || rows.ilog2() > before.ilog2() {
            let trained = self.trained_rows.unwrap_or(0);
            tracing::warn!(
                "the index was trained on {trained} rows and now has {rows}, so {consequence}: \
                 call `retrain`, or build it again from all its rows"
            );
        }
    }

    /// What suffers at this number of rows, if anything does.
    pub(super) fn outgrown(&self, rows: usize) -> Option<&'static str> {
        let trained = self.trained_rows.filter(|trained| rows >= MIN_ROWS.max(trained.saturating_mul(MIN_GROWTH)))?;
        let lists = self.file.lists();
        if trained < MIN_ROWS_PER_CODEWORD * self.file.encoding.codewords() {
            Some("its codebooks fit them badly and recall is poor")
        } else if trained < MIN_ROWS_PER_CENTROID * lists || MAX_LISTS_SHORTFALL * lists < rows.isqrt() {
            Some("its lists fit them badly and searches lose recall or speed")
        } else {
            None
        }
    }
}
