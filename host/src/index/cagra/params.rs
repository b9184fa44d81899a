//! The settings of a graph's build.

use std::ops::ControlFlow;

use crate::base::{
    BuildAlgo, Compression, ElementType, Error, KeptRows, MAX_GRAPH_DEGREE, Metric, Progress, Reporter, Result, at_most,
};

const DEFAULT_DEGREE: usize = 64;
/// A few edges must be chosen from more rows than twice their number, or none of them would be long.
const MIN_DEFAULT_INTERMEDIATE: usize = 32;

/// The settings of a [`crate::CagraIndex`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CagraParams {
    /// How nearness is measured.
    pub metric: Metric,
    /// The number of edges from each row.
    pub graph_degree: Option<usize>,
    /// The number of nearest rows that they are chosen from.
    pub intermediate_graph_degree: Option<usize>,
    /// How those nearest rows are found.
    pub build_algo: Option<BuildAlgo>,
    /// What a search walks on.
    pub compression: Option<Compression>,
    /// The type in which rows are kept.
    pub storage: Option<ElementType>,
    /// Where the rows themselves are kept.
    pub keep_rows: Option<KeptRows>,
    pub(super) seed: u64,
    pub(super) progress: Reporter,
}

impl CagraParams {
    /// Everything else automatic.
    pub fn new(metric: Metric) -> Self {
        Self {
            metric,
            graph_degree: None,
            intermediate_graph_degree: None,
            build_algo: None,
            compression: None,
            storage: None,
            keep_rows: None,
            seed: 0,
            progress: Reporter::default(),
        }
    }

    /// The number of edges from each row; 64 by default. It is lowered if there are too few rows.
    pub fn graph_degree(mut self, edges: usize) -> Self {
        self.graph_degree = Some(edges);
        self
    }

    /// The number of nearest rows that the edges are chosen from: at least `graph_degree`. By default it is twice as
    /// many and at least 32, or as many if the device has no room for more.
    pub fn intermediate_graph_degree(mut self, rows: usize) -> Self {
        self.intermediate_graph_degree = Some(rows);
        self
    }

    /// How the nearest rows are found; by default, whichever of `Exact` and `Clusters` suits the size.
    pub fn build_algo(mut self, algo: BuildAlgo) -> Self {
        self.build_algo = Some(algo);
        self
    }

    /// What a search walks on; by default, the smallest copy that keeps recall on a sample of the rows.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = Some(compression);
        self
    }

    /// Keeps rows in this type, each value rounded to the nearest. Unless set, it is the input's.
    pub fn storage(mut self, storage: ElementType) -> Self {
        self.storage = Some(storage);
        self
    }

    /// As [`crate::FlatParams::keep_rows`]. A walk reads the rows themselves unless the index has a `compression`.
    pub fn keep_rows(mut self, place: KeptRows) -> Self {
        self.keep_rows = Some(place);
        self
    }

    /// The seed of every random choice; 0 by default.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Calls `callback` as building goes on.
    pub fn progress(mut self, callback: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        self.progress = Reporter::new(callback);
        self
    }

    /// The final and the intermediate degree, lowered to fit the rows.
    pub(super) fn degrees(&self, rows: usize) -> Result<[usize; 2]> {
        let degree = self.graph_degree.unwrap_or(DEFAULT_DEGREE);
        if degree == 0 {
            return Err(Error::invalid("graph_degree", "must be at least 1"));
        }
        let intermediate =
            self.intermediate_graph_degree.unwrap_or(degree.saturating_mul(2).max(MIN_DEFAULT_INTERMEDIATE));
        if intermediate < degree {
            let problem = format!("is {intermediate}, and must be at least graph_degree, {degree}");
            return Err(Error::invalid("intermediate_graph_degree", problem));
        }
        // The limits apply to what was asked for, since the degrees rise to that as rows are added.
        at_most("graph_degree", degree, MAX_GRAPH_DEGREE)?;
        at_most("intermediate_graph_degree", intermediate, 2 * MAX_GRAPH_DEGREE)?;
        Ok([degree, intermediate].map(|degree| degree.min(rows.saturating_sub(1))))
    }
}
