//! The flat index: exact search over every row.

use super::verbs::kind_of_index;
use crate::base::{ElementType, KeptRows, Metric, NewIds, Result};
use crate::data::{MatrixView, Tags};
use crate::device::Device;
use crate::index::flat::Flat;
use crate::index::{Guarded, IndexState};

/// The settings of a [`FlatIndex`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FlatParams {
    /// How nearness is measured.
    pub metric: Metric,
    /// The type in which rows are kept. Unless set, it is the input's.
    pub storage: Option<ElementType>,
    /// Where the rows themselves are kept.
    pub keep_rows: Option<KeptRows>,
}

impl FlatParams {
    /// Everything else automatic.
    pub fn new(metric: Metric) -> Self {
        Self { metric, storage: None, keep_rows: None }
    }

    /// Keeps rows in this type, each value rounded to the nearest. Distances are those of the stored values.
    pub fn storage(mut self, storage: ElementType) -> Self {
        self.storage = Some(storage);
        self
    }

    /// Keeps the rows themselves on the device or on the host. The results are the same. Unless this is set, they are
    /// on the device if they fit there when the index is built, and else on the host, with a warning.
    pub fn keep_rows(mut self, place: KeptRows) -> Self {
        self.keep_rows = Some(place);
        self
    }
}

/// An index that returns each query's true nearest rows.
///
/// It holds the rows, and an f16 or int8 copy of them that tensor cores use to rule most rows out. What is left is
/// ranked in f32, so the results are those of a plain f32 search.
///
/// ```
/// use nearwarp::{Device, FlatIndex, FlatParams, Matrix, Metric, SearchParams};
///
/// let base = Matrix::new(vec![0.0f32, 5.0, 9.0], 1)?;
/// let index = FlatIndex::build(&Device::auto()?, &base, None, &FlatParams::new(Metric::L2))?;
/// index.upsert(&Matrix::new(vec![1.0f32], 1)?, &[2])?;
/// let near = index.range_search(&Matrix::new(vec![0.0f32], 1)?, 4.0, &SearchParams::new())?;
/// assert_eq!(Vec::from_iter(near.row(0)), [(0, 0.0), (2, 1.0)]);
/// # Ok::<(), nearwarp::Error>(())
/// ```
pub struct FlatIndex(pub(crate) Guarded<Flat>);

kind_of_index!(FlatIndex, Flat);

impl FlatIndex {
    /// Builds an index of `base`. Ids are row numbers unless given; given ones are distinct and below 2^63.
    ///
    /// A [`DeviceMatrix`](crate::DeviceMatrix) of the storage type is shared, not copied.
    pub fn build<'a>(
        device: &Device,
        base: impl Into<MatrixView<'a>>,
        ids: Option<&[u64]>,
        params: &FlatParams,
    ) -> Result<Self> {
        Self::build_with(device, base, &Tags::of_ids(ids), params)
    }

    /// As [`Self::build`], for rows that have keys or labels.
    pub fn build_with<'a>(
        device: &Device,
        base: impl Into<MatrixView<'a>>,
        tags: &Tags,
        params: &FlatParams,
    ) -> Result<Self> {
        let base = base.into();
        let build = |ids: &NewIds| Flat::build(device, base, ids, params.metric, params.storage, params.keep_rows);
        Guarded::build(base.rows(), tags, build).map(Self)
    }

    /// The settings in force, with nothing left automatic, except that `keep_rows` is unset for rows on the device.
    pub fn params(&self) -> FlatParams {
        let format = self.0.snapshot().state.store().format;
        FlatParams { keep_rows: format.unusual_place(), ..FlatParams::new(self.metric()).storage(format.element) }
    }
}
