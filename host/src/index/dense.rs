//! What the two indexes that have no lists share: bringing rows into a [`DenseStore`], and its pieces of a file.

use std::ops::Range;

use super::keeping::{Opening, check_place, place_rows};
use crate::algo::stored_as;
use crate::backend::ops_of;
use crate::base::{ElementType, Error, IdStorage, KeptRows, Metric, NewIds, Result};
use crate::data::{DeviceMatrix, Layout, MatrixView};
use crate::device::{Buffer, Device, RowSet};
use crate::io::export::ExportedRows;
use crate::io::index_file::{Header, Reader, SeenIds, Writer};
use crate::store::{Column, ColumnSpec, DenseStore, NewSlots, PAGE_ROWS, RowFormat, RowStore};

/// New rows pass through the device in pieces of at most this size, each copied while the last is written.
const MAX_PIECE_BYTES: usize = 256 << 20;

/// What an index with no lists needs of its store.
#[derive(Clone, Copy)]
pub struct DenseShape<'a> {
    pub metric: Metric,
    /// Each row starts at a multiple of this many bytes.
    pub alignment: usize,
    /// The columns that the index will add for itself. They count toward whether the rows fit on the device.
    pub payload: &'a [ColumnSpec],
}

impl DenseShape<'_> {
    fn format(&self, dim: usize, element: ElementType) -> RowFormat {
        RowFormat { dim, element, alignment: self.alignment, kept: KeptRows::Device, id_storage: IdStorage::Device64 }
    }

    fn empty_store(&self, device: &Device, format: RowFormat, shared: Option<DeviceMatrix>) -> DenseStore {
        let norms = (self.metric == Metric::Cosine).then(|| Column::InverseNorms.of(size_of::<f32>()));
        DenseStore::new(RowStore::new(device, format, shared, norms.as_slice()))
    }

    /// A store of the rows of a new index. It shares them if they are on the device already, as the index needs them.
    pub fn build(
        &self,
        device: &Device,
        base: MatrixView,
        ids: &NewIds,
        storage: Option<ElementType>,
        keep_rows: Option<KeptRows>,
    ) -> Result<DenseStore> {
        check_place(keep_rows, true)?;
        let format = self.format(base.dim(), storage.unwrap_or(base.element_type()));
        let may_share =
            !base.is_on_host() && format.element == base.element_type() && keep_rows != Some(KeptRows::Host);
        let resident = may_share.then(|| base.resident("base", device)).transpose()?;
        let shared = resident.filter(|rows| rows.rows() > 0 && rows.is_aligned(self.alignment));
        let format = match shared {
            Some(_) => format,
            None => place_rows(device, format, keep_rows, self.payload, base.rows())?,
        };
        let mut store = self.empty_store(device, format, shared);
        add_rows(&mut store, "base", base, ids, |_| Ok(()))?;
        Ok(store)
    }

    /// Reads the pieces of a file. After each piece's rows, `read_more` is given the store and their numbers, and fills
    /// in the `extra` column.
    pub fn read(
        &self,
        opening: &mut Opening,
        extra: Option<ColumnSpec>,
        mut read_more: impl FnMut(&DenseStore, Range<usize>, &mut Reader) -> Result<()>,
    ) -> Result<DenseStore> {
        let header = opening.header;
        let extra_bytes = extra.map_or(0, |spec| spec.page_bytes / PAGE_ROWS);
        let expected_rows = opening.credible_rows(header.row_bytes() + size_of::<u64>() + extra_bytes);
        let format = self.format(header.dim, header.storage);
        let format = place_rows(opening.device, format, opening.keep_rows, self.payload, expected_rows)?;
        let mut store = self.empty_store(opening.device, format, None);
        extra.map(|spec| store.rows.columns.replace(spec)).transpose()?;
        store.reserve(expected_rows)?;
        let mut seen = SeenIds::new(&header, expected_rows);
        for piece in header.pieces() {
            let ids = opening.input.values::<u64>(b"IDS ", piece.len())?;
            seen.add(&ids)?;
            let layout = Layout::dense(piece.len(), header.dim, header.storage);
            let rows = MatrixView::of_host(opening.read_rows(piece.len())?, layout);
            add_rows(&mut store, "base", rows, &NewIds::checked(Some(&ids)), |_| Ok(()))
                .map_err(|error| error.in_part_from(piece.start))?;
            read_more(&store, piece, opening.input)?;
        }
        seen.finish()?;
        store.rows.file = opening.file_rows();
        Ok(store)
    }
}

/// Some of the rows that are being added, once they have been checked and written.
pub struct AddedPiece<'a> {
    pub store: &'a DenseStore,
    /// The rows as they are stored, and one over the length of each if the metric is cosine.
    pub rows: &'a DeviceMatrix,
    pub inverse_norms: Option<&'a Buffer<f32>>,
    pub slots: &'a Buffer<u32>,
}

/// Checks rows, and writes them and their ids to new slots. `on_piece` is shown them piece by piece.
pub fn add_rows(
    store: &mut DenseStore,
    argument: &'static str,
    rows: MatrixView,
    ids: &NewIds,
    mut on_piece: impl FnMut(AddedPiece) -> Result<()>,
) -> Result<NewSlots> {
    let device = store.rows.device.clone();
    let ops = ops_of(&device);
    let slots = store.take_slots(rows.rows())?;
    let norms_column = store.rows.columns.get::<f32>(Column::InverseNorms);
    let piece_bytes = MAX_PIECE_BYTES.min(device.hardware().memory / 64);
    rows.for_each_on_device(argument, &device, (piece_bytes / rows.row_bytes()).max(1), |first, piece| {
        let renumber = |error: Error| error.in_part_from(first);
        let piece = stored_as(argument, piece, store.rows.format.element).map_err(renumber)?;
        let norms = norms_column.as_ref().map(|_| device.allocate::<f32>(piece.rows())).transpose()?;
        ops.check_values(argument, &piece, norms.as_ref()).map_err(renumber)?;
        let piece_slots = slots.all.slice(first..first + piece.rows());
        // SAFETY: the store handed out these slots, and there is a norm for each.
        device.blocking(|work| unsafe {
            store.write_rows(&slots, first, &piece, work)?;
            store.rows.write_ids(&piece_slots, None, ids, first, work)?;
            let Some((norms, column)) = norms.as_ref().zip(norms_column.as_ref()) else { return Ok(()) };
            work.copy_rows(&RowSet::new(norms, 1), &RowSet::new(column, 1).at(&piece_slots), piece.rows(), 4)
        })?;
        on_piece(AddedPiece { store, rows: &piece, inverse_norms: norms.as_ref(), slots: &piece_slots })
    })?;
    // SAFETY: as above.
    device.blocking(|work| unsafe {
        store.rows.occupy(&slots.all, work)?;
        ops.enter_ids(&mut store.rows, &slots.all, work)
    })?;
    Ok(slots)
}

/// Writes the pieces of a file, in the order of the rows' numbers. After each piece's rows, `write_more` is given their
/// slots.
pub fn write_pieces(
    store: &DenseStore,
    header: &Header,
    out: &mut Writer,
    mut write_more: impl FnMut(&[u32], &mut Writer) -> Result<()>,
) -> Result<()> {
    let matrix = store.matrix();
    let mut rows = Vec::new();
    for piece in header.pieces() {
        let slots = store.slots_of(piece);
        out.section(b"IDS ", &store.rows.ids_in(&slots)?)?;
        rows.resize(slots.len() * header.row_bytes(), 0);
        matrix.fetch_into(&slots, &mut rows)?;
        out.section(b"ROWS", &rows)?;
        write_more(&slots, out)?;
    }
    Ok(())
}

/// Calls `export` with the rows by their numbers, and with the id of each.
pub fn export_rows(
    store: &DenseStore,
    metric: Metric,
    export: impl FnOnce(ExportedRows, &[u64]) -> Result<()>,
) -> Result<()> {
    let matrix = store.matrix();
    let fetch = |numbers: &[u32]| matrix.fetch(&Vec::from_iter(numbers.iter().map(|row| store.numbering.slot(*row))));
    let ids = store.rows.ids_in(&store.slots_of(0..store.rows.len))?;
    export(ExportedRows { metric, dim: matrix.dim(), fetch: &fetch }, &ids)
}
