//! A filter for each query of a batch.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use super::filter::Filter;
use crate::base::{Error, Result};
use crate::data::Keys;

/// Each distinct filter or label is held once, so the queries that share one can be found wherever they are in the batch.
#[derive(Clone, Debug)]
pub struct QueryFilters {
    distinct: Arc<[Filter]>,
    /// Which of those each query has. If this is absent, any number of queries all have the first.
    of_query: Option<Arc<[u32]>>,
}

impl QueryFilters {
    pub fn for_all(filter: Filter) -> Self {
        Self { distinct: [filter].into(), of_query: None }
    }

    pub fn of_filters<'a>(filters: impl IntoIterator<Item = &'a Filter>) -> Self {
        Self::grouped(filters, |filter| filter.identity(), Filter::clone)
    }

    pub fn of_labels(labels: &Keys) -> Self {
        Self::grouped(labels.all_encoded(), |name| *name, Filter::of_label)
    }

    fn grouped<T, I: Eq + Hash>(
        queries: impl IntoIterator<Item = T>,
        identity: impl Fn(&T) -> I,
        filter: impl Fn(T) -> Filter,
    ) -> Self {
        let mut numbers = HashMap::new();
        let mut distinct = Vec::new();
        let number_of = |query| {
            *numbers.entry(identity(&query)).or_insert_with(|| {
                distinct.push(filter(query));
                distinct.len() as u32 - 1
            })
        };
        let of_query = Some(queries.into_iter().map(number_of).collect());
        Self { distinct: distinct.into(), of_query }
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

    /// For each query, what both of its filters pass. The two are for the same number of queries.
    pub fn and(&self, other: &Self) -> Self {
        let Some(len) = self.len().or(other.len()) else { return Self::for_all(self.get(0) & other.get(0)) };
        let both = |query: &usize| [self, other].map(|filters| filters.number_of(*query));
        Self::grouped(0..len, both, |query| self.get(query) & other.get(query))
    }

    /// How many of the first of these queries share a filter.
    pub fn run_len(&self, queries: Range<usize>) -> usize {
        let first = queries.start;
        queries.take_while(|query| self.number_of(*query) == self.number_of(first)).count()
    }

    /// Puts queries that share a filter next to each other, and otherwise in ascending order.
    pub fn sort(&self, queries: &mut [u32]) {
        let word_of = |query: &u32| u64::from(self.number_of(*query as usize)) << 32 | u64::from(*query);
        let mut words = Vec::from_iter(queries.iter().map(word_of));
        words.sort_unstable();
        queries.iter_mut().zip(words).for_each(|(query, word)| *query = word as u32);
    }

    /// Each filter with its queries, of some that were sorted.
    pub fn groups<'a>(&'a self, sorted: &'a [u32]) -> impl Iterator<Item = (&'a Filter, &'a [u32])> {
        let groups = sorted.chunk_by(|a, b| self.number_of(*a as usize) == self.number_of(*b as usize));
        groups.map(|queries| (self.get(queries[0] as usize), queries))
    }
}
