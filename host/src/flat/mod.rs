//! The flat index: exact search over every row.

mod engine;
mod search;

pub(crate) use self::search::Exact;
use crate::device::{Buffer, Guarded};
use crate::frame::Frame;
use crate::ids::NewIds;
use crate::index::{Roster, kind_of_index};
use crate::limits::{MAX_DIM, MAX_ROWS, at_most};
use crate::tiles::{Order, Tiles};
use crate::{Device, DeviceMatrix, ElementType, MatrixView, Metric, Result};

/// The settings of a [`FlatIndex`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FlatParams {
    /// How nearness is measured.
    pub metric: Metric,
    /// The type in which rows are kept. Unless set, it is the input's.
    pub storage: Option<ElementType>,
}

impl FlatParams {
    /// Everything else automatic.
    pub fn new(metric: Metric) -> Self {
        Self { metric, storage: None }
    }

    /// Keeps rows in this type, each value rounded to the nearest. Distances are those of the stored values.
    pub fn storage(mut self, storage: ElementType) -> Self {
        self.storage = Some(storage);
        self
    }
}

/// An index that returns each query's true nearest rows.
///
/// It holds the rows, and an f16 copy of them that tensor cores use to rule most rows out. What is left is ranked in
/// f32, so the results are those of a plain f32 search.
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
    /// A [`DeviceMatrix`] of the storage type is shared, not copied.
    pub fn build<'a>(
        device: &Device,
        base: impl Into<MatrixView<'a>>,
        ids: Option<&[u64]>,
        params: &FlatParams,
    ) -> Result<Self> {
        Flat::build(device, base.into(), ids, params).map(|flat| Self(Guarded::new(device, flat)))
    }

    /// The settings in force, with nothing left automatic.
    pub fn params(&self) -> FlatParams {
        let flat = self.0.read();
        FlatParams::new(flat.frame.metric).storage(flat.rows.element_type())
    }
}

pub(crate) struct Flat {
    rows: DeviceMatrix,
    ids: Option<Buffer>,
    frame: Frame,
    tiles: Tiles,
    roster: Roster,
}

impl Flat {
    pub fn build(device: &Device, base: MatrixView, ids: Option<&[u64]>, params: &FlatParams) -> Result<Self> {
        at_most("the dimension", base.dim(), MAX_DIM)?;
        at_most("the number of rows", base.rows(), MAX_ROWS)?;
        let roster = Roster::new(NewIds::new(ids, base.rows(), 0)?.end, Vec::new());
        let rows = base.on_device("base", device)?.stored_as("base", params.storage.unwrap_or(base.element_type()))?;
        Ok(Self { roster, ..Self::of(rows, ids.map(|ids| device.upload(ids)).transpose()?, params.metric)? })
    }

    /// The ids, if any, are one for each row.
    pub fn of(rows: DeviceMatrix, ids: Option<Buffer>, metric: Metric) -> Result<Self> {
        let frame = Frame::estimate(rows.device(), rows.view(), metric)?;
        Ok(Self {
            tiles: Tiles::build("base", &rows, &frame, Order::Mixed)?,
            rows,
            ids,
            frame,
            roster: Roster::default(),
        })
    }

    pub fn rows(&self) -> &DeviceMatrix {
        &self.rows
    }
}
