//! Reaching a graph's edges, through its patch if it has one.

use crate::base::NO_SLOT;
use crate::device::{Memory, Processor};
use crate::store::DeviceGraph;

#[derive(Clone, Copy)]
pub struct Edges<'a> {
    targets: Memory<'a, u32>,
    /// Each node's row of the patch, and the patch's edges.
    patch: Option<[Memory<'a, u32>; 2]>,
    pub degree: usize,
}

impl<'a> Edges<'a> {
    pub fn new(processor: &Processor, graph: &'a DeviceGraph) -> Self {
        let patch =
            graph.patch.as_ref().map(|patch| [&patch.rows, &patch.targets].map(|words| processor.memory(words)));
        Self { targets: processor.memory(&graph.targets), patch, degree: graph.degree }
    }

    /// The memory that holds a node's edges, and their row there.
    #[inline(always)]
    fn locate(&self, node: u32) -> (Memory<'a, u32>, usize) {
        match self.patch.map(|[rows, targets]| (rows.get(node as usize), targets)) {
            None | Some((NO_SLOT, _)) => (self.targets, node as usize),
            Some((row, targets)) => (targets, row as usize),
        }
    }

    /// An edge that is `NO_SLOT` leads nowhere.
    #[inline(always)]
    pub fn of(&self, node: u32) -> &'a [u32] {
        let (memory, row) = self.locate(node);
        memory.row(row, self.degree)
    }

    /// # Safety
    /// Nothing else uses this node's edges while the result is in use.
    #[inline(always)]
    pub unsafe fn of_mut(&self, node: u32) -> &'a mut [u32] {
        let (memory, row) = self.locate(node);
        // SAFETY: passed on to the caller.
        unsafe { memory.row_mut(row, self.degree) }
    }
}

/// Spreads nodes over `0..len`.
#[inline(always)]
pub fn spread(node: u32, len: usize) -> usize {
    ((u64::from(node.wrapping_mul(0x9e37_79b1)) * len as u64) >> 32) as usize
}
