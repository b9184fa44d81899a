//! An index of any kind.

use std::path::PathBuf;

use nearwarp::{
    CagraIndex, CagraParams, Calibration, FlatIndex, FlatParams, IvfFlatIndex, IvfFlatParams, IvfPqIndex, IvfPqParams,
    IvfRabitqIndex, IvfRabitqParams, KeptRows, MISSING, OpenParams, SearchParams, Tags,
};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::call::{Watch, detached, detached_ok};
use crate::device::Device;
use crate::input::Tensor;
use crate::keys::{KeyTable, keys_of, labels_of, list_of, lists_of};
use crate::output::{Destination, Object, device_neighbors, on_host};
use crate::settings::{Settings, Value, of_metric, parse};

pub type Ids<'py> = PyReadonlyArray1<'py, u64>;

/// The k, the recall, what was measured, whether that was on the user's queries, and any settings that reach the recall.
type CalibrationFields = (usize, f64, f64, bool, Option<Vec<(&'static str, f64)>>);

/// What is given with new rows: any ids, any keys and any labels.
type GivenTags<'py> = (Option<Ids<'py>>, Option<Bound<'py, PyAny>>, Option<Bound<'py, PyAny>>);

/// Calls `body` with the tags as the library takes them.
fn with_tags<T>((ids, keys, labels): GivenTags, body: impl FnOnce(&Tags) -> PyResult<T>) -> PyResult<T> {
    let keys = keys.map(|keys| keys_of("keys", &keys)).transpose()?;
    let labels = labels.as_ref().map(labels_of).transpose()?;
    let mut tags = Tags::new();
    tags.ids = ids.as_ref().map(Ids::as_slice).transpose()?;
    tags.keys = keys.as_ref();
    tags.labels = labels.as_ref();
    body(&tags)
}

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
        tags: GivenTags,
        keywords: &Bound<PyDict>,
    ) -> PyResult<Self> {
        let rows = base.rows(&device.0)?;
        let device = &device.0;
        let base = rows.view();
        macro_rules! made {
            ($params:ident, |$read:ident| $make:expr) => {{
                let ($read, watch) = of_metric($params::new, metric, keywords)?;
                watch.run(keywords.py(), || $make).map(|index| Self(index.into()))
            }};
        }
        with_tags(tags, |tags| match (kind, trains) {
            ("flat", _) => made!(FlatParams, |params| FlatIndex::build_with(device, base, tags, &params)),
            ("ivf-flat", true) => made!(IvfFlatParams, |params| IvfFlatIndex::train(device, base, &params)),
            ("ivf-flat", _) => made!(IvfFlatParams, |params| IvfFlatIndex::build_with(device, base, tags, &params)),
            ("ivf-pq", true) => made!(IvfPqParams, |params| IvfPqIndex::train(device, base, &params)),
            ("ivf-pq", _) => made!(IvfPqParams, |params| IvfPqIndex::build_with(device, base, tags, &params)),
            ("ivf-rabitq", true) => made!(IvfRabitqParams, |params| IvfRabitqIndex::train(device, base, &params)),
            ("ivf-rabitq", _) => {
                made!(IvfRabitqParams, |params| IvfRabitqIndex::build_with(device, base, tags, &params))
            }
            ("cagra", _) => made!(CagraParams, |params| CagraIndex::build_with(device, base, tags, &params)),
            _ => Err(PyValueError::new_err(format!(
                "kind: `{kind}` is not one of flat, ivf-flat, ivf-pq, ivf-rabitq and cagra"
            ))),
        })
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

    fn search(
        &self,
        queries: &Tensor,
        k: &Bound<PyAny>,
        keywords: &Bound<PyDict>,
    ) -> PyResult<((Object, Object), Option<KeyTable>)> {
        let (params, watch) = SearchParams::new().read(keywords)?;
        let py = k.py();
        let k = Value::new("k", k).get()?;
        let rows = queries.rows(self.0.device())?;
        if queries.gpu().is_some() {
            let found = watch.run(py, || self.0.search_on_device(rows.view(), k, &params))?;
            let keys = found.key_table().cloned().map(KeyTable);
            return Ok((device_neighbors(py, found)?, keys));
        }
        let found = watch.run(py, || self.0.search(rows.view(), k, &params))?;
        let keys = found.key_table().cloned().map(KeyTable);
        Ok((Destination(None).neighbors(py, found)?, keys))
    }

    fn range_search(
        &self,
        queries: &Tensor,
        radius: f32,
        keywords: &Bound<PyDict>,
    ) -> PyResult<([Object; 3], Option<KeyTable>)> {
        let (params, watch) = SearchParams::new().read(keywords)?;
        let py = keywords.py();
        let rows = queries.rows(self.0.device())?;
        let to = Destination::like(queries, self.0.device());
        let found = watch.run(py, || self.0.range_search(rows.view(), radius, &params))?;
        let keys = found.key_table().cloned().map(KeyTable);
        let (offsets, ids, distances) = found.into_parts();
        let ends = [offsets.len()];
        let total = [ids.len()];
        Ok(([to.send(py, offsets, &ends)?, to.send(py, ids, &total)?, to.send(py, distances, &total)?], keys))
    }

    fn add(&self, py: Python, rows: &Tensor, tags: GivenTags) -> PyResult<()> {
        let rows = rows.rows(self.0.device())?;
        with_tags(tags, |tags| detached(py, || self.0.add_with(rows.view(), tags)))
    }

    fn upsert(&self, py: Python, rows: &Tensor, tags: GivenTags) -> PyResult<()> {
        let rows = rows.rows(self.0.device())?;
        with_tags(tags, |tags| detached(py, || self.0.upsert_with(rows.view(), tags)))
    }

    fn remove_keys(&self, py: Python, keys: &Bound<PyAny>) -> PyResult<usize> {
        let keys = keys_of("keys", keys)?;
        detached(py, || self.0.remove_keys(&keys))
    }

    fn get_keys(&self, py: Python, keys: &Bound<PyAny>) -> PyResult<Object> {
        let keys = keys_of("keys", keys)?;
        Destination(None).matrix(py, &detached(py, || self.0.get_keys(&keys))?)
    }

    /// The id of a key that is absent is -1.
    fn ids_of(&self, py: Python, keys: &Bound<PyAny>) -> PyResult<Object> {
        let keys = keys_of("keys", keys)?;
        let ids = detached(py, || self.0.ids_of(&keys))?;
        on_host(py, Vec::from_iter(ids.into_iter().map(|id| id.unwrap_or(MISSING))), &[keys.len()])
    }

    fn ids(&self, py: Python) -> PyResult<Object> {
        let ids = detached(py, || self.0.ids())?;
        let shape = [ids.len()];
        on_host(py, ids, &shape)
    }

    fn keys(&self, py: Python) -> PyResult<Option<Vec<Object>>> {
        detached_ok(py, || self.0.keys())?.map(|keys| list_of(py, keys.iter())).transpose()
    }

    fn has_keys(&self, py: Python) -> PyResult<bool> {
        detached_ok(py, || self.0.has_keys())
    }

    fn labels(&self, py: Python) -> PyResult<Vec<Object>> {
        list_of(py, detached_ok(py, || self.0.labels())?.iter())
    }

    fn labels_of(&self, py: Python, ids: Ids) -> PyResult<Vec<Vec<Object>>> {
        let ids = ids.as_slice()?;
        lists_of(py, &detached(py, || self.0.labels_of(ids))?)
    }

    fn tune(&self, queries: Option<&Tensor>, k: &Bound<PyAny>, keywords: &Bound<PyDict>) -> PyResult<()> {
        let (params, watch) = SearchParams::new().read(keywords)?;
        let k = Value::new("k", k).get()?;
        let rows = queries.map(|queries| queries.rows(self.0.device())).transpose()?;
        watch.run(keywords.py(), || match &rows {
            Some(rows) => self.0.tune(rows.view(), k, &params),
            None => self.0.tune_on_rows(k, &params),
        })
    }

    fn calibrations(&self, py: Python) -> PyResult<Vec<CalibrationFields>> {
        let fields = |known: &Calibration| {
            (known.k, known.recall, known.measured, known.is_tuned, known.is_reached().then(|| known.settings()))
        };
        detached_ok(py, || self.0.calibrations().iter().map(fields).collect())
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
