//! The rows of a graph index: checked, and aligned for loads of 16 bytes.

use crate::device::Buffer;
use crate::index::{Change, Shuffle};
use crate::{Device, DeviceMatrix, ElementType, MatrixView, Metric, Result};

pub const ALIGNMENT: usize = 16;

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
        if given.is_aligned(ALIGNMENT) {
            return Self::checked(given.clone(), given, metric);
        }
        let unchanged = Shuffle::new(device, given.rows(), Change { removed: &[], added: None })?;
        Self::of_padded(unchanged.rows(&given, None, ALIGNMENT)?, metric)
    }

    /// The rows are padded with zeros.
    pub fn of_padded(matrix: DeviceMatrix, metric: Metric) -> Result<Self> {
        Self::checked(matrix.clone(), matrix.with_padding(), metric)
    }

    fn checked(matrix: DeviceMatrix, padded: DeviceMatrix, metric: Metric) -> Result<Self> {
        let inverse_norms =
            (metric == Metric::Cosine).then(|| matrix.device().allocate::<f32>(matrix.rows())).transpose()?;
        matrix.inspect("base", inverse_norms.as_ref())?;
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
