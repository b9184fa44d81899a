//! Segmented search, and the operations on point clouds that go with it.

use nearwarp::{
    DeviceArray, Real, SegmentedParams, Segments, segmented_farthest_points, segmented_first_within, segmented_knn,
    segmented_range_search,
};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::{detached, exception};
use crate::device::{Device, LentDevice};
use crate::dlpack::DataType;
use crate::input::{Numbers, Tensor};
use crate::output::{Destination, Object, Outgoing};
use crate::settings::{Value, of_metric};

/// Rows and their offsets.
type Side<'py> = (PyRef<'py, Tensor>, PyRef<'py, Tensor>);

#[derive(FromPyObject)]
pub enum AnyDevice<'py> {
    /// Results are given as arrays.
    Own(PyRef<'py, Device>),
    /// Each result is given as the address and the shape of its values, which are in the lender's memory.
    Lent(PyRef<'py, LentDevice>),
}

impl AnyDevice<'_> {
    fn get(&self) -> &nearwarp::Device {
        match self {
            Self::Own(own) => &own.0,
            Self::Lent(lent) => &lent.device,
        }
    }
}

enum Task<'a> {
    Nearest { k: usize },
    Within { radius: f64, cap: Option<usize> },
    FirstWithin { radius: f64, k: usize },
    Edges { radius: Option<f64>, k: usize, points_first: bool },
    Farthest { offsets: Numbers<'a, u64>, count: usize, draws: Option<Numbers<'a, u64>> },
}

/// With a radius, `k` is a cap and offsets come first. With no queries, the points are searched for themselves.
#[pyfunction]
pub fn segmented(
    device: AnyDevice,
    points: Side,
    queries: Option<Side>,
    k: &Bound<PyAny>,
    radius: Option<f64>,
    metric: &str,
    keywords: &Bound<PyDict>,
) -> PyResult<Vec<Object>> {
    let task = match radius {
        Some(radius) => Task::Within { radius, cap: Value::new("cap", k).get()? },
        None => Task::Nearest { k: Value::new("k", k).get()? },
    };
    Call::new(&device, task, metric, keywords)?.run(&points, queries.as_ref())
}

/// As `segmented`, but the one result is a 2 x E array of edges. `wanted` has k, any radius, and whether the points are the
/// first row.
#[pyfunction]
pub fn segmented_edges(
    device: AnyDevice,
    points: Side,
    queries: Option<Side>,
    wanted: (Bound<PyAny>, Option<f64>, bool),
    metric: &str,
    keywords: &Bound<PyDict>,
) -> PyResult<Vec<Object>> {
    let (k, radius, points_first) = wanted;
    let task = Task::Edges { radius, k: Value::new("k", &k).get()?, points_first };
    Call::new(&device, task, metric, keywords)?.run(&points, queries.as_ref())
}

#[pyfunction]
pub fn first_within(
    device: AnyDevice,
    points: Side,
    queries: Side,
    k: &Bound<PyAny>,
    radius: f64,
    keywords: &Bound<PyDict>,
) -> PyResult<Vec<Object>> {
    let task = Task::FirstWithin { radius, k: Value::new("k", k).get()? };
    Call::new(&device, task, "l2", keywords)?.run(&points, Some(&queries))
}

#[pyfunction]
pub fn farthest_points(
    device: AnyDevice,
    points: Side,
    sample_offsets: &Tensor,
    count: usize,
    draws: Option<&Tensor>,
    keywords: &Bound<PyDict>,
) -> PyResult<Vec<Object>> {
    let offsets = sample_offsets.numbers(DataType::I64, device.get())?;
    let draws = draws.map(|draws| draws.numbers(DataType::I64, device.get())).transpose()?;
    Call::new(&device, Task::Farthest { offsets, count, draws }, "l2", keywords)?.run(&points, None)
}

struct Call<'a> {
    py: Python<'a>,
    device: &'a AnyDevice<'a>,
    task: Task<'a>,
    params: SegmentedParams,
}

impl<'a> Call<'a> {
    fn new(device: &'a AnyDevice<'a>, task: Task<'a>, metric: &str, keywords: &Bound<'a, PyDict>) -> PyResult<Self> {
        Ok(Self { py: keywords.py(), device, task, params: of_metric(SegmentedParams::new, metric, keywords)?.0 })
    }

    fn run(&self, points: &Side, queries: Option<&Side>) -> PyResult<Vec<Object>> {
        let outcome = self.run_in_precision(&Vec::from_iter([points].into_iter().chain(queries)));
        match self.device {
            AnyDevice::Own(_) => outcome,
            AnyDevice::Lent(lent) => lent.blame(outcome),
        }
    }

    /// The sides are the points, and then any queries.
    fn run_in_precision(&self, sides: &[&Side]) -> PyResult<Vec<Object>> {
        let device = self.device.get();
        let asked = &sides[sides.len() - 1].0;
        let offsets = sides.iter().map(|(_, offsets)| offsets.numbers::<i64>(DataType::I64, device));
        let offsets = offsets.collect::<PyResult<Vec<_>>>()?;
        if sides[0].0.is_f64() {
            let values =
                sides.iter().map(|(rows, _)| Ok((rows.numbers(DataType::F64, device)?, rows.rows_and_dim()?.1)));
            let values = values.collect::<PyResult<Vec<_>>>()?;
            let sides = values.iter().zip(&offsets).map(|((values, dim), offsets)| {
                Segments::from_f64(values.view(), *dim, offsets.view()).map_err(exception)
            });
            return self.run_task(&sides.collect::<PyResult<Vec<_>>>()?, asked, |radius| radius);
        }
        let rows = sides.iter().map(|(rows, _)| rows.rows(device)).collect::<PyResult<Vec<_>>>()?;
        let sides = rows.iter().zip(&offsets).map(|(rows, offsets)| Segments::new(rows.view(), offsets.view()));
        self.run_task(&Vec::from_iter(sides), asked, |radius| radius as f32)
    }

    fn run_task<T: Real + Outgoing>(
        &self,
        sides: &[Segments<T, i64>],
        asked: &Tensor,
        round: fn(f64) -> T,
    ) -> PyResult<Vec<Object>> {
        let Self { py, ref params, .. } = *self;
        let device = self.device.get();
        let points = &sides[0];
        let queries = &sides[sides.len() - 1];
        let (query_count, _) = asked.rows_and_dim()?;
        let (found, k) = match self.task {
            Task::Nearest { k } => (detached(py, || segmented_knn(device, points, queries, k, params))?, k),
            Task::FirstWithin { radius, k } => {
                (detached(py, || segmented_first_within(device, points, queries, round(radius), k, params))?, k)
            }
            Task::Within { radius, cap } => {
                let found =
                    detached(py, || segmented_range_search(device, points, queries, round(radius), cap, params))?;
                let total = [found.ids().len()];
                let offsets = self.give(found.offsets(), &[query_count + 1], asked)?;
                return Ok(vec![
                    offsets,
                    self.give(found.ids(), &total, asked)?,
                    self.give(found.distances(), &total, asked)?,
                ]);
            }
            Task::Edges { radius, k, points_first } => {
                let edges = detached(py, || match radius.map(round) {
                    Some(radius) => segmented_range_search(device, points, queries, radius, Some(k), params)?
                        .edge_index(points_first),
                    None => segmented_knn(device, points, queries, k, params)?.edge_index(points_first),
                })?;
                return Ok(vec![self.give(&edges, &[2, edges.len() / 2], asked)?]);
            }
            Task::Farthest { ref offsets, count, ref draws } => {
                let samples = (offsets.view(), count);
                let draws = draws.as_ref().map(Numbers::view);
                let ids = detached(py, || segmented_farthest_points(device, points, samples, draws, params))?;
                return Ok(vec![self.give(&ids, &[count], asked)?]);
            }
        };
        let shape = [query_count, k];
        Ok(vec![self.give(found.ids(), &shape, asked)?, self.give(found.distances(), &shape, asked)?])
    }

    fn give<T: Outgoing>(&self, array: &DeviceArray<T>, shape: &[usize], asked: &Tensor) -> PyResult<Object> {
        match self.device {
            AnyDevice::Own(own) => Destination::like(asked, &own.0).fetch(self.py, array, shape),
            AnyDevice::Lent(_) => (array.as_ptr() as usize, shape).into_py_any(self.py),
        }
    }
}
