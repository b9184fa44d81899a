//! Planning what passes between the steps of a search of lists.

use super::shortlist::ShortlistPlan;
use super::{Region, ScratchLayout, largest_fitting};

#[derive(Clone, Copy, Debug)]
pub struct ProbeShape {
    pub queries: usize,
    pub probes: usize,
    /// The padded length of a rotated query; 0 if queries are not rotated.
    pub rotated_dim: usize,
    /// The dimension of a query with its length after it; 0 if lists are not ranked by length.
    pub extended_dim: usize,
    /// How many candidates each query re-ranks, if any, and how many of them it keeps.
    pub candidates: usize,
    pub k: usize,
    pub scratch_limit: usize,
}

/// What passes between the steps of a search: finding lists, searching them, and re-ranking.
#[derive(Clone, Debug)]
pub struct ProbePlan {
    /// How many queries this plan takes; the rest need another.
    pub batch: usize,
    pub lists: Region<u64>,
    pub list_distances: Region<f32>,
    pub rotated: Region<[f32; 4]>,
    pub extended: Region<[f32; 4]>,
    pub positions: Region<u64>,
    pub estimates: Region<f32>,
    pub refine: ShortlistPlan,
    pub scratch: ScratchLayout,
}

impl ProbePlan {
    /// The plan takes at most a quarter of the scratch limit, and leaves the rest to the three steps.
    pub fn new(shape: ProbeShape) -> Self {
        // Pairs are counted in 32 bits.
        let most = (1 << 30) / shape.probes.max(shape.candidates);
        let plan = |batch: usize| {
            let mut scratch = ScratchLayout::default();
            let candidates = batch * shape.candidates;
            Self {
                batch,
                lists: scratch.reserve(batch * shape.probes),
                list_distances: scratch.reserve(batch * shape.probes),
                rotated: scratch.reserve(batch * shape.rotated_dim / 4),
                extended: scratch.reserve(batch * shape.extended_dim / 4),
                positions: scratch.reserve(candidates),
                estimates: scratch.reserve(candidates),
                refine: ShortlistPlan::new(&mut scratch, batch, 128, shape.k.min(shape.candidates), 256),
                scratch,
            }
        };
        largest_fitting(shape.queries.min(most.max(1)), plan, |plan| plan.scratch.bytes <= shape.scratch_limit / 4)
    }
}
