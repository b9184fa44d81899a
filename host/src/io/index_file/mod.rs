//! The parts of an index file. `docs/format.md` describes them byte by byte.

mod header;
mod ids;
mod sections;

pub use self::header::{Header, code_of, from_code};
pub use self::ids::SeenIds;
pub use self::sections::{Reader, Writer, corrupt};
