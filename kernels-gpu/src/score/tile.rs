//! The main loop. Blocks stay resident and share out tasks; a task is one tile of queries against a run of row tiles.
//!
//! The block's first four warps copy tiles into a ring of stages. Each further group of four multiplies its 64 queries
//! by the stage's 256 rows, starting from the rows' biases, and hands the scores to the epilogue while they are still
//! in registers. Groups never wait for each other, so one's epilogue runs under another's product. Tensor cores bound a
//! large batch, and memory bandwidth a small one.

use nearwarp_simt::matrix::{Accumulators, Cell, GROUP_ROWS, GROUP_THREADS, Operand, Share, TileFormat};
use nearwarp_simt::{Arch, Gathering, Global, Shared, Signal, block, unroll, warp};

use super::ring::Ring;
use super::{ByteRows, Chunks, Pipeline, TILE_ROWS};

const COPYING_WARPS: u32 = GROUP_THREADS / warp::LANES;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Product {
    pub queries: Global<Cell>,
    pub rows: Global<Cell>,
    /// The number of the tile that `rows` starts with.
    pub first_tile: u32,
    /// If present, these are read in place of `rows`. That takes int8, and a schedule that gathers.
    pub byte_rows: ByteRows,
    pub biases: Global<f32>,
    /// If present, the tile to take at each step of a schedule. If absent, tiles are taken as they lie.
    pub order: Global<u32>,
    pub pipeline: Pipeline,
}

impl Product {
    /// The same product, with its format as a constant that the compiler can see. Each kernel serves one format.
    #[inline(always)]
    pub fn in_format(self, format: TileFormat) -> Self {
        Self { pipeline: Pipeline { format, ..self.pipeline }, ..self }
    }

    /// The tile that a schedule's step stands for.
    pub fn tile_at(&self, step: u32) -> u32 {
        if self.order.is_present() { self.order.get(step) } else { step }
    }

    /// The shared memory that the calling warp has for its epilogue.
    pub fn epilogue_space(&self) -> Shared<Cell> {
        let warp = block::thread() / warp::LANES - COPYING_WARPS;
        block::shared().cast::<Cell>().skip(Pipeline::SIGNAL_CELLS).row(warp, self.pipeline.epilogue_cells)
    }
}

/// One unit of work: a run of queries against a run of row tiles. The queries are given as *places* in the schedule's
/// order.
#[derive(Clone, Copy)]
pub struct Task {
    pub first_place: u32,
    /// The number of queries, from 1 to the size of a query tile.
    pub places: u32,
    pub first_tile: u32,
    pub end_tile: u32,
}

/// How a launch is cut into tasks.
pub trait Schedule: Copy {
    /// Whether tasks gather their queries, as [`Pipeline::gathers`] says. If not, each task starts at a tile of
    /// queries, and a query's place is its number.
    const GATHERS: bool = false;

    fn tasks(&self) -> u32;

    fn task(&self, index: u32, tile_queries: u32) -> Task;

    fn query(&self, place: u32) -> u32 {
        place
    }

    /// Where a cell of a gathered query is. Unless a schedule says otherwise, the queries are plain rows.
    fn cell_of(&self, queries: Global<Cell>, query_cells: u32, query: u32, slab: u32) -> Global<Cell> {
        queries.row(query, query_cells).skip(slab)
    }

    /// If present, the product's rows are stored in these chunks. That takes int8, and a schedule that gathers.
    fn chunks(&self) -> Chunks {
        Chunks::ABSENT
    }
}

/// What a kernel does with each tile's scores while they are in registers. Whole warps make each call. A lane sees the
/// scores of two queries, those at `place` and at `place + 8`.
pub trait Epilogue: Copy {
    /// What a lane carries through one task.
    type State;
    /// How the warps share a tile. With [`Share::Block`], a lane also has the queries 16 places on, and its warp has
    /// only half of the rows.
    const SHARE: Share = Share::Strip;

    fn begin(&self, index: u32, task: Task, place: u32) -> Self::State;

    /// A bit for each row of a tile. Rows whose bit is clear score minus infinity, whatever their biases are.
    /// Only an epilogue that takes strips may clear any.
    fn visible_rows(&self, _tile: u32) -> [u32; 8] {
        [u32::MAX; 8]
    }

    fn take(&self, state: &mut Self::State, scores: &Accumulators, tile: u32);

    fn end(&self, _state: Self::State) {}
}

/// Runs the tile on f16.
pub fn multiply_tiles<A: Arch, S: Schedule>(product: Product, schedule: S, epilogue: impl Epilogue) {
    multiply_tiles_of::<A, S>(product.in_format(TileFormat::F16), schedule, epilogue)
}

/// Runs the tile on a product whose format is a constant.
#[inline(always)]
pub fn multiply_tiles_of<A: Arch, S: Schedule>(mut product: Product, schedule: S, epilogue: impl Epilogue) {
    // Making this a constant frees registers that the portable kernels cannot spare.
    product.pipeline.gathers = S::GATHERS;
    if !S::GATHERS || product.pipeline.format != TileFormat::Int8 {
        product.byte_rows = ByteRows::ABSENT;
    }
    if S::GATHERS { run::<Gathering<A>>(product, schedule, epilogue) } else { run::<A>(product, schedule, epilogue) }
}

#[inline(always)]
fn run<A: Arch>(product: Product, schedule: impl Schedule, epilogue: impl Epilogue) {
    let pipeline = product.pipeline;
    let cells = block::shared().cast::<Cell>();
    let stages = Ring::new(cells, cells.skip(pipeline.first_stage_cell()), pipeline.stage_cells(), pipeline.stages);
    let slots = Ring::new(
        cells.skip(Pipeline::MAX_STAGES),
        cells.skip(pipeline.first_slot_cell()),
        pipeline.query_tile_cells(),
        pipeline.query_slots,
    );
    if block::thread() == 0 {
        stages.init::<A>(4 * pipeline.groups);
        slots.init::<A>(4 * pipeline.groups);
    }
    block::sync();
    let warp = warp::index();
    if warp < COPYING_WARPS {
        A::give_registers();
        if block::thread() < A::COPY_THREADS {
            copy::<A, _>(product, schedule, stages, slots);
        }
    } else {
        A::take_registers();
        multiply::<A, _, _>(product, schedule, epilogue, stages, slots, warp - COPYING_WARPS);
    }
}

fn for_each_task(product: Product, schedule: impl Schedule, mut body: impl FnMut(u32, Task)) {
    let mut index = block::index();
    while index < schedule.tasks() {
        body(index, schedule.task(index, product.pipeline.tile_queries()));
        index += block::count();
    }
}

/// Copies some slabs of a task's queries.
fn copy_queries<A: Arch, S: Schedule>(
    (product, schedule, task): (Product, S, Task),
    (first_slab, slabs): (u32, u32),
    (to, full): (Shared<Cell>, Signal),
) {
    let slab_cells = product.pipeline.query_slab_cells();
    let query_cells = 2 * product.pipeline.steps;
    if !S::GATHERS {
        let tile = product.queries.skip(u64::from(task.first_place) * u64::from(query_cells));
        return A::copy(to, tile.skip(first_slab * slab_cells), slabs * slab_cells, full);
    }
    // Eight threads share a query. Places past the task's end repeat its last, to the end of its group.
    for group in 0..task.places.div_ceil(GROUP_ROWS) {
        let first = group * GROUP_ROWS + block::thread() / 8;
        let queries = [0, 16, 32, 48].map(|row| schedule.query(task.first_place + (first + row).min(task.places - 1)));
        warp::for_each::<8>(slabs, |slab| {
            unroll!(at in 4 => {
                let from = schedule.cell_of(product.queries, query_cells, queries[at], first_slab + slab);
                Gathering::<A>::copy_cell(to.skip(slab * slab_cells + first + 16 * at as u32), from, full);
            });
        });
    }
}

fn copy<A: Arch, S: Schedule>(product: Product, schedule: S, mut stages: Ring, mut slots: Ring) {
    let pipeline = product.pipeline;
    let chunks = if pipeline.format == TileFormat::Int8 { schedule.chunks() } else { Chunks::ABSENT };
    for_each_task(product, schedule, |_, task| {
        if pipeline.query_slots > 0 {
            let (slot, full) = slots.next_empty();
            copy_queries::<A, S>((product, schedule, task), (0, 2 * pipeline.steps), (slot, full));
            A::finish_copies(full);
        }
        for tile in task.first_tile..task.end_tile {
            let tile = product.tile_at(tile);
            let mut step = 0;
            while step < pipeline.steps {
                let (stage, full) = stages.next_empty();
                let slabs = 2 * pipeline.stage_steps.min(pipeline.steps - step);
                if step == 0 {
                    A::copy(stage, product.biases.row(tile, TILE_ROWS).cast(), Pipeline::BIAS_CELLS, full);
                }
                let to = stage.skip(Pipeline::BIAS_CELLS);
                if product.byte_rows.is_present() {
                    product.byte_rows.copy::<A>(tile, (2 * step, slabs), to, full);
                } else if chunks.is_present() {
                    chunks.copy::<A>((product.rows, 2 * pipeline.steps), tile, (2 * step, slabs), (to, full));
                } else {
                    let rows = product.rows.row(tile - product.first_tile, 2 * pipeline.steps * TILE_ROWS);
                    A::copy(to, rows.skip(2 * step * TILE_ROWS), slabs * TILE_ROWS, full);
                }
                if pipeline.query_slots == 0 {
                    copy_queries::<A, S>(
                        (product, schedule, task),
                        (2 * step, slabs),
                        (streamed_queries(pipeline, stage), full),
                    );
                }
                A::finish_copies(full);
                step += pipeline.stage_steps;
            }
        }
    });
    // A thread must outlive its copies.
    stages.wait_until_drained();
}

fn streamed_queries(pipeline: Pipeline, stage: Shared<Cell>) -> Shared<Cell> {
    stage.skip(Pipeline::BIAS_CELLS + 2 * pipeline.stage_steps * TILE_ROWS)
}

/// Keeps a warpgroup in step with the rings during a task that has too few queries to need it.
fn sit_out<A: Arch>(pipeline: Pipeline, task: Task, stages: &mut Ring, slots: &mut Ring) {
    let mut stages_left = (task.end_tile - task.first_tile) * pipeline.steps.div_ceil(pipeline.stage_steps.max(1));
    if pipeline.query_slots > 0 {
        slots.wait_full();
        slots.release::<A>();
    }
    while stages_left > 0 {
        stages.wait_full();
        stages.release::<A>();
        stages_left -= 1;
    }
}

#[inline(always)]
fn multiply<A: Arch, S: Schedule, E: Epilogue>(
    product: Product,
    schedule: S,
    epilogue: E,
    mut stages: Ring,
    mut slots: Ring,
    warp: u32,
) {
    let pipeline = product.pipeline;
    let group = warp / 4;
    let is_unsigned = product.byte_rows.is_unsigned;
    let lane_offsets = || A::lane_offsets(E::SHARE, [pipeline.query_slab_cells(), TILE_ROWS]);
    // The compiler would work these out again after every wait, to save two registers. Where the kernel can spare
    // them, a shuffle hides their origin.
    let keeps_offsets = E::SHARE == Share::Block && !S::GATHERS;
    let kept_offsets = keeps_offsets.then(|| lane_offsets().map(|offset| warp::shuffle(offset, warp::lane())));
    for_each_task(product, schedule, |index, task| {
        if S::GATHERS && group * GROUP_ROWS >= task.places {
            return sit_out::<A>(pipeline, task, &mut stages, &mut slots);
        }
        let mut state = epilogue.begin(index, task, task.first_place + E::SHARE.first_row(warp) + warp::lane() / 4);
        if pipeline.query_slots > 0 {
            slots.wait_full();
        }
        for tile in task.first_tile..task.end_tile {
            let visible = epilogue.visible_rows(tile);
            let mut stage = stages.wait_full();
            let mut scores =
                load_biases(E::SHARE, stage.cast::<f32>().skip(E::SHARE.first_column(warp)).cast(), visible);
            let mut step = 0;
            loop {
                let queries = match pipeline.query_slots {
                    0 => streamed_queries(pipeline, stage),
                    _ => slots.buffer().skip(2 * step * pipeline.query_slab_cells()),
                };
                let [left_offset, right_offset] = kept_offsets.unwrap_or_else(lane_offsets);
                A::multiply(
                    pipeline.format,
                    E::SHARE,
                    &mut scores,
                    Operand {
                        cells: queries.skip(group * GROUP_ROWS).skip(left_offset),
                        slab_rows: pipeline.query_slab_cells(),
                        is_unsigned,
                    },
                    Operand {
                        cells: stage.skip(Pipeline::BIAS_CELLS).skip(right_offset),
                        slab_rows: TILE_ROWS,
                        is_unsigned,
                    },
                    pipeline.stage_steps.min(pipeline.steps - step),
                );
                stages.release::<A>();
                step += pipeline.stage_steps;
                if step >= pipeline.steps {
                    break;
                }
                stage = stages.wait_full();
            }
            epilogue.take(&mut state, &scores, tile);
        }
        if pipeline.query_slots > 0 {
            slots.release_afresh::<A>();
        }
        epilogue.end(state);
    });
}

#[inline(always)]
fn load_biases(share: Share, biases: Shared<[f32; 2]>, visible: [u32; 8]) -> Accumulators {
    let mine = biases.skip(warp::lane() % 4);
    let mut scores = [0.0; _];
    unroll!(group in 16 => {
        let columns = group % (16 / share.strips() as usize);
        let hidden = !visible[group / 2] >> (2 * (warp::lane() % 4)) >> (16 * (group % 2));
        let masked = |bias: f32, bit: u32| if hidden & 1 << bit == 0 { bias } else { f32::NEG_INFINITY };
        let [a, b] = mine.get(8 * columns);
        let [c, d] = mine.get(8 * columns + 4);
        let [a, b, c, d] = [masked(a, 0), masked(b, 1), masked(c, 8), masked(d, 9)];
        scores[8 * group..][..8].copy_from_slice(&[a, b, a, b, c, d, c, d]);
    });
    scores
}
