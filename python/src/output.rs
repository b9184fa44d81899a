//! Arrays that go out: NumPy's on the host, and on a GPU our own, for DLPack.

use std::sync::Arc;

use nearwarp::{Device, DeviceArray, DeviceNeighbors, Matrix, Neighbors, Number};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;

use crate::call::detached;
use crate::dlpack::{self, DataType, Layout};
use crate::returned::{Allocation, give_back};

struct Memory {
    device: Device,
    bytes: usize,
    array: Box<dyn AnyArray>,
}

/// A [`DeviceArray`] of any type.
trait AnyArray: Send + Sync {
    /// A new array with the same values, on the host or on a GPU.
    fn copy(&self, py: Python, to: Destination, shape: &[usize]) -> PyResult<Object>;
}

impl<T: Outgoing> AnyArray for DeviceArray<T> {
    fn copy(&self, py: Python, to: Destination, shape: &[usize]) -> PyResult<Object> {
        to.send(py, detached(py, || self.to_host())?, shape)
    }
}

/// Memory that an [`Array`] shares with its consumers. The last of them to let go gives it back.
struct Shared(Option<Memory>);

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(Memory { device, bytes, array }) = self.0.take() {
            give_back(Allocation { device, bytes, owner: array });
        }
    }
}

/// Results on a GPU. They are complete, so any stream may read them.
#[pyclass(frozen, module = "nearwarp._native")]
pub struct Array {
    layout: Layout,
    memory: Arc<Shared>,
}

#[pymethods]
impl Array {
    fn capsule(&self, py: Python) -> PyResult<Py<PyAny>> {
        dlpack::lend(py, self.layout.clone(), self.memory.clone())
    }

    /// The values are complete, so `stream` need not wait for anything. The capsule is of the older kind, which a
    /// consumer with any `max_version` takes.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__(
        &self,
        py: Python,
        stream: Option<Object>,
        max_version: Option<Object>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Py<PyAny>> {
        drop((stream, max_version));
        let memory = self.memory.0.as_ref().expect("only dropping takes the memory");
        let own_device = self.__dlpack_device__();
        let to = match (dl_device.unwrap_or(own_device), copy) {
            (wanted, None | Some(false)) if wanted == own_device => return self.capsule(py),
            (wanted, Some(true)) if wanted == own_device => Destination(Some(&memory.device)),
            ((dlpack::CPU, _), None | Some(true)) => Destination(None),
            _ => {
                let device = &memory.device;
                return Err(PyBufferError::new_err(format!(
                    "the results are on {device}, and can only be copied to the host"
                )));
            }
        };
        let shape = Vec::from_iter(self.layout.shape.iter().map(|len| *len as usize));
        memory.array.copy(py, to, &shape)?.call_method0(py, "__dlpack__")
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        self.layout.device.into()
    }
}

/// A number as Python gets it. Ids become signed, so that padding is -1.
pub trait Outgoing: Number {
    type Host: numpy::Element + bytemuck::Pod;
    const DTYPE: DataType;
}

macro_rules! outgoing {
    ($($number:ty => $host:ty, $dtype:ident;)*) => {$(
        impl Outgoing for $number {
            type Host = $host;
            const DTYPE: DataType = DataType::$dtype;
        }
    )*};
}
outgoing! { u64 => i64, I64; i64 => i64, I64; i32 => i32, I32; f32 => f32, F32; f64 => f64, F64; }

pub type Object = Py<PyAny>;

pub fn on_host<T: Outgoing>(py: Python, values: Vec<T>, shape: &[usize]) -> PyResult<Object> {
    Ok(PyArray1::<T::Host>::from_vec(py, bytemuck::cast_vec(values)).reshape(shape)?.into_any().unbind())
}

pub fn on_gpu<T: Outgoing>(py: Python, array: DeviceArray<T>, shape: &[usize]) -> PyResult<Object> {
    let device = array.device().clone();
    let shape = Vec::from_iter(shape.iter().map(|len| *len as i64));
    let layout = Layout {
        address: array.as_ptr() as usize,
        device: [dlpack::CUDA, device.info().ordinal.unwrap_or(0) as i32],
        dtype: T::DTYPE,
        strides: dlpack::dense_strides(&shape),
        shape,
    };
    let memory = Memory { device, bytes: array.len() * size_of::<T>(), array: Box::new(array) };
    Ok(Py::new(py, Array { layout, memory: Arc::new(Shared(Some(memory))) })?.into_any())
}

/// Where a call's results go: to the GPU that has its queries, or else to the host.
#[derive(Clone, Copy)]
pub struct Destination<'a>(pub Option<&'a Device>);

impl<'a> Destination<'a> {
    pub fn like(queries: &crate::input::Tensor, device: &'a Device) -> Self {
        Self(queries.gpu().map(|_| device))
    }

    pub fn send<T: Outgoing>(self, py: Python, values: Vec<T>, shape: &[usize]) -> PyResult<Object> {
        match self.0 {
            Some(device) => on_gpu(py, detached(py, || DeviceArray::new(device, &values))?, shape),
            None => on_host(py, values, shape),
        }
    }

    pub fn fetch<T: Outgoing>(self, py: Python, array: &DeviceArray<T>, shape: &[usize]) -> PyResult<Object> {
        match self.0 {
            Some(_) => on_gpu(py, array.clone(), shape),
            None => on_host(py, detached(py, || array.to_host())?, shape),
        }
    }

    pub fn matrix(self, py: Python, matrix: &Matrix) -> PyResult<Object> {
        self.send(py, py.detach(|| matrix.to_f32_vec()), &[matrix.rows(), matrix.dim()])
    }

    pub fn neighbors(self, py: Python, found: Neighbors) -> PyResult<(Object, Object)> {
        let shape = [found.rows(), found.k()];
        let (ids, distances) = found.into_parts();
        Ok((self.send(py, ids, &shape)?, self.send(py, distances, &shape)?))
    }
}

pub fn device_neighbors(py: Python, found: DeviceNeighbors) -> PyResult<(Object, Object)> {
    let shape = [found.rows(), found.k()];
    let (ids, distances) = found.into_parts();
    Ok((on_gpu(py, ids, &shape)?, on_gpu(py, distances, &shape)?))
}
