//! The flat index, which is rows and their packed copy.

mod packing;

use std::fmt::Debug;
use std::io::Write;

use self::packing::Packing;
use super::dense::{DenseShape, add_rows, export_rows, write_pieces};
use super::keeping::Opening;
use super::state::{Change, IndexInfo, IndexState};
use crate::algo::{OnProgress, PackedRows, RadiusSearchable, Searchable, search_to_host};
use crate::backend::ops_of;
use crate::base::{ElementType, ExportFormat, IndexKind, KeptRows, MAX_DIM, MAX_ROWS, Metric, NewIds, Result, at_most};
use crate::data::{DeviceMatrix, DeviceNeighbors, Matrix, MatrixView, Neighbors};
use crate::device::{Device, Work};
use crate::io::faiss::FaissWriter;
use crate::io::index_file::{Header, Writer};
use crate::ops::{ListedRows, Request};
use crate::store::{Column, DenseStore, RowStore, RowView};

#[derive(Clone)]
pub struct Flat {
    store: DenseStore,
    packing: Packing,
    /// The same memory, as a search takes it.
    packed: PackedRows,
}

impl Flat {
    pub fn build(
        device: &Device,
        base: MatrixView,
        ids: &NewIds,
        metric: Metric,
        storage: Option<ElementType>,
        keep_rows: Option<KeptRows>,
    ) -> Result<Self> {
        at_most("the dimension", base.dim(), MAX_DIM)?;
        at_most("the number of rows", base.rows(), MAX_ROWS)?;
        metric.check_element("base", base.element_type())?;
        storage.map(|storage| metric.check_element("storage", storage)).transpose()?;
        let shape = DenseShape { metric, alignment: 1, payload: &Packing::largest_columns(base.dim()) };
        Self::of_unpacked(shape.build(device, base, ids, storage, keep_rows)?, metric)
    }

    /// Reads the sections that follow the header.
    pub fn read(opening: &mut Opening) -> Result<Self> {
        let metric = opening.header.metric;
        let shape = DenseShape { metric, alignment: 1, payload: &Packing::largest_columns(opening.header.dim) };
        Self::of_unpacked(shape.read(opening, None, |_, _, _| Ok(()))?, metric)
    }

    fn of_unpacked(mut store: DenseStore, metric: Metric) -> Result<Self> {
        let packing = Packing::new(&mut store, metric)?;
        Ok(Self::assemble(store, packing))
    }

    fn assemble(store: DenseStore, packing: Packing) -> Self {
        let packed = PackedRows {
            matrix: store.matrix(),
            ids: store.rows.columns.get(Column::Ids),
            live: Some(store.rows.live.0.clone()),
            len: store.rows.len,
            normalization: packing.normalization.clone(),
            tiles: packing.tiles(&store),
        };
        Self { store, packing, packed }
    }
}

impl Searchable for Flat {
    fn rows(&self) -> RowView<'_> {
        self.packed.rows()
    }

    fn check(&self, _: &Request, may_wait: bool) -> Result<()> {
        self.store.rows.check_search(may_wait)
    }

    fn listed_rows(&self, _: &Request) -> Option<ListedRows<'_>> {
        ListedRows::exact(self.store(), self.rows().metric)
    }

    fn queue_batch(
        &self,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        self.packed.queue_batch(request, queries, output, work)
    }
}

impl IndexState for Flat {
    fn store(&self) -> &RowStore {
        &self.store.rows
    }

    fn info(&self) -> IndexInfo {
        IndexInfo { kind: IndexKind::Flat, device_bytes: self.store.rows.device_bytes() + self.packing.device_bytes() }
    }

    fn one_pass(&self, _: &Request) -> Option<(&dyn RadiusSearchable, usize)> {
        (self.packed.len > 0 && !self.packed.matrix.is_in_file()).then_some((&self.packed, 0))
    }

    fn search(&self, request: &Request, queries: MatrixView, on_progress: OnProgress) -> Result<Neighbors> {
        search_to_host(self, request, queries, on_progress)
    }

    fn describe(&self, request: &Request) -> Result<Box<dyn Debug>> {
        Ok(ops_of(&self.store.rows.device).describe_top_k(self.packed.exact(request.selection.as_deref()), request))
    }

    fn fetch(&self, slots: &[u32]) -> Result<Matrix> {
        self.packed.matrix.fetch(slots)
    }

    fn changed(&self, change: Change) -> Result<Self> {
        let mut store = self.store.edit();
        let mut packing = self.packing.clone();
        self.store.rows.device.blocking(|work| {
            store.remove(change.removed, work)?;
            packing.remove(&store, change.removed, work)
        })?;
        if let Some((rows, ids)) = change.added {
            packing.normalization.metric.check_element("rows", rows.element_type())?;
            let slots = add_rows(&mut store, "rows", rows, ids, |_| Ok(()))?;
            packing.add(&mut store, &slots)?;
        }
        Ok(Self::assemble(store, packing))
    }

    fn settled(&self) -> Result<Option<Self>> {
        let mut store = self.store.clone();
        let released = store.release();
        if released.is_empty() {
            return Ok(None);
        }
        self.packing.rule_out(&store, &released)?;
        Ok(Some(Self { store, ..self.clone() }))
    }

    fn reserved(&self, rows: usize) -> Result<Self> {
        let mut store = self.store.clone();
        store.reserve(rows)?;
        Ok(Self::assemble(store, self.packing.clone()))
    }

    fn compacted(&self) -> Result<Self> {
        if !self.store.has_spare() {
            return Ok(self.clone());
        }
        Self::of_unpacked(self.store.compacted(&[Column::InverseNorms])?, self.packing.normalization.metric)
    }

    fn write(&self, header: &Header, out: &mut Writer) -> Result<()> {
        write_pieces(&self.store, header, out, |_, _| Ok(()))
    }

    fn export(&self, format: ExportFormat, out: &mut dyn Write) -> Result<()> {
        if format != ExportFormat::Faiss {
            return Err(format.refuse("a flat index: export it to faiss, or build a CAGRA index"));
        }
        export_rows(&self.store, self.packing.normalization.metric, |rows, ids| {
            FaissWriter::new(out, rows)?.with_ids(Some(ids), |out| {
                out.flat_head(ids.len())?;
                out.rows(&Vec::from_iter(0..ids.len() as u32))
            })
        })
    }
}
