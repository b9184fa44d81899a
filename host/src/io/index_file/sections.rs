//! The structure of a file: its magic, its version, and tagged sections with checksums.

use std::fmt::Display;
use std::io::{self, Read, Write};

use bytemuck::Pod;

use super::header::Header;
use crate::base::{Error, Result};

const MAGIC: &[u8; 8] = b"NEARWARP";
const VERSION: u32 = 4;

type Tag = [u8; 4];

const _: () = assert!(cfg!(target_endian = "little"), "numbers are written as they lie in memory");

fn refused(problem: impl Into<String>) -> Error {
    Error::BadFile { path: Error::UNNAMED.into(), problem: problem.into() }
}

pub fn corrupt(problem: impl Display) -> Error {
    refused(format!("it is corrupt: {problem}"))
}

fn checksum(tag: &Tag, payload: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    [tag, &(payload.len() as u64).to_le_bytes()[..], payload].into_iter().for_each(|part| hasher.update(part));
    hasher.finalize().to_le_bytes()
}

pub struct Writer<'a> {
    out: &'a mut dyn Write,
}

impl<'a> Writer<'a> {
    /// Writes what every file starts with.
    pub fn new(out: &'a mut dyn Write, header: &Header, metadata: &[u8], column_names: &[String]) -> Result<Self> {
        out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat()).map_err(Error::unnamed_io)?;
        let mut writer = Self { out };
        writer.section(b"HEAD", &header.words())?;
        writer.section(b"META", metadata)?;
        writer.section(b"NAME", &Vec::from_iter(column_names.iter().flat_map(|name| name.bytes().chain([0]))))?;
        Ok(writer)
    }

    pub fn section<T: Pod>(&mut self, tag: &Tag, values: &[T]) -> Result<()> {
        let payload: &[u8] = bytemuck::cast_slice(values);
        let parts = [tag, &(payload.len() as u64).to_le_bytes()[..], payload, &checksum(tag, payload)];
        parts.into_iter().try_for_each(|part| self.out.write_all(part)).map_err(Error::unnamed_io)
    }
}

pub struct Reader<'a> {
    input: &'a mut dyn Read,
    /// The length of the file if that is known, and else 0. Memory may be set aside for this much.
    pub known_bytes: u64,
    /// The file's format version.
    pub version: u32,
    /// How many bytes have been read.
    position: usize,
    payload: Vec<u8>,
}

impl<'a> Reader<'a> {
    pub fn new(input: &'a mut dyn Read, known_bytes: u64) -> Result<Self> {
        let mut reader = Self { input, known_bytes, version: 0, position: 0, payload: Vec::new() };
        if reader.bytes("its first bytes")? != *MAGIC {
            return Err(refused("it is not an index file of nearwarp"));
        }
        match u32::from_le_bytes(reader.bytes("its version")?) {
            version @ 1..=VERSION => Ok(Self { version, ..reader }),
            0 => Err(corrupt("its format version is 0")),
            version => Err(refused(format!(
                "its format version is {version}, and this release reads up to {VERSION}: update nearwarp"
            ))),
        }
    }

    fn bytes<const N: usize>(&mut self, place: &str) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.position += N;
        match self.input.read_exact(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(refused(format!("it is truncated at {place}")))
            }
            outcome => outcome.map(|()| bytes).map_err(Error::unnamed_io),
        }
    }

    /// The next section's payload. Memory is taken only as its bytes arrive.
    pub fn section(&mut self, tag: &Tag) -> Result<&[u8]> {
        let place = format!("section {}", tag.escape_ascii());
        let found = self.bytes::<4>(&place)?;
        let len = u64::from_le_bytes(self.bytes(&place)?);
        if found != *tag {
            return Err(corrupt(format!("{place} is due, and `{}` is there", found.escape_ascii())));
        }
        self.payload.clear();
        self.input.take(len).read_to_end(&mut self.payload).map_err(Error::unnamed_io)?;
        self.position += self.payload.len();
        if self.bytes(&place)? != checksum(tag, &self.payload) {
            return Err(corrupt(format!("{place} fails its checksum")));
        }
        Ok(&self.payload)
    }

    /// Where in the file the next section's payload starts.
    pub fn next_payload_start(&self) -> usize {
        self.position + size_of::<Tag>() + size_of::<u64>()
    }

    /// The next section, which must have this many bytes.
    pub fn sized(&mut self, tag: &Tag, bytes: usize) -> Result<&[u8]> {
        let payload = self.section(tag)?;
        let wrong =
            || corrupt(format!("section {} has {} bytes, and {bytes} are due", tag.escape_ascii(), payload.len()));
        (payload.len() == bytes).then_some(payload).ok_or_else(wrong)
    }

    pub fn values<T: Pod>(&mut self, tag: &Tag, len: usize) -> Result<Vec<T>> {
        self.sized(tag, len.saturating_mul(size_of::<T>())).map(bytemuck::pod_collect_to_vec)
    }

    /// The next section, which must hold `len` numbers that are each below `end`.
    pub fn numbers(&mut self, tag: &Tag, len: usize, end: usize) -> Result<Vec<u32>> {
        let numbers = self.values::<u32>(tag, len)?;
        match numbers.iter().max().filter(|most| **most as usize >= end) {
            Some(most) => {
                Err(corrupt(format!("section {} holds {most}, which is not below {end}", tag.escape_ascii())))
            }
            None => Ok(numbers),
        }
    }

    /// A name for each of `dim` dimensions, or none.
    pub fn column_names(&mut self, dim: usize) -> Result<Vec<String>> {
        if self.version < 2 {
            return Ok(Vec::new());
        }
        let text = str::from_utf8(self.section(b"NAME")?).map_err(corrupt)?;
        let names = Vec::from_iter(text.split_terminator('\0').take(dim + 1).map(String::from));
        if !names.is_empty() && names.len() != dim {
            return Err(corrupt("section NAME does not have a name for each dimension"));
        }
        Ok(names)
    }

    pub fn finite(&mut self, tag: &Tag, len: usize) -> Result<Vec<f32>> {
        let values = self.values::<f32>(tag, len)?;
        let wrong = || corrupt(format!("section {} holds a value that is not finite", tag.escape_ascii()));
        values.iter().all(|value| value.is_finite()).then_some(values).ok_or_else(wrong)
    }

    pub fn words<const N: usize>(&mut self, tag: &Tag) -> Result<[usize; N]> {
        self.values::<u64>(tag, N).map(|words| std::array::from_fn(|at| words[at] as usize))
    }
}
