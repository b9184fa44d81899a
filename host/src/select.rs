//! The best k values of each row of a matrix.

use nearwarp_kernels::select::SelectValues;

use crate::device::Work;
use crate::plan::{SelectPlan, SelectShape};
use crate::{
    Device, DeviceArray, DeviceMatrix, DeviceNeighbors, ElementType, Error, MatrixView, Neighbors, Result, Stream,
};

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
        let (piece, ids) = (piece.on_device("values", device)?, ids.transpose()?);
        let mut output = DeviceNeighbors::new(device, piece.rows(), k)?;
        device.blocking(|work| {
            queue_select(&piece, ids.as_ref(), k, params, &mut output, work)?;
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
    queue_select(&values.resident("values", stream.device())?, ids, k, params, output, &mut stream.work())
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
    matrix: &DeviceMatrix,
    ids: Option<&DeviceArray<u64>>,
    k: usize,
    params: &SelectParams,
    output: &mut DeviceNeighbors,
    work: &mut Work,
) -> Result<()> {
    let (device, columns) = (work.device, matrix.dim());
    output.claim(device, matrix.rows(), k, None)?;
    let converts = matrix.element_type() != ElementType::F32;
    let scratch_limit = device.hardware().scratch_limit(params.scratch_limit);
    let mut first = 0;
    while first < matrix.rows() && k > 0 {
        let shape = SelectShape { rows: matrix.rows() - first, columns, k, converts, scratch_limit };
        let plan = SelectPlan::new(shape, device.hardware());
        let rows = first..first + plan.batch;
        let scratch = work.scratch(plan.scratch.bytes)?;
        let piece = matrix.slice(rows.clone());
        let (mut values, mut stride) = if converts {
            piece.convert_into(plan.converted.of(scratch).cast(), ElementType::F32, None, work)?;
            (plan.converted.of(scratch), columns as u64)
        } else {
            let stored = piece.kernel_rows(work);
            (stored.bytes.cast(), stored.stride / 4)
        };
        let mut ids = ids.map_or(nearwarp_simt::Global::ABSENT, |ids| work.view(&ids.buffer).skip(first * columns));
        for level in &plan.levels {
            let results = match &level.partial {
                Some(partial) => partial.of(scratch, params.largest),
                None => output.results(work, rows.clone(), params.largest),
            };
            let select = SelectValues {
                values,
                stride,
                ids,
                columns: level.columns as u64,
                slices: level.slices as u32,
                slice_columns: level.slice_columns as u64,
                space: level.launch.space(scratch),
                results,
            };
            // SAFETY: the plan gave each slice a block, a shortlist and a row of results.
            unsafe { work.launch(select, level.launch.grid) }?;
            (values, ids, stride) = (results.values, results.ids, level.slices as u64 * u64::from(results.width));
        }
        first += plan.batch;
    }
    Ok(())
}
