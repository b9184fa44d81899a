//! Filters.

use nearwarp::IdSet;
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::keys::key_of;

#[pyclass(frozen, module = "nearwarp._native")]
pub struct Filter(pub nearwarp::Filter);

#[pymethods]
impl Filter {
    #[new]
    fn new(form: &str, words: PyReadonlyArray1<u64>, denies: bool) -> PyResult<Self> {
        let ids = match (form, words.as_slice()?) {
            ("range", [start, end]) => IdSet::range(*start..*end),
            ("bitset", words) => IdSet::bitset(words.to_vec()),
            (_, ids) => IdSet::list(ids.iter().copied()),
        };
        Ok(Self(if denies { nearwarp::Filter::deny(ids) } else { nearwarp::Filter::allow(ids) }))
    }

    #[staticmethod]
    fn label(label: &Bound<PyAny>) -> PyResult<Self> {
        key_of("label", label.as_borrowed()).map(nearwarp::Filter::label).map(Self)
    }

    fn both(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    fn either(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    fn inverted(&self) -> Self {
        Self(!&self.0)
    }
}
