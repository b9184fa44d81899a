//! The IVF indexes' part of each verb.

use std::fmt::Debug;
use std::io::Write;

use nearwarp_kernels::slots::Slots;

use super::{IdStorage, Ivf, KeptRows};
use crate::device::Work;
use crate::exchange::FaissWriter;
use crate::file::{Kind, Writer};
use crate::index::{Change, Engine, Roster};
use crate::plan::ProbePlan;
use crate::progress::Reporter;
use crate::{
    Device, DeviceMatrix, DeviceNeighbors, Error, ExportFormat, Matrix, MatrixView, Metric, Neighbors, Result,
    SearchParams,
};

impl Engine for Ivf {
    fn device(&self) -> &Device {
        &self.store.device
    }

    fn kind(&self) -> Kind {
        if self.quantizer.is_some() { Kind::IvfPq } else { Kind::IvfFlat }
    }

    fn metric(&self) -> Metric {
        self.model.metric()
    }

    fn dim(&self) -> usize {
        self.model.dim()
    }

    fn len(&self) -> usize {
        self.store.directory.rows
    }

    fn memory_size(&self) -> usize {
        let centroids = self.model.memory_size() + self.coarse.memory_size() - self.coarse.rows().bytes_held();
        centroids
            + self.frame.bytes()
            + self.store.device_bytes()
            + self.quantizer.as_ref().map_or(0, |quantizer| quantizer.bytes())
    }

    fn roster(&self) -> &Roster {
        &self.roster
    }

    fn roster_mut(&mut self) -> &mut Roster {
        &mut self.roster
    }

    fn slots(&self, work: &mut Work) -> Result<Slots> {
        self.store.slots(work)
    }

    fn apply(&mut self, change: Change) -> Result<()> {
        let before = self.len();
        self.change(change, "rows", &Reporter::default())?;
        self.warn_if_outgrown(before);
        Ok(())
    }

    fn compact(&mut self) -> Result<()> {
        self.store.reclaim(true).map(drop)
    }

    fn rows_in(&self, slots: &[u32]) -> Result<Matrix> {
        self.fetch_slots(slots)
    }

    fn export(&self, format: ExportFormat, out: &mut dyn Write) -> Result<()> {
        match format {
            ExportFormat::Faiss => self.write_faiss(&mut FaissWriter::new(out, self)?),
            _ => Err(format.refuse("an IVF index: export it to faiss, or build a CAGRA index")),
        }
    }

    fn write(&self, out: &mut Writer) -> Result<()> {
        self.write_file(out)
    }

    fn check_search(&self, _: usize, k: usize, params: &SearchParams, may_wait: bool) -> Result<()> {
        let refines = self.candidates(k, params) > 0;
        let (argument, problem) = match () {
            () if params.n_probes == Some(0) => ("n_probes", "must be at least 1"),
            () if params.refine_ratio.is_some_and(|ratio| !(1.0..f64::INFINITY).contains(&ratio)) => {
                ("refine_ratio", "must be finite, and at least 1")
            }
            () if refines && self.kept_rows() == KeptRows::None => {
                ("refine_ratio", "needs the rows themselves: build the index with `keep_rows`")
            }
            () if !may_wait && refines && self.kept_rows() == KeptRows::Host => {
                ("search_into", "cannot re-rank with rows in host memory: use `search`, or a `refine_ratio` of 1")
            }
            () if !may_wait && self.store.id_storage == IdStorage::Host => {
                ("search_into", "cannot give ids that are in host memory: use `search`")
            }
            () => return Ok(()),
        };
        Err(Error::invalid(argument, problem))
    }

    fn plan(&self, queries: usize, k: usize, params: &SearchParams) -> Result<Box<dyn Debug>> {
        self.check_search(queries, k, params, true)?;
        let shape = self.probe_shape(queries, k, params)?;
        let outer = ProbePlan::new(shape);
        Ok(Box::new((shape, self.lists_plan(outer.batch, &shape, &outer, params), outer)))
    }

    fn queue_batch(
        &self,
        queries: &DeviceMatrix,
        params: &SearchParams,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        self.queue_probed(queries, params, output, work)
    }

    fn search_in_pieces(
        &self,
        queries: MatrixView,
        k: usize,
        params: &SearchParams,
        report: &dyn Fn(usize) -> Result<()>,
    ) -> Result<Neighbors> {
        match self.store.id_storage {
            IdStorage::Host => self.search_with_host_ids(queries, k, params, report),
            _ => self.run_pieces(queries, k, params, report),
        }
    }
}
