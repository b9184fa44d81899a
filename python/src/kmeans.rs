//! k-means.

use nearwarp::{DeviceMatrix, KMeansParams};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::detached;
use crate::device::Device;
use crate::input::Tensor;
use crate::output::{Destination, Object, on_host};
use crate::settings::{Settings, Value, parse};

type Weights<'py> = Option<PyReadonlyArray1<'py, f32>>;

fn slice<'a>(weights: &'a Weights) -> PyResult<Option<&'a [f32]>> {
    Ok(weights.as_ref().map(PyReadonlyArray1::as_slice).transpose()?)
}

fn labels(py: Python, to: Destination, labels: Vec<u32>) -> PyResult<Object> {
    let shape = [labels.len()];
    to.send::<i32>(py, bytemuck::cast_vec(labels), &shape)
}

/// Rows that stay on a device from one round of a distributed fit to the next.
#[pyclass(frozen, module = "nearwarp._native")]
pub struct Resident(DeviceMatrix);

#[pymethods]
impl Resident {
    #[new]
    fn new(py: Python, device: &Device, rows: &Tensor) -> PyResult<Self> {
        let rows = rows.rows(&device.0)?;
        detached(py, || DeviceMatrix::new(&device.0, rows.view())).map(Self)
    }

    fn sums(&self, py: Python, model: &KMeans) -> PyResult<(Object, Object)> {
        let found = detached(py, || model.0.cluster_sums(&self.0, None))?;
        let clusters = model.0.n_clusters();
        Ok((on_host(py, found.sums, &[clusters, model.0.dim()])?, on_host(py, found.counts, &[clusters])?))
    }

    fn cost(&self, py: Python, model: &KMeans) -> PyResult<f64> {
        detached(py, || model.0.cost(&self.0, None))
    }
}

#[pyclass(frozen, module = "nearwarp._native")]
pub struct KMeans(nearwarp::KMeans);

#[pymethods]
impl KMeans {
    #[new]
    fn new(py: Python, device: &Device, centroids: &Tensor, metric: &str) -> PyResult<Self> {
        let rows = centroids.rows(&device.0)?;
        let metric = parse(metric)?;
        detached(py, || nearwarp::KMeans::from_centroids(&device.0, rows.view(), metric)).map(Self)
    }

    /// The centroids, the labels, the inertia and the number of rounds.
    #[staticmethod]
    fn fit(
        device: &Device,
        rows: &Tensor,
        weights: Weights,
        metric: &str,
        n_clusters: &Bound<PyAny>,
        keywords: &Bound<PyDict>,
    ) -> PyResult<(Object, Object, f64, usize)> {
        let params = KMeansParams::new(parse(metric)?, Value::new("n_clusters", n_clusters).get()?);
        let (params, watch) = params.read(keywords)?;
        let weights = slice(&weights)?;
        let py = keywords.py();
        let to = Destination::like(rows, &device.0);
        let rows = rows.rows(&device.0)?;
        let fit = watch.run(py, || nearwarp::KMeans::fit(&device.0, rows.view(), weights, &params))?;
        let (centroids, found) = detached(py, || Ok((fit.model.centroids().to_host()?, fit.labels()?)))?;
        Ok((to.matrix(py, &centroids)?, labels(py, to, found)?, fit.inertia, fit.n_iter))
    }

    fn predict(&self, py: Python, rows: &Tensor) -> PyResult<Object> {
        let to = Destination::like(rows, self.0.device());
        let rows = rows.rows(self.0.device())?;
        labels(py, to, detached(py, || self.0.predict(rows.view()))?)
    }

    fn transform(&self, py: Python, rows: &Tensor) -> PyResult<Object> {
        let to = Destination::like(rows, self.0.device());
        let rows = rows.rows(self.0.device())?;
        to.matrix(py, &detached(py, || self.0.transform(rows.view()))?)
    }

    fn cost(&self, py: Python, rows: &Tensor, weights: Weights) -> PyResult<f64> {
        let rows = rows.rows(self.0.device())?;
        let weights = slice(&weights)?;
        detached(py, || self.0.cost(rows.view(), weights))
    }
}
