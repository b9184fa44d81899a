//! The graph index's part of each verb.

use std::fmt::Debug;
use std::io::Write;

use super::Cagra;
use crate::algo::{
    OnProgress, RadiusSearchable, Searchable, build_upper_layers, check_queries, least_enough, search_to_host,
    with_packed_copy,
};
use crate::base::{
    Error, ExportFormat, IndexKind, MAX_GRAPH_ROWS, Result, SearchAlgo, WalkSettings, at_most, unless_out_of_memory,
};
use crate::data::{DeviceMatrix, DeviceNeighbors, Matrix, MatrixView, Neighbors};
use crate::device::Work;
use crate::index::dense::export_rows;
use crate::index::far_queries::{FAR_EFFORT, SecondTry};
use crate::index::{Change, Effort, IndexInfo, IndexState, IsEnough};
use crate::io::hnswlib::{upper_degree, write_hnswlib};
use crate::io::index_file::{Header, Writer};
use crate::ops::{ExactRows, ListedRows, RadiusBatch, RadiusJob, Request, SearchSettings, StartNodes};
use crate::store::{RowStore, RowView, SearchGraph};

/// A scan of fewer rows is too short to be worth a packed copy.
const MIN_PACKED_ROWS: usize = 4096;
/// For more results than this, a search by radius scores every row, in less time than the graph is walked.
const MAX_WALKED_K: usize = 512;

impl Searchable for Cagra {
    fn rows(&self) -> RowView<'_> {
        self.graph.view()
    }

    fn check(&self, request: &Request, may_wait: bool) -> Result<()> {
        self.store.rows.check_search(may_wait)?;
        let settings = request.settings;
        if let Some(starts) = &settings.start_nodes {
            self.check_start_nodes(starts, request.queries)?;
        }
        if let Some(algo) = settings.walk.algo.filter(|algo| settings.walk.persistent && *algo != SearchAlgo::SingleCta)
        {
            tracing::warn!("`persistent` is ignored, since the method is {algo:?} and not SingleCta");
        }
        self.ops().plan_walk(&self.graph, request).map(drop)
    }

    fn listed_rows(&self, _: &Request) -> Option<ListedRows<'_>> {
        ListedRows::exact(self.store(), self.rows().metric)
    }

    fn queue_batch(
        &self,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        let is_large = self.graph.rows.len >= MIN_PACKED_ROWS && self.graph.can_be_packed();
        if is_large && request.selection.is_none() && self.ops().plan_walk(&self.graph, request)?.is_none() {
            let all = with_packed_copy(self.rows(), request, &self.pass_all);
            let scan = all.and_then(|all| self.graph.queue_batch(&all, queries, output, work));
            if let Some(count) = unless_out_of_memory(scan)? {
                return Ok(count);
            }
        }
        let numbering = &self.store.numbering;
        let Some(starts) = request.settings.start_nodes.as_ref().filter(|_| !numbering.is_identity()) else {
            return self.graph.queue_batch(request, queries, output, work);
        };
        // The user names rows by their numbers, which removals have made differ from their nodes.
        let nodes = Vec::from_iter(work.read(&starts.nodes)?.into_iter().map(|number| numbering.slot(number)));
        let start_nodes = Some(StartNodes { nodes: work.upload_new(&nodes)?, ..starts.clone() });
        let settings = SearchSettings { start_nodes, ..request.settings.clone() };
        self.graph.queue_batch(&Request { settings: &settings, ..request.clone() }, queries, output, work)
    }
}

impl RadiusSearchable for Cagra {
    fn batch_within(
        &self,
        request: &Request,
        queries: &DeviceMatrix,
        job: RadiusJob,
        work: &mut Work,
    ) -> Result<RadiusBatch> {
        let request = &with_packed_copy(self.rows(), request, &self.pass_all)?;
        self.ops().rows_within(ExactRows::of_graph(&self.graph, request), request, queries, job, work)
    }
}

impl Cagra {
    fn check_start_nodes(&self, starts: &StartNodes, queries: usize) -> Result<()> {
        let len = self.graph.rows.len;
        let given_queries = starts.nodes.len() / starts.per_query;
        let problem = if !self.device().owns(&starts.nodes) {
            "must be on the index's device".into()
        } else if starts.end > len {
            format!("name row {}, and there are {len}", starts.end - 1)
        } else if given_queries != queries {
            format!("are for {given_queries} queries, and there are {queries}")
        } else {
            return Ok(());
        };
        Err(Error::invalid("start_nodes", problem))
    }
}

impl IndexState for Cagra {
    fn store(&self) -> &RowStore {
        &self.store.rows
    }

    fn info(&self) -> IndexInfo {
        let graph = &self.graph;
        let centre = graph.compact.as_ref().map_or(0, |compact| compact.device_centre.bytes());
        let device_bytes =
            self.store.rows.device_bytes() + graph.landmarks.bytes() + graph.edges.patch_bytes() + centre;
        IndexInfo { kind: IndexKind::Cagra, device_bytes }
    }

    fn search(&self, request: &Request, queries: MatrixView, on_progress: OnProgress) -> Result<Neighbors> {
        if request.settings.walk.persistent {
            check_queries(self.rows(), request, queries)?;
            on_progress(0)?;
            if let Some(found) = self.servers.answer(&self.graph, request, queries)? {
                on_progress(queries.rows())?;
                return Ok(found);
            }
            // The start has been reported already.
            return search_to_host(self, request, queries, &|done| if done == 0 { Ok(()) } else { on_progress(done) });
        }
        search_to_host(self, request, queries, on_progress)
    }

    fn second_try(&self, request: &Request) -> Option<SecondTry> {
        let asked = request.settings;
        let is_free = asked.walk == WalkSettings::default() && asked.start_nodes.is_none() || asked.has_own_effort;
        let walk = is_free.then(|| self.ops().plan_walk(&self.graph, request).ok()).flatten().flatten()?;
        let itopk_size = (FAR_EFFORT * walk.itopk_size.max(self.graph.default_itopk)).min(SearchGraph::WIDEST_ITOPK);
        let mut settings = asked.clone();
        settings.walk = WalkSettings { itopk_size: Some(itopk_size), ..WalkSettings::default() };
        (walk.itopk_size < SearchGraph::WIDEST_ITOPK).then_some(SecondTry { limit: self.far_limit, settings })
    }

    fn least_effort(&self, k: usize, is_enough: &IsEnough) -> Result<Option<Effort>> {
        let most = SearchGraph::WIDEST_ITOPK.min(self.graph.rows.len / self.graph.edges.degree.max(1));
        // Even a walk that starts at the answer must expand a few nodes to have met k.
        let least = k.div_ceil(self.graph.edges.degree.max(1)) + 1;
        let walk = |steps| Effort::Walk { steps, is_on_cpu: self.device().is_cpu() };
        let steps = if k < most { least_enough(least..=most, |steps| is_enough(walk(steps)))? } else { None };
        Ok(Some(steps.map_or(Effort::Scan, walk)))
    }

    fn one_pass(&self, request: &Request) -> Option<(&dyn RadiusSearchable, usize)> {
        let is_scanned = || self.ops().plan_walk(&self.graph, request).is_ok_and(|walk| walk.is_none());
        let is_wide = request.k > MAX_WALKED_K || is_scanned();
        (is_wide && self.graph.rows.len > 0 && self.graph.can_be_packed()).then_some((self, 0))
    }

    fn describe(&self, request: &Request) -> Result<Box<dyn Debug>> {
        Ok(Box::new(self.ops().plan_walk(&self.graph, request)?))
    }

    fn fetch(&self, slots: &[u32]) -> Result<Matrix> {
        self.graph.rows.matrix.fetch(slots)
    }

    fn changed(&self, change: Change) -> Result<Self> {
        self.after(change)
    }

    fn settled(&self) -> Result<Option<Self>> {
        self.with_patch_applied()
    }

    fn reserved(&self, rows: usize) -> Result<Self> {
        at_most("the number of rows in a graph", rows, MAX_GRAPH_ROWS)?;
        let mut next = self.clone();
        next.store.reserve(rows)?;
        next.follow_store();
        Ok(next)
    }

    fn compacted(&self) -> Result<Self> {
        self.without_spare()
    }

    fn write(&self, header: &Header, out: &mut Writer) -> Result<()> {
        self.write_sections(header, out)
    }

    fn export(&self, format: ExportFormat, out: &mut dyn Write) -> Result<()> {
        if format != ExportFormat::Hnswlib {
            return Err(format.refuse("a CAGRA index: export it to hnswlib"));
        }
        let edges = self.numbered_graph()?;
        export_rows(&self.store, self.asked.metric, |rows, ids| {
            let degree = upper_degree(edges.degree());
            let layers = build_upper_layers(self.device(), rows, ids.len(), &self.numbered_landmarks(), degree)?;
            write_hnswlib(rows, &edges, &layers, Some(ids), out)
        })
    }
}
