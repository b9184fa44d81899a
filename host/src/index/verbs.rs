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
                    self.engine().read().search_in_pieces(queries, k, params, &report)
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
                    self.engine()
                        .read_on(stream, |index, work| index.search_into(queries.into(), k, params, output, work))
                }

                /// The plan for the first batch of a search, to print.
                #[cfg(feature = "unstable")]
                pub fn plan(
                    &self,
                    queries: usize,
                    k: usize,
                    params: &SearchParams,
                ) -> Result<Box<dyn std::fmt::Debug>> {
                    self.engine().read().plan(queries.max(1), k.max(1), params)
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
