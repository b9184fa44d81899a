//! The second pass, for *crowded* queries: those with more rows near their threshold than can be ranked one by one.
//!
//! The score tile runs again, for the crowded queries alone. A warp has sixteen of them, and evaluates in f32 every row
//! that reaches the threshold of any, against all sixteen. Each row is then read once for many queries, and queries
//! with the same crowd are put side by side so that little of that work is wasted. Time grows with the number of rows
//! that pass, up to that of a dense f32 product.
//!
//! A kernel that finds a query crowded calls [`Crowd::join`]. [`ReserveGroups`] and [`OrderCrowd`] then order the
//! queries, and [`SecondPass`] hands their costs to a [`Judge`].

mod costs;
mod order;
mod pass;

pub use costs::{ForTeam, Pairs};
pub use order::{Crowd, CrowdSweep, OrderCrowd, ReserveGroups};
pub use pass::{Judge, SECOND_PASS_CELLS, SecondPass};
