//! The product quantiser: its codebooks, their training, and coding rows with them.

use nearwarp_kernels::metric::TEAM;
use nearwarp_kernels::pq::{Codebooks, Coded, Encode, MeasureSlots, MoveCodewords, Residuals, StoreCodes, Tally};
use nearwarp_simt::Global;

use super::rotation::Rotation;
use super::store::{Placed, Store};
use super::{CodebookKind, IvfPqParams};
use crate::device::{Buffer, Work};
use crate::frame::{Frame, padded};
use crate::matrix::{RowSet, copy_rows};
use crate::plan::{Region, ScratchLayout, covering_grid};
use crate::planes::Plane;
use crate::random::Random;
use crate::{Device, DeviceMatrix, Error, Metric, Result};

const TRAINING_ROUNDS: usize = 10;
/// Subvectors that train each codeword: many where books are few, and fewer where each list has one.
const SAMPLES_PER_CODEWORD: [usize; 2] = [256, 32];
/// The scratch for coding one chunk of rows.
const CHUNK_BYTES: usize = 128 << 20;
/// Fixed-point units in the length of a typical row.
const UNITS: f64 = (1 << 22) as f64;

/// The sizes of a quantiser.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub subspaces: usize,
    /// Dimensions in a subspace.
    pub len: usize,
    pub bits: u32,
    pub kind: CodebookKind,
}

impl Geometry {
    pub fn new(dim: usize, params: &IvfPqParams) -> Result<Self> {
        let (subspaces, bits) = (params.pq_dim.unwrap_or(dim.div_ceil(if dim <= 128 { 2 } else { 4 })), params.pq_bits);
        if !(1..=dim).contains(&subspaces) {
            return Err(Error::invalid(
                "pq_dim",
                format!("is {subspaces}, and must be from 1 to the dimension, {dim}"),
            ));
        }
        if !(4..=8).contains(&bits) {
            return Err(Error::invalid("pq_bits", format!("is {bits}, and must be from 4 to 8")));
        }
        Ok(Self { subspaces, len: dim.div_ceil(subspaces), bits, kind: params.codebook_kind })
    }

    pub fn dim(&self) -> usize {
        self.subspaces * self.len
    }

    pub fn code_bytes(&self) -> usize {
        (self.subspaces * self.bits as usize).div_ceil(8)
    }

    pub fn per_list(&self) -> bool {
        self.kind == CodebookKind::PerCluster
    }

    pub fn books(&self, lists: usize) -> usize {
        if self.per_list() { lists } else { self.subspaces }
    }

    /// Values in one book.
    pub fn book_len(&self) -> usize {
        self.len << self.bits
    }

    /// Which of `rows` to train on. The first are the codewords' seeds, which is why they are spread on their own.
    pub fn sample(&self, rows: usize, lists: usize, device: &Device, random: &mut Random) -> Vec<u32> {
        let [plenty, enough] = SAMPLES_PER_CODEWORD.map(|samples| samples << self.bits);
        let affordable = device.hardware().scratch_limit(None) / (12 * padded(self.dim()));
        let wanted = plenty.max(enough * self.books(lists) / self.subspaces).min(affordable);
        let seeds = random.spread(1 << self.bits, rows).into_iter().cycle().take(1 << self.bits);
        seeds.chain(random.spread(wanted, rows)).collect()
    }
}

pub struct Quantizer {
    pub geometry: Geometry,
    pub rotation: Rotation,
    metric: Metric,
    /// The turned centroids.
    origins: DeviceMatrix,
    origin_values: Buffer,
    by_code: Buffer,
    by_dim: Buffer,
}

/// The scratch for coding some rows.
struct Chunk {
    turned: Region<u8>,
    residuals: Region<f32>,
    codes: Region<u8>,
    scratch: Buffer,
}

impl Quantizer {
    /// With codebooks that are yet to be filled.
    pub fn new(geometry: Geometry, rotation: Rotation, centroids: &DeviceMatrix, metric: Metric) -> Result<Self> {
        let (device, lists) = (centroids.device(), centroids.rows());
        let origin_values = device.allocate::<u8>(lists * rotation.row_bytes())?;
        // SAFETY: no order is given.
        let origins = device.blocking(|work| unsafe { rotation.turn(centroids, None, false, &origin_values, work) })?;
        let values = geometry.books(lists) * geometry.book_len();
        let (by_code, by_dim) = (device.allocate::<f32>(values)?, device.allocate::<f32>(values)?);
        Ok(Self { geometry, rotation, metric, origins, origin_values, by_code, by_dim })
    }

    pub fn bytes(&self) -> usize {
        self.origin_values.bytes() + self.by_code.bytes() + self.by_dim.bytes() + self.rotation.bytes()
    }

    pub fn books(&self, work: &mut Work) -> Codebooks {
        Codebooks {
            by_code: work.view(&self.by_code),
            by_dim: work.view(&self.by_dim),
            origins: work.view(&self.origin_values),
            origin_stride: padded(self.geometry.dim()) as u32,
            subspaces: self.geometry.subspaces as u32,
            len: self.geometry.len as u32,
            bits: self.geometry.bits,
            per_list: self.geometry.per_list(),
        }
    }

    pub fn coded(&self, store: &Store, work: &mut Work) -> Coded {
        Coded { books: self.books(work), lists: store.lists(work), codes: store.planes.view(Plane::Codes, work) }
    }

    /// Some books, by code and dimension.
    pub fn read_books(&self, books: std::ops::Range<usize>) -> Result<Vec<f32>> {
        let book_len = self.geometry.book_len();
        self.origins.device().read(&self.by_code.part::<f32>(books.start * book_len..books.end * book_len))
    }

    /// Takes all the books, by code and dimension.
    pub fn write_books(&self, by_code: &[f32]) -> Result<()> {
        let (len, codes) = (self.geometry.len, 1 << self.geometry.bits);
        let transposed = |book: &[f32]| Vec::from_iter((0..len * codes).map(|at| book[at % codes * len + at / codes]));
        let by_dim = Vec::from_iter(by_code.chunks(len * codes).flat_map(transposed));
        self.origins
            .device()
            .blocking(|work| work.upload(&self.by_code, by_code).and_then(|()| work.upload(&self.by_dim, &by_dim)))
    }

    /// A frame for decoded rows, from their two parts.
    pub fn frame(&self) -> Result<Frame> {
        let mut frame = Frame::estimate(self.origins.device(), self.origins.view(), self.metric)?;
        if self.metric != Metric::Cosine {
            let book = self.read_books(0..1)?;
            let mean_square = book.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>() / book.len() as f64;
            let of_origins =
                if self.origins.rows() > 1 || self.metric != Metric::L2 { frame.typical_square } else { 0.0 };
            frame.typical_square = (of_origins + mean_square * self.geometry.dim() as f64).max(f64::MIN_POSITIVE);
        }
        Ok(frame)
    }

    fn chunk(&self, rows: usize, work: &mut Work) -> Result<Chunk> {
        let mut layout = ScratchLayout::default();
        Ok(Chunk {
            turned: layout.reserve(rows * self.rotation.row_bytes()),
            residuals: layout.reserve(rows * self.geometry.dim()),
            codes: layout.reserve(rows * self.geometry.subspaces),
            scratch: work.outer_scratch(layout.bytes)?,
        })
    }

    /// Queues the residuals of some rows, and returns the launch that finds their codes.
    ///
    /// # Safety
    /// `labels` has a list for each row that `order` numbers, and the chunk has room for them.
    unsafe fn residuals(
        &self,
        (rows, order): (&DeviceMatrix, Option<&Buffer>),
        labels: &Buffer,
        chunk: &Chunk,
        work: &mut Work,
    ) -> Result<Encode> {
        let (count, turned, scratch) =
            (labels.bytes() / 4, chunk.turned.part_of(&chunk.scratch), work.view(&chunk.scratch));
        let (books, labels, residuals) = (self.books(work), work.view(labels), chunk.residuals.of(scratch));
        let taking = Residuals { books, turned: work.view(&turned), labels, count: count as u32, residuals };
        // SAFETY: the grid has a thread for each eight dimensions of each row, and the caller vouches for the rest.
        unsafe {
            self.rotation.turn(rows, order, self.metric == Metric::Cosine, &turned, work)?;
            work.launch(taking, covering_grid(count.next_multiple_of(32) * self.geometry.dim().div_ceil(8), 256))?;
        }
        Ok(Encode {
            books,
            residuals,
            labels,
            count: count as u32,
            codes: chunk.codes.of(scratch),
            tally: Tally::ABSENT,
        })
    }

    /// Runs k-means for every book at once.
    ///
    /// # Safety
    /// `sample` has the rows that [`Geometry::sample`] chose, and `labels` a list for each.
    pub unsafe fn train(&self, sample: &DeviceMatrix, labels: &Buffer) -> Result<()> {
        let (device, Geometry { subspaces, len, bits, .. }) = (sample.device(), self.geometry);
        let (values, books) = (self.by_dim.bytes() / 4, self.geometry.books(self.origins.rows()));
        let units = UNITS * f64::from(Frame::estimate(device, sample.view(), self.metric)?.scale());
        let totals = device.allocate::<u8>(8 * values + ((4 * books) << bits))?;
        let seed_lines: Vec<u32> = (0..books * len).map(|line| (line % (subspaces * len)) as u32).collect();
        device.blocking(|work| {
            let (chunk, seed_lines) = (self.chunk(sample.rows(), work)?, work.upload_new(&seed_lines)?);
            let sums: Global<u64> = work.view(&totals);
            let tally = Tally { sums, counts: sums.skip(values).cast(), units };
            let seeds = RowSet::new(&chunk.residuals.part_of(&chunk.scratch), 4 * sample.rows()).at(&seed_lines);
            // SAFETY: the sample has a row for each codeword, and the tally a word for each value and each codeword.
            unsafe {
                let encode = Encode { tally, ..self.residuals((sample, None), labels, &chunk, work)? };
                copy_rows(&seeds, &RowSet::new(&self.by_dim, 4 << bits), books * len, 4 << bits, work)?;
                (0..TRAINING_ROUNDS).try_for_each(|_| {
                    work.fill(&totals, 0)?;
                    launch_encode(encode, work)?;
                    let moving = MoveCodewords { books: encode.books, values: values as u64, tally };
                    work.launch(moving, device.hardware().strided_grid(values))
                })
            }
        })
    }

    /// Queues the coding of rows into the slots that they were given.
    ///
    /// # Safety
    /// The store placed these rows, and has a list for each origin.
    pub unsafe fn encode(&self, rows: &DeviceMatrix, placed: &Placed, store: &Store, work: &mut Work) -> Result<()> {
        let bytes = CHUNK_BYTES.min(work.device.hardware().scratch_limit(None));
        let chunk_rows = (bytes / (3 * self.rotation.row_bytes())).clamp(1, placed.count);
        let (chunk, coded) = (self.chunk(chunk_rows, work)?, self.coded(store, work));
        (0..placed.count).step_by(chunk_rows).try_for_each(|first| {
            let range = first..placed.count.min(first + chunk_rows);
            let [order, labels, slots] =
                [&placed.sorted.order, &placed.sorted.keys, &placed.slots].map(|all| all.part::<u32>(range.clone()));
            // SAFETY: the chunk has room for these rows, and the last grid has a thread for each eight codes.
            unsafe {
                let encode = self.residuals((rows, Some(&order)), &labels, &chunk, work)?;
                launch_encode(encode, work)?;
                let storing = StoreCodes { coded, codes: encode.codes, slots: work.view(&slots), count: encode.count };
                work.launch(storing, covering_grid(range.len() * self.geometry.subspaces.div_ceil(8), 256))
            }
        })
    }

    /// Queues the biases of slots that have their codes.
    ///
    /// # Safety
    /// The slots are the store's, and the frame is this quantiser's.
    pub unsafe fn measure(&self, slots: &Buffer, frame: &Frame, store: &Store, work: &mut Work) -> Result<()> {
        let (len, coded, facts) = (slots.bytes() / 4, self.coded(store, work), store.facts(work));
        let measure = MeasureSlots { coded, slots: work.view(slots), len: len as u32, frame: frame.view(work), facts };
        // SAFETY: the grid has a team for each slot.
        unsafe { work.launch(measure, covering_grid(len * TEAM as usize, 256)) }
    }

    /// The rows that a list's codes stand for, on the host. Each has `dim` values.
    pub fn decode(&self, list: usize, codes: &[u8], dim: usize) -> Result<Vec<f32>> {
        let Geometry { subspaces, len, bits, .. } = self.geometry;
        let books = self.read_books(if self.geometry.per_list() { list..list + 1 } else { 0..subspaces })?;
        let origin = self.origins.slice(list..list + 1).to_host()?.to_f32_vec();
        let decode = |codes: &[u8]| {
            let mut row = origin.clone();
            for (subspace, (values, book)) in row.chunks_mut(len).zip(books.chunks(len << bits).cycle()).enumerate() {
                let bit = |at: usize| usize::from(codes[at / 8] >> (at % 8) & 1);
                let code: usize = (0..bits as usize).map(|at| bit(subspace * bits as usize + at) << at).sum();
                values.iter_mut().zip(&book[code * len..]).for_each(|(value, part)| *value += part);
            }
            self.rotation.turn_back(&mut row);
            row.into_iter().take(dim)
        };
        Ok(codes.chunks(self.geometry.code_bytes()).flat_map(decode).collect())
    }
}

/// # Safety
/// As for [`Work::launch`], but for the grid.
unsafe fn launch_encode(encode: Encode, work: &mut Work) -> Result<()> {
    let [across, down] = encode.threads().map(|threads| threads as usize);
    // SAFETY: the grid has these threads, and the caller vouches for the rest.
    unsafe { work.launch(encode, covering_grid(across * down, 128)) }
}
