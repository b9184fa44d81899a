//! The public index types, their search settings, and opening them from files.

mod cagra;
mod flat;
mod index;
mod inverted_lists;
mod ivf;
mod opening;
mod search_params;
mod serving_verbs;
mod verbs;
mod walk_params;

pub use self::cagra::CagraIndex;
pub use self::flat::{FlatIndex, FlatParams};
pub use self::index::Index;
pub use self::inverted_lists::InvertedLists;
pub use self::ivf::{IvfFlatIndex, IvfPqIndex, IvfRabitqIndex};
pub use self::opening::{OpenParams, import, open, open_from, open_with};
pub use self::search_params::SearchParams;
pub use self::walk_params::SearchPlan;
