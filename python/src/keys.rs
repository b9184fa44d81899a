//! Keys and labels, from Python's strings and integers and back.

use nearwarp::{Key, Labels, SearchParams};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt, PyList, PySequence, PyString};

use crate::output::Object;

/// A string or an integer, such as one of NumPy's.
#[inline]
pub fn key_of<'a>(argument: &str, object: Borrowed<'a, '_, PyAny>) -> PyResult<Key<'a>> {
    match object.is_instance_of::<PyString>() {
        true => Ok(object.extract::<&str>()?.into()),
        false => integer_key_of(argument, object),
    }
}

fn integer_key_of(argument: &str, object: Borrowed<PyAny>) -> PyResult<Key<'static>> {
    match object.extract::<i128>() {
        Ok(value) if !object.is_instance_of::<PyBool>() => Ok(Key::Integer(value)),
        Err(_) if object.is_instance_of::<PyInt>() => {
            Err(PyValueError::new_err(format!("{argument}: an integer does not fit in 64 bits")))
        }
        _ => Err(PyTypeError::new_err(format!("{argument}: {} is neither a string nor an integer", object.repr()?))),
    }
}

/// A list of strings and integers, or an array of int64.
pub fn keys_of(argument: &str, list: &Bound<PyAny>) -> PyResult<nearwarp::Keys> {
    if let Ok(array) = list.extract::<PyReadonlyArray1<i64>>() {
        return Ok(array.as_array().iter().copied().collect());
    }
    let mut keys = nearwarp::Keys::default();
    for item in list.try_iter()? {
        keys.push(key_of(argument, item?.as_borrowed())?);
    }
    Ok(keys)
}

/// Gives each query its label, from a list that [`keys_of`] would take. The GPU is idle until the labels are grouped, so
/// they are grouped as they are read, with no copy of their text.
pub fn with_query_labels(params: SearchParams, list: &Bound<PyAny>) -> PyResult<SearchParams> {
    if let Ok(array) = list.extract::<PyReadonlyArray1<i64>>() {
        return Ok(params.labels(array.as_array().iter().copied()));
    }
    // The tuple keeps the strings alive, even if the list changes.
    let items = list.cast::<PySequence>()?.to_tuple()?;
    // The setter takes no errors, so a stand-in goes in place of a bad label, and the settings are then dropped.
    let mut first_error = None;
    let label_of = |item| {
        key_of("labels", item).unwrap_or_else(|error| {
            first_error.get_or_insert(error);
            Key::Integer(0)
        })
    };
    let params = params.labels(items.iter_borrowed().map(label_of));
    first_error.map_or(Ok(params), Err)
}

/// As [`keys_of`], where a row's item may also be None, or a list of its own.
pub fn labels_of(rows: &Bound<PyAny>) -> PyResult<Labels> {
    if let Ok(array) = rows.extract::<PyReadonlyArray1<i64>>() {
        return Ok(array.as_array().iter().copied().collect());
    }
    let mut labels = Labels::default();
    for row in rows.try_iter()? {
        match row? {
            row if row.is_instance_of::<PyList>() => labels.push(keys_of("labels", &row)?.iter()),
            row => labels.push((!row.is_none()).then(|| key_of("labels", row.as_borrowed())).transpose()?),
        }
    }
    Ok(labels)
}

pub fn object_of(py: Python, key: Option<Key>) -> PyResult<Object> {
    Ok(match key {
        Some(Key::Text(text)) => PyString::new(py, &text).into_any().unbind(),
        Some(Key::Integer(value)) => value.into_pyobject(py)?.into_any().unbind(),
        None => py.None(),
    })
}

pub fn list_of<'a>(py: Python, keys: impl Iterator<Item = Key<'a>>) -> PyResult<Vec<Object>> {
    keys.map(|key| object_of(py, Some(key))).collect()
}

/// A list for each row.
pub fn lists_of(py: Python, labels: &Labels) -> PyResult<Vec<Vec<Object>>> {
    (0..labels.len()).map(|row| list_of(py, labels.row(row))).collect()
}

/// The keys that an index had when it was searched.
#[pyclass(frozen, module = "nearwarp._native")]
pub struct KeyTable(pub nearwarp::KeyTable);

#[pymethods]
impl KeyTable {
    /// The key of each id, and None for padding.
    fn keys_of<'py>(&self, py: Python<'py>, ids: PyReadonlyArray1<i64>) -> PyResult<Bound<'py, PyArray1<Object>>> {
        let ids = ids.as_array();
        let keys = ids.iter().map(|id| object_of(py, self.0.get(id.cast_unsigned())));
        Ok(PyArray1::from_vec(py, keys.collect::<PyResult<_>>()?))
    }
}
