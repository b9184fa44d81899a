//! The data sets.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use nearwarp::io::{self, IdTable};
use nearwarp::{Device, DeviceMatrix, Matrix, Metric};

/// A set's folder and its metric.
pub type SetName = (&'static str, Option<Metric>);

pub const SIFT: SetName = ("sift-1m", Some(Metric::L2));
pub const EMBED: SetName = ("embed-1m", Some(Metric::InnerProduct));
pub const DEEP: SetName = ("deep-10m", Some(Metric::L2));
/// The folder on the command line is itself the set.
pub const GIVEN: SetName = ("", None);

pub struct Set {
    pub metric: Metric,
    pub host_base: Matrix,
    pub host_queries: Matrix,
    pub base: DeviceMatrix,
    pub queries: DeviceMatrix,
    pub truth: IdTable,
}

pub struct Sets {
    folder: PathBuf,
    given_metric: Metric,
    loaded: HashMap<SetName, Arc<Set>>,
}

impl Sets {
    pub fn new(folder: PathBuf, given_metric: Metric) -> Self {
        Self { folder, given_metric, loaded: HashMap::new() }
    }

    pub fn is_single(&self) -> bool {
        self.folder.join("base.fbin").exists()
    }

    pub fn load(&mut self, device: &Device, name: SetName) -> Result<Arc<Set>> {
        if !self.loaded.contains_key(&name) {
            self.loaded.insert(name, Arc::new(self.read(device, name)?));
        }
        Ok(self.loaded[&name].clone())
    }

    fn read(&self, device: &Device, (name, metric): SetName) -> Result<Set> {
        let folder = self.folder.join(name);
        let host_base = io::read_vectors(folder.join("base.fbin"))?;
        let host_queries = io::read_vectors(folder.join("query.fbin"))?;
        let truth = io::read_ids(folder.join("groundtruth.ibin"))?;
        ensure!(host_queries.rows() > 0, "there are no queries");
        ensure!(truth.ids.len() == host_queries.rows() * truth.columns, "the ground truth needs a row for each query");
        Ok(Set {
            metric: metric.unwrap_or(self.given_metric),
            base: DeviceMatrix::new(device, &host_base)?,
            queries: DeviceMatrix::new(device, &host_queries)?,
            host_base,
            host_queries,
            truth,
        })
    }
}
