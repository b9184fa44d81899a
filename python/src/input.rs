//! Arrays that come in, borrowed from NumPy or through DLPack.

use std::ffi::c_void;
use std::sync::Arc;

use bytemuck::Pod;
use nearwarp::{ArrayView, Device, DeviceArray, DeviceMatrix, ElementType, MatrixView, Number, bf16, f16};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::exception;
use crate::dlpack::{self, DataType, Layout};

const ELEMENTS: [(DataType, ElementType); 5] = [
    (DataType::F32, ElementType::F32),
    (DataType::F16, ElementType::F16),
    (DataType::BF16, ElementType::Bf16),
    (DataType::I8, ElementType::I8),
    (DataType::U8, ElementType::U8),
];

#[pyclass(frozen, module = "nearwarp._native")]
pub struct Tensor {
    /// Its name in errors.
    argument: String,
    layout: Layout,
    /// The stream on which it is ready, if it is on a GPU.
    stream: usize,
    owner: Arc<dyn Send + Sync>,
}

#[pymethods]
impl Tensor {
    /// From a NumPy array or a DLPack capsule.
    #[new]
    fn new(argument: String, source: &Bound<PyAny>, stream: usize) -> PyResult<Self> {
        let Ok(array) = source.cast::<PyUntypedArray>() else {
            let (layout, loan) = dlpack::take(source)?;
            return Ok(Self { argument, layout, stream, owner: Arc::new(loan) });
        };
        let dtype = array.dtype();
        let size = array.dtype().itemsize();
        // NumPy knows the bfloat16 of `ml_dtypes` only by its name.
        let is_bf16 = dtype.kind() == b'V' && dtype.getattr("name")?.eq("bfloat16")?;
        let code = b"iuf".iter().position(|kind| *kind == dtype.kind()).filter(|_| size <= 8);
        let code =
            if is_bf16 { Some(DataType::BF16) } else { code.map(|code| DataType::new(code as u8, 8 * size as u8)) };
        let Some(code) = code.filter(|_| array.is_c_contiguous() && dtype.is_native_byteorder() != Some(false)) else {
            return Err(PyValueError::new_err(format!("{argument}: is no contiguous array of plain numbers")));
        };
        let shape = Vec::from_iter(array.shape().iter().map(|len| *len as i64));
        let layout = Layout {
            // SAFETY: the object is a live array.
            address: unsafe { (*array.as_array_ptr()).fields.data } as usize,
            device: [dlpack::CPU, 0],
            dtype: code,
            strides: dlpack::dense_strides(&shape),
            shape,
        };
        Ok(Self { argument, layout, stream, owner: Arc::new(source.clone().unbind()) })
    }

    /// The number of the GPU that holds it.
    #[getter]
    pub fn gpu(&self) -> Option<usize> {
        matches!(self.layout.device[0], dlpack::CUDA | dlpack::MANAGED).then_some(self.layout.device[1] as usize)
    }

    #[getter]
    fn shape(&self) -> Vec<i64> {
        self.layout.shape.clone()
    }

    #[getter]
    pub fn is_f64(&self) -> bool {
        self.layout.dtype == DataType::F64
    }

    /// Whether its type is one that a matrix can have.
    #[getter]
    fn has_element_type(&self) -> bool {
        self.element().is_some()
    }

    /// Whether it can be read where it lies. Rows on a GPU may have gaps between them, unless they are f64.
    #[getter]
    fn is_regular(&self) -> bool {
        let Layout { shape, strides, .. } = &self.layout;
        let dense = dlpack::dense_strides(&self.layout.shape);
        let allows_gaps = shape.len() == 2 && self.gpu().is_some() && self.has_element_type();
        let fits = |axis: usize| {
            shape[axis] == 1 || strides[axis] == dense[axis] || allows_gaps && axis == 0 && strides[0] > dense[0]
        };
        shape.contains(&0) || (0..shape.len()).all(fits) && self.layout.address.is_multiple_of(self.layout.dtype.size())
    }
}

pub enum Rows<'a> {
    Host(MatrixView<'a>),
    Device(DeviceMatrix),
}

impl Rows<'_> {
    pub fn view(&self) -> MatrixView<'_> {
        match self {
            Self::Host(view) => *view,
            Self::Device(matrix) => matrix.view(),
        }
    }
}

pub enum Numbers<'a, T> {
    Host(&'a [T]),
    Device(DeviceArray<T>),
}

impl<T: Number> Numbers<'_, T> {
    pub fn view(&self) -> ArrayView<'_, T> {
        match self {
            Self::Host(values) => (*values).into(),
            Self::Device(array) => array.into(),
        }
    }
}

impl Tensor {
    fn refusal(&self, problem: impl std::fmt::Display) -> PyErr {
        PyValueError::new_err(format!("{}: {problem}", self.argument))
    }

    fn element(&self) -> Option<ElementType> {
        ELEMENTS.iter().find(|(dtype, _)| *dtype == self.layout.dtype).map(|(_, element)| *element)
    }

    fn len(&self) -> usize {
        self.layout.shape.iter().product::<i64>() as usize
    }

    /// One vector counts as one row.
    pub fn rows_and_dim(&self) -> PyResult<(usize, usize)> {
        match self.layout.shape[..] {
            [dim] | [_, dim] if dim == 0 => Err(self.refusal("its vectors have no dimensions")),
            [dim] => Ok((1, dim as usize)),
            [rows, dim] => Ok((rows as usize, dim as usize)),
            ref shape => Err(self.refusal(format!("its shape is {shape:?}, and rows by columns is needed"))),
        }
    }

    /// Whether it is on the host, unless `device` cannot read it.
    fn is_on_host(&self, device: &Device) -> PyResult<bool> {
        match self.gpu() {
            _ if !self.is_regular() => Err(self.refusal("is not contiguous")),
            Some(gpu) if device.info().ordinal == Some(gpu) => Ok(false),
            Some(gpu) => Err(self.refusal(format!("is on cuda:{gpu}, and the work is on {device}"))),
            None if matches!(self.layout.device[0], dlpack::CPU | dlpack::PINNED) => Ok(true),
            None => Err(self.refusal("is neither on the host nor on an NVIDIA GPU")),
        }
    }

    /// # Safety
    /// It is regular and on the host, and its elements have the size of `T`.
    unsafe fn slice<T: Pod>(&self) -> &[T] {
        match self.len() {
            0 => &[],
            // SAFETY: the owner keeps it valid. Writing to an array during a call that reads it is the caller's race.
            len => unsafe { std::slice::from_raw_parts(self.layout.address as *const T, len) },
        }
    }

    pub fn rows(&self, device: &Device) -> PyResult<Rows<'_>> {
        let (rows, dim) = self.rows_and_dim()?;
        let element = self.element();
        let element = element.ok_or_else(|| self.refusal("its type is not f32, f16, bf16, i8 or u8"))?;
        if self.is_on_host(device)? {
            // SAFETY: that was checked, and each arm has its own type.
            let view = unsafe {
                match element {
                    ElementType::F32 => MatrixView::new(self.slice::<f32>(), dim),
                    ElementType::F16 => MatrixView::new(self.slice::<f16>(), dim),
                    ElementType::Bf16 => MatrixView::new(self.slice::<bf16>(), dim),
                    ElementType::I8 => MatrixView::new(self.slice::<i8>(), dim),
                    _ => MatrixView::new(self.slice::<u8>(), dim),
                }
            };
            return view.map(Rows::Host).map_err(exception);
        }
        let stride = if rows > 1 { self.layout.strides[0] as usize } else { dim };
        let pointer = self.layout.address as *const c_void;
        let stream = self.stream as *mut c_void;
        // SAFETY: the rows are on this device, and the matrix keeps their owner. The docs ask that they not change.
        let matrix = unsafe { DeviceMatrix::from_raw(device, pointer, element, (rows, dim), stride, stream) };
        Ok(Rows::Device(matrix.map_err(exception)?.keeping(self.owner.clone())))
    }

    /// For a call that waits for its work, or whose device is lent.
    pub fn numbers<T: Number>(&self, dtype: DataType, device: &Device) -> PyResult<Numbers<'_, T>> {
        if self.layout.dtype != dtype || dtype.size() != size_of::<T>() {
            return Err(self.refusal("has the wrong type"));
        }
        let pointer = self.layout.address as *const T;
        let stream = self.stream as *mut c_void;
        // SAFETY: the type and the place were checked, and the result borrows the owner.
        unsafe {
            if self.is_on_host(device)? {
                return Ok(Numbers::Host(self.slice()));
            }
            DeviceArray::from_raw(device, pointer, self.len(), stream).map(Numbers::Device).map_err(exception)
        }
    }
}
