//! The calls that keep no state.

use std::ffi::OsString;
use std::path::PathBuf;

use nearwarp::io::{ReadOptions, Vectors};
use nearwarp::{DeviceNeighbors, ElementType, KnnParams, SelectParams};
use numpy::{PyArray1, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rayon::prelude::*;

use crate::call::detached;
use crate::device::Device;
use crate::input::Tensor;
use crate::output::{Destination, Object, device_neighbors, on_host};
use crate::settings::{Settings, Value, of_metric};

/// With no queries, the base is searched for itself.
#[pyfunction]
pub fn knn(
    device: &Device,
    base: &Tensor,
    queries: Option<&Tensor>,
    k: &Bound<PyAny>,
    metric: &str,
    keywords: &Bound<PyDict>,
) -> PyResult<(Object, Object)> {
    let ((params, watch), k, py) = (of_metric(KnnParams::new, metric, keywords)?, Value::new("k", k).get()?, k.py());
    let (device, asked) = (&device.0, queries.unwrap_or(base));
    let (base, rows) = (base.rows(device)?, asked.rows(device)?);
    if asked.gpu().is_some() {
        let found = watch.run(py, || nearwarp::knn_on_device(device, base.view(), rows.view(), k, &params))?;
        return device_neighbors(py, found);
    }
    let found = watch.run(py, || match queries {
        Some(_) => nearwarp::knn(device, base.view(), rows.view(), k, &params),
        None => nearwarp::knn_graph(device, base.view(), k, &params),
    });
    Destination(None).neighbors(py, found?)
}

#[pyfunction]
pub fn select_k(
    device: &Device,
    values: &Tensor,
    ids: Option<PyReadonlyArray1<u64>>,
    k: &Bound<PyAny>,
    largest: bool,
) -> PyResult<(Object, Object)> {
    let (k, py, rows) = (Value::new("k", k).get()?, k.py(), values.rows(&device.0)?);
    let params = if largest { SelectParams::largest() } else { SelectParams::smallest() };
    let ids = ids.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
    if values.gpu().is_none() || ids.is_some() {
        let found = detached(py, || nearwarp::select_k(&device.0, rows.view(), ids, k, &params))?;
        return Destination::like(values, &device.0).neighbors(py, found);
    }
    let found = detached(py, || {
        let (stream, mut found) = (device.stream()?, DeviceNeighbors::new(&device.0, rows.view().rows(), k)?);
        nearwarp::select_k_into(rows.view(), None, k, &params, &mut found, stream)?;
        stream.synchronize().map(|()| found)
    });
    device_neighbors(py, found?)
}

/// The best `k` of each row of results that were set side by side, in the order of the contract.
#[pyfunction]
pub fn merge(
    py: Python,
    ids: PyReadonlyArray2<i64>,
    distances: PyReadonlyArray2<f32>,
    k: usize,
    largest_first: bool,
) -> PyResult<(Object, Object)> {
    let (rows, width) = (ids.shape()[0], ids.shape()[1]);
    if ids.shape() != distances.shape() || k > width {
        return Err(PyValueError::new_err("the ids and the distances must have one shape, with at least k columns"));
    }
    let (ids, distances, sign) = (ids.as_slice()?, distances.as_slice()?, if largest_first { -1.0 } else { 1.0 });
    let best_of = |row: usize| {
        let mut results = Vec::from_iter((row * width..(row + 1) * width).map(|at| (ids[at] as u64, distances[at])));
        // Adding 0 makes the two zeros one.
        results.sort_by(|a, b| (sign * a.1 + 0.0).total_cmp(&(sign * b.1 + 0.0)).then(a.0.cmp(&b.0)));
        results.into_iter().take(k)
    };
    let (ids, distances): (Vec<_>, Vec<_>) =
        py.detach(|| (0..rows).into_par_iter().with_min_len(256).flat_map_iter(best_of).unzip());
    Ok((on_host(py, ids, &[rows, k])?, on_host(py, distances, &[rows, k])?))
}

/// The bytes of the rows, the name of their type, and any ids.
#[pyfunction]
pub fn read_vectors(path: PathBuf, keywords: &Bound<PyDict>) -> PyResult<(Object, String, Option<Object>)> {
    let (options, py) = (ReadOptions::new().read(keywords)?.0, keywords.py());
    let Vectors { rows, ids, .. } = detached(py, || options.read_vectors(path))?;
    let ids = ids.map(|ids| on_host(py, ids, &[rows.rows()])).transpose()?;
    if rows.element_type() == ElementType::Bf16 {
        return Ok((Destination(None).matrix(py, &rows)?, ElementType::F32.to_string(), ids));
    }
    let bytes = PyArray1::from_vec(py, py.detach(|| rows.to_bytes()));
    let bytes = bytes.reshape([rows.rows(), rows.dim() * rows.element_type().size()])?;
    Ok((bytes.into_any().unbind(), rows.element_type().to_string(), ids))
}

#[pyfunction]
pub fn shard_files(py: Python, path: PathBuf) -> PyResult<Vec<PathBuf>> {
    detached(py, || nearwarp::io::shard_files(path))
}

#[pyfunction]
pub fn command(py: Python, words: Vec<OsString>) -> u8 {
    py.detach(|| nearwarp_cli::run(words))
}
