//! Checking the framing of an Arrow file or stream before it is decoded.
//!
//! Arrow has no checksums, and its reader allocates what a length claims and stops at what looks like an end. But the
//! format says most things twice, so damage to a header shows as a contradiction.

use std::ops::Range;
use std::path::Path;

use arrow_ipc::{Block, Message, RecordBatch, root_as_footer, root_as_message};
use arrow_schema::{DataType, Schema};

use super::flaw::Outcome;
use crate::base::Result;

pub const FILE_MAGIC: &[u8] = b"ARROW1";
/// Writers pad each part to 8 bytes, or at most to this many.
const MAX_PADDING: usize = 64;
const CONTINUATION: [u8; 4] = [0xff; 4];
/// What an LZ4 frame and a Zstandard frame start with.
const CODEC_MAGICS: [[u8; 4]; 2] = [[0x04, 0x22, 0x4d, 0x18], [0x28, 0xb5, 0x2f, 0xfd]];
/// A continuation marker and a length of 0.
const END_MARKER_BYTES: usize = 8;

fn require(holds: bool, part: &str) -> Outcome<()> {
    if holds { Ok(()) } else { Err(format!("it is truncated or damaged: {part}").into()) }
}

pub fn check(file: &[u8], path: &Path) -> Outcome<()> {
    if file.starts_with(FILE_MAGIC) { check_file(file) } else { check_stream(file, path) }
}

/// A message, and where in the file its body lies.
struct Frame<'a> {
    message: Message<'a>,
    body: Range<usize>,
}

/// The frame at `start`, or the end of the stream's end marker as an `Err` inside.
fn frame_at(file: &[u8], start: usize) -> Outcome<Result<Frame<'_>, usize>> {
    let past_the_end = "it is truncated or damaged: a message runs past its end";
    let rest = file.get(start..).ok_or(past_the_end)?;
    // Writers before Arrow 0.15 put no marker before the length.
    let (length, rest) = rest.strip_prefix(&CONTINUATION).unwrap_or(rest).split_first_chunk().ok_or(past_the_end)?;
    let header_start = file.len() - rest.len();
    let header = rest.get(..u32::from_le_bytes(*length) as usize).ok_or(past_the_end)?;
    if header.is_empty() {
        return Ok(Err(header_start));
    }
    let message = root_as_message(header).map_err(|_| "it is truncated or damaged: a message's header is malformed")?;
    let body = rest[header.len()..].get(..message.bodyLength() as usize).ok_or(past_the_end)?;
    let body_start = header_start + header.len();
    Ok(Ok(Frame { message, body: body_start..body_start + body.len() }))
}

fn schema_of(schema: Option<arrow_ipc::Schema>) -> Outcome<Schema> {
    Ok(arrow_ipc::convert::try_fb_to_schema(schema.ok_or("it has no schema, so it is damaged or not Arrow")?)?)
}

fn check_stream(file: &[u8], path: &Path) -> Outcome<()> {
    let first = frame_at(file, 0)?.map_err(|_| "it has no schema, so it is damaged or not Arrow")?;
    let schema = schema_of(first.message.header_as_schema())?;
    require(first.body.is_empty(), "its schema has a body")?;
    let mut start = first.body.end;
    while start < file.len() {
        match frame_at(file, start)? {
            Ok(frame) => {
                check_frame(file, &frame, &schema)?;
                start = frame.body.end;
            }
            Err(end) => return require(file[end..].iter().all(|byte| *byte == 0), "more follows its end marker"),
        }
    }
    tracing::warn!("{}: it has no end marker, so its writer may not have finished", path.display());
    Ok(())
}

fn check_file(file: &[u8]) -> Outcome<()> {
    let no_footer = "it is truncated or damaged: it has no footer";
    let (rest, length) = file.strip_suffix(FILE_MAGIC).and_then(<[u8]>::split_last_chunk).ok_or(no_footer)?;
    let footer_start = rest.len().checked_sub(u32::from_le_bytes(*length) as usize).ok_or(no_footer)?;
    let (messages, footer_bytes) = rest.split_at(footer_start);
    let footer = root_as_footer(footer_bytes).map_err(|_| no_footer)?;
    let schema = schema_of(footer.schema())?;

    let batches = Vec::from_iter(footer.recordBatches().into_iter().flatten());
    require(batches.is_sorted_by_key(|block| block.offset()), "its footer lists its batches out of order")?;
    let mut blocks: Vec<&Block> = footer.dictionaries().into_iter().flatten().chain(batches).collect();
    blocks.sort_by_key(|block| block.offset());
    // Only the magic and a copy of the schema come before the first block, and the footer is longer than that copy.
    let mut next = 0..footer_bytes.len() + 4 * MAX_PADDING;
    let mismatch = "its footer does not list the batches that it holds";
    for block in blocks {
        let start = block.offset() as usize;
        require(next.contains(&start), mismatch)?;
        let frame = frame_at(messages, start)?.map_err(|_| "it is damaged: a batch has no header")?;
        let lengths = [frame.body.start - start, frame.body.len()];
        require(lengths == [block.metaDataLength() as usize, block.bodyLength() as usize], mismatch)?;
        check_frame(file, &frame, &schema)?;
        next = frame.body.end..frame.body.end + MAX_PADDING + END_MARKER_BYTES;
    }
    require(next.contains(&footer_start), mismatch)
}

fn check_frame(file: &[u8], frame: &Frame, schema: &Schema) -> Outcome<()> {
    let body = &file[frame.body.clone()];
    if let Some(dictionary) = frame.message.header_as_dictionary_batch() {
        return buffer_sizes(&dictionary.data().ok_or("it is damaged: a dictionary is empty")?, body).map(drop);
    }
    let batch = frame.message.header_as_record_batch().ok_or("it is damaged: a message is no batch of rows")?;
    let mut parts = Parts {
        lengths: Vec::from_iter(batch.nodes().into_iter().flatten().map(|node| node.length() as usize)).into_iter(),
        sizes: buffer_sizes(&batch, body)?.into_iter(),
    };
    for field in schema.fields() {
        if !parts.check_column(field.data_type(), Some(batch.length() as usize))? {
            return Ok(());
        }
    }
    require(parts.lengths.len() + parts.sizes.len() == 0, "a batch has more parts than its schema")
}

/// The size of each of a batch's buffers once it is decompressed. They must fill the body, one after another.
fn buffer_sizes(batch: &RecordBatch, body: &[u8]) -> Outcome<Vec<usize>> {
    let misplaced = "a batch's buffers do not fill its body";
    let mut sizes = Vec::new();
    let mut end = 0;
    for buffer in batch.buffers().into_iter().flatten() {
        if buffer.length() == 0 {
            sizes.push(0);
            continue;
        }
        let start = buffer.offset() as usize;
        let stored = body.get(start..).and_then(|rest| rest.get(..buffer.length() as usize)).unwrap_or_default();
        let is_next = (end..end + MAX_PADDING).contains(&start) && start.is_multiple_of(8);
        require(is_next && !stored.is_empty(), misplaced)?;
        end = start + stored.len();
        // A compressed buffer starts with its full size, or with -1 if it was left as it is.
        let looks_compressed =
            stored.get(8..).is_some_and(|rest| CODEC_MAGICS.iter().any(|magic| rest.starts_with(magic)));
        let has_lost_codec = batch.compression().is_none() && looks_compressed && stored[5..8] == [0; 3];
        require(!has_lost_codec, "a batch is compressed, and does not say so")?;
        sizes.push(match stored.split_first_chunk().filter(|_| batch.compression().is_some()) {
            Some((size, rest)) => usize::try_from(i64::from_le_bytes(*size)).unwrap_or(rest.len()),
            None => stored.len(),
        });
    }
    require(body.len() < end + MAX_PADDING, misplaced)?;
    Ok(sizes)
}

/// What a batch's header says of its arrays, depth first: the length of each, and the sizes of their buffers.
struct Parts {
    lengths: std::vec::IntoIter<usize>,
    sizes: std::vec::IntoIter<usize>,
}

impl Parts {
    /// Holds the next array to its type. Returns false at a type whose layout is not known here, which ends the check.
    fn check_column(&mut self, kind: &DataType, expected_len: Option<usize>) -> Outcome<bool> {
        let len = self.lengths.next().ok_or("it is damaged: a batch has fewer columns than its schema")?;
        require(expected_len.is_none_or(|expected| expected == len), "a batch's lengths do not agree")?;
        let buffers = match kind {
            DataType::Null => 0,
            DataType::FixedSizeList(..) | DataType::Struct(_) => 1,
            DataType::Boolean | DataType::FixedSizeBinary(_) | DataType::Dictionary(..) => 2,
            DataType::List(_) | DataType::LargeList(_) | DataType::Map(..) => 2,
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => 3,
            _ if kind.is_primitive() => 2,
            _ => return Ok(false),
        };
        let last_size = self.sizes.by_ref().take(buffers).last().unwrap_or(0);
        if let Some(width) = kind.primitive_width() {
            let spare = last_size.checked_sub(len.saturating_mul(width));
            require(spare.is_some_and(|spare| spare <= MAX_PADDING), "a batch's values do not suit its length")?;
        }
        match kind {
            DataType::FixedSizeList(item, size) => {
                self.check_column(item.data_type(), Some(len.saturating_mul(*size as usize)))
            }
            DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _) => {
                self.check_column(item.data_type(), None)
            }
            DataType::Struct(fields) => {
                fields.iter().try_fold(true, |known, field| Ok(known && self.check_column(field.data_type(), None)?))
            }
            _ => Ok(true),
        }
    }
}
