//! The upper layers of an HNSW index, for a graph that is exported to hnswlib.
//!
//! A CAGRA graph has only short edges, since our own search starts from the best of many landmarks. hnswlib starts from
//! one row, and needs long edges to get from cluster to cluster. HNSW gets those by inserting rows one at a time: early
//! rows are far apart, and it prefers edges that point in different directions. The same is done here to a sample, in
//! rounds that each double it. A layer is the sample's graph as it stood after some round.

use std::collections::HashSet;

use rayon::prelude::*;

use super::knn::{KnnParams, knn};
use crate::base::{Metric, Random, Result, parallel, to_unit_length};
use crate::data::{MISSING, MatrixView};
use crate::device::Device;
use crate::io::export::ExportedRows;
use crate::io::hnswlib::UpperLayers;

/// Each layer has this many times the rows of the one above. It is a power of two, so that layers end with rounds.
const LAYER_RATIO: usize = 4;
/// The edges are chosen on the host, so the sample is limited in rows and in values.
const MAX_SAMPLE_ROWS: usize = 1 << 17;
const MAX_SAMPLE_VALUES: usize = 1 << 27;
/// The nearest rows that a new member's edges are chosen from.
const CANDIDATES: usize = 100;

/// The upper layers for a graph of `len` rows, with up to `degree` edges from a row. Their sample includes `landmarks`,
/// which stand for the parts of the graph that a walk would not find.
pub fn build_upper_layers(
    device: &Device,
    rows: ExportedRows,
    len: usize,
    landmarks: &[u32],
    degree: usize,
) -> Result<UpperLayers> {
    let ExportedRows { metric, dim, fetch } = rows;
    let members = choose_members(len, dim, landmarks);
    let mut sample = Sample { values: fetch(&members)?.to_f32_vec(), dim, metric };
    if metric == Metric::Cosine {
        sample.values.chunks_mut(sample.dim).for_each(to_unit_length);
    }
    let mut edges = Vec::new();
    let mut layers = Vec::new();
    for halvings in (0..usize::BITS).rev().filter(|halvings| members.len() >> halvings > 0) {
        sample.insert(device, &mut edges, members.len() >> halvings, degree)?;
        if halvings.is_multiple_of(LAYER_RATIO.ilog2()) {
            layers.insert(0, edges.clone());
        }
    }
    Ok(UpperLayers::new(len, members, layers))
}

/// The sample's rows, which are distinct and in a random order.
fn choose_members(rows: usize, dim: usize, landmarks: &[u32]) -> Vec<u32> {
    let mut random = Random::new(0);
    let count = (rows / LAYER_RATIO).min(MAX_SAMPLE_ROWS).min(MAX_SAMPLE_VALUES / dim);
    let mut seen = HashSet::new();
    let mut members = random.spread(count, rows);
    members.extend(landmarks);
    members.retain(|row| seen.insert(*row));
    (1..members.len()).for_each(|at| members.swap(at, random.below(at + 1)));
    members
}

/// The members' rows. Under `cosine` they have unit length.
struct Sample {
    values: Vec<f32>,
    dim: usize,
    metric: Metric,
}

impl Sample {
    /// Links more members into the graph `edges`, until it has `count`.
    fn insert(&self, device: &Device, edges: &mut Vec<Vec<u32>>, count: usize, degree: usize) -> Result<()> {
        let first = edges.len();
        let present = MatrixView::new(&self.values[..count * self.dim], self.dim)?;
        let candidates = CANDIDATES.max(degree).min(count);
        let nearest = knn(device, present, present.slice(first..count)?, candidates, &KnnParams::new(self.metric))?;
        edges.resize(count, Vec::new());
        parallel::for_each(edges[first..].par_iter_mut().enumerate(), 16, |(new, targets)| {
            let found = nearest.row(new).map(|(id, _)| id).filter(|id| *id != MISSING);
            *targets = self.diverse(first + new, found.map(|id| id as u32), degree);
        });
        for source in first..count {
            for target in edges[source].clone() {
                let reverse = &mut edges[target as usize];
                if !reverse.contains(&(source as u32)) {
                    reverse.push(source as u32);
                }
            }
        }
        parallel::for_each(edges.par_iter_mut().enumerate(), 16, |(member, targets)| {
            if targets.len() > degree {
                *targets = self.diverse(member, targets.iter().copied(), degree);
            }
        });
        Ok(())
    }

    /// HNSW's choice of edges: nearest first, and none to a candidate that is nearer to an earlier choice than to the
    /// member itself.
    fn diverse(&self, member: usize, candidates: impl Iterator<Item = u32>, degree: usize) -> Vec<u32> {
        let others = candidates.filter(|candidate| *candidate as usize != member);
        let mut ranked = Vec::from_iter(others.map(|candidate| (self.cost(member, candidate as usize), candidate)));
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut chosen: Vec<u32> = Vec::new();
        for (cost, candidate) in ranked {
            if chosen.len() == degree {
                break;
            }
            if chosen.iter().all(|earlier| self.cost(*earlier as usize, candidate as usize) >= cost) {
                chosen.push(candidate);
            }
        }
        chosen
    }

    /// What is least for the nearest row. Eight separate sums let the compiler use vector instructions.
    fn cost(&self, a: usize, b: usize) -> f32 {
        let [a, b] = [a, b].map(|member| self.values[member * self.dim..][..self.dim].chunks(8));
        let is_l2 = self.metric == Metric::L2;
        let mut sums = [0.0f32; 8];
        for (a, b) in a.zip(b) {
            for ((sum, a), b) in sums.iter_mut().zip(a).zip(b) {
                *sum += if is_l2 { (a - b) * (a - b) } else { -a * b };
            }
        }
        sums.iter().sum()
    }
}
