//! An IVF index in a file: its training, and then its rows list by list.

use super::quantizer::{Geometry, Quantizer};
use super::rotation::Rotation;
use super::{CodebookKind, IdStorage, Ivf, IvfPqParams, KeptRows, LEAST_FRAME_ROWS, SearchDefaults};
use crate::device::Buffer;
use crate::file::{Header, Kind, Reader, Writer, code_of, corrupt, from_code};
use crate::ids::NewIds;
use crate::index::Engine;
use crate::limits::{MAX_CLUSTERS, at_most};
use crate::matrix::{Layout, RowSet, copy_rows};
use crate::planes::Plane;
use crate::{Device, DeviceMatrix, KMeans, Matrix, Result};

const ID_STORAGES: &[IdStorage] = &[IdStorage::Device64, IdStorage::Device32, IdStorage::Host, IdStorage::None];
const KEPT_ROWS: &[KeptRows] = &[KeptRows::None, KeptRows::Device, KeptRows::Host];
const CODEBOOK_KINDS: &[CodebookKind] = &[CodebookKind::PerSubspace, CodebookKind::PerCluster];

impl Ivf {
    pub(super) fn write_file(&self, out: &mut Writer) -> Result<()> {
        let directory = &self.store.directory;
        let header = out.start(Header::of(self, self.storage))?;
        out.section(b"IVF ", &[directory.lists() as u64, code_of(ID_STORAGES, self.store.id_storage)])?;
        let SearchDefaults { n_probes, refine_ratio } = self.defaults;
        let trained_rows = self.trained_rows.unwrap_or(0) as u64;
        out.section(b"TUNE", &[trained_rows, n_probes.unwrap_or(0) as u64, refine_ratio.map_or(0, f64::to_bits)])?;
        out.section(b"CENT", &self.model.centroids().to_host()?.to_f32_vec())?;
        if let Some(quantizer) = &self.quantizer {
            let (Geometry { subspaces, bits, kind, .. }, pairs) = (quantizer.geometry, &quantizer.rotation.pairs);
            let codes = [code_of(CODEBOOK_KINDS, kind), code_of(KEPT_ROWS, self.kept_rows())];
            out.section(b"PQ  ", &[subspaces as u64, bits.into(), codes[0], codes[1], pairs.len() as u64])?;
            out.section(b"TURN", pairs)?;
            out.section(b"BOOK", &quantizer.read_books(0..quantizer.geometry.books(directory.lists()))?)?;
        }
        let mut placed =
            (0..directory.lists()).flat_map(|list| directory.slots_of(list).map(move |slot| (list as u32, slot)));
        for piece in header.pieces() {
            let (lists, slots): (Vec<_>, Vec<_>) = placed.by_ref().take(piece.len()).unzip();
            out.section(b"LIST", &lists)?;
            if self.store.id_storage != IdStorage::None {
                out.section(b"IDS ", &self.store.ids_in(&slots)?)?;
            }
            for (tag, plane) in [(b"ROWS", Plane::Rows), (b"CODE", Plane::Codes)] {
                if self.store.planes.row_bytes(plane) > 0 {
                    out.section(tag, &self.store.planes.read(plane, &slots)?)?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn read(device: &Device, header: &Header, input: &mut Reader) -> Result<Self> {
        let [lists, id_storage] = input.words(b"IVF ")?;
        at_most("the number of lists", lists, MAX_CLUSTERS)?;
        let id_storage = from_code(ID_STORAGES, id_storage, "place for ids")?;
        // Version 1 does not say what an index was trained on, so growth is measured from the rows that it has.
        let [trained_rows, n_probes, ratio_bits] =
            if input.version >= 2 { input.words(b"TUNE")? } else { [header.rows, 0, 0] };
        let model = KMeans::from_centroids(
            device,
            &Matrix::new(input.finite(b"CENT", lists * header.dim)?, header.dim)?,
            header.metric,
        )?;
        let (quantizer, kept) =
            if header.kind == Kind::IvfPq { read_quantizer(&model, input)? } else { (None, KeptRows::Device) };
        let mut ivf = Self::assemble(model, quantizer, kept, header.storage, id_storage)?;
        let ratio = f64::from_bits(ratio_bits as u64);
        let can_refine = header.kind == Kind::IvfPq && kept != KeptRows::None && (1.0..f64::INFINITY).contains(&ratio);
        if n_probes > lists || ratio_bits != 0 && !can_refine {
            return Err(corrupt("section TUNE holds settings that this index cannot have"));
        }
        ivf.trained_rows = (trained_rows > 0).then_some(trained_rows);
        ivf.defaults =
            SearchDefaults { n_probes: (n_probes > 0).then_some(n_probes), refine_ratio: can_refine.then_some(ratio) };
        let stored_bytes = ivf.store.planes.row_bytes(Plane::Rows) + ivf.store.planes.row_bytes(Plane::Codes);
        if header.pieces().nth(1).is_some() {
            ivf.store.reserve(header.rows.min(input.known_bytes as usize / (stored_bytes + 4)))?;
        }
        let mut ids = Vec::new();
        for piece in header.pieces() {
            let labels = input.numbers(b"LIST", piece.len(), lists)?;
            if id_storage != IdStorage::None {
                ids.extend(input.values::<u64>(b"IDS ", piece.len())?);
            }
            let mut payload = |tag, plane| {
                let bytes = labels.len() * ivf.store.planes.row_bytes(plane);
                (bytes > 0).then(|| device.upload(input.sized(tag, bytes)?)).transpose()
            };
            let payload = [payload(b"ROWS", Plane::Rows)?, payload(b"CODE", Plane::Codes)?];
            let ids = NewIds::new(ids.get(piece), labels.len(), 0)?;
            ivf.place_piece(&labels, &ids, payload, labels.len() == header.rows)?;
        }
        if id_storage != IdStorage::None {
            header.check_ids(&ids)?;
        }
        Ok(ivf)
    }

    /// Puts rows and codes, as they are stored, into the lists that the labels name.
    pub(super) fn place_piece(
        &mut self,
        labels: &[u32],
        ids: &NewIds,
        [rows, codes]: [Option<Buffer>; 2],
        is_whole: bool,
    ) -> Result<()> {
        let (device, count, code_bytes) =
            (self.device().clone(), labels.len(), self.store.planes.row_bytes(Plane::Codes));
        let has = |buffer: &Option<Buffer>, plane| {
            buffer.as_ref().map_or(0, Buffer::bytes) == count * self.store.planes.row_bytes(plane)
        };
        assert!(has(&rows, Plane::Rows) && has(&codes, Plane::Codes));
        assert!(labels.iter().all(|label| (*label as usize) < self.model.n_clusters()));
        self.store.check_ids(ids)?;
        let rows =
            rows.map(|rows| DeviceMatrix::assemble(&device, rows, Layout::dense(count, self.dim(), self.storage)));
        if let Some(rows) = &rows {
            rows.inspect("rows", None)?;
            // The first lists of several pieces would be no fair sample.
            if is_whole || self.model.n_clusters() < LEAST_FRAME_ROWS {
                self.fit_frame(rows.view())?;
            }
        }
        let mut journal = self.store.directory.journal();
        // SAFETY: there is a label for each row and each row of codes, and the store placed them.
        unsafe {
            let placed = self.store.append(&device.upload(labels)?, ids, 0, &mut journal)?;
            rows.map_or(Ok(()), |rows| self.keep_rows(&rows, &placed))?;
            device.blocking(|work| {
                if let Some((codes, plane)) = codes.as_ref().zip(self.store.planes.on_device(Plane::Codes)) {
                    let (from, to) = (
                        RowSet::new(codes, code_bytes).at(&placed.sorted.order),
                        RowSet::new(plane, code_bytes).at(&placed.slots),
                    );
                    copy_rows(&from, &to, count, code_bytes, work)?;
                }
                self.queue_facts(&placed.slots, work)
            })
        }
    }
}

fn read_quantizer(model: &KMeans, input: &mut Reader) -> Result<(Option<Quantizer>, KeptRows)> {
    let [subspaces, bits, kind, kept, pairs] = input.words(b"PQ  ")?;
    let params = IvfPqParams::new(model.metric()).pq_dim(subspaces).pq_bits(bits.try_into().unwrap_or(0));
    let geometry =
        Geometry::new(model.dim(), &params.codebook_kind(from_code(CODEBOOK_KINDS, kind, "kind of codebook")?))?;
    let pairs = input.numbers(b"TURN", pairs.saturating_mul(2), geometry.dim())?.as_chunks().0.to_vec();
    if !Rotation::can_be(&pairs, geometry.dim()) || pairs.is_empty() && geometry.dim() != model.dim() {
        return Err(corrupt("section TURN is no rotation"));
    }
    let books = input.finite(b"BOOK", geometry.books(model.n_clusters()) * geometry.book_len())?;
    let quantizer = Quantizer::new(
        geometry,
        Rotation::new(model.device(), geometry.dim(), pairs)?,
        model.centroids(),
        model.metric(),
    )?;
    quantizer.write_books(&books)?;
    Ok((Some(quantizer), from_code(KEPT_ROWS, kept, "place for rows")?))
}
