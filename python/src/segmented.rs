//! Segmented search.

use nearwarp::{Real, SegmentedParams, Segments, segmented_knn, segmented_range_search};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::{detached, exception};
use crate::device::Device;
use crate::dlpack::DataType;
use crate::input::Tensor;
use crate::output::{Destination, Object, Outgoing};
use crate::settings::{Value, of_metric};

/// Rows and their offsets.
type Side<'py> = (PyRef<'py, Tensor>, PyRef<'py, Tensor>);

struct Search<'a> {
    py: Python<'a>,
    device: &'a nearwarp::Device,
    to: Destination<'a>,
    params: SegmentedParams,
    queries: usize,
    k: Option<usize>,
}

/// With a radius, `k` is a cap and offsets come first. With no queries, the points are searched for themselves.
#[pyfunction]
pub fn segmented(
    device: &Device,
    points: Side,
    queries: Option<Side>,
    k: &Bound<PyAny>,
    radius: Option<f64>,
    metric: &str,
    keywords: &Bound<PyDict>,
) -> PyResult<Vec<Object>> {
    let device = &device.0;
    let sides = Vec::from_iter([&points].into_iter().chain(&queries));
    let asked = &queries.as_ref().unwrap_or(&points).0;
    let search = Search {
        py: keywords.py(),
        device,
        to: Destination::like(asked, device),
        params: of_metric(SegmentedParams::new, metric, keywords)?.0,
        queries: asked.rows_and_dim()?.0,
        k: Value::new(if radius.is_some() { "cap" } else { "k" }, k).get()?,
    };
    let offsets = sides.iter().map(|(_, offsets)| offsets.numbers::<i64>(DataType::I64, device));
    let offsets = offsets.collect::<PyResult<Vec<_>>>()?;
    if points.0.is_f64() {
        let values = sides.iter().map(|(rows, _)| Ok((rows.numbers(DataType::F64, device)?, rows.rows_and_dim()?.1)));
        let values = values.collect::<PyResult<Vec<_>>>()?;
        let sides = values
            .iter()
            .zip(&offsets)
            .map(|((values, dim), offsets)| Segments::from_f64(values.view(), *dim, offsets.view()).map_err(exception));
        return search.run(&sides.collect::<PyResult<Vec<_>>>()?, radius);
    }
    let rows = sides.iter().map(|(rows, _)| rows.rows(device)).collect::<PyResult<Vec<_>>>()?;
    let sides = rows.iter().zip(&offsets).map(|(rows, offsets)| Segments::new(rows.view(), offsets.view()));
    search.run(&Vec::from_iter(sides), radius.map(|radius| radius as f32))
}

impl Search<'_> {
    fn run<T: Real + Outgoing>(&self, sides: &[Segments<T, i64>], radius: Option<T>) -> PyResult<Vec<Object>> {
        let Self { py, device, to, ref params, k, .. } = *self;
        let points = &sides[0];
        let queries = &sides[sides.len() - 1];
        let Some(radius) = radius else {
            let shape = [self.queries, k.unwrap_or(0)];
            let found = detached(py, || segmented_knn(device, points, queries, shape[1], params))?;
            return Ok(vec![to.fetch(py, found.ids(), &shape)?, to.fetch(py, found.distances(), &shape)?]);
        };
        let found = detached(py, || segmented_range_search(device, points, queries, radius, k, params))?;
        let ends = [self.queries + 1];
        let total = [found.ids().len()];
        let offsets = to.fetch(py, found.offsets(), &ends)?;
        Ok(vec![offsets, to.fetch(py, found.ids(), &total)?, to.fetch(py, found.distances(), &total)?])
    }
}
