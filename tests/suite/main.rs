//! One suite for both back ends: it runs on a GPU if there is one, and else on the emulator.

mod calls;
mod combined_filters;
mod contract;
mod exchange;
mod files;
mod first_pass;
mod graph;
mod ivf;
mod kmeans;
mod large;
mod lists;
mod living;
mod memory;
mod oracle;
mod pq;
mod properties;
mod published;
mod rounding;
mod saving;
mod segmented;
mod select;
mod shards;
mod support;
mod text;
mod walk;
mod warnings;
