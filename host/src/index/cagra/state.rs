//! The graph index's part of each verb.

use std::fmt::Debug;
use std::io::Write;

use super::Cagra;
use crate::algo::{OnProgress, Searchable, build_upper_layers, check_queries, search_to_host};
use crate::base::{Error, ExportFormat, IndexKind, Result, SearchAlgo};
use crate::data::{DeviceMatrix, DeviceNeighbors, Matrix, MatrixView, Neighbors};
use crate::device::Work;
use crate::index::{IndexInfo, IndexState};
use crate::io::export::ExportedRows;
use crate::io::hnswlib::{upper_degree, write_hnswlib};
use crate::io::index_file::{Header, Writer};
use crate::ops::{ExactRows, Request, StartNodes};
use crate::store::{Change, RowView};

impl Searchable for Cagra {
    fn rows(&self) -> RowView<'_> {
        self.graph.view()
    }

    fn check(&self, request: &Request, _may_wait: bool) -> Result<()> {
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
        self.ops().walk_graph(&self.graph, request, queries, output, work)
    }
}

impl Cagra {
    fn check_start_nodes(&self, starts: &StartNodes, queries: usize) -> Result<()> {
        let len = self.graph.rows.len();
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
    fn info(&self) -> IndexInfo {
        let storage = self.graph.rows.matrix.element_type();
        IndexInfo { kind: IndexKind::Cagra, storage, device_bytes: self.graph.bytes() }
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
        self.graph.rows.matrix.gather(slots)?.to_host()
    }

    fn apply(&mut self, change: Change) -> Result<()> {
        *self = self.changed(change)?;
        Ok(())
    }

    fn write(&self, header: &Header, out: &mut Writer) -> Result<()> {
        self.write_sections(header, out)
    }

    fn export(&self, format: ExportFormat, rows: ExportedRows, out: &mut dyn Write) -> Result<()> {
        if format != ExportFormat::Hnswlib {
            return Err(format.refuse("a CAGRA index: export it to hnswlib"));
        }
        let device = self.device();
        let ids = self.graph.ids.as_ref().map(|ids| device.read(ids)).transpose()?;
        let edges = self.graph.edges.download(device)?;
        let landmarks = device.read(&self.graph.landmarks.nodes)?;
        let layers =
            build_upper_layers(&self.graph.rows.matrix, rows.metric, &landmarks, upper_degree(edges.degree()))?;
        write_hnswlib(rows, &edges, &layers, ids.as_deref(), out)
    }
}
