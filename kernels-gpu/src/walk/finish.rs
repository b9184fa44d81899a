//! The end of a walk: ranking the beam's best in f32, and writing them.

use nearwarp_simt::{Global, block};

use super::beam::{Beam, CANDIDATES, node_of};
use super::costs::Costs;
use crate::NONE;
use crate::exact::{ACCEPTED, Ids, LEFT_TO_SCAN};
use crate::select::{Key, MISSING, Results, cost_of};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Finish {
    /// How many of the beam's best nodes are ranked in f32.
    pub refined: u32,
    pub ids: Ids,
    pub results: Results,
    /// The largest magnitude that a query may have.
    pub limit: f32,
    pub query_status: Global<u32>,
    /// If present, how many steps each query took.
    pub steps: Global<u32>,
    /// A query that ends with fewer results than this is left to a scan. It is appended to `fallback_queries`.
    pub least: u32,
    pub fallback_queries: Global<u32>,
    pub fallback_count: Global<u32>,
}

impl Finish {
    pub(super) fn refuse(&self, query: u32, row: u32, column: u32) {
        self.conclude(query, row, 0, column, 0)
    }

    pub(super) fn rank<const SPACE: u8>(&self, beam: &Beam<SPACE>, costs: &Costs, query: u32, row: u32, steps: u32) {
        let [nodes, ranks] = [0, 1].map(|half| beam.spare_list().cast::<u32>().row(half, beam.shape.len));
        let ids = beam.list();
        block::for_each(self.refined, |at| {
            let node = node_of(ids.get(at));
            nodes.set(at, node);
            if node != NONE {
                beam.counters().atomic_add(CANDIDATES, 1);
                ids.set(at, self.ids.of(node));
            }
        });
        block::sync();
        let count = beam.counters().get(CANDIDATES);
        if costs.has_rows() {
            costs.evaluate(count, |at| nodes.get(at), |at, _, rank| ranks.set(at, rank));
        } else {
            block::for_each(count, |at| ranks.set(at, at));
        }
        block::sync();
        let key_at = |at| Key { rank: ranks.get(at), id: ids.get(at) };
        block::for_each(count, |at| {
            let key = key_at(at);
            let place = (0..count).map(|other| u32::from(key_at(other).is_before(key))).sum::<u32>();
            if place < self.results.width {
                self.write(row, place, key.id, cost_of(key.rank));
            }
        });
        self.conclude(query, row, count, if count < self.least { LEFT_TO_SCAN } else { ACCEPTED }, steps);
    }

    fn write(&self, row: u32, place: u32, id: u64, cost: f32) {
        let Results { ids, values, width, negated, .. } = self.results;
        ids.row(row, width).set(place, id);
        values.row(row, width).set(place, if negated { 0.0 - cost } else { cost });
    }

    fn conclude(&self, query: u32, row: u32, count: u32, status: u32, steps: u32) {
        block::for_each(self.results.width.saturating_sub(count), |at| {
            self.write(row, count + at, MISSING, f32::INFINITY)
        });
        if block::thread() == 0 {
            // Racing blocks of one query all write these, so they are atomic stores.
            self.query_status.publish(query, status);
            if self.steps.is_present() {
                self.steps.publish(query, steps);
            }
            if status == LEFT_TO_SCAN {
                self.fallback_queries.set(self.fallback_count.atomic_add(0, 1), query);
            }
        }
    }
}
