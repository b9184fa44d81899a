//! Keyword arguments as the library's settings.

use std::str::FromStr;

use nearwarp::io::ReadOptions;
use nearwarp::{
    CagraParams, Error, FlatParams, IvfFlatParams, IvfPqParams, IvfRabitqParams, JoinParams, KMeansInit, KMeansParams,
    KnnParams, Matrix, Metric, OpenParams, SearchParams, SegmentedParams,
};
use numpy::{PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::{Watch, exception};
use crate::filter::Filter;
use crate::keys::{key_of, with_query_labels};
use crate::warnings::warn;

/// The value of one keyword.
pub struct Value<'py> {
    name: &'py str,
    object: &'py Bound<'py, PyAny>,
}

impl<'py> Value<'py> {
    pub fn new(name: &'py str, object: &'py Bound<'py, PyAny>) -> Self {
        Self { name, object }
    }

    pub fn get<T: FromPyObjectOwned<'py>>(&self) -> PyResult<T> {
        self.object.extract::<T>().map_err(|error| {
            let py = self.object.py();
            let error: PyErr = error.into();
            if error.is_instance_of::<PyOverflowError>(py) {
                PyValueError::new_err(format!("{}: {} is negative, or too large", self.name, self.object))
            } else {
                PyTypeError::new_err(format!("{}: {}", self.name, error.value(py)))
            }
        })
    }

    fn named<T: FromStr<Err = Error>>(&self) -> PyResult<T> {
        parse(&self.object.str()?.to_cow()?)
    }

    fn matrix(&self) -> PyResult<Matrix> {
        let array: PyReadonlyArray2<f32> = self.get()?;
        Matrix::new(array.as_slice()?.to_vec(), array.shape()[1]).map_err(exception)
    }

    fn filter(&self) -> PyResult<nearwarp::Filter> {
        let refuse = |_| PyTypeError::new_err(format!("{}: a nearwarp.Filter is needed", self.name));
        Ok(self.object.getattr(intern!(self.object.py(), "_native")).map_err(refuse)?.cast::<Filter>()?.get().0.clone())
    }

    fn filters(&self) -> PyResult<Vec<nearwarp::Filter>> {
        let mut filters: Vec<nearwarp::Filter> = Vec::new();
        let mut last_object = None;
        for object in self.object.try_iter()? {
            let object = object?;
            // Queries that share a filter often come in runs, and reading one takes as long as searching for it does.
            filters.push(match filters.last() {
                Some(last) if last_object.as_ref().is_some_and(|last| object.is(last)) => last.clone(),
                _ if object.is_none() => nearwarp::Filter::all(),
                _ => Value::new(self.name, &object).filter()?,
            });
            last_object = Some(object);
        }
        Ok(filters)
    }
}

pub fn parse<T: FromStr<Err = Error>>(name: &str) -> PyResult<T> {
    name.parse().map_err(exception)
}

pub trait Settings: Sized {
    /// `None` if there is no such setting.
    fn set(self, value: &Value) -> PyResult<Option<Self>>;

    /// Whether the call reports its progress.
    const IS_WATCHED: bool = false;

    fn watched(self, _watch: &Watch) -> Self {
        self
    }

    /// A keyword whose value is `None` is left automatic.
    fn read(mut self, keywords: &Bound<PyDict>) -> PyResult<(Self, Watch)> {
        let mut callback = None;
        for (name, object) in keywords.iter().filter(|(_, object)| !object.is_none()) {
            let name: &str = name.extract()?;
            let unknown = || PyTypeError::new_err(format!("unexpected keyword argument '{name}'"));
            match name {
                "progress" if Self::IS_WATCHED => callback = Some(object.unbind()),
                "progress" => warn(keywords.py(), "`progress` is ignored, since this call does not report any")?,
                _ => self = self.set(&Value::new(name, &object))?.ok_or_else(unknown)?,
            }
        }
        let watch = Watch::new(callback);
        Ok((self.watched(&watch), watch))
    }
}

/// Each keyword has the name of its setter, and is read by a method of [`Value`] or by an expression. One that comes
/// after the braces is set by a function of its own.
macro_rules! settings {
    (
        $params:ty, $(watched by $progress:ident,)? |$value:ident| { $($setter:ident($($argument:expr),*)),* $(,)? }
        $(, $keyword:ident by $function:ident)?
    ) => {
        impl Settings for $params {
            fn set(self, $value: &Value) -> PyResult<Option<Self>> {
                Ok(Some(match $value.name {
                    $(stringify!($setter) => self.$setter($($argument),*),)*
                    $(stringify!($keyword) => $function(self, $value.object)?,)?
                    _ => return Ok(None),
                }))
            }

            $(const IS_WATCHED: bool = true;

            fn watched(self, watch: &Watch) -> Self {
                self.$progress(watch.callback())
            })?
        }
    };
}

macro_rules! ivf_settings {
    ($params:ty, |$value:ident| { $($more:tt)* }) => {
        settings!($params, watched by progress, |$value| {
            n_lists($value.get()?), centroids($value.matrix()?), kmeans_n_iters($value.get()?),
            kmeans_trainset_fraction($value.get()?), seed($value.get()?), storage($value.named()?),
            id_storage($value.named()?), keep_rows($value.named()?), $($more)*
        });
    };
}

settings!(FlatParams, |value| { storage(value.named()?), keep_rows(value.named()?) });
ivf_settings!(IvfFlatParams, |value| {});
ivf_settings!(IvfPqParams, |value| {
    pq_dim(value.get()?), pq_bits(value.get()?), codebook_kind(value.named()?), force_random_rotation(value.get()?),
});
ivf_settings!(IvfRabitqParams, |value| { bits_per_dim(value.get()?), });
settings!(CagraParams, watched by progress, |value| {
    graph_degree(value.get()?), intermediate_graph_degree(value.get()?), build_algo(value.named()?),
    compression(value.named()?), storage(value.named()?), keep_rows(value.named()?), seed(value.get()?),
});
settings!(OpenParams, |value| { keep_rows(value.named()?) });
settings!(SearchParams, watched by progress, |value| {
    n_probes(value.get()?), refine_ratio(value.get()?), filter(&value.filter()?), filters(&value.filters()?),
    result_limit(value.get()?), scratch_limit(value.get()?), itopk_size(value.get()?), search_width(value.get()?),
    min_iterations(value.get()?), max_iterations(value.get()?), algo(value.named()?), max_queries(value.get()?),
    persistent(value.get()?), recall(value.get()?), label(key_of("labels", value.object.as_borrowed())?),
}, labels by with_query_labels);
settings!(KnnParams, watched by progress, |value| {
    exclude_self(value.get()?), recall(value.get()?), scratch_limit(value.get()?),
});
settings!(JoinParams, watched by progress, |value| {
    result_limit(value.get()?), scratch_limit(value.get()?), across(value.get()?),
});
settings!(SegmentedParams, |value| {
    exclude_self(value.get()?), method(value.named()?), scratch_limit(value.get()?), assumed_pairs(value.get()?),
    by_example(value.get()?),
});
settings!(KMeansParams, watched by progress, |value| {
    max_iter(value.get()?), tol(value.get()?), n_init(value.get()?), seed(value.get()?), balanced(value.get()?),
    init(start(value)?),
});

settings!(ReadOptions, |value| {
    column(value.get::<String>()?), id_column(value.get::<String>()?), header(value.get()?), row_numbers(value.get()?),
    decimal_comma(value.get()?), numeric_order(value.get()?), metric(value.named()?),
    column_order(value.get::<Vec<String>>()?), label_column(value.get::<String>()?), ids_are_keys(value.get()?),
});

fn start(value: &Value) -> PyResult<KMeansInit> {
    match value.object.extract::<&str>() {
        Ok("k-means++" | "k-means||") => Ok(KMeansInit::KMeansParallel),
        Ok("random") => Ok(KMeansInit::Random),
        Ok(name) => Err(PyValueError::new_err(format!("init: `{name}` is not k-means++, random or an array"))),
        Err(_) => value.matrix().map(KMeansInit::Centroids),
    }
}

pub fn of_metric<P: Settings>(new: fn(Metric) -> P, metric: &str, keywords: &Bound<PyDict>) -> PyResult<(P, Watch)> {
    new(parse(metric)?).read(keywords)
}
