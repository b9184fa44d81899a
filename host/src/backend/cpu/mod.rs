//! The back end for the device `cpu`. It implements each operation natively, on a [`Processor`].
//!
//! An exact search goes as on a GPU. Products of bytes rule most rows out, under a proven bound (`packing.rs`,
//! `pass.rs`), and the one f32 evaluation ranks the rest (`metric.rs`, `shortlist.rs`). Only `simd/` has code for
//! particular instructions.
//!
//! Where a comment here says that a task has some memory to itself, the rule of the row store holds too: no other
//! version of an index reads what a change writes.

mod exact;
mod fit;
mod graph;
mod grouping;
mod kmeans;
mod listed;
mod lists;
mod metric;
mod packing;
mod pass;
mod queries;
mod radius;
mod results;
mod rows;
mod segmented;
mod select;
mod sets;
mod shortlist;
mod simd;
mod slots;
mod vectors;

use crate::device::Processor;
use crate::ops::{NarrowingOps, Ops};

impl Ops for Processor {
    fn narrowing(&self) -> Option<&dyn NarrowingOps> {
        None
    }
}
