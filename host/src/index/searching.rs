//! A user's searches of any kind of index.

use std::borrow::Cow;

use super::changes::AnyIndex;
use super::far_queries::{MIN_QUERIES_TO_TUNE, MIN_ROWS, NEGLIGIBLE_SHARE, SecondTry};
use super::guarded::Snapshot;
use super::state::IndexState;
use crate::algo::{check_queries, search_into, search_to_device};
use crate::base::{Metric, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors, MatrixView, Neighbors};
use crate::device::{Buffer, Stream};
use crate::ops::{Request, SearchSettings};
use crate::store::{Filter, QueryFilters, RowView};

impl Snapshot<dyn IndexState> {
    /// A request against this version of the index.
    pub fn request<'a>(&'a self, settings: &'a SearchSettings, queries: usize, k: usize) -> Request<'a> {
        let version = self.state.store().version.identity();
        Request { version, catalog: Some(&self.meta.catalog), ..Request::new(settings, queries, k) }
    }

    /// The user's settings in the form that a request takes: with an effort in place of a recall, and with all labels
    /// among the queries' own filters. Every search starts with this.
    pub fn resolved<'a>(&self, given: &'a SearchSettings, queries: usize, k: usize) -> Result<Cow<'a, SearchSettings>> {
        self.warn_of_ignored(given);
        let filter_has_labels = given.filter.as_ref().is_some_and(Filter::names_labels);
        if given.recall.is_none() && given.labels.is_none() && !filter_has_labels {
            return Ok(Cow::Borrowed(given));
        }
        let mut settings = given.clone();
        if let Some(labels) = settings.labels.take() {
            labels.check_len("labels", queries)?;
            settings.query_filters.iter().try_for_each(|filters| filters.check_len("filters", queries))?;
            settings.query_filters =
                Some(settings.query_filters.map_or(labels.clone(), |filters| labels.and(&filters)));
        } else if filter_has_labels && settings.query_filters.is_none() {
            settings.query_filters = settings.filter.take().map(QueryFilters::for_all);
        }
        self.choose_effort(&mut settings, k, &|| given.progress.report(0, queries))?;
        Ok(Cow::Owned(settings))
    }

    /// Warns, once for each, of the settings that this kind of index does not read.
    fn warn_of_ignored(&self, settings: &SearchSettings) {
        let kind = self.state.info().kind;
        for setting in settings.ignored_by(kind) {
            self.meta.warn_once(format!("`{setting}` is ignored, since {} has no such setting", kind.name()));
        }
    }

    /// A blocking search, with settings that were resolved. `steps` receives the length of each query's walk, if the
    /// index is a graph.
    pub fn search(
        &self,
        queries: MatrixView,
        k: usize,
        settings: &SearchSettings,
        steps: Option<Buffer<u32>>,
    ) -> Result<Neighbors> {
        let request = Request { steps, ..self.request(settings, queries.rows(), k) };
        let second_try = self.second_try(&request);
        let RowView { device, metric, .. } = self.state.rows();
        // Under `ip`, the device also measures the queries to tell the far ones, so they are copied once for both.
        let is_read_twice = second_try.is_some() && metric == Metric::InnerProduct && !settings.walk.persistent;
        let is_small = queries.rows() * queries.row_bytes() <= request.scratch_limit(device) / 4;
        let copy = (is_read_twice && is_small).then(|| queries.on_device("queries", device)).transpose()?;
        let queries = copy.as_ref().map_or(queries, DeviceMatrix::view);
        let mut found = self.state.search(&request, queries, &|done| settings.progress.report(done, queries.rows()))?;
        let nearest = || Ok(found.distances().iter().step_by(k).copied().collect());
        if let Some((far, again)) = self.search_far_queries(&request, second_try, queries, nearest)? {
            for (from, query) in far.into_iter().enumerate() {
                found.copy_row(query as usize, &again, from);
            }
        }
        found.key_table = self.meta.catalog.key_table();
        Ok(found)
    }

    /// What is done about this request's far queries, if anything is.
    fn second_try(&self, request: &Request) -> Option<SecondTry> {
        let rows = self.state.rows();
        // Under a filter, any query may be far from the rows that pass. Tuning has taken far queries into account.
        let is_plain = !request.settings.is_filtered() && !request.settings.is_tuned;
        let is_wanted =
            is_plain && request.steps.is_none() && request.k.min(request.queries) > 0 && rows.len >= MIN_ROWS;
        is_wanted.then(|| self.state.second_try(request)).flatten().filter(|second_try| second_try.limit.exists())
    }

    /// The numbers of any queries that are far from all rows, and their results with more effort. `nearest` gives each
    /// query's first distance.
    fn search_far_queries(
        &self,
        request: &Request,
        second_try: Option<SecondTry>,
        queries: MatrixView,
        nearest: impl FnOnce() -> Result<Vec<f32>>,
    ) -> Result<Option<(Vec<u32>, Neighbors)>> {
        let Some(SecondTry { limit, settings }) = second_try else { return Ok(None) };
        let rows = self.state.rows();
        let has_recall = request.settings.has_own_effort;
        let limit = if has_recall { limit.with_margin() } else { limit };
        let far = limit.exceeded_by(rows.device, queries, &nearest()?, rows.metric)?;
        // Single queries that were batched count as one, so that no answer depends on its company.
        let negligible = if has_recall { request.planned_for(queries.rows()) / NEGLIGIBLE_SHARE } else { 0 };
        if far.len() <= negligible {
            return Ok(None);
        }
        if has_recall && far.len() >= MIN_QUERIES_TO_TUNE {
            let advice = "many queries lie far from all rows, and are searched twice: `tune` the index to such queries";
            self.meta.warn_once(advice.into());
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
        let settings = &*self.resolved(settings, queries.rows(), k)?;
        let request = self.request(settings, queries.rows(), k);
        // A search that cannot be queued either ends on the host, or fails there for its true reason.
        if self.state.check(&request, false).is_err() {
            return DeviceNeighbors::upload(self.state.rows().device, &self.search(queries, k, settings, None)?);
        }
        let device = self.state.rows().device;
        let mut found =
            search_to_device(&self.state, &request, queries, &|done| settings.progress.report(done, queries.rows()))?;
        if let Some((far, again)) =
            self.search_far_queries(&request, self.second_try(&request), queries, || found.distances_at(0))?
        {
            let again = DeviceNeighbors::upload(device, &again)?;
            // SAFETY: these are the numbers of queries, each of which has a row of results.
            device.blocking(|work| unsafe { again.scatter(&work.upload_new(&far)?, &found, work) })?;
        }
        found.key_table = self.meta.catalog.key_table();
        Ok(found)
    }
}

impl dyn AnyIndex + '_ {
    /// A blocking search. A single query on the host may be searched together with those of other threads.
    pub fn search(&self, queries: MatrixView, k: usize, settings: &SearchSettings) -> Result<Neighbors> {
        let index = self.current();
        let settings = &*index.resolved(settings, queries.rows(), k)?;
        // A persistent kernel serves single queries in its own way.
        let may_join = !settings.walk.persistent && settings.start_nodes.is_none();
        if !(may_join && queries.rows() == 1 && queries.is_on_host()) {
            return index.search(queries, k, settings, None);
        }
        check_queries(index.state.rows(), &index.request(settings, 1, k), queries)?;
        // A batch takes a new snapshot, which has every change that ended before any of its callers began.
        drop(index);
        settings.progress.report(0, 1)?;
        let search = |queries: MatrixView, settings: &_| self.current().search(queries, k, settings, None);
        let found = self.batcher().search(queries, k, settings, &search)?;
        settings.progress.report(1, 1).map(|()| found)
    }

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
        let settings = &*index.resolved(settings, queries.rows(), k)?;
        let request = index.request(settings, queries.rows(), k);
        let outcome = search_into(&index.state, &request, queries, output, &mut stream.work()?);
        self.keep_until_run(&index.state.store().version, stream);
        outcome?;
        output.written_by(stream);
        output.key_table = index.meta.catalog.key_table();
        Ok(())
    }
}
