//! The public methods that every index has for its keys, its labels and its recall.

/// Gives these methods to a type that has those of `common_verbs`.
macro_rules! serving_verbs {
    ($index:ident) => {
        const _: () = {
            use crate::api::SearchParams;
            use crate::base::Result;
            use crate::data::{Keys, Labels, Matrix, MatrixView, Tags};
            use crate::index::Calibration;

            impl $index {
                /// As [`Self::add`], for rows that have keys or labels. A key that is present is an error.
                pub fn add_with<'a>(&self, rows: impl Into<MatrixView<'a>>, tags: &Tags) -> Result<()> {
                    self.guarded().insert(rows.into(), tags, false)
                }

                /// Adds rows, each in place of any that has its id or its key. A row that is replaced keeps whichever
                /// of its id, its key and its labels are not given.
                pub fn upsert_with<'a>(&self, rows: impl Into<MatrixView<'a>>, tags: &Tags) -> Result<()> {
                    self.guarded().insert(rows.into(), tags, true)
                }

                /// Removes the rows with these keys, and returns how many it found.
                pub fn remove_keys(&self, keys: &Keys) -> Result<usize> {
                    self.guarded().remove_keys(keys)
                }

                /// As [`Self::get`], by key.
                pub fn get_keys(&self, keys: &Keys) -> Result<Matrix> {
                    let index = self.guarded().current();
                    index.get(&index.present_ids_of(keys)?)
                }

                /// Whether each of these keys is present.
                pub fn contains_keys(&self, keys: &Keys) -> Result<Vec<bool>> {
                    Ok(self.ids_of(keys)?.iter().map(Option::is_some).collect())
                }

                /// The id of each of these keys, if it is present.
                pub fn ids_of(&self, keys: &Keys) -> Result<Vec<Option<u64>>> {
                    self.guarded().current().ids_of(keys)
                }

                /// Every id that is present, in ascending order.
                pub fn ids(&self) -> Result<Vec<u64>> {
                    self.guarded().current().ids()
                }

                /// Every key that is present, in the order of [`Self::ids`], if the index has keys.
                pub fn keys(&self) -> Option<Keys> {
                    self.guarded().current().keys()
                }

                /// Whether the index has a key for each row.
                pub fn has_keys(&self) -> bool {
                    self.guarded().current().meta.catalog.keys.is_some()
                }

                /// Every label that some row has, in ascending order.
                pub fn labels(&self) -> Keys {
                    self.guarded().current().labels()
                }

                /// The labels of the rows with these ids. An id that is absent is an error.
                pub fn labels_of(&self, ids: &[u64]) -> Result<Labels> {
                    self.guarded().current().labels_of(ids)
                }

                /// Has [`SearchParams::recall`] be calibrated on these queries from now on. Up to 1,000 of them are
                /// kept with the index, and in its file.
                ///
                /// It measures the recall of `params` for this `k` at once, or else 0.9, 0.95 and 0.99. Of the other
                /// settings it reads only `progress`.
                pub fn tune<'a>(
                    &self,
                    queries: impl Into<MatrixView<'a>>,
                    k: usize,
                    params: &SearchParams,
                ) -> Result<()> {
                    self.guarded().tune(Some(queries.into()), k, &params.0)
                }

                /// As [`Self::tune`], on a sample of the index's own rows, as an index that was never tuned does.
                pub fn tune_on_rows(&self, k: usize, params: &SearchParams) -> Result<()> {
                    self.guarded().tune(None, k, &params.0)
                }

                /// What the index has measured so far, for each recall and k that it was asked for.
                pub fn calibrations(&self) -> Vec<Calibration> {
                    self.guarded().current().meta.calibrations.all()
                }
            }
        };
    };
}

pub(crate) use serving_verbs;
