//! Finding every row within a radius of each query, in one pass.
//!
//! [`SetRadii`] turns each query's radius into a threshold, and [`crate::exact::Collect`] lists the rows that reach it.
//! [`Verify`] evaluates those in f32, and hands the pairs that are within the radius to a [`Sink`]. A query whose list
//! overflows is searched again with more room.
//!
//! A *self-join* takes the rows themselves as queries, each against the rows before it, and so scores each pair once.

mod radii;
mod sinks;
mod verify;

pub use radii::{Radii, SetRadii};
pub use sinks::{Grouping, KeepNearest, Listing, MaskGroup, Nearest};
pub(crate) use verify::by_teams;
pub use verify::{PART_CANDIDATES, Sink, Verify};
