//! The best k values of each row of a matrix.

use crate::backend::ops_of;
use crate::base::{ElementType, Error, Result};
use crate::data::{DeviceArray, DeviceMatrix, DeviceNeighbors, Layout, MatrixView, Neighbors};
use crate::device::{Device, RowSet, Stream, Work};
use crate::ops::Selectable;

/// The settings of [`select_k`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SelectParams {
    largest: bool,
    scratch_limit: Option<usize>,
}

impl SelectParams {
    /// Chooses the smallest values.
    pub fn smallest() -> Self {
        Self::default()
    }

    /// Chooses the largest values.
    pub fn largest() -> Self {
        Self { largest: true, ..Self::default() }
    }

    /// As [`crate::SearchParams::scratch_limit`].
    pub fn scratch_limit(mut self, bytes: usize) -> Self {
        self.scratch_limit = Some(bytes);
        self
    }
}

/// The `k` smallest or largest values of each row, best first, as f32.
///
/// A value's id is its column, unless `ids` gives one for each value. Ties go by ascending id. NaN comes last, before
/// any padding.
///
/// ```
/// use nearwarp::{Device, MatrixView, SelectParams, select_k};
///
/// let scores = MatrixView::new(&[0.5f32, 2.0, -1.0, 2.0], 4)?;
/// assert_eq!(select_k(&Device::auto()?, scores, None, 3, &SelectParams::largest())?.ids(), [1, 3, 0]);
/// # Ok::<(), nearwarp::Error>(())
/// ```
pub fn select_k<'a>(
    device: &Device,
    values: impl Into<MatrixView<'a>>,
    ids: Option<&[u64]>,
    k: usize,
    params: &SelectParams,
) -> Result<Neighbors> {
    let values = values.into();
    check_id_count(values, ids.map(<[u64]>::len))?;
    let mut found = Neighbors::missing(values.rows(), k, params.largest)?;
    let piece_rows = device.hardware().scratch_limit(params.scratch_limit) / (12 * (values.dim() + k));
    for (first, piece) in values.pieces(piece_rows.max(1)) {
        let ids = ids.map(|ids| DeviceArray::new(device, &ids[first * values.dim()..][..piece.rows() * values.dim()]));
        let piece = piece.on_device("values", device)?;
        let ids = ids.transpose()?;
        let output = DeviceNeighbors::new(device, piece.rows(), k)?;
        device.blocking(|work| {
            queue_select(&piece, ids.as_ref(), params, &output, work)?;
            found.download(first, &output, work)
        })?;
    }
    Ok(found)
}

/// Queues [`select_k`] on values that are on the device. Once the stream is warm, this neither allocates device memory
/// nor waits.
pub fn select_k_into<'a>(
    values: impl Into<MatrixView<'a>>,
    ids: Option<&DeviceArray<u64>>,
    k: usize,
    params: &SelectParams,
    output: &mut DeviceNeighbors,
    stream: &Stream,
) -> Result<()> {
    let values = values.into();
    check_id_count(values, ids.map(DeviceArray::len))?;
    ids.map_or(Ok(()), |ids| stream.device().check_same("ids", &ids.device))?;
    let values = values.resident("values", stream.device())?;
    output.claim(stream.device(), values.rows(), k, None)?;
    let outcome = queue_select(&values, ids, params, output, &mut stream.work()?);
    output.written_by(stream);
    outcome
}

fn check_id_count(values: MatrixView, ids: Option<usize>) -> Result<()> {
    match (ids, values.rows() * values.dim()) {
        (Some(ids), values) if ids != values => {
            Err(Error::invalid("ids", format!("there are {ids} for {values} values")))
        }
        _ => Ok(()),
    }
}

fn queue_select(
    values: &DeviceMatrix,
    ids: Option<&DeviceArray<u64>>,
    params: &SelectParams,
    output: &DeviceNeighbors,
    work: &mut Work,
) -> Result<()> {
    let ids = ids.map(|ids| &ids.buffer);
    let input = Selectable { values, ids, largest_first: params.largest, scratch_limit: params.scratch_limit };
    ops_of(work.device).select_k(input, output, work)
}

/// Queues the merge of two searches for the same queries and k, of rows that have no id in common. Each query's results
/// are set side by side, and the best k are selected from them.
pub fn queue_merge(parts: [&DeviceNeighbors; 2], largest_first: bool, work: &mut Work) -> Result<DeviceNeighbors> {
    let device = work.device;
    let rows = parts[0].rows();
    let k = parts[0].k();
    assert!(parts[1].rows() == rows && parts[1].k() == k && rows > 0);
    let ids = device.allocate::<u64>(2 * rows * k)?;
    let distances = device.allocate::<f32>(2 * rows * k)?;
    for (number, part) in parts.into_iter().enumerate() {
        let half = number * k..ids.len();
        // SAFETY: each row of the part has k results, and each row of the copy has room for 2k.
        unsafe {
            work.copy_rows(&RowSet::new(&part.ids, k), &RowSet::new(&ids.slice(half.clone()), 2 * k), rows, 8 * k)?;
            work.copy_rows(&RowSet::new(&part.distances, k), &RowSet::new(&distances.slice(half), 2 * k), rows, 4 * k)?;
        }
    }
    let values = &DeviceMatrix::assemble(device, distances, Layout::dense(rows, 2 * k, ElementType::F32));
    let merged = DeviceNeighbors::new(device, rows, k)?;
    ops_of(device).select_k(
        Selectable { values, ids: Some(&ids), largest_first, scratch_limit: None },
        &merged,
        work,
    )?;
    Ok(merged)
}
