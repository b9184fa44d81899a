//! Turning filters into the rows of one version of an index that they pass.

use std::sync::Arc;

use crate::backend::ops_of;
use crate::base::Result;
use crate::data::IdSet;
use crate::device::Buffer;
use crate::ops::Request;
use crate::store::{Filter, RowView, Rule, Selection};

/// The request for its first queries, as many as share one filter, with the rows that this filter passes.
pub fn resolve_filters<'a>(rows: RowView, request: &Request<'a>) -> Result<Request<'a>> {
    let Some(filters) = request.settings.query_filters.as_ref().filter(|_| request.queries > 0) else {
        return Ok(Request { selection: selection_for(rows, request, None)?, ..request.clone() });
    };
    let first = request.first_query;
    let sharing = filters.run_len(first..first + request.queries);
    let selection = selection_for(rows, request, Some(filters.get(first)))?;
    Ok(Request { selection, planned_queries: request.planned_for(sharing), ..request.part(0..sharing) })
}

/// The rows that pass a query's own filter and that of its batch, unless neither rules anything out.
pub fn selection_for(rows: RowView, request: &Request, own: Option<&Filter>) -> Result<Option<Arc<Selection>>> {
    let mut filters = [own, request.settings.filter.as_ref()].into_iter().flatten().filter(|filter| !filter.is_all());
    filters.next().map(|first| passed_rows(rows, request, first, filters.next())).transpose()
}

/// A resolved request with a selection, even if that is of every row. A scan then gets a packed copy of the rows, and runs
/// on tensor cores. `pass_all` is the index's own filter of all rows, with which that copy is cached.
pub fn with_packed_copy<'a>(rows: RowView, request: &Request<'a>, pass_all: &Filter) -> Result<Request<'a>> {
    let all = || passed_rows(rows, request, pass_all, None);
    Ok(Request { selection: Some(request.selection.clone().map_or_else(all, Ok)?), ..request.clone() })
}

/// The rows that pass `filter`, and `batch_filter` too if there is one. They are cached with the filter.
fn passed_rows(
    rows: RowView,
    request: &Request,
    filter: &Filter,
    batch_filter: Option<&Filter>,
) -> Result<Arc<Selection>> {
    let selector = Selector { rows, request };
    let filter = selector.without_label(filter);
    let batch_filter = batch_filter.map(|filter| selector.without_label(filter));
    let entry = filter.cache_entry(request.version.clone(), batch_filter.as_ref());
    rows.device.cache().get_or_make(&entry, || {
        let within = batch_filter.map(|other| passed_rows(rows, request, &other, None)).transpose()?;
        selector.select(&filter, false, within.as_ref().map(|selection| &selection.mask))
    })
}

struct Selector<'a> {
    rows: RowView<'a>,
    request: &'a Request<'a>,
}

impl Selector<'_> {
    /// The index's own filter of ids in place of one that is just a label, and any other as it is.
    fn without_label(&self, filter: &Filter) -> Filter {
        match filter.rule() {
            Rule::Label(name) => self.request.catalog.expect("only an index is given labels").filter_of_label(name),
            _ => filter.clone(),
        }
    }

    /// The rows that pass a filter, or those that do not. If `within` is given, only its slots are considered.
    fn select(&self, filter: &Filter, is_negated: bool, within: Option<&Buffer<u32>>) -> Result<Selection> {
        match (filter.rule(), is_negated) {
            (Rule::Ids(ids, _), _) => ops_of(self.rows.device).select_slots(self.rows, ids, is_negated, within),
            (Rule::Label(_), _) => self.select(&self.without_label(filter), is_negated, within),
            (Rule::Not(inner), _) => self.select(inner, !is_negated, within),
            (Rule::All(parts), false) | (Rule::Any(parts), true) => self.passing_all(parts, is_negated, within),
            // A row passes some part unless it fails them all.
            (Rule::Any(parts), false) | (Rule::All(parts), true) => {
                self.all_but(&self.passing_all(parts, !is_negated, within)?, within)
            }
            (Rule::TooLarge, _) => Err(Filter::too_large()),
        }
    }

    fn passing_all(&self, parts: &[Filter], is_negated: bool, within: Option<&Buffer<u32>>) -> Result<Selection> {
        let Some((first, others)) = parts.split_first() else { return self.all(within) };
        let narrow = |left: Selection, part| self.select(part, is_negated, Some(&left.mask));
        others.iter().try_fold(self.select(first, is_negated, within)?, narrow)
    }

    fn all(&self, within: Option<&Buffer<u32>>) -> Result<Selection> {
        ops_of(self.rows.device).select_slots(self.rows, &IdSet::default(), true, within)
    }

    fn all_but(&self, left_out: &Selection, within: Option<&Buffer<u32>>) -> Result<Selection> {
        let device = self.rows.device;
        let mut mask = device.read(&self.all(within)?.mask)?;
        mask.iter_mut().zip(device.read(&left_out.mask)?).for_each(|(word, out)| *word &= !out);
        self.all(Some(&device.upload(&mask)?))
    }
}
