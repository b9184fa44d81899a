//! Inverted files. IVF-Flat and IVF-PQ are one engine, which keeps rows, codes or both in one store of lists.

mod directory;
mod indexes;
mod lists;
mod params;
mod quantizer;
mod rotation;
mod search;
mod store;
mod training;

use nearwarp_kernels::ivf::PackSlots;
use nearwarp_kernels::metric::TEAM;

use self::directory::Journal;
pub use self::indexes::{IvfFlatIndex, IvfPqIndex};
pub use self::lists::InvertedLists;
pub use self::params::{CodebookKind, IdStorage, IvfFlatParams, IvfPqParams, KeptRows};
use self::quantizer::Quantizer;
use self::store::{Placed, Store};
use crate::device::Work;
use crate::flat::Flat;
use crate::frame::{Frame, padded};
use crate::ids::NewIds;
use crate::index::Engine;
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

    /// Adds all of the rows or none.
    fn add(
        &mut self,
        argument: &'static str,
        rows: MatrixView,
        ids: Option<&[u64]>,
        progress: &Reporter,
    ) -> Result<()> {
        rows.check_dim(argument, "the index", self.dim())?;
        let (device, ids) = (self.device().clone(), self.store.admit(ids, rows.rows())?);
        if self.len() == 0 && self.quantizer.is_none() && rows.rows() >= LEAST_FRAME_ROWS {
            self.frame = Frame::estimate(&device, rows, self.metric())?;
        }
        // A piece is held twice while the next is copied, and once more as f16.
        let piece_rows = (device.available_memory()? / 8 / (3 * rows.row_bytes() + 2 * padded(rows.dim()) + 64))
            .clamp(1, MOST_PIECE_ROWS);
        if rows.rows() > piece_rows.max(self.len() / 2) {
            self.store.reserve(self.len() + rows.rows())?;
        }
        let mut journal = self.store.directory.journal();
        let added = rows.for_each_on_device(argument, &device, piece_rows, |first, piece| {
            let done = first + piece.rows();
            self.add_piece(piece, (&ids, first), &mut journal)
                .map_err(|error| error.about(argument, |row| first + row))?;
            progress.report(done, rows.rows())
        });
        match added {
            Ok(()) => self.store.next_id = ids.end,
            Err(_) => self.store.roll_back(journal)?,
        }
        added
    }

    fn add_piece(&mut self, rows: DeviceMatrix, (ids, first): (&NewIds, usize), journal: &mut Journal) -> Result<()> {
        let rows = if self.kept_rows() == KeptRows::None { rows } else { rows.stored_as("rows", self.storage)? };
        let labels = self.model.predict_on_device(rows.view())?;
        // SAFETY: the model has a centroid for each list, and the store placed these rows.
        let placed = unsafe {
            let placed = self.store.append(&labels, ids, first, journal)?;
            self.device().blocking(|work| self.write(&rows, &placed, work))?;
            placed
        };
        if self.kept_rows() == KeptRows::Host {
            let (copy, places) = (rows.to_host()?, placed.on_host(rows.device())?);
            self.store.planes.write_on_host(Plane::Rows, places.map(|(slot, row)| (slot, copy.row_bytes(row))));
        }
        Ok(())
    }

    /// Queues the filling of new rows' slots.
    ///
    /// # Safety
    /// The store placed these rows, which are of the storage type if they are kept.
    unsafe fn write(&self, rows: &DeviceMatrix, placed: &Placed, work: &mut Work) -> Result<()> {
        let stored = self.stored_rows();
        // SAFETY: passed on to the caller. The last grid has a team for each slot.
        unsafe {
            if let Some(stored) = &stored {
                let (from, to) = (rows.row_set().at(&placed.sorted.order), stored.row_set().at(&placed.slots));
                copy_rows(&from, &to, placed.count, rows.view().row_bytes(), work)?;
            }
            if let Some(quantizer) = &self.quantizer {
                quantizer.encode(rows, placed, &self.store, work)?;
                return quantizer.measure(&placed.slots, &self.frame, &self.store, work);
            }
            let pack = PackSlots {
                rows: stored.expect("IVF-Flat keeps its rows on the device").kernel_rows(work),
                slots: work.view(&placed.slots),
                len: placed.count as u32,
                frame: self.frame.view(work),
                tiles: self.store.planes.view(Plane::Tiles, work),
                facts: self.store.facts(work),
            };
            work.launch(pack, covering_grid(placed.count * TEAM as usize, 256))
        }
    }
}
