//! The IVF index's part of each verb.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::Write;

use super::Ivf;
use super::lengths::Lengths;
use super::routing::Router;
use crate::algo::{OnProgress, RadiusSearchable, Searchable, search_to_host};
use crate::base::{Error, ExportFormat, IdStorage, KeptRows, Metric, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors, Matrix, MatrixView, Neighbors};
use crate::device::Work;
use crate::index::far_queries::{FAR_EFFORT, SecondTry};
use crate::index::{Change, Effort, IndexInfo, IndexState, IsEnough, Queries, StandIn};
use crate::io::export::ExportedRows;
use crate::io::faiss::FaissWriter;
use crate::io::index_file::{Header, Writer};
use crate::ops::{ExactRows, ListedRows, Probing, Request, SearchSettings};
use crate::store::{Column, RowStore, RowView, Selection, SlotLayout, SlotMatrix};

impl Searchable for Ivf {
    fn rows(&self) -> RowView<'_> {
        let file = &self.file;
        let slots = SlotLayout::Lists(&file.store);
        RowView { device: file.device(), metric: file.metric(), dim: file.dim(), len: file.len(), slots }
    }

    fn check(&self, request: &Request, may_wait: bool) -> Result<()> {
        let settings = request.settings;
        let refuse = |argument, problem: &str| Err(Error::invalid(argument, problem));
        if settings.n_probes == Some(0) {
            return refuse("n_probes", "must be at least 1");
        }
        if settings.refine_ratio.is_some_and(|ratio| !(1.0..f64::INFINITY).contains(&ratio)) {
            return refuse("refine_ratio", "must be finite, and at least 1");
        }
        let refines = self.refined_count(request) > 0;
        if refines && self.file.kept_rows() == KeptRows::None {
            return refuse("refine_ratio", "needs the rows themselves: build the index with `keep_rows`");
        }
        if refines || self.file.encoding.is_exact() {
            self.store().check_search(may_wait)?;
        }
        if !may_wait && self.store().format.id_storage == IdStorage::Host {
            return refuse("search_into", "cannot give ids that are in host memory: use `search`");
        }
        Ok(())
    }

    /// A filter may have every list probed.
    fn scored_rows(&self, request: &Request) -> usize {
        let lists = self.file.lists();
        self.file.len().div_ceil(lists)
            * if request.settings.is_filtered() { lists } else { self.asked_probes(request) }
    }

    /// Codes that would be re-ranked are passed over for the rows themselves.
    fn listed_rows(&self, request: &Request) -> Option<ListedRows<'_>> {
        if self.file.encoding.is_exact() || self.refined_count(request) > 0 {
            return ListedRows::exact(self.store(), self.file.metric());
        }
        self.store().has_device_ids().then_some(ListedRows::Coded(&self.file))
    }

    fn queue_batch(
        &self,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        self.search_by(request, |way| match way {
            Way::Lists(probing) => self.ops().search_lists(&self.file, probing, request, queries, output, work),
            Way::Exact(rows) => self.ops().top_k(rows, request, queries, output, work),
        })
    }
}

/// A search probes lists, unless an exact search of the rows that it may return is quicker.
pub(super) enum Way<'a> {
    Lists(Probing<'a>),
    Exact(ExactRows<'a>),
}

impl Ivf {
    pub(super) fn search_by<T>(&self, request: &Request, search: impl FnOnce(Way) -> Result<T>) -> Result<T> {
        let file = &self.file;
        let probing = self.probing(request)?;
        let selection = request.narrowing(file.len());
        let has_few_rows = selection.is_some_and(|selection| self.is_scanned(selection, probing.probes));
        // A recall that takes every row re-ranked needs no codes. Under cosine, a scan needs the rows' lengths.
        let is_exhaustive = self.asked_probes(request) == file.lists() && probing.refined == file.len().max(1);
        let reranks_all = request.settings.has_own_effort && is_exhaustive && file.metric() != Metric::Cosine;
        let Some(matrix) = file.store.rows.matrix().filter(|_| has_few_rows || reranks_all) else {
            return search(Way::Lists(probing));
        };
        self.with_exact_rows(&matrix, selection, |rows| search(Way::Exact(rows)))
    }

    /// Calls `search` with the kept rows, as an exact search takes them.
    pub(super) fn with_exact_rows<T>(
        &self,
        matrix: &SlotMatrix,
        selection: Option<&Selection>,
        search: impl FnOnce(ExactRows) -> T,
    ) -> T {
        let file = &self.file;
        let is_exact = file.encoding.is_exact();
        // The lengths that go with codes are those of decoded rows, and their normalization is for rotated ones.
        let inverse_norms = file.store.rows.columns.get(Column::InverseNorms).filter(|_| is_exact);
        search(ExactRows {
            matrix,
            slots: SlotLayout::Lists(&file.store),
            inverse_norms: inverse_norms.as_ref(),
            normalization: if is_exact { &file.normalization } else { &self.centroids.normalization },
            tiles: None,
            selection,
        })
    }
}

impl IndexState for Ivf {
    fn store(&self) -> &RowStore {
        &self.file.store.rows
    }

    fn info(&self) -> IndexInfo {
        let file = &self.file;
        let of_router = self.router.get().and_then(Option::as_ref).map_or(0, Router::device_bytes);
        let of_lengths = self.lengths.as_ref().map_or(0, Lengths::device_bytes);
        let of_centroids = self.model.memory_size() + self.centroids.extra_bytes() + of_router + of_lengths;
        let of_lists = file.normalization.bytes() + file.store.device_bytes() + file.encoding.device_bytes();
        IndexInfo { kind: file.encoding.kind(), device_bytes: of_centroids + of_lists }
    }

    fn search(&self, request: &Request, queries: MatrixView, on_progress: OnProgress) -> Result<Neighbors> {
        match self.store().format.id_storage {
            IdStorage::Host => self.search_with_host_ids(request, queries, on_progress),
            _ => search_to_host(self, request, queries, on_progress),
        }
    }

    fn second_try(&self, request: &Request) -> Option<SecondTry> {
        let probes = self.asked_probes(request);
        let n_probes = Some(FAR_EFFORT * probes.max(self.default_probes(request.planned_k)));
        // A calibration may have left re-ranking fewer candidates than such a query needs.
        let widened =
            |ratio: f64| if ratio > 1.0 { (FAR_EFFORT as f64 * ratio).max(self.default_refine_ratio()) } else { ratio };
        let refine_ratio = request.settings.refine_ratio;
        let refine_ratio = if request.settings.has_own_effort { refine_ratio.map(widened) } else { refine_ratio };
        let settings = || SearchSettings { n_probes, refine_ratio, has_own_effort: true, ..request.settings.clone() };
        let is_free = request.settings.n_probes.is_none() || request.settings.has_own_effort;
        (is_free && probes < self.file.lists()).then(|| SecondTry { limit: self.far_limit, settings: settings() })
    }

    fn most_effort(&self) -> Effort {
        self.probing_all()
    }

    fn least_effort(&self, k: usize, is_enough: &IsEnough) -> Result<Option<Effort>> {
        self.least_probing(k, is_enough)
    }

    fn stand_in(&self, queries: &Queries, k: usize) -> Result<Option<StandIn>> {
        (self.file.kept_rows() == KeptRows::None).then(|| self.with_made_up_rows(queries, k)).transpose()
    }

    fn one_pass(&self, request: &Request) -> Option<(&dyn RadiusSearchable, usize)> {
        self.reach_of_one_pass(request).map(|reach| (self as _, reach))
    }

    fn describe(&self, request: &Request) -> Result<Box<dyn Debug>> {
        self.check(request, true)?;
        Ok(self.ops().describe_lists(&self.file, self.probing(request)?, request))
    }

    /// The original rows if they are kept, and else those that their codes stand for.
    fn fetch(&self, slots: &[u32]) -> Result<Matrix> {
        if let Some(rows) = self.store().matrix() {
            return rows.fetch(slots);
        }
        let dim = self.file.dim();
        let mut by_list = BTreeMap::<u32, (Vec<usize>, Vec<u32>)>::new();
        for (row, slot) in slots.iter().enumerate() {
            let (list, _) = self.file.store.directory.place_of(*slot);
            by_list.entry(list).or_default().extend([(row, *slot)]);
        }
        let mut values = vec![0.0f32; slots.len() * dim];
        for (list, (rows, slots)) in by_list {
            for (row, decoded) in rows.into_iter().zip(self.decode(list as usize, &slots)?.chunks(dim)) {
                values[row * dim..][..dim].copy_from_slice(decoded);
            }
        }
        Matrix::new(values, dim)
    }

    fn changed(&self, change: Change) -> Result<Self> {
        self.changed_into(change, None)
    }

    fn settled(&self) -> Result<Option<Self>> {
        self.with_rows_sent_home()
    }

    fn reserved(&self, rows: usize) -> Result<Self> {
        let mut store = self.file.store.clone();
        store.reserve(rows)?;
        Ok(self.with_store(store))
    }

    fn compacted(&self) -> Result<Self> {
        Ok(self.with_store(self.file.store.reclaimed(true)?))
    }

    fn write(&self, header: &Header, out: &mut Writer) -> Result<()> {
        self.write_sections(header, out)
    }

    fn export(&self, format: ExportFormat, out: &mut dyn Write) -> Result<()> {
        let rows = ExportedRows { metric: self.file.metric(), dim: self.file.dim(), fetch: &|slots| self.fetch(slots) };
        match format {
            ExportFormat::Faiss => self.write_faiss(&mut FaissWriter::new(out, rows)?),
            _ => Err(format.refuse("an IVF index: export it to faiss, or build a CAGRA index")),
        }
    }
}
