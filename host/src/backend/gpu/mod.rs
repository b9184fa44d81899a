//! The back end for GPUs and the emulator. It plans each operation, and launches its kernels.

#[cfg(test)]
mod conformance;
mod exact;
mod fetched;
mod fit;
pub mod graph;
pub mod kmeans;
mod listed;
pub mod lists;
mod narrowing;
mod pack;
pub mod plan;
mod prefix;
mod radius;
mod ranking;
mod rows;
mod second_pass;
pub mod segmented;
mod select;
mod slots;
mod sort;
mod sweep;
mod views;

pub use self::exact::{plan_exact, prepare_exact};
pub use self::fetched::{FetchedRanking, read_candidates};
pub use self::fit::{estimate_normalization, queue_normalization};
pub use self::pack::{pack_lists, pack_tiles, packing_all, packing_grid, queue_mask_biases};
pub use self::prefix::counts_to_offsets;
pub use self::ranking::{QueryBatch, Searched, launch_in_format, launch_rerank};
pub use self::rows::run_checked;
pub use self::second_pass::{crowd_grid, order_crowd, queue_rounds, second_pass_grid};
pub use self::sort::{Sorted, Sorter, radix_sort};
pub use self::views::{
    byte_rows_view, chunks_view, column_view, edges_view, first_edges, ids_view, kernel_metric, list_bounds,
    lists_view, normalization_view, positions_view, results_view, rows_view, slot_rows_view, tile_bounds,
};
use crate::ops::{NarrowingOps, Ops};

pub struct Gpu;

/// The GPU if there is one, and else the emulator.
#[cfg(test)]
fn device_with_kernels(options: &crate::device::DeviceOptions) -> crate::device::Device {
    let open = |name| crate::device::Device::open(name, options).unwrap();
    Some(open("auto")).filter(|device| !device.is_cpu()).unwrap_or_else(|| open("emulator"))
}

impl Ops for Gpu {
    fn narrowing(&self) -> Option<&dyn NarrowingOps> {
        Some(self)
    }
}
