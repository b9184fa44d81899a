//! Choosing the best k: the block-wide tools, and the kernel that applies them to rows of values.

mod key;
mod shortlist;
mod values;
mod workspace;

pub use key::{Key, MISSING, cost_of, rank_of};
pub use shortlist::{Results, Shortlist, ShortlistSpace};
pub use values::{SelectValues, VALUES_PER_THREAD};
pub use workspace::Workspace;
