//! The graph index's part of each verb.

use std::fmt::Debug;
use std::io::Write;

use super::Cagra;
use crate::algo::{OnProgress, Searchable, build_upper_layers, check_queries, search_to_host};
use crate::base::{Error, ExportFormat, IndexKind, MAX_GRAPH_ROWS, Result, SearchAlgo, at_most};
use crate::data::{DeviceMatrix, DeviceNeighbors, Matrix, MatrixView, Neighbors};
use crate::device::Work;
use crate::index::dense::export_rows;
use crate::index::{Change, IndexInfo, IndexState};
use crate::io::hnswlib::{upper_degree, write_hnswlib};
use crate::io::index_file::{Header, Writer};
use crate::ops::{ExactRows, Request, SearchSettings, StartNodes};
use crate::store::{RowStore, RowView};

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

    fn queue_batch(
        &self,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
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

    fn exact_rows<'a>(&'a self, request: &'a Request) -> Option<ExactRows<'a>> {
        Some(ExactRows::of_graph(&self.graph, request))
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
