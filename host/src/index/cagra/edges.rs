//! Choosing the edges of a new graph.

use super::descent::fill_by_descent;
use super::params::CagraParams;
use crate::algo::{PackedRows, RecallSample, SelfSearch};
use crate::backend::ops_of;
use crate::base::{BuildAlgo, Random, Result};
use crate::data::{DeviceMatrix, IdSet};
use crate::device::{Buffer, RowSet};
use crate::index::clusters::Clusters;
use crate::ops::{CopyGroups, SearchSettings};
use crate::store::{DenseStore, DeviceGraph, Filter, GraphRows};

/// Up to this many multiplications, an exact search takes no longer than clustering does.
const MAX_EXACT_WORK: f64 = 1e13;
const MAX_EXACT_WORK_ON_CPU: f64 = 1e11;
/// The share of a row's true nearest rows that its list should hold. Beyond this, more probes slow the build and barely
/// speed a search up.
const LIST_RECALL: f64 = 0.85;
/// Fewer copies of a row than this leave room enough in each other's lists.
const MIN_COPIES: usize = 8;
/// Edges are chosen for this many nodes at a time.
const PRUNED_NODES: usize = 1 << 20;
/// Looking for one detour takes about as long as this many multiplications.
const WORK_PER_DETOUR: usize = 256;
/// A build's progress is counted in hundredths, of which finding the nearest rows takes this many. Choosing among them
/// brings it to the second number.
const SEARCH_SHARE: usize = 80;
const LINKING_START: usize = 95;

/// What a build has settled before it takes the memory for the edges.
pub struct EdgePlan<'a> {
    rows: &'a GraphRows,
    params: &'a CagraParams,
    pub algo: BuildAlgo,
    /// This is present if some row has many copies. Only the originals are then searched, and searched for.
    pub groups: Option<CopyGroups>,
}

impl<'a> EdgePlan<'a> {
    pub fn new(rows: &'a GraphRows, params: &'a CagraParams) -> Result<Self> {
        let matrix = &rows.matrix.first;
        // NN-descent walks a graph of all the rows, so it cannot leave any out.
        let may_have_copies = rows.len >= MIN_COPIES && params.build_algo != Some(BuildAlgo::NnDescent);
        let originals = may_have_copies.then(|| ops_of(rows.device()).find_copies(matrix, MIN_COPIES)).transpose()?;
        let groups = originals.flatten().map(|original_of| CopyGroups::new(&original_of));
        let searched = groups.as_ref().map_or(rows.len, |groups| groups.originals.len());
        let exact_work = (searched as f64).powi(2) * matrix.dim().max(64) as f64;
        let max_exact_work = if rows.device().is_cpu() { MAX_EXACT_WORK_ON_CPU } else { MAX_EXACT_WORK };
        let automatic = if exact_work <= max_exact_work { BuildAlgo::Exact } else { BuildAlgo::Clusters };
        Ok(Self { rows, params, algo: params.build_algo.unwrap_or(automatic), groups })
    }

    fn matrix(&self) -> &DeviceMatrix {
        &self.rows.matrix.first
    }

    pub fn is_clustered(&self) -> bool {
        matches!(self.algo, BuildAlgo::Clusters | BuildAlgo::IvfPq)
    }

    pub fn originals(&self) -> Option<&[u32]> {
        self.groups.as_ref().map(|groups| &groups.originals[..])
    }

    /// The settings with which an exact search finds only originals.
    pub fn among_originals(&self) -> SearchSettings {
        let filter = self.originals().map(|nodes| Filter::allow(IdSet::list(nodes.iter().copied().map(u64::from))));
        SearchSettings { filter, ..SearchSettings::default() }
    }

    /// Fills in the edges, and returns the length of the lists that they were chosen from. There must be a sample if
    /// the rows are clustered.
    pub fn fill(
        &self,
        edges: &DeviceGraph,
        store: &DenseStore,
        sample: Option<&RecallSample>,
        random: &mut Random,
    ) -> Result<usize> {
        let device = self.rows.device();
        let ops = ops_of(device);
        let lists = self.allocate_lists(edges)?;
        let order = self.fill_lists(&lists, store, sample, random)?;
        let progress = self.params.progress.part(SEARCH_SHARE..LINKING_START, 100);
        let piece_nodes = PRUNED_NODES.min(device.items_per_piece(WORK_PER_DETOUR * lists.degree * lists.degree));
        for first in (0..order.len()).step_by(piece_nodes) {
            progress.report(first, order.len())?;
            let nodes = order.slice(first..order.len().min(first + piece_nodes));
            device.blocking(|work| {
                let forward = ops.prune(&lists, None, Some(&nodes), edges.degree, work)?;
                let to = RowSet::new(&edges.targets, edges.degree).at(&nodes);
                // SAFETY: these are nodes, and each has just been given as many edges.
                unsafe { work.copy_rows(&forward.row_set(), &to, nodes.len(), 4 * edges.degree) }
            })?;
        }
        let intermediate = lists.degree;
        drop(lists);
        if let Some(groups) = &self.groups {
            // SAFETY: these are the rows' groups, and only originals were searched.
            device.blocking(|work| unsafe { ops.share_edges(edges, groups, work) })?;
        }
        ops.link(device, edges, self.groups.is_none().then_some(&order), edges)?;
        Ok(intermediate)
    }

    /// Room for each node's list of its nearest nodes. If memory is short and no length was asked for, the lists are as
    /// short as the edges, and lie where those will.
    fn allocate_lists(&self, edges: &DeviceGraph) -> Result<DeviceGraph> {
        let device = self.rows.device();
        let [_, intermediate] = self.params.degrees(self.rows.len)?;
        let needed = size_of::<u32>() * edges.nodes * intermediate + Clusters::least_bytes(self.matrix());
        let may_shorten = self.is_clustered() && self.params.intermediate_graph_degree.is_none();
        if may_shorten && !device.has_room_for(needed + needed / 8)? {
            return Ok(edges.clone());
        }
        DeviceGraph::allocate(device, edges.nodes, intermediate)
    }

    /// Fills in the originals' lists. Returns those nodes, in an order that puts near ones together if it can.
    fn fill_lists(
        &self,
        lists: &DeviceGraph,
        store: &DenseStore,
        sample: Option<&RecallSample>,
        random: &mut Random,
    ) -> Result<Buffer<u32>> {
        let device = self.rows.device();
        let metric = self.rows.metric;
        let progress = &self.params.progress.part(0..SEARCH_SHARE, 100);
        let search = SelfSearch { rows: self.matrix(), order: None, progress };
        if let Some(sample) = sample.filter(|_| self.is_clustered()) {
            let is_pq = self.algo == BuildAlgo::IvfPq;
            let clusters = Clusters::new(self.matrix(), self.originals(), metric, is_pq, random.word())?;
            let (settings, _) = clusters.settings_for(sample, lists.degree, LIST_RECALL)?;
            let refined = clusters.refined(None);
            let index = if clusters.is_ordered() { &clusters.index as _ } else { &refined as _ };
            SelfSearch { order: Some(&clusters.order), ..search }.fill_lists((index, &settings), lists, None)?;
            return Ok(clusters.order);
        }
        let order = match self.originals() {
            Some(nodes) => device.upload(nodes)?,
            None => device.blocking(|work| work.counting(0..lists.nodes))?,
        };
        if self.algo == BuildAlgo::NnDescent {
            fill_by_descent(search, lists, store, self.rows, random.word())?;
        } else {
            let all = PackedRows::new(self.matrix().clone(), None, metric)?;
            let search = SelfSearch { order: self.groups.is_some().then_some(&order), ..search };
            search.fill_lists((&all, &self.among_originals()), lists, None)?;
        }
        Ok(order)
    }
}
