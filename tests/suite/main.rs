//! One suite for every device. It runs on the one that `NEARWARP_DEVICE` names, or else on a GPU if there is one, or else on
//! the emulator.

mod calls;
mod combined_filters;
mod contract;
mod crowds;
mod exchange;
mod files;
mod first_pass;
mod graph;
mod hamming;
mod hard_graphs;
mod int8;
mod ivf;
mod joins;
mod kept_rows;
mod kmeans;
mod large;
mod lists;
mod living;
mod memory;
mod model;
mod oracle;
mod pq;
mod properties;
mod published;
mod rabitq;
mod rounding;
mod saving;
mod segmented;
mod select;
mod shards;
mod snapshots;
mod support;
mod text;
mod walk;
mod warnings;
