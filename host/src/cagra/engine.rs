//! The graph index's part of each verb.

use std::fmt::Debug;
use std::io::Write;

use nearwarp_kernels::ivf::Lists;
use nearwarp_kernels::slots::Slots;

use super::{Cagra, SearchAlgo};
use crate::device::{Buffer, Work};
use crate::exchange::write_hnswlib;
use crate::file::{Kind, Writer};
use crate::flat::Exact;
use crate::index::{Change, Engine, Roster};
use crate::plan::Entry;
use crate::{
    Device, DeviceMatrix, DeviceNeighbors, Error, ExportFormat, Matrix, MatrixView, Metric, Neighbors, Result,
    SearchParams,
};

impl Engine for Cagra {
    fn device(&self) -> &Device {
        self.rows.device()
    }

    fn kind(&self) -> Kind {
        Kind::Cagra
    }

    fn metric(&self) -> Metric {
        self.rows.metric
    }

    fn dim(&self) -> usize {
        self.rows.matrix.dim()
    }

    fn len(&self) -> usize {
        self.rows.len()
    }

    fn memory_size(&self) -> usize {
        let optional =
            self.ids.as_ref().map_or(0, Buffer::bytes) + self.codes.as_ref().map_or(0, |codes| codes.bytes());
        self.rows.bytes() + self.graph.targets.bytes() + self.landmarks.bytes() + optional
    }

    fn roster(&self) -> &Roster {
        &self.roster
    }

    fn roster_mut(&mut self) -> &mut Roster {
        &mut self.roster
    }

    fn slots(&self, work: &mut Work) -> Result<Slots> {
        Ok(Slots { ids: self.ids(work), count: self.len() as u32, lists: Lists::NONE })
    }

    fn apply(&mut self, change: Change) -> Result<()> {
        self.changed(change).map(|changed| self.take_over(changed))
    }

    fn rows_in(&self, slots: &[u32]) -> Result<Matrix> {
        self.rows.matrix.gather(slots)?.to_host()
    }

    fn export(&self, format: ExportFormat, out: &mut dyn Write) -> Result<()> {
        if format != ExportFormat::Hnswlib {
            return Err(format.refuse("a CAGRA index: export it to hnswlib"));
        }
        let ids = self.ids.as_ref().map(|ids| self.device().read(ids)).transpose()?;
        let graph = self.graph.download(self.device())?;
        let landmarks = self.device().read(&self.landmarks.nodes)?;
        write_hnswlib(self, &self.rows.matrix, &graph, &landmarks, ids.as_deref(), out)
    }

    fn write(&self, out: &mut Writer) -> Result<()> {
        self.write_file(out)
    }

    fn check_search(&self, queries: usize, k: usize, params: &SearchParams, _: bool) -> Result<()> {
        if let Some(starts) = &params.start_nodes {
            let problem = match starts.nodes.bytes() / 4 / starts.per_query {
                _ if !self.device().owns(&starts.nodes) => Some("must be on the index's device".into()),
                _ if starts.end > self.len() => {
                    Some(format!("name row {}, and there are {}", starts.end - 1, self.len()))
                }
                given => (given != queries).then(|| format!("are for {given} queries, and there are {queries}")),
            };
            problem.map_or(Ok(()), |problem| Err(Error::invalid("start_nodes", problem)))?;
        }
        if let Some(algo) = params.walk.algo.filter(|algo| params.walk.persistent && *algo != SearchAlgo::SingleCta) {
            tracing::warn!("`persistent` is ignored, since the method is {algo:?} and not SingleCta");
        }
        self.walk_plan(queries, k, params).map(drop)
    }

    fn plan(&self, queries: usize, k: usize, params: &SearchParams) -> Result<Box<dyn Debug>> {
        Ok(Box::new(self.walk_plan(queries, k, params)?))
    }

    fn queue_batch(
        &self,
        queries: &DeviceMatrix,
        params: &SearchParams,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        self.queue_planned(queries, params, output, work)
    }

    fn scanned<'a>(&'a self, params: &'a SearchParams) -> Option<Exact<'a>> {
        Some(self.exact(params))
    }

    fn answer_at_once(&self, query: MatrixView, k: usize, params: &SearchParams) -> Result<Option<Neighbors>> {
        let is_plain = params.start_nodes.is_none()
            && params.steps.is_none()
            && params.filter.is_none()
            && params.query_filters.is_none();
        if !(params.walk.persistent && is_plain && k > 0 && query.rows() == 1 && query.is_on_host()) {
            return Ok(None);
        }
        let plan = self.walk_plan(1, k, params)?.filter(|plan| plan.is_persistent && plan.entry == Entry::Landmarks);
        let server = plan.map(|plan| self.servers.following(&plan, k, self)).transpose()?.flatten();
        server.map(|server| server.answer(self, &query.to_host()?.to_f32_vec())).transpose()
    }
}
