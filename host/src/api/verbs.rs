//! The public methods that every index has.

/// Gives these methods to a type that has a `guarded` method, which returns its [`crate::index::AnyIndex`].
macro_rules! common_verbs {
    ($index:ident) => {
        const _: () = {
            use std::path::Path;

            use crate::api::SearchParams;
            use crate::base::{ExportFormat, KeptRows, Metric, Result};
            use crate::data::{DeviceNeighbors, Matrix, MatrixView, Neighbors, Ranges, Tags};
            use crate::device::{Device, Stream};

            impl $index {
                /// The `k` nearest rows to each query. Queries may be of any element type, on the host or on the
                /// device.
                ///
                /// Single queries on the host that several threads ask at once are searched as one batch. Each gets
                /// what it would have got alone.
                pub fn search<'a>(
                    &self,
                    queries: impl Into<MatrixView<'a>>,
                    k: usize,
                    params: &SearchParams,
                ) -> Result<Neighbors> {
                    self.guarded().search(queries.into(), k, &params.0)
                }

                /// Searches as [`Self::search`] does, and waits, but leaves the results on the device.
                pub fn search_on_device<'a>(
                    &self,
                    queries: impl Into<MatrixView<'a>>,
                    k: usize,
                    params: &SearchParams,
                ) -> Result<DeviceNeighbors> {
                    self.guarded().current().search_on_device(queries.into(), k, &params.0)
                }

                /// Queues a search of queries that are on the device. Once the stream is warm, this neither allocates
                /// device memory nor waits, unless it has labels, or is the first with its filter or its recall.
                ///
                /// A query with a NaN or an overflowing value gets a row of [`crate::MISSING`]; see
                /// [`DeviceNeighbors::status`].
                pub fn search_into<'a>(
                    &self,
                    queries: impl Into<MatrixView<'a>>,
                    k: usize,
                    params: &SearchParams,
                    output: &mut DeviceNeighbors,
                    stream: &Stream,
                ) -> Result<()> {
                    self.guarded().search_into(queries.into(), k, &params.0, output, stream)
                }

                /// Every row within `radius` of each query: for `l2` a squared distance, and for `ip` the least
                /// product. A row at exactly the radius is included. See [`SearchParams::result_limit`].
                pub fn range_search<'a>(
                    &self,
                    queries: impl Into<MatrixView<'a>>,
                    radius: f32,
                    params: &SearchParams,
                ) -> Result<Ranges> {
                    self.guarded().current().range_search(queries.into(), radius, &params.0)
                }

                /// Adds all of the rows, or on an error, none. Unless given, ids count on from the largest so far. An
                /// id that is present is an error.
                pub fn add<'a>(&self, rows: impl Into<MatrixView<'a>>, ids: Option<&[u64]>) -> Result<()> {
                    self.guarded().insert(rows.into(), &Tags::of_ids(ids), false)
                }

                /// Adds rows, each in place of any that has its id. Such a row keeps its key and its labels.
                pub fn upsert<'a>(&self, rows: impl Into<MatrixView<'a>>, ids: &[u64]) -> Result<()> {
                    self.guarded().insert(rows.into(), &Tags::new().ids(ids), true)
                }

                /// Removes the rows with these ids, and returns how many it found.
                pub fn remove(&self, ids: &[u64]) -> Result<usize> {
                    self.guarded().remove(ids)
                }

                /// Makes room for this many rows in all, so that adding them takes no more memory to keep them in.
                pub fn reserve(&self, rows: usize) -> Result<()> {
                    self.guarded().reserve(rows)
                }

                /// Gives up the memory that the index keeps for later rows, and that removed rows have left. The rows
                /// are copied, so for a moment this takes their size again.
                pub fn compact(&self) -> Result<()> {
                    self.guarded().compact()
                }

                /// The rows with these ids, as they are stored. An id that is absent is an error. An index that keeps
                /// no rows gives those that its codes stand for.
                pub fn get(&self, ids: &[u64]) -> Result<Matrix> {
                    self.guarded().current().get(ids)
                }

                /// Whether each of these ids is present.
                pub fn contains(&self, ids: &[u64]) -> Result<Vec<bool>> {
                    self.guarded().current().contains(ids)
                }

                /// Saves the index, for [`crate::open`]. Any old file stays intact until the new one is whole.
                pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
                    let saved = crate::io::replace_file(&path, |out| self.save_to(out));
                    saved.map_err(|error| error.in_file(path.as_ref()))
                }

                /// Saves the index to any writer, for [`crate::open_from`].
                pub fn save_to(&self, mut writer: impl std::io::Write) -> Result<()> {
                    self.guarded().current().save_to(&mut writer)
                }

                /// Writes the index as another library's file, with its rows as f32. What that library cannot represent
                /// is an error. Any old file stays intact until the new one is whole.
                pub fn export(&self, path: impl AsRef<Path>, format: ExportFormat) -> Result<()> {
                    let exported = crate::io::replace_file(&path, |out| self.guarded().current().export(format, out));
                    exported.map_err(|error| error.in_file(path.as_ref()))
                }

                /// The bytes that [`Self::set_metadata`] was last given.
                pub fn metadata(&self) -> Vec<u8> {
                    self.guarded().current().meta.metadata.to_vec()
                }

                /// Keeps any bytes of the caller's with the index, and in its file.
                pub fn set_metadata(&self, bytes: impl Into<Vec<u8>>) -> Result<()> {
                    let bytes = std::sync::Arc::<[u8]>::from(bytes.into());
                    self.guarded().change_meta(&|meta| meta.metadata = bytes.clone())
                }

                /// The names that [`Self::set_column_names`] was last given.
                #[cfg(feature = "unstable")]
                pub fn column_names(&self) -> Vec<String> {
                    self.guarded().current().meta.column_names.to_vec()
                }

                /// Keeps a name for each dimension with the index, so that later tables can be matched to it by name.
                #[cfg(feature = "unstable")]
                pub fn set_column_names(&self, names: Vec<String>) -> Result<()> {
                    if !names.is_empty() && names.len() != self.dim() || names.iter().any(|name| name.contains('\0')) {
                        return Err(crate::base::Error::invalid(
                            "names",
                            "must be one for each dimension, with no NUL",
                        ));
                    }
                    self.guarded().change_meta(&|meta| meta.column_names = names[..].into())
                }

                /// The plan for the first batch of a search, to print.
                #[cfg(feature = "unstable")]
                pub fn plan(
                    &self,
                    queries: usize,
                    k: usize,
                    params: &SearchParams,
                ) -> Result<Box<dyn std::fmt::Debug>> {
                    let index = self.guarded().current();
                    let settings = index.resolved(&params.0, queries.max(1), k.max(1))?;
                    let request = index.request(&settings, queries.max(1), k.max(1));
                    index.state.describe(&crate::algo::resolve_filters(index.state.rows(), &request)?)
                }

                /// The number of rows.
                pub fn len(&self) -> usize {
                    self.guarded().current().state.rows().len
                }

                /// Whether there are none.
                pub fn is_empty(&self) -> bool {
                    self.len() == 0
                }

                /// The number of elements in a row.
                pub fn dim(&self) -> usize {
                    self.guarded().current().state.rows().dim
                }

                /// How nearness is measured.
                pub fn metric(&self) -> Metric {
                    self.guarded().current().state.rows().metric
                }

                /// The device that holds the index.
                pub fn device(&self) -> &Device {
                    self.guarded().device()
                }

                /// Where the index keeps the rows themselves.
                pub fn kept_rows(&self) -> KeptRows {
                    self.guarded().current().state.store().format.kept
                }

                /// The bytes of device memory that the index holds, shared rows included.
                pub fn memory_size(&self) -> usize {
                    self.guarded().current().state.info().device_bytes
                }
            }
        };
    };
}

/// Declares one kind of index, a tuple struct whose one field is its guarded state.
macro_rules! kind_of_index {
    ($index:ident, $variant:ident) => {
        crate::api::verbs::common_verbs!($index);
        crate::api::serving_verbs::serving_verbs!($index);

        impl $index {
            pub(crate) fn guarded(&self) -> &dyn crate::index::AnyIndex {
                &self.0
            }
        }

        impl From<$index> for crate::api::Index {
            fn from(index: $index) -> Self {
                Self::$variant(index)
            }
        }

        impl std::fmt::Debug for $index {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut fields = f.debug_struct(stringify!($index));
                fields.field("len", &self.len()).field("dim", &self.dim()).field("params", &self.params());
                fields.field("device", self.device()).finish()
            }
        }
    };
}

pub(crate) use {common_verbs, kind_of_index};
