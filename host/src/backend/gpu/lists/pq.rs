//! Product quantization: training codebooks, encoding rows, and scoring codes.

use nearwarp_kernels::code_tile::CodePass;
use nearwarp_kernels::exact::{Collect, Rerank};
use nearwarp_kernels::ivf::{ListTasks, Probes, ScanLists};
use nearwarp_kernels::join::{Listing, Verify};
use nearwarp_kernels::listed::ScoreListed;
use nearwarp_kernels::metric::TEAM;
use nearwarp_kernels::pq::{
    BoundCodes, Codebooks, Coded, CodewordSums, Decode, Encode, Lookup, MoveCodewords, RerankCodes, Residuals,
    SLICE_DIMS, ScanCodes, ScoreListedCodes, StoreCodes, TableLayout, VerifyCodes,
};
use nearwarp_kernels::score::TILE_ROWS;
use nearwarp_simt::emulator::Grid;
use nearwarp_simt::matrix::Cell;
use nearwarp_simt::{Global, Kernel};

use super::code_passes::CodeLauncher;
use super::inversion::{COLLECTING, SEEDING};
use super::rotation::{chunk_rows, queue_rotate};
use super::score_passes::PagePiece;
use super::scorer::ListScorer;
use super::search::ListSearch;
use crate::backend::gpu::plan::{
    CodeTilePlan, ListTile, ListsFirstPassPlan, ListsPlan, Payload, ScoreTilePlan, ScratchLayout, covering_grid,
};
use crate::backend::gpu::{
    QueryBatch, column_view, estimate_normalization, list_bounds, lists_view, normalization_view,
};
use crate::base::{Metric, Result};
use crate::data::DeviceMatrix;
use crate::device::{Buffer, RowSet, Work};
use crate::ops::{InvertedFile, PqShape, ProductQuantizer, Rotation, SourceRows};
use crate::store::{Column, ListStore, Placement, padded_dim};

/// In training's fixed-point sums, the length of a typical row is this many units.
const UNITS: f64 = (1 << 22) as f64;
const DECODING_BLOCKS_PER_MULTIPROCESSOR: u32 = 8;

fn books_view(quantizer: &ProductQuantizer, work: &mut Work) -> Codebooks {
    let shape = quantizer.shape;
    Codebooks {
        by_code: work.view(&quantizer.by_code),
        by_dim: work.view(&quantizer.by_dim),
        origins: work.view(&quantizer.origins.with_padding().bytes()).cast(),
        origin_stride: padded_dim(shape.dim()) as u32,
        subspaces: shape.subspaces as u32,
        len: shape.subspace_dim as u32,
        bits: shape.bits,
        per_list: shape.is_per_list(),
    }
}

fn coded_view(quantizer: &ProductQuantizer, store: &ListStore, work: &mut Work) -> Coded {
    Coded {
        books: books_view(quantizer, work),
        lists: lists_view(store, work),
        codes: column_view(store, Column::Codes, work),
    }
}

/// Encodes up to some number of rows at a time, in the stream's outer scratch.
struct ChunkEncoder<'a> {
    quantizer: &'a ProductQuantizer,
    metric: Metric,
    rotated: Buffer<u8>,
    residuals: Buffer<f32>,
    codes: Buffer<u8>,
}

impl<'a> ChunkEncoder<'a> {
    fn new(quantizer: &'a ProductQuantizer, metric: Metric, rows: usize, work: &mut Work) -> Result<Self> {
        let mut layout = ScratchLayout::default();
        let rotated = layout.reserve(rows * quantizer.rotation.row_bytes());
        let residuals = layout.reserve(rows * quantizer.shape.dim());
        let codes = layout.reserve(rows * quantizer.shape.subspaces);
        let scratch = work.outer_scratch(layout.bytes)?;
        Ok(Self {
            quantizer,
            metric,
            rotated: rotated.part_of(&scratch),
            residuals: residuals.part_of(&scratch),
            codes: codes.part_of(&scratch),
        })
    }

    /// Queues the residuals of the rows that `order` lists, or of all of them. Returns the launch that finds their
    /// codes.
    ///
    /// # Safety
    /// `labels` has a list for each of those rows, and the encoder has room for them.
    unsafe fn queue_residuals(
        &self,
        rows: &DeviceMatrix,
        order: Option<&Buffer<u32>>,
        labels: &Buffer<u32>,
        work: &mut Work,
    ) -> Result<Encode> {
        let count = labels.len();
        let subtracting = Residuals {
            books: books_view(self.quantizer, work),
            rotated: work.view(&self.rotated).cast(),
            labels: work.view(labels),
            count: count as u32,
            residuals: work.view(&self.residuals),
        };
        let threads = count.next_multiple_of(32) * self.quantizer.shape.dim().div_ceil(8);
        // SAFETY: the grid has a thread for each eight dimensions of each row, and the caller vouches for the rest.
        unsafe {
            queue_rotate(&self.quantizer.rotation, rows, order, self.metric == Metric::Cosine, &self.rotated, work)?;
            work.launch(subtracting, covering_grid(threads, 256))?;
        }
        let Residuals { books, labels, count, residuals, .. } = subtracting;
        Ok(Encode { books, residuals, labels, count, codes: work.view(&self.codes), totals: CodewordSums::ABSENT })
    }
}

fn encode_grid(encode: &Encode) -> Grid {
    let [across, down] = encode.threads();
    covering_grid(across as usize * down as usize, 128)
}

/// Runs k-means for every codebook at once.
///
/// # Safety
/// As for [`ListOps::train_codebooks`].
pub unsafe fn train_books(
    quantizer: &ProductQuantizer,
    metric: Metric,
    sample: &DeviceMatrix,
    labels: &Buffer<u32>,
) -> Result<()> {
    let device = sample.device();
    let shape = quantizer.shape;
    let values = quantizer.by_dim.len();
    let books = shape.books(quantizer.origins.rows());
    let codewords = 1 << shape.bits;
    let units = UNITS * f64::from(estimate_normalization(device, sample.view(), metric)?.scale());
    // The 32-bit counts follow the sums, so that one fill clears both.
    let sums_and_counts = device.allocate::<u64>(values + books * codewords / 2)?;
    // Each dimension of each codebook starts as the same dimension of the first residuals.
    let seed_dims = Vec::from_iter((0..books * shape.subspace_dim).map(|line| (line % shape.dim()) as u32));
    device.blocking(|work| {
        let encoder = ChunkEncoder::new(quantizer, metric, sample.rows(), work)?;
        let seeds = RowSet::new(&encoder.residuals, sample.rows()).at(&work.upload_new(&seed_dims)?);
        let sums = work.view(&sums_and_counts);
        let totals = CodewordSums { sums, counts: sums.skip(values).cast(), units };
        // SAFETY: the sample has a row for each codeword, and the totals have a word for each value and each codeword.
        unsafe {
            let encode = Encode { totals, ..encoder.queue_residuals(sample, None, labels, work)? };
            work.copy_rows(&seeds, &RowSet::new(&quantizer.by_dim, codewords), seed_dims.len(), 4 * codewords)?;
            for _ in 0..PqShape::TRAINING_ROUNDS {
                work.fill(&sums_and_counts, 0)?;
                work.launch(encode, encode_grid(&encode))?;
                let moving = MoveCodewords { books: encode.books, values: values as u64, totals };
                work.launch(moving, device.hardware().strided_grid(values))?;
            }
        }
        Ok(())
    })
}

/// Queues the decoding of some pages, and returns their tiles.
///
/// # Safety
/// The batch was prepared with this plan, and the pages are one of the plan's pieces.
unsafe fn queue_decode(
    quantizer: &ProductQuantizer,
    file: &InvertedFile,
    batch: &QueryBatch,
    plan: &ScoreTilePlan,
    pages: PagePiece,
    work: &mut Work,
) -> Result<Global<Cell>> {
    let PagePiece { first_page, end_page, members, is_repeat } = pages;
    let tiles = plan.decoded.of(batch.scratch);
    if is_repeat {
        return Ok(tiles);
    }
    let decode = Decode {
        coded: coded_view(quantizer, &file.store, work),
        normalization: batch.normalization,
        inverse_norms: batch.ranking.inverse_norms,
        members,
        first_page,
        end_page,
        tiles,
    };
    let slices = batch.normalization.padded_dim().div_ceil(SLICE_DIMS);
    let wanted_blocks = DECODING_BLOCKS_PER_MULTIPROCESSOR * work.device.hardware().multiprocessors;
    let blocks = slices * (wanted_blocks / slices).clamp(1, end_page - first_page);
    let grid = Grid { blocks, threads: TILE_ROWS, shared_bytes: (4 * SLICE_DIMS) << quantizer.shape.bits };
    // SAFETY: every slice has the same number of blocks, each with room for that slice's codewords.
    unsafe { work.launch(decode, grid) }?;
    Ok(tiles)
}

fn table_layout(quantizer: &ProductQuantizer) -> TableLayout {
    let shape = quantizer.shape;
    TableLayout::new(shape.subspaces as u32, shape.subspace_dim as u32, shape.bits)
}

/// The code tile's scorers for the seeding phase and for the collecting phase.
fn lookups(
    quantizer: &ProductQuantizer,
    file: &InvertedFile,
    batch: &QueryBatch,
    plan: &CodeTilePlan,
    work: &mut Work,
) -> [Lookup; 2] {
    let layout = table_layout(quantizer);
    let coded = coded_view(quantizer, &file.store, work);
    let biases = list_bounds(&file.store, work).biases;
    [(SEEDING, biases.lower), (COLLECTING, biases.upper)].map(|(phase, biases)| Lookup {
        coded,
        normalization: batch.normalization,
        queries: batch.plan.query_tiles.of(batch.scratch).cast(),
        biases,
        inverse_norms: batch.ranking.inverse_norms,
        layout,
        table_start: plan.phases[phase].grid.shared_bytes - layout.bytes(),
    })
}

impl<E> CodeLauncher<E> for Lookup
where
    CodePass<Self, E>: Kernel,
{
    unsafe fn launch(pass: CodePass<Self, E>, grid: Grid, work: &mut Work) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { work.launch(pass, grid) }
    }
}

impl ListScorer for ProductQuantizer {
    fn payload(&self, _: &InvertedFile) -> Payload {
        let table = (!self.shape.is_per_list()).then(|| table_layout(self));
        Payload::Codes { subspaces: self.shape.subspaces, bits: self.shape.bits, table }
    }

    fn query_rotation(&self) -> Option<&Rotation> {
        Some(&self.rotation).filter(|rotation| !rotation.is_identity())
    }

    unsafe fn encode(
        &self,
        file: &InvertedFile,
        rows: &DeviceMatrix,
        placement: &Placement,
        work: &mut Work,
    ) -> Result<()> {
        let chunk_rows = chunk_rows(3 * self.rotation.row_bytes(), placement.len(), work.device);
        let encoder = ChunkEncoder::new(self, file.metric(), chunk_rows, work)?;
        let coded = coded_view(self, &file.store, work);
        for first in (0..placement.len()).step_by(chunk_rows) {
            let chunk = first..placement.len().min(first + chunk_rows);
            let order = placement.grouping.order.slice(chunk.clone());
            let labels = placement.grouping.labels.slice(chunk.clone());
            let slots = work.view(&placement.slots.slice(chunk.clone()));
            // SAFETY: the encoder has room for these rows, and the last grid has a thread for each eight codes.
            unsafe {
                let encode = encoder.queue_residuals(rows, Some(&order), &labels, work)?;
                work.launch(encode, encode_grid(&encode))?;
                let storing = StoreCodes { coded, codes: encode.codes, slots, count: encode.count };
                work.launch(storing, covering_grid(chunk.len() * self.shape.subspaces.div_ceil(8), 256))?;
            }
        }
        Ok(())
    }

    unsafe fn refresh(
        &self,
        file: &InvertedFile,
        slots: &Buffer<u32>,
        _: Option<SourceRows>,
        work: &mut Work,
    ) -> Result<()> {
        let bounding = BoundCodes {
            coded: coded_view(self, &file.store, work),
            slots: work.view(slots),
            len: slots.len() as u32,
            normalization: normalization_view(&file.normalization, work),
            bounds: list_bounds(&file.store, work),
        };
        // SAFETY: the grid has a team for each slot, and the caller vouches for the slots.
        unsafe { work.launch(bounding, covering_grid(slots.len() * TEAM as usize, 256)) }
    }

    unsafe fn first_pass(
        &self,
        search: &ListSearch,
        batch: &QueryBatch,
        plan: &ListsFirstPassPlan,
        probes: Probes,
        work: &mut Work,
    ) -> Result<Option<Collect<ListTasks>>> {
        if let ListTile::Code(tile) = &plan.tile {
            let lookups = lookups(self, search.file, batch, tile, work);
            // SAFETY: passed on to the caller. The plan made room for the table.
            return unsafe { search.queue_code_passes(lookups, batch, plan, probes, work) }.map(|()| None);
        }
        // SAFETY: passed on to the caller. The pieces are those of the plan.
        unsafe {
            let tiles_of = |plan: &_, pages, work: &mut Work| queue_decode(self, search.file, batch, plan, pages, work);
            search.queue_score_passes(tiles_of, batch, plan, probes, work)
        }
    }

    unsafe fn rerank(
        &self,
        file: &InvertedFile,
        rerank: Rerank,
        plan: &ListsFirstPassPlan,
        work: &mut Work,
    ) -> Result<()> {
        let coded = coded_view(self, &file.store, work);
        let ranking = RerankCodes { rerank, coded, most_candidates: plan.most_candidates };
        // SAFETY: passed on to the caller.
        unsafe { work.launch(ranking, plan.candidates.rerank.grid) }
    }

    unsafe fn list_within(
        &self,
        file: &InvertedFile,
        verify: Verify<Listing>,
        grid: Grid,
        work: &mut Work,
    ) -> Result<()> {
        let coded = coded_view(self, &file.store, work);
        // SAFETY: passed on to the caller.
        unsafe { work.launch(VerifyCodes { verify, coded }, grid) }
    }

    unsafe fn score_listed(&self, file: &InvertedFile, listed: ScoreListed, grid: Grid, work: &mut Work) -> Result<()> {
        let coded = coded_view(self, &file.store, work);
        // SAFETY: passed on to the caller.
        unsafe { work.launch(ScoreListedCodes { listed, coded }, grid) }
    }

    unsafe fn scan(&self, file: &InvertedFile, scan: ScanLists, plan: &ListsPlan, work: &mut Work) -> Result<()> {
        let coded = coded_view(self, &file.store, work);
        // SAFETY: passed on to the caller. The plan made room for the table in shared memory.
        unsafe { work.launch(ScanCodes { scan, coded, table_start: plan.table_start }, plan.ranking.scan.grid) }
    }
}
