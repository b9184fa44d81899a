//! Writing NumPy's archives.

use std::io::{self, BufWriter, Seek, SeekFrom, Write};

use npyz::WriterBuilder;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::table::Values;
use super::write::write_npy;

pub struct Archive<W: Write + Seek>(ZipWriter<Fuse<W>>);

/// Writes the arrays that `members` adds.
pub fn write<W: Write + Seek>(mut out: W, members: impl FnOnce(&mut Archive<W>) -> io::Result<()>) -> io::Result<()> {
    if out.stream_position().is_err() {
        return Err(io::Error::other("an .npz cannot be written to a pipe; write a .csv or a .parquet"));
    }
    let fuse = Fuse { out, error: None, position: 0, len: 0 };
    let mut archive = Archive(ZipWriter::new(fuse));
    members(&mut archive)?;
    let fuse = archive.0.finish()?;
    fuse.error.map_or(Ok(()), Err)
}

impl<W: Write + Seek> Archive<W> {
    pub fn add<T: npyz::AutoSerialize>(
        &mut self,
        name: &str,
        shape: &[usize],
        values: impl IntoIterator<Item = T>,
    ) -> io::Result<()> {
        write_npy(self.start(name)?, shape, values)
    }

    /// Adds a column of a table as an array. Keys become text, in which padding is empty.
    pub fn add_column(&mut self, name: &str, shape: &[usize], values: Values) -> io::Result<()> {
        let keys = match values {
            Values::Integers(cells) => return self.add(name, shape, cells),
            Values::Floats(cells) => return self.add(name, shape, cells),
            Values::Doubles(cells) => return self.add(name, shape, cells.map(|value| value as f32)),
            Values::Flags(cells) => return self.add(name, shape, cells),
            Values::Keys(cells) => Vec::from_iter(cells.map(|key| key.map(|key| key.to_string()).unwrap_or_default())),
        };
        let longest = keys.iter().map(|key| key.chars().count()).fold(1, usize::max);
        let dtype = npyz::DType::Plain(format!("<U{longest}").parse().map_err(io::Error::other)?);
        let shape = Vec::from_iter(shape.iter().map(|len| *len as u64));
        let mut array =
            npyz::WriteOptions::<str>::new().dtype(dtype).shape(&shape).writer(self.start(name)?).begin_nd()?;
        keys.iter().try_for_each(|key| array.push(key))?;
        array.finish()
    }

    fn start(&mut self, name: &str) -> io::Result<impl Write> {
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        self.0.start_file(format!("{name}.npy"), stored.large_file(true))?;
        Ok(BufWriter::new(&mut self.0))
    }
}

/// A writer that keeps its first error for later, and from then on only pretends to write. A `ZipWriter` that has seen
/// an error tries to finish when it is dropped, and prints the second failure to standard error.
struct Fuse<W> {
    out: W,
    error: Option<io::Error>,
    position: u64,
    len: u64,
}

impl<W> Fuse<W> {
    fn attempt(&mut self, action: impl FnOnce(&mut W) -> io::Result<()>) {
        if self.error.is_none() {
            self.error = action(&mut self.out).err();
        }
    }
}

impl<W: Write> Write for Fuse<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|out| out.write_all(bytes));
        self.position += bytes.len() as u64;
        self.len = self.len.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(Write::flush);
        Ok(())
    }
}

impl<W: Seek> Seek for Fuse<W> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.attempt(|out| out.seek(to).map(drop));
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
            SeekFrom::End(offset) => self.len.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}
