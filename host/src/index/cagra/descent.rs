//! NN-descent. In each round, every row looks for nearer rows among the neighbours of its nearest, forward and reverse.
//!
//! That is a short walk from the row's own list. A row changes no list but its own, so the outcome does not depend on
//! scheduling.

use super::tuning::compress;
use crate::algo::SelfSearch;
use crate::backend::ops_of;
use crate::base::{Compression, Result, SearchAlgo, WalkSettings};
use crate::ops::{SearchSettings, StartNodes};
use crate::store::{DenseStore, DeviceGraph, GraphRows, SearchGraph};

const MAX_ROUNDS: usize = 20;
/// The edges of each node that a round may follow.
const SAMPLED_DEGREE: usize = 64;
/// The nodes that a round's walk expands in each step, and its number of steps.
const WIDTH: usize = 4;
const STEPS: usize = 8;
/// The lists have settled when fewer than one in this many changes in its nearer half.
const SETTLED: usize = 10;

/// Fills in the lists. The first rounds walk on 8-bit codes, and the last on the rows themselves.
pub fn fill_by_descent(
    search: SelfSearch,
    lists: &DeviceGraph,
    store: &DenseStore,
    rows: &GraphRows,
    seed: u64,
) -> Result<()> {
    let device = rows.device();
    let ops = ops_of(device);
    ops.randomize_lists(device, lists, seed)?;
    let settings = SearchSettings {
        start_nodes: Some(StartNodes { nodes: lists.targets.clone(), per_query: lists.degree, end: lists.nodes }),
        walk: WalkSettings {
            itopk_size: Some(lists.degree + 1),
            search_width: Some(WIDTH),
            max_iterations: Some(STEPS),
            algo: Some(if lists.degree < 1024 { SearchAlgo::SingleCta } else { SearchAlgo::MultiKernel }),
            ..WalkSettings::default()
        },
        ..SearchSettings::default()
    };
    let edges = DeviceGraph::allocate(device, lists.nodes, SAMPLED_DEGREE.min(lists.degree))?;
    let mut graph = SearchGraph::new(rows.clone(), edges, ops.landmarks_at(rows, &[])?);
    graph.compact = compress(&mut store.clone(), rows, Compression::Bits8)?;
    for round in 0..MAX_ROUNDS {
        ops.link(device, lists, None, &graph.edges)?;
        let changes = device.upload(&[0u32])?;
        let progress = &search.progress.part(round..round + 1, MAX_ROUNDS);
        SelfSearch { progress, ..search }.fill_lists((&graph, &settings), lists, Some(&changes))?;
        let has_settled = device.read(&changes)?[0] as usize <= lists.nodes / SETTLED;
        if has_settled && graph.compact.is_none() {
            break;
        }
        if has_settled || round == MAX_ROUNDS / 2 {
            graph.compact = None;
        }
    }
    Ok(())
}
