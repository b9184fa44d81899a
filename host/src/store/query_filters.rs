//! A filter for each query of a batch.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use super::filter::Filter;
use crate::base::{Error, Result};
use crate::data::Label;

/// Each distinct filter or label is held once, so the queries that share one can be found wherever they are in the batch.
#[derive(Clone, Debug)]
pub struct QueryFilters {
    distinct: Arc<[Filter]>,
    /// Which of those each query has. If this is absent, any number of queries all have the first.
    of_query: Option<Arc<[u32]>>,
}

/// A filter that equals any other of the same identity.
struct ByIdentity<'a>(&'a Filter);

impl PartialEq for ByIdentity<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0.identity() == other.0.identity()
    }
}

impl Eq for ByIdentity<'_> {}

impl Hash for ByIdentity<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.identity().hash(state)
    }
}

impl QueryFilters {
    pub fn for_all(filter: Filter) -> Self {
        Self { distinct: [filter].into(), of_query: None }
    }

    pub fn of_filters<'a>(filters: impl IntoIterator<Item = &'a Filter>) -> Self {
        Self::grouped(filters.into_iter().map(ByIdentity), |filter| filter.0.clone())
    }

    pub fn of_labels<'a>(labels: impl IntoIterator<Item = Label<'a>>) -> Self {
        let mut name = Vec::new();
        Self::grouped(labels.into_iter(), |label| {
            name.clear();
            label.encode(&mut name);
            Filter::of_label(&name)
        })
    }

    /// Queries that are equal share the filter that is made for the first of them.
    fn grouped<T: Eq + Hash>(queries: impl Iterator<Item = T>, mut filter: impl FnMut(&T) -> Filter) -> Self {
        /// A table of this many is quick to make, and spares a batch of many tenants its growing.
        const FIRST_ROOM: usize = 1024;
        let (len, _) = queries.size_hint();
        let mut numbers = HashMap::with_capacity(len.min(FIRST_ROOM));
        let mut distinct = Vec::with_capacity(len.min(FIRST_ROOM));
        let mut of_query = Vec::with_capacity(len);
        for query in queries {
            // Most queries have a filter that has come before, and `get` finds that in half the time that `entry` takes.
            if let Some(number) = numbers.get(&query) {
                of_query.push(*number);
                continue;
            }
            let number = distinct.len() as u32;
            distinct.push(filter(&query));
            numbers.insert(query, number);
            of_query.push(number);
        }
        Self { distinct: distinct.into(), of_query: Some(of_query.into()) }
    }

    /// The number of queries, unless one filter is for all.
    fn len(&self) -> Option<usize> {
        self.of_query.as_ref().map(|numbers| numbers.len())
    }

    /// Refuses filters that are not one for each of this many queries.
    pub fn check_len(&self, argument: &'static str, queries: usize) -> Result<()> {
        let wrong = self.len().filter(|len| *len != queries);
        wrong.map_or(Ok(()), |len| Err(Error::invalid(argument, format!("there are {len} for {queries} queries"))))
    }

    fn number_of(&self, query: usize) -> u32 {
        self.of_query.as_ref().map_or(0, |numbers| numbers[query])
    }

    pub fn get(&self, query: usize) -> &Filter {
        &self.distinct[self.number_of(query) as usize]
    }

    pub fn names_labels(&self) -> bool {
        self.distinct.iter().any(Filter::names_labels)
    }

    /// The filters for a batch that holds only the queries with these numbers.
    pub fn for_queries(&self, queries: &[u32]) -> Self {
        let of_query = self.of_query.as_ref().map(|all| queries.iter().map(|query| all[*query as usize]).collect());
        Self { distinct: self.distinct.clone(), of_query }
    }

    /// The same for consecutive queries.
    pub fn slice(&self, queries: Range<usize>) -> Self {
        Self { distinct: self.distinct.clone(), of_query: self.of_query.as_ref().map(|all| all[queries].into()) }
    }

    /// For each query, what both of its filters pass. The two are for the same number of queries.
    pub fn and(&self, other: &Self) -> Self {
        let Some(len) = self.len().or(other.len()) else { return Self::for_all(self.get(0) & other.get(0)) };
        let pairs = (0..len).map(|query| [self, other].map(|filters| filters.number_of(query) as usize));
        Self::grouped(pairs, |[own, others]| &self.distinct[*own] & &other.distinct[*others])
    }

    /// How many of the first of these queries share a filter.
    pub fn run_len(&self, queries: Range<usize>) -> usize {
        let first = queries.start;
        queries.take_while(|query| self.number_of(*query) == self.number_of(first)).count()
    }

    /// Sorts some queries by their filters, and otherwise keeps their order. It is a counting sort.
    pub fn groups(&self, queries: impl Iterator<Item = u32> + Clone) -> QueryGroups<'_> {
        let mut ends = vec![0; self.distinct.len()];
        queries.clone().for_each(|query| ends[self.number_of(query as usize) as usize] += 1);
        let mut len = 0;
        for count in &mut ends {
            len += std::mem::replace(count, len);
        }
        let mut sorted = vec![0; len];
        for query in queries {
            let end = &mut ends[self.number_of(query as usize) as usize];
            sorted[*end] = query;
            *end += 1;
        }
        QueryGroups { filters: &self.distinct, sorted, ends }
    }
}

pub struct QueryGroups<'a> {
    filters: &'a [Filter],
    /// The queries, with those of one filter next to each other.
    pub sorted: Vec<u32>,
    /// Where each filter's queries end.
    ends: Vec<usize>,
}

impl QueryGroups<'_> {
    /// Each filter that has any queries, with those.
    pub fn iter(&self) -> impl Iterator<Item = (&Filter, &[u32])> {
        let starts = [&0].into_iter().chain(&self.ends);
        let queries = starts.zip(&self.ends).map(|(start, end)| &self.sorted[*start..*end]);
        self.filters.iter().zip(queries).filter(|(_, queries)| !queries.is_empty())
    }
}
