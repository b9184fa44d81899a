//! Finding every row within a radius in one pass, and what is done with the pairs that it finds.

use super::{ExactRows, InvertedFile, Probing, Request};
use crate::base::{Metric, NO_SLOT, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors, cost_of, rank_of};
use crate::device::{Buffer, Device, Work};

/// With more dimensions, a few queries would not fit beside each other in a block's shared memory on every card.
pub const MAX_RADIUS_CODE_DIM: usize = 8192;

/// The most that a row may cost.
#[derive(Clone, Copy)]
pub enum MaxCosts<'a> {
    Common(f32),
    /// A limit for each query's number.
    ByNumber(&'a Buffer<f32>),
}

/// What becomes of the pairs of a query and a row that are within the radius. The last two are for a self-join.
#[derive(Clone, Copy)]
pub enum PairSink<'a> {
    /// They are returned if there are at most this many, and else only counted.
    List {
        room: usize,
    },
    Group(&'a RowGroups),
    /// Each is offered to both its rows. The rows' limits must be in ascending order.
    Nearest(&'a NearestLists),
}

/// What a self-join adds to a search. Its queries are rows, and each meets only the rows before it.
#[derive(Clone, Copy)]
pub struct OwnRows {
    /// The number of the first row that is searched. The rows are packed in their own order.
    pub first_row: usize,
    /// With [`PairSink::Group`], the group of this row is passed over.
    pub skipped_group: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct RadiusJob<'a> {
    /// The number of each query, in ascending order. In a self-join, that is the number of its row.
    pub numbers: &'a [u32],
    pub max_costs: MaxCosts<'a>,
    /// How many candidates each query has room for.
    pub capacity: usize,
    pub own_rows: Option<OwnRows>,
    pub sink: PairSink<'a>,
}

/// A query's number, the rank of a cost, and the low and the high half of a row's id.
#[derive(Clone, Copy)]
pub struct FoundPair(pub [u32; 4]);

impl FoundPair {
    pub fn new(query: u32, cost: f32, id: u64) -> Self {
        Self([query, rank_of(cost), 0, 0]).with_id(id)
    }

    pub fn query(self) -> u32 {
        self.0[0]
    }

    /// An integer that sorts as the cost does.
    pub fn rank(self) -> u32 {
        self.0[1]
    }

    pub fn id(self) -> u64 {
        u64::from(self.0[3]) << 32 | u64::from(self.0[2])
    }

    pub fn with_id(self, id: u64) -> Self {
        Self([self.query(), self.rank(), id as u32, (id >> 32) as u32])
    }

    pub fn distance(self, metric: Metric) -> f32 {
        let cost = cost_of(self.rank());
        if metric.largest_first() { 0.0 - cost } else { cost }
    }
}

/// The outcome of one pass.
#[derive(Default)]
pub struct RadiusBatch {
    /// How many of the first queries it took.
    pub taken: usize,
    /// The positions of those whose candidates overflowed. They must be searched again with more room.
    pub crowded: Vec<u32>,
    /// With [`PairSink::List`], each query's number of pairs, and the pairs if there was room. A crowded query has none.
    pub counts: Vec<u32>,
    pub pairs: Vec<FoundPair>,
}

/// Rows that are joined into groups.
pub struct RowGroups {
    /// Each row's parent in a union-find, or [`NO_SLOT`] for the lowest row of a group.
    pub parents: Buffer<u32>,
    /// For each row, 1 if an earlier row is within the radius, and else 0.
    pub has_earlier: Buffer<u32>,
}

impl RowGroups {
    /// Each row on its own.
    pub fn new(device: &Device, rows: usize) -> Result<Self> {
        let groups = Self { parents: device.allocate(rows)?, has_earlier: device.allocate(rows)? };
        device.blocking(|work| {
            work.fill(&groups.parents, NO_SLOT)?;
            work.fill(&groups.has_earlier, 0)
        })?;
        Ok(groups)
    }
}

/// For each row, the others that are within its radius.
pub struct NearestLists {
    pub entries: Buffer<[u32; 2]>,
    pub capacity: usize,
    /// How many rows each was offered, which may be more than it has room for.
    pub counts: Buffer<u32>,
}

impl NearestLists {
    pub fn new(device: &Device, rows: usize, capacity: usize) -> Result<Self> {
        let lists = Self { entries: device.allocate(rows * capacity)?, capacity, counts: device.allocate(rows)? };
        device.blocking(|work| work.fill(&lists.counts, 0))?;
        Ok(lists)
    }
}

pub trait RadiusOps {
    /// Carries out a job for as many of the first queries as the scratch allows. The rows are not in a file, and have
    /// tiles or a selection. It waits.
    fn rows_within(
        &self,
        rows: ExactRows,
        request: &Request,
        queries: &DeviceMatrix,
        job: RadiusJob,
        work: &mut Work,
    ) -> Result<RadiusBatch>;

    /// The same for the probed lists, with no re-ranking and no self-join. Codes have at most
    /// [`MAX_RADIUS_CODE_DIM`] dimensions. If the ids are on the host, the pairs have positions in their place.
    fn lists_within(
        &self,
        lists: (&InvertedFile, Probing),
        request: &Request,
        queries: &DeviceMatrix,
        job: RadiusJob,
        work: &mut Work,
    ) -> Result<RadiusBatch>;

    /// The lowest row in the set of each of some rows, or of all of them. It waits.
    fn find_sets(&self, parents: &Buffer<u32>, rows: Option<&[u32]>, work: &mut Work) -> Result<Vec<u32>>;

    /// Writes the best of row `r`'s list to row `places[r]` of `output`, with the ids in `ids`.
    ///
    /// # Safety
    /// There is an id and a place for each list, and each place is a row of `output`.
    unsafe fn keep_nearest(
        &self,
        lists: &NearestLists,
        ids_and_places: (&Buffer<u64>, &Buffer<u32>),
        metric: Metric,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<()>;
}
