//! A user's searches of any kind of index.

use super::changes::AnyIndex;
use super::guarded::Snapshot;
use super::state::IndexState;
use crate::algo::{search_into, search_to_device};
use crate::base::Result;
use crate::data::{DeviceNeighbors, MatrixView, Neighbors};
use crate::device::{Buffer, Stream};
use crate::ops::{Request, SearchSettings};

impl Snapshot<dyn IndexState> {
    /// A request against this version of the index.
    pub fn request<'a>(&self, settings: &'a SearchSettings, queries: usize, k: usize) -> Request<'a> {
        Request { version: self.state.store().version.identity(), ..Request::new(settings, queries, k) }
    }

    /// Warns, once for each, of the settings that this kind of index does not read.
    pub fn warn_of_ignored(&self, settings: &SearchSettings) {
        let kind = self.state.info().kind;
        for setting in settings.ignored_by(kind) {
            self.meta.warn_once(format!("`{setting}` is ignored, since {} has no such setting", kind.name()));
        }
    }

    /// A blocking search. `steps` receives the length of each query's walk, if the index is a graph.
    pub fn search(
        &self,
        queries: MatrixView,
        k: usize,
        settings: &SearchSettings,
        steps: Option<Buffer<u32>>,
    ) -> Result<Neighbors> {
        self.warn_of_ignored(settings);
        let request = Request { steps, ..self.request(settings, queries.rows(), k) };
        self.state.search(&request, queries, &|done| settings.progress.report(done, queries.rows()))
    }

    pub fn search_on_device(
        &self,
        queries: MatrixView,
        k: usize,
        settings: &SearchSettings,
    ) -> Result<DeviceNeighbors> {
        let request = self.request(settings, queries.rows(), k);
        // A search that cannot be queued either ends on the host, or fails there for its true reason.
        if self.state.check(&request, false).is_err() {
            return DeviceNeighbors::upload(self.state.rows().device, &self.search(queries, k, settings, None)?);
        }
        self.warn_of_ignored(settings);
        search_to_device(&self.state, &request, queries, &|done| settings.progress.report(done, queries.rows()))
    }
}

impl dyn AnyIndex + '_ {
    pub fn search_into(
        &self,
        queries: MatrixView,
        k: usize,
        settings: &SearchSettings,
        output: &mut DeviceNeighbors,
        stream: &Stream,
    ) -> Result<()> {
        self.device().check_same("stream", stream.device())?;
        let index = self.current();
        index.warn_of_ignored(settings);
        let request = index.request(settings, queries.rows(), k);
        let outcome = search_into(&index.state, &request, queries, output, &mut stream.work()?);
        self.keep_until_run(&index.state.store().version, stream);
        outcome?;
        output.written_by(stream);
        Ok(())
    }
}
