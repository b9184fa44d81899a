//! Inverted files. IVF-Flat and IVF-PQ are one engine, which keeps rows, codes or both in one store of lists.

mod changes;
mod directory;
mod engine;
mod faiss;
mod file;
mod growth;
mod host_ids;
mod indexes;
mod lists;
mod params;
mod quantizer;
mod refine;
mod rotation;
mod search;
mod store;
mod tiled;
mod training;
mod widening;

use nearwarp_kernels::ivf::PackSlots;
use nearwarp_kernels::metric::TEAM;

use self::directory::Journal;
pub use self::indexes::{IvfFlatIndex, IvfPqIndex};
pub use self::lists::InvertedLists;
pub use self::params::{CodebookKind, IdStorage, IvfFlatParams, IvfPqParams, KeptRows};
use self::quantizer::Quantizer;
use self::store::{Placed, Store};
use crate::device::{Buffer, Work};
use crate::flat::Flat;
use crate::frame::{Frame, padded};
use crate::ids::NewIds;
use crate::index::{Engine, Roster};
use crate::matrix::{Layout, copy_rows};
use crate::plan::covering_grid;
use crate::planes::{PAGE_ROWS, Plane, PlaneSpec};
use crate::progress::Reporter;
use crate::{DeviceMatrix, ElementType, FlatParams, KMeans, MatrixView, Metric, Result};

/// Rows that are added together get pages that lie side by side, so pieces are large.
const MOST_PIECE_ROWS: usize = 1 << 24;
/// With fewer rows than this, the centroids tell more of the data's scale.
const LEAST_FRAME_ROWS: usize = 16;

pub(crate) struct Ivf {
    /// The centroids, as they label many rows and as they rank a query's lists.
    model: KMeans,
    coarse: Flat,
    quantizer: Option<Quantizer>,
    frame: Frame,
    storage: ElementType,
    store: Store,
    /// How many rows it was trained on, unless it was given all that it needs.
    trained_rows: Option<usize>,
    defaults: SearchDefaults,
    roster: Roster,
}

/// The settings that came with an imported index. They take the place of the automatic ones.
#[derive(Clone, Copy, Default)]
pub(crate) struct SearchDefaults {
    pub n_probes: Option<usize>,
    pub refine_ratio: Option<f64>,
}

impl Ivf {
    fn assemble(
        model: KMeans,
        quantizer: Option<Quantizer>,
        kept: KeptRows,
        storage: ElementType,
        id_storage: IdStorage,
    ) -> Result<Self> {
        let (device, centroids, metric) = (model.device(), model.centroids().view(), model.metric());
        let rows = PlaneSpec { on_host: kept == KeptRows::Host, ..Plane::Rows.of(model.dim() * storage.size()) };
        let (searched, frame) = match &quantizer {
            Some(quantizer) => (Plane::Codes.of(quantizer.geometry.code_bytes()), quantizer.frame()?),
            None => (Plane::Tiles.of(2 * padded(model.dim())), Frame::estimate(device, centroids, metric)?),
        };
        let payload = [
            Some(searched),
            (kept != KeptRows::None).then_some(rows),
            (metric == Metric::Cosine).then(|| Plane::InverseNorms.of(4)),
        ];
        Ok(Self {
            store: Store::new(device, model.n_clusters(), id_storage, payload.into_iter().flatten().collect())?,
            coarse: Flat::build(device, centroids, None, &FlatParams::new(metric))?,
            model,
            quantizer,
            frame,
            storage,
            trained_rows: None,
            defaults: SearchDefaults::default(),
            roster: Roster::default(),
        })
    }

    fn kept_rows(&self) -> KeptRows {
        match (self.store.planes.on_device(Plane::Rows), self.store.planes.on_host(Plane::Rows)) {
            (Some(_), _) => KeptRows::Device,
            (_, Some(_)) => KeptRows::Host,
            _ => KeptRows::None,
        }
    }

    /// A row for each slot, if they are on the device.
    fn stored_rows(&self) -> Option<DeviceMatrix> {
        let layout = Layout::dense(self.store.planes.capacity * PAGE_ROWS, self.dim(), self.storage);
        self.store.planes.on_device(Plane::Rows).map(|rows| DeviceMatrix::assemble(self.device(), rows.clone(), layout))
    }

    /// The first rows tell more of the data's scale than the centroids do.
    fn fit_frame(&mut self, rows: MatrixView) -> Result<()> {
        if self.len() == 0 && self.quantizer.is_none() && rows.rows() >= LEAST_FRAME_ROWS {
            self.frame = Frame::estimate(self.device(), rows, self.metric())?;
        }
        Ok(())
    }

    /// After an error, the journal takes back what was added.
    fn add(
        &mut self,
        argument: &'static str,
        rows: MatrixView,
        ids: &NewIds,
        journal: &mut Journal,
        progress: &Reporter,
    ) -> Result<()> {
        let device = self.device().clone();
        self.store.check_ids(ids)?;
        self.fit_frame(rows)?;
        // A piece is held twice while the next is copied, and once more as f16.
        let piece_rows = (device.available_memory()? / 8 / (3 * rows.row_bytes() + 2 * padded(rows.dim()) + 64))
            .clamp(1, MOST_PIECE_ROWS);
        if rows.rows() > piece_rows.max(self.len() / 2) {
            self.store.reserve(self.len() + rows.rows())?;
        }
        rows.for_each_on_device(argument, &device, piece_rows, |first, piece| {
            let done = first + piece.rows();
            self.add_piece(piece, (ids, first), journal).map_err(|error| error.about(argument, |row| first + row))?;
            progress.report(done, rows.rows())
        })
    }

    fn add_piece(&mut self, rows: DeviceMatrix, (ids, first): (&NewIds, usize), journal: &mut Journal) -> Result<()> {
        let rows = if self.kept_rows() == KeptRows::None { rows } else { rows.stored_as("rows", self.storage)? };
        let labels = self.model.predict_on_device(rows.view())?;
        // SAFETY: the model has a centroid for each list, and the store placed these rows.
        unsafe {
            let placed = self.store.append(&labels, ids, first, journal)?;
            self.keep_rows(&rows, &placed)?;
            self.device().blocking(|work| {
                self.quantizer
                    .as_ref()
                    .map_or(Ok(()), |quantizer| quantizer.encode(&rows, &placed, &self.store, work))?;
                self.queue_facts(&placed.slots, work)
            })
        }
    }

    /// Copies new rows to their slots, if rows are kept.
    ///
    /// # Safety
    /// The store placed these rows, which are of the storage type if they are kept.
    unsafe fn keep_rows(&mut self, rows: &DeviceMatrix, placed: &Placed) -> Result<()> {
        if self.kept_rows() == KeptRows::Host {
            let (copy, places) = (rows.to_host()?, placed.on_host(rows.device())?);
            self.store.planes.write_on_host(Plane::Rows, places.map(|(slot, row)| (slot, copy.row_bytes(row))));
        }
        let Some(stored) = self.stored_rows() else { return Ok(()) };
        let (from, to) = (rows.row_set().at(&placed.sorted.order), stored.row_set().at(&placed.slots));
        // SAFETY: passed on to the caller.
        self.device().blocking(|work| unsafe { copy_rows(&from, &to, placed.count, rows.view().row_bytes(), work) })
    }

    /// Queues the making of what the score tile needs of some slots, from their rows or their codes.
    ///
    /// # Safety
    /// The slots are the store's, and have those.
    unsafe fn queue_facts(&self, slots: &Buffer, work: &mut Work) -> Result<()> {
        if let Some(quantizer) = &self.quantizer {
            // SAFETY: passed on to the caller.
            return unsafe { quantizer.measure(slots, &self.frame, &self.store, work) };
        }
        let pack = PackSlots {
            rows: self.stored_rows().expect("IVF-Flat keeps its rows on the device").kernel_rows(work),
            slots: work.view(slots),
            len: (slots.bytes() / 4) as u32,
            frame: self.frame.view(work),
            tiles: self.store.planes.view(Plane::Tiles, work),
            facts: self.store.facts(work),
        };
        // SAFETY: the grid has a team for each slot.
        unsafe { work.launch(pack, covering_grid(slots.bytes() / 4 * TEAM as usize, 256)) }
    }
}
