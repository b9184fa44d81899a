//! An index of any kind.

use std::path::PathBuf;

use nearwarp::{
    CagraIndex, CagraParams, FlatIndex, FlatParams, IvfFlatIndex, IvfFlatParams, IvfPqIndex, IvfPqParams,
    IvfRabitqIndex, IvfRabitqParams, KeptRows, OpenParams, SearchParams,
};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::call::{Watch, detached, detached_ok};
use crate::device::Device;
use crate::input::Tensor;
use crate::output::{Destination, Object, device_neighbors};
use crate::settings::{Settings, Value, of_metric, parse};

pub type Ids<'py> = PyReadonlyArray1<'py, u64>;

#[pyclass(frozen, module = "nearwarp._native")]
pub struct Index(pub nearwarp::Index);

#[pymethods]
impl Index {
    /// With `trains`, the rows are a sample, and the index starts empty.
    #[staticmethod]
    fn build(
        kind: &str,
        metric: &str,
        trains: bool,
        device: &Device,
        base: &Tensor,
        ids: Option<Ids>,
        keywords: &Bound<PyDict>,
    ) -> PyResult<Self> {
        let rows = base.rows(&device.0)?;
        let device = &device.0;
        let base = rows.view();
        let ids = ids.as_ref().map(Ids::as_slice).transpose()?;
        macro_rules! made {
            ($params:ident, |$read:ident| $make:expr) => {{
                let ($read, watch) = of_metric($params::new, metric, keywords)?;
                watch.run(keywords.py(), || $make).map(|index| Self(index.into()))
            }};
        }
        match (kind, trains) {
            ("flat", _) => made!(FlatParams, |params| FlatIndex::build(device, base, ids, &params)),
            ("ivf-flat", true) => made!(IvfFlatParams, |params| IvfFlatIndex::train(device, base, &params)),
            ("ivf-flat", _) => made!(IvfFlatParams, |params| IvfFlatIndex::build(device, base, ids, &params)),
            ("ivf-pq", true) => made!(IvfPqParams, |params| IvfPqIndex::train(device, base, &params)),
            ("ivf-pq", _) => made!(IvfPqParams, |params| IvfPqIndex::build(device, base, ids, &params)),
            ("ivf-rabitq", true) => made!(IvfRabitqParams, |params| IvfRabitqIndex::train(device, base, &params)),
            ("ivf-rabitq", _) => made!(IvfRabitqParams, |params| IvfRabitqIndex::build(device, base, ids, &params)),
            ("cagra", _) => made!(CagraParams, |params| CagraIndex::build(device, base, ids, &params)),
            _ => Err(PyValueError::new_err(format!(
                "kind: `{kind}` is not one of flat, ivf-flat, ivf-pq, ivf-rabitq and cagra"
            ))),
        }
    }

    #[staticmethod]
    fn open(py: Python, device: &Device, path: PathBuf, keywords: &Bound<PyDict>) -> PyResult<Self> {
        let (params, _) = OpenParams::new().read(keywords)?;
        detached(py, || nearwarp::open_with(&device.0, path, &params)).map(Self)
    }

    #[staticmethod]
    fn from_bytes(py: Python, device: &Device, bytes: &[u8]) -> PyResult<Self> {
        detached(py, || nearwarp::open_from(&device.0, bytes)).map(Self)
    }

    #[staticmethod]
    fn from_faiss(py: Python, device: &Device, path: PathBuf) -> PyResult<Self> {
        detached(py, || nearwarp::import(&device.0, path)).map(Self)
    }

    fn export(&self, py: Python, path: PathBuf, format: &str) -> PyResult<()> {
        parse(format).and_then(|format| detached(py, || self.0.export(path, format)))
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        let watch = Watch::new(None);
        watch.run(py, || nearwarp::io::replace_file(&path, |out| self.0.save_to(watch.over(out))))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let watch = Watch::new(None);
        let mut bytes = Vec::new();
        watch.run(py, || self.0.save_to(watch.over(&mut bytes)))?;
        Ok(PyBytes::new(py, &bytes))
    }

    fn search(&self, queries: &Tensor, k: &Bound<PyAny>, keywords: &Bound<PyDict>) -> PyResult<(Object, Object)> {
        let (params, watch) = SearchParams::new().read(keywords)?;
        let py = k.py();
        let k = Value::new("k", k).get()?;
        let rows = queries.rows(self.0.device())?;
        match queries.gpu() {
            Some(_) => device_neighbors(py, watch.run(py, || self.0.search_on_device(rows.view(), k, &params))?),
            None => Destination(None).neighbors(py, watch.run(py, || self.0.search(rows.view(), k, &params))?),
        }
    }

    fn range_search(&self, queries: &Tensor, radius: f32, keywords: &Bound<PyDict>) -> PyResult<[Object; 3]> {
        let (params, watch) = SearchParams::new().read(keywords)?;
        let py = keywords.py();
        let rows = queries.rows(self.0.device())?;
        let to = Destination::like(queries, self.0.device());
        let (offsets, ids, distances) =
            watch.run(py, || self.0.range_search(rows.view(), radius, &params))?.into_parts();
        let ends = [offsets.len()];
        let total = [ids.len()];
        Ok([to.send(py, offsets, &ends)?, to.send(py, ids, &total)?, to.send(py, distances, &total)?])
    }

    fn add(&self, py: Python, rows: &Tensor, ids: Option<Ids>) -> PyResult<()> {
        let rows = rows.rows(self.0.device())?;
        let ids = ids.as_ref().map(Ids::as_slice).transpose()?;
        detached(py, || self.0.add(rows.view(), ids))
    }

    fn upsert(&self, py: Python, rows: &Tensor, ids: Ids) -> PyResult<()> {
        let rows = rows.rows(self.0.device())?;
        let ids = ids.as_slice()?;
        detached(py, || self.0.upsert(rows.view(), ids))
    }

    fn remove(&self, py: Python, ids: Ids) -> PyResult<usize> {
        let ids = ids.as_slice()?;
        detached(py, || self.0.remove(ids))
    }

    fn contains<'py>(&self, py: Python<'py>, ids: Ids) -> PyResult<Bound<'py, PyArray1<bool>>> {
        let ids = ids.as_slice()?;
        Ok(PyArray1::from_vec(py, detached(py, || self.0.contains(ids))?))
    }

    fn get(&self, py: Python, ids: Ids) -> PyResult<Object> {
        let ids = ids.as_slice()?;
        Destination(None).matrix(py, &detached(py, || self.0.get(ids))?)
    }

    fn reserve(&self, rows: &Bound<PyAny>) -> PyResult<()> {
        let count = Value::new("rows", rows).get()?;
        detached(rows.py(), || self.0.reserve(count))
    }

    fn compact(&self, py: Python) -> PyResult<()> {
        detached(py, || self.0.compact())
    }

    fn retrain(&self, metric: &str, keywords: &Bound<PyDict>) -> PyResult<()> {
        match &self.0 {
            nearwarp::Index::IvfFlat(index) => of_metric(IvfFlatParams::new, metric, keywords)
                .and_then(|(params, watch)| watch.run(keywords.py(), || index.retrain(&params))),
            nearwarp::Index::IvfPq(index) => of_metric(IvfPqParams::new, metric, keywords)
                .and_then(|(params, watch)| watch.run(keywords.py(), || index.retrain(&params))),
            nearwarp::Index::IvfRabitq(index) => of_metric(IvfRabitqParams::new, metric, keywords)
                .and_then(|(params, watch)| watch.run(keywords.py(), || index.retrain(&params))),
            _ => Err(PyValueError::new_err("only an IVF index is trained")),
        }
    }

    fn metadata(&self, py: Python) -> PyResult<Vec<u8>> {
        detached_ok(py, || self.0.metadata())
    }

    fn set_metadata(&self, py: Python, bytes: &[u8]) -> PyResult<()> {
        detached(py, || self.0.set_metadata(bytes))
    }

    fn kept_rows(&self) -> String {
        self.0.kept_rows().to_string()
    }

    /// The rows, the dimension, the metric and the bytes on the device.
    fn facts(&self, py: Python) -> PyResult<(usize, usize, String, usize)> {
        detached_ok(py, || (self.0.len(), self.0.dim(), self.0.metric().to_string(), self.0.memory_size()))
    }

    /// The kind, and the settings in force as keywords.
    fn params<'py>(&self, py: Python<'py>) -> PyResult<(&'static str, Bound<'py, PyDict>)> {
        fn name(setting: Option<impl ToString>) -> Option<String> {
            setting.map(|setting| setting.to_string())
        }
        let keywords = PyDict::new(py);
        if self.0.kept_rows() != KeptRows::Device {
            keywords.set_item("keep_rows", self.0.kept_rows().to_string())?;
        }
        macro_rules! listed {
            ($kind:literal, $index:ident, |$params:ident| { $($keyword:ident: $value:expr),* }) => {{
                let $params = detached_ok(py, || $index.params())?;
                keywords.set_item("storage", name($params.storage))?;
                $(keywords.set_item(stringify!($keyword), $value)?;)*
                Ok(($kind, keywords))
            }};
        }
        match &self.0 {
            nearwarp::Index::Flat(index) => listed!("flat", index, |set| {}),
            nearwarp::Index::IvfFlat(index) => {
                listed!("ivf-flat", index, |set| { n_lists: set.n_lists, id_storage: set.id_storage.to_string() })
            }
            nearwarp::Index::IvfPq(index) => listed!("ivf-pq", index, |set| {
                n_lists: set.n_lists, id_storage: set.id_storage.to_string(), pq_dim: set.pq_dim, pq_bits: set.pq_bits,
                codebook_kind: set.codebook_kind.to_string(), force_random_rotation: set.force_random_rotation,
                keep_rows: set.keep_rows.to_string()
            }),
            nearwarp::Index::IvfRabitq(index) => listed!("ivf-rabitq", index, |set| {
                n_lists: set.n_lists, id_storage: set.id_storage.to_string(), bits_per_dim: set.bits_per_dim,
                keep_rows: set.keep_rows.to_string()
            }),
            nearwarp::Index::Cagra(index) => listed!("cagra", index, |set| {
                graph_degree: set.graph_degree, intermediate_graph_degree: set.intermediate_graph_degree,
                build_algo: name(set.build_algo), compression: name(set.compression)
            }),
            _ => Err(PyValueError::new_err("this kind of index is unknown to the package")),
        }
    }
}
