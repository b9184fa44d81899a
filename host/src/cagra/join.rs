//! Finding each node's nearest nodes by searching an index of the rows for the rows themselves.

use nearwarp_kernels::graph::KeepLists;
use nearwarp_simt::warp::LANES;

use super::graph::DeviceGraph;
use super::rows::StoredRows;
use super::sample::Sample;
use crate::device::Buffer;
use crate::flat::Flat;
use crate::index::Engine;
use crate::matrix::{Layout, RowSet, copy_rows};
use crate::plan::covering_grid;
use crate::progress::Reporter;
use crate::sort::sort;
use crate::{
    DeviceMatrix, DeviceNeighbors, FlatParams, IdStorage, Index, IvfFlatIndex, IvfFlatParams, IvfPqIndex, IvfPqParams,
    KMeans, KeptRows, Result, SearchParams,
};

const CLUSTERS_PER_ROOT: usize = 2;
/// The share of a row's nearest that its list should hold. Beyond this, more probes slow the build and barely speed a
/// search up.
const LIST_RECALL: f64 = 0.85;
/// Longer pieces fill the score tile's tasks better.
const MOST_SCRATCH: usize = 6 << 30;
const MOST_PIECE_ROWS: usize = 1 << 17;
/// The probed lists hold at least this many times the rows that are wanted, so that few lists come out short.
const LEAST_PROBED_SHARE: usize = 8;
const PQ_REFINE_RATIO: f64 = 2.0;

/// A search of the rows for themselves.
pub struct SelfSearch<'a> {
    pub rows: &'a StoredRows,
    /// What it fills in.
    pub lists: &'a DeviceGraph,
    pub progress: &'a Reporter,
}

impl SelfSearch<'_> {
    pub fn exact(&self) -> Result<()> {
        let index = Flat::build(self.rows.device(), self.rows.matrix.view(), None, &FlatParams::new(self.rows.metric))?;
        self.run(&index, &SearchParams::new(), None, None)
    }

    /// Searches as many of each row's nearest clusters as the sample needs. Returns the nodes in order of cluster.
    pub fn by_clusters(&self, is_quantized: bool, sample: &Sample, seed: u64) -> Result<Buffer> {
        let (device, base, metric) = (self.rows.device(), &self.rows.matrix, self.rows.metric);
        let clusters = (CLUSTERS_PER_ROOT * base.rows().isqrt()).min(base.rows());
        let (centroids, index): (_, Index) = if is_quantized {
            let params = IvfPqParams::new(metric).n_lists(clusters).seed(seed).id_storage(IdStorage::Device32);
            let index = IvfPqIndex::build(device, base, None, &params.keep_rows(KeptRows::Device))?;
            (index.lists().centroids()?, index.into())
        } else {
            let params = IvfFlatParams::new(metric).n_lists(clusters).seed(seed).id_storage(IdStorage::Device32);
            let index = IvfFlatIndex::build(device, base, None, &params)?;
            (index.lists().centroids()?, index.into())
        };
        let labels = KMeans::from_centroids(device, &centroids, metric)?.predict_on_device(base.view())?;
        let order = device.blocking(|work| sort(&labels, clusters, work))?.order;
        let (index, degree) = (index.engine().read(), self.lists.degree);
        let params = |probes| {
            SearchParams::new().n_probes(probes).refine_ratio(if is_quantized { PQ_REFINE_RATIO } else { 1.0 })
        };
        let mut probes = (LEAST_PROBED_SHARE * degree * clusters).div_ceil(base.rows()).max(4);
        while probes < clusters / 4 && sample.recall(&*index, degree, &params(probes))? < LIST_RECALL {
            probes += probes.div_ceil(4);
        }
        self.run(&*index, &params(probes), Some(&order), None).map(|()| order)
    }

    /// `index` names rows by their numbers, and `order` is a permutation of them. `changes` counts the lists that change.
    pub fn run(
        &self,
        index: &dyn Engine,
        params: &SearchParams,
        order: Option<&Buffer>,
        changes: Option<&Buffer>,
    ) -> Result<()> {
        let (device, base, k) = (self.rows.device(), &self.rows.matrix, self.lists.degree + 1);
        let (row_bytes, room) = (base.view().row_bytes(), MOST_SCRATCH.min(device.available_memory()? / 4));
        let piece_rows = (room / 4 / (row_bytes + 12 * k)).min(MOST_PIECE_ROWS).clamp(1, base.rows());
        let params = params.clone().scratch_limit(room);
        let found = DeviceNeighbors::new(device, piece_rows, k)?;
        let gathered = device.allocate::<u8>(if order.is_some() { piece_rows * row_bytes } else { 0 })?;
        // Its scratch goes with it, where the pool's streams would keep theirs.
        let stream = device.stream()?;
        let work = &mut stream.work();
        for first in (0..base.rows()).step_by(piece_rows) {
            let piece = first..base.rows().min(first + piece_rows);
            let (parts, mut queries) = (found.parts(0..piece.len()), base.slice(piece.clone()));
            if let Some(order) = order {
                let from = base.row_set().at(&order.part::<u32>(piece.clone()));
                // SAFETY: the order's entries are rows, and there is room for a piece of them.
                unsafe { copy_rows(&from, &RowSet::new(&gathered, row_bytes), piece.len(), row_bytes, work) }?;
                queries = DeviceMatrix::assemble(
                    device,
                    gathered.clone(),
                    Layout::dense(piece.len(), base.dim(), base.element_type()),
                );
            }
            let keep = KeepLists {
                found: work.view(&parts[0]),
                order: work.view_if(order),
                first: first as u32,
                count: piece.len() as u32,
                lists: self.lists.view(work),
                by_place: false,
                changes: work.view_if(changes),
            };
            index.queue_search(
                &queries,
                &params.for_queries_from(first, base.rows()),
                &DeviceNeighbors::over(device, parts, k),
                work,
            )?;
            // SAFETY: each row of the piece has a warp, and one result more than its list holds.
            unsafe { work.launch(keep, covering_grid(piece.len() * LANES as usize, 128)) }?;
            work.wait()?;
            self.progress.report(piece.end, base.rows())?;
        }
        Ok(())
    }
}
