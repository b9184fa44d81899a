//! Faiss's index files, as plain data.

mod reader;
mod writer;

pub use self::reader::{FaissIndex, FaissLists, read_faiss};
pub use self::writer::FaissWriter;
