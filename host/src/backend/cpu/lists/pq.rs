//! Product quantization: finding codes, and scoring them.
//!
//! A list that few queries probe gets a table of terms for each. One that many probe is decoded into strips, which rule
//! most rows out. Both ways rank by one f32 estimate, so they agree bit for bit.

use std::sync::Mutex;

use super::search::{ListSearch, Scratch};
use crate::backend::cpu::metric::inverse_norm;
use crate::backend::cpu::packing::Packer;
use crate::backend::cpu::pass::{Outlet, Pass, Sink, scan, set_bits};
use crate::backend::cpu::simd::{Line, STRIP_ROWS, Strip, StripWriter};
use crate::backend::cpu::vectors::Vectors;
use crate::base::Metric;
use crate::device::{Memory, Processor};
use crate::ops::{InvertedFile, PqShape, ProductQuantizer};
use crate::store::Column;

/// Decoding a list takes about as long as scanning it by tables for this many queries.
const MIN_DECODING_QUERIES: usize = 3;
/// The estimate has this many sums, each of which takes every eighth subspace.
const TEAM: usize = 8;
pub const MAX_CODEWORDS: usize = 256;

/// The code of the nearest codeword of a book, which is indexed by dimension and then by code.
#[inline(always)]
pub fn nearest_code(values: &[f32], by_dim: &[f32]) -> u8 {
    let codewords = by_dim.len() / values.len();
    let squares = &mut [0.0f32; MAX_CODEWORDS][..codewords];
    for (value, column) in values.iter().zip(by_dim.chunks_exact(codewords)) {
        squares.iter_mut().zip(column).for_each(|(square, own)| *square += (value - own) * (value - own));
    }
    // With the code in place of a distance's last byte, one comparison keeps both.
    (0..).zip(squares).fold(u32::MAX, |least, (code, square)| least.min(square.to_bits() & !0xff | code)) as u8
}

#[derive(Clone, Copy)]
pub struct Codebooks<'a> {
    processor: &'a Processor,
    shape: PqShape,
    origins: Vectors<'a>,
    by_code: &'a [f32],
    by_dim: &'a [f32],
}

impl<'a> Codebooks<'a> {
    pub fn new(processor: &'a Processor, quantizer: &'a ProductQuantizer) -> Self {
        let [by_code, by_dim] = [&quantizer.by_code, &quantizer.by_dim].map(|values| processor.memory(values).all());
        Self {
            processor,
            shape: quantizer.shape,
            origins: Vectors::new(processor, &quantizer.origins),
            by_code,
            by_dim,
        }
    }

    /// A subspace's codebook, in either layout.
    #[inline(always)]
    fn book(&self, values: &'a [f32], list: u32, subspace: usize) -> &'a [f32] {
        let book = if self.shape.is_per_list() { list as usize } else { subspace };
        &values[book * self.shape.book_len()..][..self.shape.book_len()]
    }

    /// One subspace's code. Codes are packed from the lowest bit up.
    #[inline(always)]
    fn code(&self, codes: &[u8], subspace: usize) -> usize {
        if self.shape.bits == 8 {
            return codes[subspace].into();
        }
        let bit = subspace * self.shape.bits as usize;
        let pair = u16::from_le_bytes([codes[bit / 8], codes.get(bit / 8 + 1).copied().unwrap_or(0)]);
        usize::from(pair >> (bit % 8)) & ((1 << self.shape.bits) - 1)
    }

    /// Writes the codes of a rotated row.
    pub fn encode(&self, values: &[f32], list: u32, codes: &mut [u8]) {
        let residual = Vec::from_iter(
            values.iter().zip(self.origins.get(list as usize).iter()).map(|(value, origin)| value - origin),
        );
        codes.fill(0);
        self.processor.instructions.run(
            #[inline(always)]
            || {
                for (subspace, values) in residual.chunks(self.shape.subspace_dim).enumerate() {
                    let bit = subspace * self.shape.bits as usize;
                    let shifted = u16::from(nearest_code(values, self.book(self.by_dim, list, subspace))) << (bit % 8);
                    codes[bit / 8..].iter_mut().zip(shifted.to_le_bytes()).for_each(|(byte, part)| *byte |= part);
                }
            },
        );
    }

    /// The rotated row that some codes stand for.
    #[inline(always)]
    fn decode(&self, codes: &[u8], list: u32, row: &mut Vec<f32>) {
        row.resize(self.shape.dim(), 0.0);
        match self.shape.subspace_dim {
            2 => self.copy_codewords(codes, list, 2, row),
            4 => self.copy_codewords(codes, list, 4, row),
            len => self.copy_codewords(codes, list, len, row),
        }
        row.iter_mut().zip(self.origins.get(list as usize).iter()).for_each(|(value, origin)| *value += origin);
    }

    /// A copy is one move if its length is a constant.
    #[inline(always)]
    fn copy_codewords(&self, codes: &[u8], list: u32, len: usize, row: &mut [f32]) {
        for (subspace, values) in row.chunks_exact_mut(len).enumerate() {
            values.copy_from_slice(&self.book(self.by_code, list, subspace)[self.code(codes, subspace) * len..][..len]);
        }
    }

    fn decoded(&self, file: &InvertedFile, slot: u32) -> Vec<f32> {
        let (list, _) = file.store.directory.place_of(slot);
        let mut row = Vec::new();
        self.decode(self.processor.codes_of(file).row(slot as usize, self.shape.code_bytes()), list, &mut row);
        row
    }

    /// One over the length of the decoded row in a slot.
    pub fn inverse_norm(&self, file: &InvertedFile, slot: u32) -> f32 {
        inverse_norm(&self.decoded(file, slot))
    }
}

pub struct PqScorer<'a> {
    books: Codebooks<'a>,
    file: &'a InvertedFile,
    codes: Memory<'a, u8>,
    inverse_norms: Option<Memory<'a, f32>>,
    pub packer: Packer<'a>,
}

impl<'a> PqScorer<'a> {
    pub fn new(processor: &'a Processor, file: &'a InvertedFile, quantizer: &'a ProductQuantizer) -> Self {
        let PqShape { subspaces, subspace_dim, .. } = quantizer.shape;
        Self {
            books: Codebooks::new(processor, quantizer),
            file,
            codes: processor.codes_of(file),
            inverse_norms: file
                .store
                .rows
                .columns
                .bytes(Column::InverseNorms)
                .map(|norms| processor.memory(norms).cast()),
            packer: Packer::new(processor, &file.normalization)
                .for_sums_of(subspace_dim + subspaces.max(quantizer.shape.dim()) / TEAM + 4),
        }
    }

    fn scale_of(&self, slot: u32) -> f32 {
        self.inverse_norms.map_or(1.0, |norms| norms.get(slot as usize))
    }

    /// Adds one dimension to a subspace's term.
    #[inline(always)]
    fn add_dimension(is_distance: bool, query: f32, decoded: f32, term: f32) -> f32 {
        if is_distance { (query - decoded).mul_add(query - decoded, term) } else { query.mul_add(decoded, term) }
    }

    /// The estimated cost of a slot, from each subspace's term.
    #[inline(always)]
    fn add_up(&self, slot: u32, term: impl Fn(usize) -> f32) -> f32 {
        let subspaces = self.books.shape.subspaces;
        let mut sums = [0.0; TEAM];
        for first in (0..subspaces).step_by(TEAM) {
            for (lane, sum) in sums.iter_mut().enumerate() {
                if first + lane < subspaces {
                    *sum += term(first + lane);
                }
            }
        }
        let sum = ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
        match self.packer.metric {
            Metric::InnerProduct => -sum,
            Metric::Cosine => (1.0 - sum * self.scale_of(slot)).clamp(0.0, 2.0),
            _ => sum,
        }
    }

    /// The one f32 estimate: the cost of a slot's decoded row for a rotated query.
    pub fn estimate(&self, query: &[f32], slot: u32) -> f32 {
        let row = self.books.decoded(self.file, slot);
        let len = self.books.shape.subspace_dim;
        let is_distance = self.packer.metric == Metric::L2;
        self.books.processor.instructions.run(
            #[inline(always)]
            || {
                self.add_up(
                    slot,
                    #[inline(always)]
                    |subspace| {
                        let mut term = 0.0;
                        for at in subspace * len..(subspace + 1) * len {
                            term = Self::add_dimension(is_distance, query[at], row[at], term);
                        }
                        term
                    },
                )
            },
        )
    }

    /// Fills in a query's term for each code of each subspace.
    #[inline(always)]
    fn fill_table(&self, query: &[f32], list: u32, table: &mut Vec<f32>) {
        let PqShape { subspaces, subspace_dim, bits, .. } = self.books.shape;
        let origin = self.books.origins.get(list as usize);
        let is_distance = self.packer.metric == Metric::L2;
        table.clear();
        table.resize(subspaces << bits, 0.0);
        for (subspace, terms) in table.chunks_exact_mut(1 << bits).enumerate() {
            let columns = self.books.book(self.books.by_dim, list, subspace).chunks_exact(1 << bits);
            for (at, column) in (subspace * subspace_dim..).zip(columns) {
                let (own, origin) = (query[at], origin[at]);
                for (term, value) in terms.iter_mut().zip(column) {
                    *term = Self::add_dimension(is_distance, own, origin + value, *term);
                }
            }
        }
    }

    pub fn search_list(
        &self,
        search: &ListSearch,
        list: u32,
        members: &[u32],
        sinks: &[Mutex<impl Sink>],
        scratch: &mut Scratch,
    ) {
        let members = members.iter().map(|query| *query as usize);
        if members.len() >= MIN_DECODING_QUERIES {
            let pass = Pass::of(search.processor.instructions, members, search.queries, sinks);
            return self.pass_decoded(search, list, pass, scratch);
        }
        let shape = self.books.shape;
        let table = &mut scratch.values;
        for query in members {
            search.processor.instructions.run(
                #[inline(always)]
                || self.fill_table(&search.queries[query].values, list, table),
            );
            let slots_of = |(strip, allowed)| set_bits(allowed).map(move |place| (strip * STRIP_ROWS + place) as u32);
            let estimate = |slot: u32| {
                let codes = self.codes.row(slot as usize, shape.code_bytes());
                self.add_up(slot, |subspace| table[subspace << shape.bits | self.books.code(codes, subspace)])
            };
            scan(search.strips_of(list).flat_map(slots_of), estimate, &sinks[query]);
        }
    }

    fn pass_decoded(&self, search: &ListSearch, list: u32, mut pass: Pass<impl Outlet>, scratch: &mut Scratch) {
        let Scratch { rounded, strip, values, .. } = scratch;
        let packer = &self.packer;
        strip.resize(packer.quads + Strip::TERM_LINES, Line::default());
        for (number, allowed) in search.strips_of(list) {
            let slot_at = |place| (number * STRIP_ROWS + place) as u32;
            let mut writer = StripWriter::of(strip);
            for place in set_bits(allowed) {
                let codes = self.codes.row(slot_at(place) as usize, self.books.shape.code_bytes());
                search.processor.instructions.run(
                    #[inline(always)]
                    || self.books.decode(codes, list, values),
                );
                let (bytes, terms) = packer.pack_row(values, self.scale_of(slot_at(place)), rounded);
                writer.write(place, bytes, terms);
            }
            let bounds = |score, query: &_, row| packer.cost_bounds(score, query, row);
            pass.take((Strip::of(strip, u8::MAX), allowed), |place| Some(slot_at(place)), bounds);
        }
    }
}
