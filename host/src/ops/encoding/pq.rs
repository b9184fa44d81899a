//! The product quantizer: its sizes, its codebooks, and their place in an index file.

use std::ops::Range;

use super::rotation::Rotation;
use super::{read_kept_rows, word_of_kept_rows};
use crate::base::{CodebookKind, Error, KeptRows, Metric, Random, Result};
use crate::data::DeviceMatrix;
use crate::device::{Buffer, Device};
use crate::io::index_file::{Reader, Writer, code_of, from_code};
use crate::ops::Ops;
use crate::store::{Normalization, padded_dim};

/// How many subvectors train each codeword when codebooks are few, and how many are enough when each list has one.
const SAMPLES_PER_CODEWORD: usize = 256;
const MIN_SAMPLES_PER_CODEWORD: usize = 32;

const CODEBOOK_KINDS: &[CodebookKind] = &[CodebookKind::PerSubspace, CodebookKind::PerCluster];

/// The sizes of a product quantizer.
#[derive(Clone, Copy, Debug)]
pub struct PqShape {
    pub subspaces: usize,
    /// The dimensions in one subspace.
    pub subspace_dim: usize,
    /// The bits in one code.
    pub bits: u32,
    pub kind: CodebookKind,
}

impl PqShape {
    /// The rounds of k-means that train a codebook.
    pub const TRAINING_ROUNDS: usize = 10;

    /// With no number of subspaces given, there is one for 2 dimensions, or above 128 dimensions, one for 4.
    pub fn new(dim: usize, subspaces: Option<usize>, bits: u32, kind: CodebookKind) -> Result<Self> {
        let subspaces = subspaces.unwrap_or(dim.div_ceil(if dim <= 128 { 2 } else { 4 }));
        if !(1..=dim).contains(&subspaces) {
            let problem = format!("is {subspaces}, and must be from 1 to the dimension, {dim}");
            return Err(Error::invalid("pq_dim", problem));
        }
        if !(4..=8).contains(&bits) {
            return Err(Error::invalid("pq_bits", format!("is {bits}, and must be from 4 to 8")));
        }
        Ok(Self { subspaces, subspace_dim: dim.div_ceil(subspaces), bits, kind })
    }

    /// The dimension of a rotated row, which is padded to whole subspaces.
    pub fn dim(&self) -> usize {
        self.subspaces * self.subspace_dim
    }

    /// The bytes of one row's codes.
    pub fn code_bytes(&self) -> usize {
        (self.subspaces * self.bits as usize).div_ceil(8)
    }

    /// Whether each list has its own codebook. If not, each subspace has one.
    pub fn is_per_list(&self) -> bool {
        self.kind == CodebookKind::PerCluster
    }

    /// The number of codebooks.
    pub fn books(&self, lists: usize) -> usize {
        if self.is_per_list() { lists } else { self.subspaces }
    }

    /// The number of values in one codebook.
    pub fn book_len(&self) -> usize {
        self.subspace_dim << self.bits
    }

    /// Which of `rows` rows to train on. The first become the starting codewords, so they are a fair sample on their
    /// own.
    pub fn training_rows(&self, rows: usize, lists: usize, device: &Device, random: &mut Random) -> Vec<u32> {
        let codewords = 1 << self.bits;
        let for_each_book = MIN_SAMPLES_PER_CODEWORD * codewords * self.books(lists) / self.subspaces;
        let affordable = device.hardware().scratch_limit(None) / (12 * padded_dim(self.dim()));
        let wanted = (SAMPLES_PER_CODEWORD * codewords).max(for_each_book).min(affordable);
        let seeds = random.spread(codewords, rows).into_iter().cycle().take(codewords);
        seeds.chain(random.spread(wanted, rows)).collect()
    }
}

pub struct ProductQuantizer {
    pub shape: PqShape,
    pub rotation: Rotation,
    /// The lists' rotated centroids, which residuals are measured from.
    pub origins: DeviceMatrix,
    /// The codewords, indexed by codebook, then code, then dimension.
    pub by_code: Buffer<f32>,
    /// The same values, indexed by codebook, then dimension, then code.
    pub by_dim: Buffer<f32>,
}

impl ProductQuantizer {
    /// A quantizer whose codebooks are yet to be filled in.
    pub fn new(ops: &dyn Ops, shape: PqShape, rotation: Rotation, centroids: &DeviceMatrix) -> Result<Self> {
        let device = centroids.device();
        let origins = ops.rotate(&rotation, centroids)?;
        let values = shape.books(centroids.rows()) * shape.book_len();
        Ok(Self { shape, rotation, origins, by_code: device.allocate(values)?, by_dim: device.allocate(values)? })
    }

    pub fn bytes(&self) -> usize {
        self.origins.bytes_held() + self.by_code.bytes() + self.by_dim.bytes() + self.rotation.device_pairs.bytes()
    }

    /// The values of a range of the codebooks, by code and then by dimension.
    pub fn read_books(&self, books: Range<usize>) -> Result<Vec<f32>> {
        let book_len = self.shape.book_len();
        self.origins.device().read(&self.by_code.slice(books.start * book_len..books.end * book_len))
    }

    /// Sets all the codebooks, from values in the order of [`Self::read_books`].
    pub fn write_books(&self, by_code: &[f32]) -> Result<()> {
        let dim = self.shape.subspace_dim;
        let codes = 1 << self.shape.bits;
        let transposed = |book: &[f32]| Vec::from_iter((0..dim * codes).map(|at| book[at % codes * dim + at / codes]));
        let by_dim = Vec::from_iter(by_code.chunks(dim * codes).flat_map(transposed));
        self.origins.device().blocking(|work| {
            work.upload(&self.by_code, by_code)?;
            work.upload(&self.by_dim, &by_dim)
        })
    }

    /// A normalization for decoded rows. Their typical squared length is that of an origin plus that of a residual.
    pub fn normalization(&self, ops: &dyn Ops, metric: Metric) -> Result<Normalization> {
        let mut normalization = ops.fit_normalization(self.origins.device(), self.origins.view(), metric)?;
        if metric != Metric::Cosine || normalization.centre.is_some() {
            let book = self.read_books(0..1)?;
            let mean_square = book.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>() / book.len() as f64;
            // Under L2 a single origin is the centre itself.
            let is_centre = self.origins.rows() == 1 && metric == Metric::L2;
            let of_origins = if is_centre { 0.0 } else { normalization.typical_square };
            normalization.typical_square = (of_origins + mean_square * self.shape.dim() as f64).max(f64::MIN_POSITIVE);
        }
        Ok(normalization)
    }

    /// The rows that some of a list's codes stand for, worked out on the host. Each has `dim` values.
    pub fn decode(&self, list: usize, codes: &[u8], dim: usize) -> Result<Vec<f32>> {
        let PqShape { subspaces, subspace_dim, bits, .. } = self.shape;
        let books = self.read_books(if self.shape.is_per_list() { list..list + 1 } else { 0..subspaces })?;
        let origin = self.origins.slice(list..list + 1).to_host()?.to_f32_vec();
        let decode = |codes: &[u8]| {
            let mut row = origin.clone();
            let books = books.chunks(self.shape.book_len()).cycle();
            for (subspace, (values, book)) in row.chunks_mut(subspace_dim).zip(books).enumerate() {
                let bit = |at: usize| usize::from(codes[at / 8] >> (at % 8) & 1);
                let code: usize = (0..bits as usize).map(|at| bit(subspace * bits as usize + at) << at).sum();
                values.iter_mut().zip(&book[code * subspace_dim..]).for_each(|(value, part)| *value += part);
            }
            self.rotation.unrotate(&mut row);
            row.into_iter().take(dim)
        };
        Ok(codes.chunks(self.shape.code_bytes()).flat_map(decode).collect())
    }

    pub fn write(&self, kept: KeptRows, out: &mut Writer) -> Result<()> {
        let PqShape { subspaces, bits, kind, .. } = self.shape;
        let pairs = &self.rotation.pairs;
        let kind = code_of(CODEBOOK_KINDS, kind);
        out.section(b"PQ  ", &[subspaces as u64, bits.into(), kind, word_of_kept_rows(kept), pairs.len() as u64])?;
        self.rotation.write(out)?;
        out.section(b"BOOK", &self.read_books(0..self.shape.books(self.origins.rows()))?)
    }

    pub fn read(ops: &dyn Ops, centroids: &DeviceMatrix, input: &mut Reader) -> Result<(Self, KeptRows)> {
        let [subspaces, bits, kind, kept, pairs] = input.words(b"PQ  ")?;
        let kind = from_code(CODEBOOK_KINDS, kind, "kind of codebook")?;
        let shape = PqShape::new(centroids.dim(), Some(subspaces), bits.try_into().unwrap_or(0), kind)?;
        let rotation = Rotation::read(centroids, shape.dim(), pairs, input)?;
        let books = input.finite(b"BOOK", shape.books(centroids.rows()) * shape.book_len())?;
        let quantizer = Self::new(ops, shape, rotation, centroids)?;
        quantizer.write_books(&books)?;
        Ok((quantizer, read_kept_rows(kept)?))
    }
}
