//! The calls that keep no state.

use std::ffi::OsString;

use nearwarp::{DeviceNeighbors, Error, JoinParams, KnnParams, Matrix, Neighbors, SelectParams};
use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::{detached, detached_ok};
use crate::device::Device;
use crate::input::Tensor;
use crate::output::{Destination, Object, device_neighbors};
use crate::settings::{Value, of_metric};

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
    let (params, watch) = of_metric(KnnParams::new, metric, keywords)?;
    let py = k.py();
    let k = Value::new("k", k).get()?;
    let device = &device.0;
    let asked = queries.unwrap_or(base);
    let base = base.rows(device)?;
    let rows = asked.rows(device)?;
    if asked.gpu().is_some() {
        let found = watch.run(py, || match queries {
            Some(_) => nearwarp::knn_on_device(device, base.view(), rows.view(), k, &params),
            None => nearwarp::knn_graph_on_device(device, base.view(), k, &params),
        });
        return device_neighbors(py, found?);
    }
    let found = watch.run(py, || match queries {
        Some(_) => nearwarp::knn(device, base.view(), rows.view(), k, &params),
        None => nearwarp::knn_graph(device, base.view(), k, &params),
    });
    Destination(None).neighbors(py, found?)
}

/// As [`knn`], but it heeds `recall`, and its results come to the host.
#[pyfunction]
pub fn knn_at_recall(
    device: &Device,
    base: &Tensor,
    queries: &Tensor,
    k: &Bound<PyAny>,
    metric: &str,
    keywords: &Bound<PyDict>,
) -> PyResult<(Object, Object)> {
    let (params, watch) = of_metric(KnnParams::new, metric, keywords)?;
    let py = k.py();
    let k = Value::new("k", k).get()?;
    let base = base.rows(&device.0)?;
    let queries = queries.rows(&device.0)?;
    let found = watch.run(py, || nearwarp::knn_at_recall(&device.0, base.view(), Some(queries.view()), k, &params));
    Destination(None).neighbors(py, found?)
}

#[pyfunction]
pub fn pairs_within(
    device: &Device,
    base: &Tensor,
    radius: &Bound<PyAny>,
    metric: &str,
    keywords: &Bound<PyDict>,
) -> PyResult<(Object, Object, Object)> {
    let (params, watch) = of_metric(JoinParams::new, metric, keywords)?;
    let py = radius.py();
    let radius = Value::new("radius", radius).get()?;
    let rows = base.rows(&device.0)?;
    let pairs = watch.run(py, || nearwarp::pairs_within(&device.0, rows.view(), radius, &params))?;
    let (first, second, distances) = pairs.into_parts();
    let to = Destination::like(base, &device.0);
    let shape = [first.len()];
    Ok((to.send(py, first, &shape)?, to.send(py, second, &shape)?, to.send(py, distances, &shape)?))
}

/// Each row's group, and 1 for each row to keep.
#[pyfunction]
pub fn groups_and_keep(
    device: &Device,
    base: &Tensor,
    radius: &Bound<PyAny>,
    metric: &str,
    keywords: &Bound<PyDict>,
) -> PyResult<(Object, Object)> {
    let (params, watch) = of_metric(JoinParams::new, metric, keywords)?;
    let py = radius.py();
    let radius = Value::new("radius", radius).get()?;
    let rows = base.rows(&device.0)?;
    let (groups, keep) = watch.run(py, || nearwarp::groups_and_keep(&device.0, rows.view(), radius, &params))?;
    let to = Destination::like(base, &device.0);
    let shape = [groups.len()];
    Ok((to.send(py, groups, &shape)?, to.send(py, Vec::from_iter(keep.into_iter().map(i32::from)), &shape)?))
}

#[pyfunction]
pub fn select_k(
    device: &Device,
    values: &Tensor,
    ids: Option<PyReadonlyArray1<u64>>,
    k: &Bound<PyAny>,
    largest: bool,
) -> PyResult<(Object, Object)> {
    let py = k.py();
    let k = Value::new("k", k).get()?;
    let rows = values.rows(&device.0)?;
    let params = if largest { SelectParams::largest() } else { SelectParams::smallest() };
    let ids = ids.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
    if values.gpu().is_none() || ids.is_some() {
        let found = detached(py, || nearwarp::select_k(&device.0, rows.view(), ids, k, &params))?;
        return Destination::like(values, &device.0).neighbors(py, found);
    }
    let found = detached(py, || {
        let stream = device.stream()?;
        let mut found = DeviceNeighbors::new(&device.0, rows.view().rows(), k)?;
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
    let rows = ids.shape()[0];
    let ids = bytemuck::cast_slice(ids.as_slice()?).to_vec();
    let distances = distances.as_slice()?.to_vec();
    Destination(None).neighbors(py, detached(py, || Neighbors::best_of(ids, distances, rows, k, largest_first))?)
}

/// Refuses or warns of a sample of rows that rounding to float32 would lose.
#[pyfunction]
pub fn check_rounding(py: Python, name: &str, sample: PyReadonlyArray2<f64>) -> PyResult<()> {
    let dim = sample.shape()[1];
    let values = sample.as_slice()?;
    match detached_ok(py, || Matrix::from_named_f64(name, values, dim))? {
        Err(Error::InvalidArgument { problem, .. }) => Err(PyValueError::new_err(format!("{name}: {problem}"))),
        _ => Ok(()),
    }
}

#[pyfunction]
pub fn command(py: Python, words: Vec<OsString>) -> u8 {
    py.detach(|| nearwarp_cli::run(words))
}
