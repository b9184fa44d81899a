//! The operations that a back end implements, and the plain descriptions of work that they take.
//!
//! Everything above this layer gets its arithmetic done through [`Ops`], and so never sees a kernel or a grid. A method
//! that takes a `Work` only queues its work, unless it says that it waits. The others return once their work is done,
//! as all of them do on the CPU.

mod clusters;
mod encoding;
mod exact;
mod graph;
mod listed;
mod lists;
mod narrowing;
mod radius;
mod request;
mod rows;
mod segments;

pub use self::clusters::{ClusterOps, Labelling, NearestSeeds, Round};
pub use self::encoding::{Encoding, PqShape, ProductQuantizer, RabitqQuantizer, RabitqShape, Rotation};
pub use self::exact::{ExactOps, ExactRows, Refinement, Selectable};
pub use self::graph::{CopyGroups, GraphOps, ListTarget, QueryServers, WalkSummary};
pub use self::listed::{ListedGroup, ListedOps, ListedRows, ListedSearch};
pub use self::lists::{InvertedFile, ListOps, Probing, SourceRows};
pub use self::narrowing::{ContenderCounts, Int8Use, NarrowingOps};
pub use self::radius::{
    FoundPair, MAX_RADIUS_CODE_DIM, MaxCosts, NearestLists, OwnRows, PairSink, RadiusBatch, RadiusJob, RadiusOps,
    RowGroups,
};
pub use self::request::{Request, SearchSettings, StartNodes};
pub use self::rows::RowOps;
pub use self::segments::{ResultRows, SegmentOps, SegmentResults, SegmentSampling, SegmentSearch};

/// All that a back end does. It is split by subject, so that each part can be read alone.
pub trait Ops: RowOps + ExactOps + ListedOps + RadiusOps + ClusterOps + ListOps + GraphOps + SegmentOps + Sync {
    /// This is absent if the back end has only one packed format.
    fn narrowing(&self) -> Option<&dyn NarrowingOps>;
}
