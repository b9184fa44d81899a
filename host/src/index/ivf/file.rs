//! An IVF index in a file: its training, and then its rows, list by list.

use super::{Ivf, SearchDefaults};
use crate::algo::kmeans::KMeans;
use crate::backend::ops_of;
use crate::base::{IdStorage, KeptRows, MAX_CLUSTERS, NewIds, Result, at_most};
use crate::data::Matrix;
use crate::device::Device;
use crate::io::index_file::{Header, Reader, Writer, code_of, corrupt, from_code};
use crate::ops::Encoding;
use crate::store::Column;

const ID_STORAGES: &[IdStorage] = &[IdStorage::Device64, IdStorage::Device32, IdStorage::Host, IdStorage::None];

impl Ivf {
    pub(super) fn write_sections(&self, header: &Header, out: &mut Writer) -> Result<()> {
        let store = &self.file.store;
        let directory = &store.directory;
        out.section(b"IVF ", &[directory.lists() as u64, code_of(ID_STORAGES, store.id_storage)])?;
        let SearchDefaults { n_probes, refine_ratio } = self.defaults;
        let trained_rows = self.trained_rows.unwrap_or(0) as u64;
        out.section(b"TUNE", &[trained_rows, n_probes.unwrap_or(0) as u64, refine_ratio.map_or(0, f64::to_bits)])?;
        out.section(b"CENT", &self.model.centroids().to_host()?.to_f32_vec())?;
        self.file.encoding.write(self.file.kept_rows(), out)?;
        let mut rows =
            (0..directory.lists()).flat_map(|list| directory.slots_of(list).map(move |slot| (list as u32, slot)));
        for piece in header.pieces() {
            let (lists, slots): (Vec<_>, Vec<_>) = rows.by_ref().take(piece.len()).unzip();
            out.section(b"LIST", &lists)?;
            if store.id_storage != IdStorage::None {
                out.section(b"IDS ", &store.ids_in(&slots)?)?;
            }
            for (tag, column) in [(b"ROWS", Column::Rows), (b"CODE", Column::Codes)] {
                if store.columns.row_bytes(column) > 0 {
                    out.section(tag, &store.columns.read(column, &slots)?)?;
                }
            }
        }
        Ok(())
    }

    /// Reads the sections that follow the header.
    pub fn read(device: &Device, header: &Header, input: &mut Reader) -> Result<Self> {
        let mut ivf = Self::read_training(device, header, input)?;
        let has_ids = ivf.file.store.id_storage != IdStorage::None;
        let row_bytes = ivf.file.store.columns.row_bytes(Column::Rows);
        let code_bytes = ivf.file.store.columns.row_bytes(Column::Codes);
        if header.pieces().nth(1).is_some() {
            // A damaged header may claim any number of rows, so no more is reserved than the file could hold.
            ivf.file.store.reserve(header.rows.min(input.known_bytes as usize / (row_bytes + code_bytes + 4)))?;
        }
        let mut ids = Vec::new();
        for piece in header.pieces() {
            let labels = input.numbers(b"LIST", piece.len(), ivf.file.lists())?;
            if has_ids {
                ids.extend(input.values::<u64>(b"IDS ", piece.len())?);
            }
            let mut upload = |tag, bytes_per_row: usize| {
                let bytes = labels.len() * bytes_per_row;
                (bytes > 0).then(|| device.upload(input.sized(tag, bytes)?)).transpose()
            };
            let rows = upload(b"ROWS", row_bytes)?;
            let codes = upload(b"CODE", code_bytes)?;
            let piece_ids = NewIds::new(ids.get(piece), labels.len(), 0)?;
            ivf.add_stored(&labels, &piece_ids, rows, codes, labels.len() == header.rows)?;
        }
        if has_ids {
            header.check_ids(&ids)?;
        }
        Ok(ivf)
    }

    /// Reads the sections that come before the rows, and returns an empty index.
    fn read_training(device: &Device, header: &Header, input: &mut Reader) -> Result<Self> {
        let [lists, id_storage] = input.words(b"IVF ")?;
        at_most("the number of lists", lists, MAX_CLUSTERS)?;
        let id_storage = from_code(ID_STORAGES, id_storage, "place for ids")?;
        // Version 1 does not say what an index was trained on, so growth is measured from the rows that it has.
        let [trained_rows, n_probes, ratio_bits] =
            if input.version >= 2 { input.words(b"TUNE")? } else { [header.rows, 0, 0] };
        let centroids = Matrix::new(input.finite(b"CENT", lists * header.dim)?, header.dim)?;
        let model = KMeans::from_centroids(device, &centroids, header.metric)?;
        let (encoding, kept) = Encoding::read(ops_of(device), header.kind, model.centroids(), input)?;
        let ratio = f64::from_bits(ratio_bits as u64);
        let can_refine = !encoding.is_exact() && kept != KeptRows::None && (1.0..f64::INFINITY).contains(&ratio);
        if n_probes > lists || ratio_bits != 0 && !can_refine {
            return Err(corrupt("section TUNE holds settings that this index cannot have"));
        }
        Ok(Self {
            trained_rows: (trained_rows > 0).then_some(trained_rows),
            defaults: SearchDefaults {
                n_probes: (n_probes > 0).then_some(n_probes),
                refine_ratio: can_refine.then_some(ratio),
            },
            ..Self::empty(model, encoding, kept, header.storage, id_storage)?
        })
    }
}
