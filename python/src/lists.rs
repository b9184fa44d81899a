//! The lists of an IVF index.

use nearwarp::InvertedLists;
use numpy::PyArray1;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::{detached, detached_ok};
use crate::index::{Ids, Index};
use crate::input::Tensor;
use crate::output::{Destination, Object};
use crate::settings::Value;

#[pyclass(frozen, module = "nearwarp._native")]
pub struct Lists(Py<Index>);

impl Lists {
    fn index(&self) -> &nearwarp::Index {
        &self.0.get().0
    }

    fn lists(&self) -> PyResult<InvertedLists<'_>> {
        match self.index() {
            nearwarp::Index::IvfFlat(index) => Ok(index.lists()),
            nearwarp::Index::IvfPq(index) => Ok(index.lists()),
            nearwarp::Index::IvfRabitq(index) => Ok(index.lists()),
            _ => Err(PyValueError::new_err("only an IVF index has lists")),
        }
    }
}

fn list_number(list: &Bound<PyAny>) -> PyResult<usize> {
    Value::new("list", list).get()
}

#[pymethods]
impl Lists {
    #[new]
    fn new(index: Py<Index>) -> Self {
        Self(index)
    }

    fn count(&self) -> PyResult<usize> {
        Ok(self.lists()?.count())
    }

    fn centroids(&self, py: Python) -> PyResult<Object> {
        let lists = self.lists()?;
        Destination(None).matrix(py, &detached(py, || lists.centroids())?)
    }

    fn len(&self, list: &Bound<PyAny>) -> PyResult<usize> {
        let lists = self.lists()?;
        let number = list_number(list)?;
        detached(list.py(), || lists.len(number))
    }

    fn imbalance(&self, py: Python) -> PyResult<f64> {
        let lists = self.lists()?;
        detached_ok(py, || lists.imbalance())
    }

    fn ids<'py>(&self, list: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyArray1<u64>>> {
        let lists = self.lists()?;
        let number = list_number(list)?;
        Ok(PyArray1::from_vec(list.py(), detached(list.py(), || lists.ids(number))?))
    }

    /// A list's rows, or those that its codes stand for.
    fn rows(&self, list: &Bound<PyAny>) -> PyResult<Object> {
        let lists = self.lists()?;
        let number = list_number(list)?;
        let read = || match self.index() {
            nearwarp::Index::IvfPq(index) => index.decode_list(number),
            nearwarp::Index::IvfRabitq(index) => index.decode_list(number),
            _ => lists.rows(number),
        };
        Destination(None).matrix(list.py(), &detached(list.py(), read)?)
    }

    /// The bytes of a list's codes, and how many each row has.
    fn codes<'py>(&self, list: &Bound<'py, PyAny>) -> PyResult<(Bound<'py, PyArray1<u8>>, usize)> {
        let lists = self.lists()?;
        if matches!(self.index(), nearwarp::Index::IvfFlat(_)) {
            return Err(PyValueError::new_err("only IVF-PQ and IVF-RaBitQ have codes"));
        }
        let number = list_number(list)?;
        let codes = detached(list.py(), || lists.rows(number))?;
        let bytes = codes.to_f32_vec().into_iter().map(|byte| byte as u8);
        Ok((PyArray1::from_iter(list.py(), bytes), codes.dim()))
    }

    fn add(&self, list: &Bound<PyAny>, rows: &Tensor, ids: Option<Ids>) -> PyResult<()> {
        let lists = self.lists()?;
        let number = list_number(list)?;
        let rows = rows.rows(self.index().device())?;
        let ids = ids.as_ref().map(Ids::as_slice).transpose()?;
        detached(list.py(), || lists.add(number, rows.view(), ids))
    }

    fn reclaim(&self, py: Python, exact: bool) -> PyResult<usize> {
        let lists = self.lists()?;
        detached(py, || lists.reclaim(exact))
    }

    fn reset(&self, py: Python) -> PyResult<()> {
        let lists = self.lists()?;
        detached(py, || lists.reset())
    }
}
