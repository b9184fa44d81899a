//! Reading and writing files.

use std::io::Write;
use std::path::PathBuf;

use nearwarp::ElementType;
use nearwarp::io::{ReadOptions, Vectors, replace_file};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::detached;
use crate::keys::{list_of, lists_of};
use crate::output::{Destination, Object, on_host};
use crate::settings::Settings;

/// Any ids, any keys and any labels.
type Tags = (Option<Object>, Option<Vec<Object>>, Option<Vec<Vec<Object>>>);
/// The bytes of the rows, the name of their type, their tags, the columns' names, and the metric that the file names.
type Content = (Object, String, Tags, Vec<String>, Option<String>);

#[pyfunction]
pub fn read_vectors(path: PathBuf, keywords: &Bound<PyDict>) -> PyResult<Content> {
    let py = keywords.py();
    let (options, _) = ReadOptions::new().read(keywords)?;
    let Vectors { rows, ids, keys, labels, column_names, metric, .. } = detached(py, || options.read_vectors(path))?;
    let ids = ids.map(|ids| on_host(py, ids, &[rows.rows()])).transpose()?;
    let keys = keys.map(|keys| list_of(py, keys.iter())).transpose()?;
    let tags = (ids, keys, labels.map(|labels| lists_of(py, &labels)).transpose()?);
    let metric = metric.map(|metric| metric.to_string());
    // NumPy has no bfloat16 of its own.
    if rows.element_type() == ElementType::Bf16 {
        return Ok((Destination(None).matrix(py, &rows)?, ElementType::F32.to_string(), tags, column_names, metric));
    }
    let bytes = PyArray1::from_vec(py, py.detach(|| rows.to_bytes()));
    let bytes = bytes.reshape([rows.rows(), rows.dim() * rows.element_type().size()])?;
    Ok((bytes.into_any().unbind(), rows.element_type().to_string(), tags, column_names, metric))
}

#[pyfunction]
pub fn shard_files(path: PathBuf, keywords: &Bound<PyDict>) -> PyResult<Vec<PathBuf>> {
    let (options, _) = ReadOptions::new().read(keywords)?;
    detached(keywords.py(), || options.shard_files(path))
}

/// Puts a file in place of any other in one step, as a save does.
#[pyfunction]
pub fn write_file(py: Python, path: PathBuf, content: &[u8]) -> PyResult<()> {
    /// `replace_file` needs an error type that holds both its own errors and the writer's.
    type Failure = Box<dyn std::error::Error + Send + Sync>;
    let outcome = detached(py, || Ok(replace_file::<Failure>(path, |out| Ok(out.write_all(content)?))))?;
    outcome.map_err(|failure| match failure.downcast() {
        Ok(error) => crate::call::exception(*error),
        Err(other) => std::io::Error::other(other).into(),
    })
}
