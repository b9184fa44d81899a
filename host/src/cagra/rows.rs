//! The rows of a graph index: checked, and aligned for loads of 16 bytes.

use nearwarp_kernels::graph::Inspect;
use nearwarp_kernels::metric::TEAM;

use crate::device::Buffer;
use crate::limits::{largest_value, value_out_of_range};
use crate::matrix::{Layout, RowSet, copy_rows};
use crate::plan::covering_grid;
use crate::{Device, DeviceMatrix, ElementType, MatrixView, Metric, Result};

const ALIGNMENT: usize = 16;

#[derive(Clone)]
pub struct StoredRows {
    pub matrix: DeviceMatrix,
    /// The same, with any padding that is known to be zeros as more dimensions. Those change no distance.
    pub padded: DeviceMatrix,
    pub metric: Metric,
    pub inverse_norms: Option<Buffer>,
}

impl StoredRows {
    pub fn new(device: &Device, base: MatrixView, metric: Metric, storage: Option<ElementType>) -> Result<Self> {
        let given = base.on_device("base", device)?.stored_as("base", storage.unwrap_or(base.element_type()))?;
        let (matrix, padded) = if given.is_aligned(ALIGNMENT) { (given.clone(), given) } else { pad(&given)? };
        let (count, dim) = (matrix.rows(), matrix.dim());
        let inverse_norms = (metric == Metric::Cosine).then(|| device.allocate::<f32>(count)).transpose()?;
        let refuse = |row, column| value_out_of_range("base", row, column, dim);
        matrix.checked(refuse, |first_bad, work| {
            let inspect = Inspect {
                rows: matrix.kernel_rows(work),
                count: count as u32,
                limit: largest_value(dim),
                first_bad: work.view(first_bad),
                inverse_norms: work.view_if(inverse_norms.as_ref()),
            };
            // SAFETY: each row has a team, and a place for its norm.
            unsafe { work.launch(inspect, covering_grid(count * TEAM as usize, 256)) }
        })?;
        Ok(Self { matrix, padded, metric, inverse_norms })
    }

    pub fn device(&self) -> &Device {
        self.matrix.device()
    }

    pub fn len(&self) -> usize {
        self.matrix.rows()
    }

    pub fn bytes(&self) -> usize {
        self.matrix.bytes_held() + self.inverse_norms.as_ref().map_or(0, Buffer::bytes)
    }
}

fn pad(rows: &DeviceMatrix) -> Result<(DeviceMatrix, DeviceMatrix)> {
    let (device, element, row_bytes) = (rows.device(), rows.element_type(), rows.view().row_bytes());
    let layout = Layout::dense(rows.rows(), row_bytes.next_multiple_of(ALIGNMENT) / element.size(), element);
    let buffer = device.allocate::<u8>(layout.span())?;
    device.blocking(|work| {
        work.fill(&buffer, 0)?;
        // SAFETY: the copy has as many rows, which are at least as long.
        unsafe { copy_rows(&rows.row_set(), &RowSet::new(&buffer, layout.stride), rows.rows(), row_bytes, work) }
    })?;
    Ok((
        DeviceMatrix::assemble(device, buffer.clone(), Layout { dim: rows.dim(), ..layout }),
        DeviceMatrix::assemble(device, buffer, layout),
    ))
}
