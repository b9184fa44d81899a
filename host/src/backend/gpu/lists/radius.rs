//! Searching the probed lists by radius.

use nearwarp_kernels::ivf::Probes;
use nearwarp_simt::Global;

use super::search::ListSearch;
use crate::backend::gpu::plan::{ListsPlan, ListsShape};
use crate::backend::gpu::radius::{RadiusPass, status_of};
use crate::base::{Method, Result};
use crate::data::DeviceMatrix;
use crate::device::Work;
use crate::ops::{RadiusBatch, RadiusJob};

impl ListSearch<'_> {
    /// As [`crate::ops::RadiusOps::lists_within`]. The index has some rows.
    pub fn within(&self, queries: &DeviceMatrix, job: RadiusJob, work: &mut Work) -> Result<RadiusBatch> {
        assert!(self.shape.candidates == 0 && job.own_rows.is_none());
        let shape = ListsShape {
            method: Some(Method::Tiles),
            is_readable: false,
            radius_capacity: Some(job.capacity),
            ..self.lists_shape(self.plan.batch)
        };
        let plan = ListsPlan::new(shape, work.device.hardware());
        let first_pass = plan.first_pass.as_ref().expect("lists with rows can have a first pass");
        let queries = queries.slice(0..plan.ranking.batch);
        let status = status_of(&queries, queries.rows(), work)?;
        let scratch = work.outer_scratch(self.plan.scratch.bytes)?;
        let lists = self.queue_nearest_lists(&queries, &status, &scratch, work)?;
        let probes = Probes { lists: work.view(&lists), per_query: self.shape.probes as u32 };
        let queries = self.queue_rotation(&queries, &scratch, work)?;
        // SAFETY: the plan was just made for these queries and this store, whose candidates are slots of its rows.
        unsafe {
            let batch = self.prepare(&plan, &queries, &status, work)?;
            let pass = RadiusPass::begin(batch, job, 0, work)?;
            self.scorer.first_pass(self, &batch, first_pass, probes, work)?;
            pass.end(
                Global::ABSENT,
                &status,
                |verify, grid, work| self.scorer.list_within(self.file, verify, grid, work),
                work,
            )
        }
    }
}
