//! An IVF index to and from Faiss's. Faiss has a different layout for each encoding, so this file does ask which it is.

use std::sync::Arc;

use super::{Ivf, SearchDefaults, row_format};
use crate::algo::kmeans::KMeans;
use crate::backend::ops_of;
use crate::base::{CodebookKind, ElementType, ExportFormat, IdStorage, KeptRows, NewIds, Result};
use crate::device::Device;
use crate::io::faiss::{FaissIndex, FaissLists, FaissWriter};
use crate::ops::{Encoding, PqShape, ProductQuantizer, Rotation};
use crate::store::Column;

/// Faiss's file has one number of probes, which is set for this k.
const USUAL_K: usize = 10;

impl Ivf {
    /// An index of f32 with the lists, the codes and the search settings of a Faiss file. Also returns its next id.
    pub fn from_faiss(device: &Device, source: &FaissIndex, lists: &FaissLists) -> Result<(Self, u64)> {
        let model = KMeans::from_centroids(device, &lists.centroids, source.metric)?;
        let encoding = match &lists.codebooks {
            None => Encoding::Flat,
            Some(books) => {
                let shape = PqShape::new(source.dim, Some(books.subspaces), books.bits, CodebookKind::PerSubspace)?;
                let rotation = Rotation::identity(device, source.dim)?;
                let quantizer = ProductQuantizer::new(ops_of(device), shape, rotation, model.centroids())?;
                quantizer.write_books(&books.values)?;
                Encoding::Pq(Arc::new(quantizer))
            }
        };
        let keep_rows = (!encoding.is_exact() && source.rows.is_none()).then_some(KeptRows::None);
        let format = row_format(&model, &encoding, (ElementType::F32, IdStorage::Device64), keep_rows, source.len)?;
        let mut ivf = Self::empty(model, encoding, format)?;
        ivf.put_off_packing();
        ivf.file.store.reserve(source.len)?;
        let mut all_ids = Vec::new();
        source.for_each_listed(|piece| {
            let upload = |bytes: &[u8]| (!bytes.is_empty()).then(|| device.upload(bytes)).transpose();
            let ids = NewIds::new(Some(&piece.ids), piece.lists.len(), 0)?;
            ivf.add_stored(&piece.lists, &ids, upload(&piece.rows)?, upload(&piece.codes)?)?;
            all_ids.extend(&piece.ids);
            Ok(())
        })?;
        ivf.pack_stored()?;
        let next_id = NewIds::new(Some(&all_ids), source.len, 0)?.end;
        let automatic = ivf.automatic_probes(USUAL_K);
        if lists.n_probes == Some(1) && automatic > 1 {
            tracing::warn!(
                "the file's nprobe is 1, Faiss's default, so searches probe one list unless `n_probes` is set; \
                 {automatic} would suit this index"
            );
        }
        ivf.defaults = SearchDefaults { n_probes: lists.n_probes, refine_ratio: lists.refine_ratio };
        Ok((ivf, next_id))
    }

    /// IVF-PQ that keeps rows becomes Faiss's `IndexRefineFlat`, whose lists hold row numbers in place of ids.
    pub(super) fn write_faiss(&self, out: &mut FaissWriter) -> Result<()> {
        let store = &self.file.store;
        let quantizer = match &self.file.encoding {
            Encoding::Flat => return self.write_faiss_lists(None, out, |slots| store.ids_in(slots)),
            Encoding::Pq(quantizer) => quantizer,
            Encoding::Rabitq(_) => {
                return Err(ExportFormat::Faiss.refuse("these RaBitQ codes: build IVF-Flat or IVF-PQ"));
            }
        };
        if quantizer.shape.is_per_list() {
            return Err(ExportFormat::Faiss.refuse("a codebook for each cluster"));
        }
        if !quantizer.rotation.is_identity() {
            return Err(ExportFormat::Faiss.refuse(
                "these codes of rotated rows: build with a `pq_dim` that divides the dimension, and no forced rotation",
            ));
        }
        if self.file.kept_rows() == KeptRows::None {
            return self.write_faiss_lists(Some(quantizer), out, |slots| store.ids_in(slots));
        }
        let slots = Vec::from_iter(store.directory.all_slots());
        out.with_ids(Some(&store.ids_in(&slots)?), |out| {
            let mut numbers = 0..;
            out.head(b"IxRF", slots.len())?;
            self.write_faiss_lists(Some(quantizer), out, |slots| Ok(numbers.by_ref().take(slots.len()).collect()))?;
            out.flat_head(slots.len())?;
            out.rows(&slots)?;
            out.put(&[self.default_refine_ratio() as f32])
        })
    }

    fn write_faiss_lists(
        &self,
        quantizer: Option<&ProductQuantizer>,
        out: &mut FaissWriter,
        mut labels_of: impl FnMut(&[u32]) -> Result<Vec<u64>>,
    ) -> Result<()> {
        let file = &self.file;
        let directory = &file.store.directory;
        let lists = file.lists();
        out.head(if quantizer.is_some() { b"IwPQ" } else { b"IwFl" }, file.len())?;
        out.put(&[lists as u64, self.default_probes(USUAL_K) as u64])?;
        out.flat_head(lists)?;
        out.put(&self.model.centroids().to_host()?.to_f32_vec())?;
        // These bytes say that the index has no direct map from ids to lists.
        out.put(&[0u8; 9])?;
        let row_bytes = quantizer.map_or(4 * file.dim(), |quantizer| quantizer.shape.code_bytes());
        if let Some(quantizer) = quantizer {
            let PqShape { subspaces, bits, .. } = quantizer.shape;
            // This byte says that the codes are of residuals.
            out.put(&[1u8])?;
            out.put(&[row_bytes as u64, file.dim() as u64, subspaces as u64, bits.into()])?;
            out.vector(&quantizer.read_books(0..subspaces)?)?;
        }
        out.put(b"ilar")?;
        out.put(&[lists as u64, row_bytes as u64])?;
        out.put(b"full")?;
        out.vector(&Vec::from_iter((0..lists).map(|list| directory.len(list) as u64)))?;
        for list in (0..lists).filter(|list| directory.len(*list) > 0) {
            let slots = Vec::from_iter(directory.slots_of(list));
            match quantizer {
                Some(_) => out.put(&file.store.rows.columns.read(Column::Codes, &slots)?)?,
                None => out.rows(&slots)?,
            }
            out.put(&labels_of(&slots)?)?;
        }
        Ok(())
    }
}
