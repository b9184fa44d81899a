//! Planning the second pass, for crowded queries.

use nearwarp_kernels::crowd::{Crowd, SECOND_PASS_CELLS};
use nearwarp_kernels::score::Pipeline;
use nearwarp_simt::Global;
use nearwarp_simt::matrix::TileFormat;

use super::scratch::{Region, ScratchLayout};
use super::tile;
use crate::device::Hardware;

/// The evaluation reads its rows and queries through the L1 cache, which has the room that shared memory leaves. So the
/// ring gets only this many stages.
const STAGES: u32 = 2;
/// Tasks differ widely in their work, so each block should get about this many.
const TASKS_PER_BLOCK: usize = 16;

#[derive(Clone, Debug)]
pub struct CrowdPlan {
    pub pipeline: Pipeline,
    pub queries: usize,
    /// How many groups the queries are ordered into; 0 if they are not ordered.
    pub groups: usize,
    pub counters: Region<u32>,
    members: Region<u32>,
    memberships: Region<[u32; 2]>,
    pub ordered: Region<u32>,
    pub wanted_tasks: usize,
    pub tasks: Region<[u32; 4]>,
}

impl CrowdPlan {
    /// The pipeline for tasks of up to this many queries.
    pub fn pipeline(format: TileFormat, dim: usize, queries: usize, hardware: &Hardware) -> Pipeline {
        let pipeline = tile::pipeline(format, dim, queries, SECOND_PASS_CELLS, true, hardware);
        Pipeline { query_slots: pipeline.query_slots.min(1), stages: pipeline.stages.min(STAGES), ..pipeline }
    }

    pub fn new(
        pipeline: Pipeline,
        queries: usize,
        groups: usize,
        hardware: &Hardware,
        scratch: &mut ScratchLayout,
    ) -> Self {
        let ordered = if groups > 0 { queries } else { 0 };
        let wanted_tasks = TASKS_PER_BLOCK * hardware.multiprocessors as usize;
        let query_tiles = queries.div_ceil(pipeline.tile_queries() as usize);
        Self {
            pipeline,
            queries,
            groups,
            counters: scratch.reserve(Crowd::FIXED_COUNTERS as usize + groups),
            members: scratch.reserve(queries),
            memberships: scratch.reserve(ordered),
            ordered: scratch.reserve(ordered),
            wanted_tasks,
            tasks: scratch.reserve(if groups > 0 { 1 + wanted_tasks + query_tiles } else { 0 }),
        }
    }

    pub fn crowd(&self, scratch: Global<u8>) -> Crowd {
        Crowd {
            counters: self.counters.of(scratch),
            groups: self.groups as u32,
            members: self.members.of(scratch),
            memberships: self.memberships.of(scratch),
        }
    }
}
