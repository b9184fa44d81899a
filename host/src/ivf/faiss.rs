//! An IVF index to and from Faiss's.

use super::quantizer::{Geometry, Quantizer};
use super::rotation::Rotation;
use super::{IdStorage, Ivf, IvfPqParams, KeptRows, SearchDefaults};
use crate::exchange::{FaissWriter, Filed, Trained};
use crate::ids::NewIds;
use crate::index::Engine;
use crate::planes::Plane;
use crate::{Device, ElementType, ExportFormat, KMeans, Metric, Result};

/// Faiss's file has one number of probes, which is set for this k.
const USUAL_K: usize = 10;

impl Ivf {
    /// An empty index of f32, with room for `rows`.
    pub(crate) fn trained(device: &Device, metric: Metric, trained: Trained, rows: usize) -> Result<Self> {
        let model = KMeans::from_centroids(device, &trained.centroids, metric)?;
        let quantizer = trained.codebooks.map(|books| {
            let geometry =
                Geometry::new(model.dim(), &IvfPqParams::new(metric).pq_dim(books.subspaces).pq_bits(books.bits))?;
            let quantizer =
                Quantizer::new(geometry, Rotation::new(device, model.dim(), Vec::new())?, model.centroids(), metric)?;
            quantizer.write_books(&books.values).map(|()| quantizer)
        });
        let kept = if trained.keeps_rows { KeptRows::Device } else { KeptRows::None };
        let mut ivf = Self::assemble(model, quantizer.transpose()?, kept, ElementType::F32, IdStorage::Device64)?;
        ivf.store.reserve(rows).map(|()| ivf)
    }

    /// Takes a file's search settings as the defaults, once its rows are in.
    pub(crate) fn adopt_defaults(&mut self, defaults: SearchDefaults) {
        let automatic = self.automatic_probes(USUAL_K);
        if defaults.n_probes == Some(1) && automatic > 1 {
            tracing::warn!(
                "the file's nprobe is 1, Faiss's default, so searches probe one list unless `n_probes` is set; \
                 {automatic} would suit this index"
            );
        }
        self.defaults = defaults;
    }

    /// Each of the piece's lists is one of the index's.
    pub(crate) fn append_filed(&mut self, piece: &Filed, is_whole: bool) -> Result<()> {
        let (device, ids) = (self.device().clone(), NewIds::new(Some(&piece.ids), piece.lists.len(), 0)?);
        let upload = |bytes: &[u8]| (!bytes.is_empty()).then(|| device.upload(bytes)).transpose();
        self.place_piece(&piece.lists, &ids, [upload(&piece.rows)?, upload(&piece.codes)?], is_whole)
    }

    /// IVF-PQ that keeps rows becomes Faiss's `IndexRefineFlat`, whose lists hold row numbers.
    pub(super) fn write_faiss(&self, out: &mut FaissWriter) -> Result<()> {
        match &self.quantizer {
            Some(quantizer) if quantizer.geometry.per_list() => Err("a codebook for each cluster"),
            Some(quantizer) if !quantizer.rotation.is_identity() => Err(
                "these codes of rotated rows: build with a `pq_dim` that divides the dimension, and no forced rotation",
            ),
            _ => Ok(()),
        }
        .map_err(|what| ExportFormat::Faiss.refuse(what))?;
        if self.quantizer.is_none() || self.kept_rows() == KeptRows::None {
            return self.write_faiss_lists(out, |slots| self.store.ids_in(slots));
        }
        let slots = Vec::from_iter(self.store.directory.all_slots());
        out.with_ids(Some(&self.store.ids_in(&slots)?), |out| {
            let mut numbers = 0..;
            out.head(b"IxRF", self.len())?;
            self.write_faiss_lists(out, |slots| Ok(numbers.by_ref().take(slots.len()).collect()))?;
            out.flat_head(self.len())?;
            out.rows(&slots)?;
            out.put(&[self.default_refine_ratio() as f32])
        })
    }

    fn write_faiss_lists(
        &self,
        out: &mut FaissWriter,
        mut ids_in: impl FnMut(&[u32]) -> Result<Vec<u64>>,
    ) -> Result<()> {
        let (directory, lists) = (&self.store.directory, self.store.directory.lists());
        out.head(if self.quantizer.is_some() { b"IwPQ" } else { b"IwFl" }, self.len())?;
        out.put(&[lists as u64, self.default_probes(USUAL_K) as u64])?;
        out.flat_head(lists)?;
        out.put(&self.model.centroids().to_host()?.to_f32_vec())?;
        // No direct map.
        out.put(&[0u8; 9])?;
        let row_bytes = self.quantizer.as_ref().map_or(4 * self.dim(), |quantizer| quantizer.geometry.code_bytes());
        if let Some(quantizer) = &self.quantizer {
            let Geometry { subspaces, bits, .. } = quantizer.geometry;
            // The codes are of residuals.
            out.put(&[1u8])?;
            out.put(&[row_bytes as u64, self.dim() as u64, subspaces as u64, bits.into()])?;
            out.vector(&quantizer.read_books(0..subspaces)?)?;
        }
        out.put(b"ilar")?;
        out.put(&[lists as u64, row_bytes as u64])?;
        out.put(b"full")?;
        out.vector(&Vec::from_iter((0..lists).map(|list| directory.len(list) as u64)))?;
        (0..lists).filter(|list| directory.len(*list) > 0).try_for_each(|list| {
            let slots = Vec::from_iter(directory.slots_of(list));
            match self.quantizer {
                Some(_) => out.put(&self.store.planes.read(Plane::Codes, &slots)?),
                None => out.rows(&slots),
            }?;
            out.put(&ids_in(&slots)?)
        })
    }
}
