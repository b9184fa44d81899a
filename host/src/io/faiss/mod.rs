//! Faiss's index files, as plain data.

mod codes;
mod cursor;
mod reader;
mod rows;
mod writer;

pub use self::reader::{FaissIndex, FaissLists, read_faiss};
pub use self::rows::{FaissRows, take_rows};
pub use self::writer::FaissWriter;
