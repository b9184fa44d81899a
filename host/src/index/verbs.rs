//! The public methods that every index has.

/// For a type with an `engine` method.
macro_rules! common_verbs {
    ($index:ident) => {
        const _: () = {
            use crate::{Device, DeviceNeighbors, MatrixView, Neighbors, Result, SearchParams, Stream};

            impl $index {
                /// The `k` nearest rows to each query. Queries may be of any element type, on the host or on the device.
                pub fn search<'a>(
                    &self,
                    queries: impl Into<MatrixView<'a>>,
                    k: usize,
                    params: &SearchParams,
                ) -> Result<Neighbors> {
                    let queries = queries.into();
                    let report = |done| params.progress.report(done, queries.rows());
                    self.engine().searching(params).search_in_pieces(queries, k, params, &report)
                }

                /// The same, with the results left on the device. It waits for them.
                pub fn search_on_device<'a>(
                    &self,
                    queries: impl Into<MatrixView<'a>>,
                    k: usize,
                    params: &SearchParams,
                ) -> Result<DeviceNeighbors> {
                    let queries = queries.into();
                    let report = |done| params.progress.report(done, queries.rows());
                    self.engine().searching(params).search_on_device(queries, k, params, &report)
                }

                /// Queues a search of queries that are on the device. Once the stream is warm, this neither allocates
                /// device memory nor waits.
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
                    self.engine().read_on(stream, |index, work| {
                        index.warn_of_ignored(params);
                        index.search_into(queries.into(), k, params, output, work)
                    })
                }

                /// Every row within `radius` of each query: for `l2` a squared distance, and for `ip` the least product.
                /// A row at exactly the radius is included. See [`SearchParams::result_limit`].
                pub fn range_search<'a>(
                    &self,
                    queries: impl Into<MatrixView<'a>>,
                    radius: f32,
                    params: &SearchParams,
                ) -> Result<crate::Ranges> {
                    self.engine().searching(params).range_search(queries.into(), radius, params)
                }

                /// Adds all of the rows, or on an error, none. Unless given, ids count on from the largest so far. An id
                /// that is present is an error.
                pub fn add<'a>(&self, rows: impl Into<MatrixView<'a>>, ids: Option<&[u64]>) -> Result<()> {
                    self.engine().insert(rows.into(), ids, false)
                }

                /// Adds rows, each in place of any that has its id.
                pub fn upsert<'a>(&self, rows: impl Into<MatrixView<'a>>, ids: &[u64]) -> Result<()> {
                    self.engine().insert(rows.into(), Some(ids), true)
                }

                /// Removes the rows with these ids, and returns how many it found.
                pub fn remove(&self, ids: &[u64]) -> Result<usize> {
                    self.engine().remove(ids)
                }

                /// Gives up the memory that the index keeps for later rows.
                pub fn compact(&self) -> Result<()> {
                    self.engine().changing()?.compact()
                }

                /// The rows with these ids, as they are stored. An id that is absent is an error. IVF-PQ that keeps no
                /// rows gives those that their codes stand for.
                pub fn get(&self, ids: &[u64]) -> Result<crate::Matrix> {
                    self.engine().get(ids)
                }

                /// Whether each of these ids is present.
                pub fn contains(&self, ids: &[u64]) -> Result<Vec<bool>> {
                    self.engine().contains(ids)
                }

                /// Saves the index, for [`crate::open`]. Any old file stays intact until the new one is whole.
                pub fn save(&self, path: impl AsRef<std::path::Path>) -> Result<()> {
                    let saved = crate::io::replace_file(&path, |out| self.save_to(out));
                    saved.map_err(|error| error.in_file(path.as_ref()))
                }

                /// The same to any writer.
                pub fn save_to(&self, mut writer: impl std::io::Write) -> Result<()> {
                    self.engine().read().save_to(&mut writer)
                }

                /// Writes the index as another library's file, with its rows as f32. What that library cannot represent
                /// is an error. Any old file stays intact until the new one is whole.
                pub fn export(&self, path: impl AsRef<std::path::Path>, format: crate::ExportFormat) -> Result<()> {
                    let exported = crate::io::replace_file(&path, |out| self.engine().read().export(format, out));
                    exported.map_err(|error| error.in_file(path.as_ref()))
                }

                /// The bytes that [`Self::set_metadata`] was last given.
                pub fn metadata(&self) -> Vec<u8> {
                    self.engine().read().roster().metadata.clone()
                }

                /// Keeps any bytes of the caller's with the index, and in its file.
                pub fn set_metadata(&self, bytes: impl Into<Vec<u8>>) -> Result<()> {
                    self.engine().write().map(|mut index| index.roster_mut().metadata = bytes.into())
                }

                /// The names that [`Self::set_column_names`] was last given.
                #[cfg(feature = "unstable")]
                pub fn column_names(&self) -> Vec<String> {
                    self.engine().read().roster().column_names.clone()
                }

                /// Keeps a name for each dimension with the index, so that later tables can be matched to it by name.
                #[cfg(feature = "unstable")]
                pub fn set_column_names(&self, names: Vec<String>) -> Result<()> {
                    let mut index = self.engine().write()?;
                    if !names.is_empty() && names.len() != index.dim() || names.iter().any(|name| name.contains('\0')) {
                        return Err(crate::Error::invalid("names", "must be one for each dimension, with no NUL"));
                    }
                    index.roster_mut().column_names = names;
                    Ok(())
                }

                /// The plan for the first batch of a search, to print.
                #[cfg(feature = "unstable")]
                pub fn plan(
                    &self,
                    queries: usize,
                    k: usize,
                    params: &SearchParams,
                ) -> Result<Box<dyn std::fmt::Debug>> {
                    let index = self.engine().read();
                    index.plan(queries.max(1), k.max(1), &params.clone().selecting(&*index, queries)?.0)
                }

                /// The number of rows.
                pub fn len(&self) -> usize {
                    self.engine().read().len()
                }

                /// Whether there are none.
                pub fn is_empty(&self) -> bool {
                    self.len() == 0
                }

                /// The number of elements in a row.
                pub fn dim(&self) -> usize {
                    self.engine().read().dim()
                }

                /// How nearness is measured.
                pub fn metric(&self) -> crate::Metric {
                    self.engine().read().metric()
                }

                /// The device that holds the index.
                pub fn device(&self) -> &Device {
                    &self.engine().device
                }

                /// The bytes of device memory that the index holds, shared rows included.
                pub fn memory_size(&self) -> usize {
                    self.engine().read().memory_size()
                }
            }
        };
    };
}
/// For one kind of index, whose one field is its guarded engine.
macro_rules! kind_of_index {
    ($index:ident, $variant:ident) => {
        crate::index::common_verbs!($index);

        impl $index {
            pub(crate) fn engine(&self) -> &crate::device::Guarded<dyn crate::index::Engine> {
                &self.0
            }
        }

        impl From<$index> for crate::Index {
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
