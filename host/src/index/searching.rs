//! A user's searches of any kind of index.

use super::changes::AnyIndex;
use super::far_queries::{MIN_ROWS, SecondTry};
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
        let mut found = self.state.search(&request, queries, &|done| settings.progress.report(done, queries.rows()))?;
        let nearest = || Ok(found.distances().iter().step_by(k).copied().collect());
        if let Some((far, again)) = self.search_far_queries(&request, queries, nearest)? {
            for (from, query) in far.into_iter().enumerate() {
                found.copy_row(query as usize, &again, from);
            }
        }
        Ok(found)
    }

    /// The numbers of any queries that are far from all rows, and their results with more effort. `nearest` gives each
    /// query's first distance.
    fn search_far_queries(
        &self,
        request: &Request,
        queries: MatrixView,
        nearest: impl FnOnce() -> Result<Vec<f32>>,
    ) -> Result<Option<(Vec<u32>, Neighbors)>> {
        let rows = self.state.rows();
        // Under a filter, any query may be far from the rows that pass.
        let is_plain = request.settings.filter.is_none() && request.settings.query_filters.is_none();
        let is_wanted =
            is_plain && request.steps.is_none() && request.k.min(request.queries) > 0 && rows.len >= MIN_ROWS;
        let second_try = is_wanted.then(|| self.state.second_try(request)).flatten();
        let Some(SecondTry { limit, settings }) = second_try.filter(|second_try| second_try.limit.exists()) else {
            return Ok(None);
        };
        let far = limit.exceeded_by(rows.device, queries, &nearest()?, rows.metric)?;
        if far.is_empty() {
            return Ok(None);
        }
        let wider = self.request(&settings, far.len(), request.k);
        let on_progress = |_| settings.progress.report(queries.rows(), queries.rows());
        let again = self.state.search(&wider, queries.gather(&far)?.view(), &on_progress)?;
        Ok(Some((far, again)))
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
        let device = self.state.rows().device;
        let found =
            search_to_device(&self.state, &request, queries, &|done| settings.progress.report(done, queries.rows()))?;
        if let Some((far, again)) = self.search_far_queries(&request, queries, || found.distances_at(0))? {
            let again = DeviceNeighbors::upload(device, &again)?;
            // SAFETY: these are the numbers of queries, each of which has a row of results.
            device.blocking(|work| unsafe { again.scatter(&work.upload_new(&far)?, &found, work) })?;
        }
        Ok(found)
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
