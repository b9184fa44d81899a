//! NN-descent. In each round, every row looks for nearer rows among the neighbours of its nearest, forward and reverse.
//!
//! That is a short walk from the row's own list. A row changes no list but its own, so the outcome does not depend on
//! scheduling.

use nearwarp_kernels::graph::RandomLists;

use super::codes::Codes;
use super::join::SelfSearch;
use super::landmarks::Landmarks;
use super::settings::StartNodes;
use super::{Cagra, Compression, optimize};
use crate::{Result, SearchAlgo, SearchParams};

const MOST_ROUNDS: usize = 20;
/// The edges that a round follows from each node, and the steps that it takes.
const SAMPLED_DEGREE: usize = 64;
const WIDTH: usize = 4;
const STEPS: usize = 8;
/// It has settled when fewer than one list in this many changes in its nearer half.
const SETTLED: usize = 10;

impl SelfSearch<'_> {
    /// The first rounds walk on 8-bit codes, and the last on the rows themselves.
    pub fn descend(&self, seed: u64) -> Result<()> {
        let (device, lists) = (self.rows.device(), self.lists);
        device.blocking(|work| {
            let random = RandomLists { lists: lists.view(work), seed };
            // SAFETY: the lists are shorter than the number of nodes, and any grid will do.
            unsafe { work.launch(random, device.hardware().strided_grid(lists.nodes * lists.degree)) }
        })?;
        let starts = StartNodes { nodes: lists.targets.clone(), per_query: lists.degree, end: lists.nodes };
        let params = SearchParams { start_nodes: Some(starts), ..SearchParams::new() };
        let params = params.itopk_size(lists.degree + 1).search_width(WIDTH).max_iterations(STEPS);
        let params = params.algo(if lists.degree < 1024 { SearchAlgo::SingleCta } else { SearchAlgo::MultiKernel });
        let mut index = Cagra::new(self.rows.clone(), lists.clone(), Landmarks::at(self.rows, &[])?);
        index.codes = Codes::new(self.rows, Compression::Bits8)?;
        for round in 0..MOST_ROUNDS {
            index.graph = optimize::link(device, lists, None, SAMPLED_DEGREE.min(lists.degree))?;
            let (changes, progress) = (device.upload(&[0u32])?, self.progress.part(round..round + 1, MOST_ROUNDS));
            SelfSearch { progress: &progress, ..*self }.run(&index, &params, None, Some(&changes))?;
            let has_settled = device.read::<u32>(&changes)?[0] as usize <= lists.nodes / SETTLED;
            if has_settled && index.codes.is_none() {
                break;
            }
            if has_settled || round == MOST_ROUNDS / 2 {
                index.codes = None;
            }
        }
        Ok(())
    }
}
