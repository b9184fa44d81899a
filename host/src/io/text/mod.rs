//! Text files, as lines of cells.

mod cell;
mod columns;
mod header;
mod lines;
mod list;
mod names;
mod table;
mod words;

use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;

use self::lines::Line;
use super::flaw::Outcome;
use super::format::is_gzipped;

/// The lines that are looked at to tell a file's layout.
const SAMPLE: usize = 200;

pub struct Text {
    pub content: String,
    /// Names the file in warnings.
    path: PathBuf,
}

impl Text {
    pub fn decode(file: &[u8], path: &Path) -> Outcome<Self> {
        let mut inflated = Vec::new();
        if is_gzipped(path) {
            let inflating = MultiGzDecoder::new(file).read_to_end(&mut inflated);
            inflating.map_err(|error| format!("it is truncated, or no .gz file: {error}"))?;
        }
        let bytes = if is_gzipped(path) { &inflated } else { file };
        let (text, _, is_garbled) = encoding_rs::UTF_8.decode(bytes);
        if is_garbled || text.contains('\0') {
            return Err("it is not UTF-8 text; save it as UTF-8".into());
        }
        Ok(Self { content: text.into_owned(), path: path.into() })
    }

    /// The number of the line on which a row ends, as an editor counts it.
    fn number_of(&self, line: &Line) -> usize {
        let before = self.content[..line.end].trim_end_matches(['\r', '\n']);
        1 + before.matches('\n').count().max(before.matches('\r').count())
    }

    fn warn(&self, message: impl std::fmt::Display) {
        tracing::warn!("{}: {message}", self.path.display());
    }
}
