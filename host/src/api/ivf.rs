//! The three public IVF indexes.

use super::inverted_lists::InvertedLists;
use super::verbs::kind_of_index;
use crate::base::Result;
use crate::data::{Matrix, MatrixView, Tags};
use crate::device::Device;
use crate::index::ivf::{Codes, Ivf, IvfFlatParams, IvfPqParams, IvfRabitqParams, TrainingSource};
use crate::index::{Guarded, IndexMeta};
use crate::ops::Encoding;

/// An index that sorts its rows into lists by k-means, and searches the lists that are nearest to each query.
///
/// Its results are those of an exact search of the probed lists.
///
/// ```
/// use nearwarp::{Device, IvfFlatIndex, IvfFlatParams, Matrix, Metric, SearchParams};
///
/// let base = Matrix::new(vec![0.0f32, 1.0, 2.0, 10.0, 11.0, 12.0], 1)?;
/// let index = IvfFlatIndex::build(&Device::auto()?, &base, None, &IvfFlatParams::new(Metric::L2).n_lists(2))?;
/// let found = index.search(&Matrix::new(vec![9.0f32], 1)?, 2, &SearchParams::new().n_probes(1))?;
/// assert_eq!(found.ids(), [3, 4]);
/// # Ok::<(), nearwarp::Error>(())
/// ```
pub struct IvfFlatIndex(pub(crate) Guarded<Ivf>);

/// An IVF index that keeps a short code in place of each row.
///
/// Its distances are estimates: those to the rows that the codes stand for. If it also keeps the rows themselves, it
/// re-ranks the best estimates exactly.
///
/// ```
/// use nearwarp::{Device, IvfPqIndex, IvfPqParams, KeptRows, Matrix, Metric, SearchParams};
///
/// let base = Matrix::new(Vec::from_iter((0..200).map(|value| value as f32)), 2)?;
/// let params = IvfPqParams::new(Metric::L2).pq_bits(4).keep_rows(KeptRows::Device);
/// let index = IvfPqIndex::build(&Device::auto()?, &base, None, &params)?;
/// let found = index.search(&Matrix::new(vec![14.0f32, 15.0], 2)?, 3, &SearchParams::new())?;
/// assert_eq!(Vec::from_iter(found.row(0)), [(7, 0.0), (6, 8.0), (8, 8.0)]);
/// # Ok::<(), nearwarp::Error>(())
/// ```
pub struct IvfPqIndex(pub(crate) Guarded<Ivf>);

/// An IVF index that keeps a few bits for each dimension of a randomly rotated row. It needs no codebook, and is the
/// kind for the largest sets.
///
/// Its distances are unbiased estimates. If it also keeps the rows themselves, it re-ranks the best estimates exactly.
///
/// ```
/// use nearwarp::{Device, IvfRabitqIndex, IvfRabitqParams, KeptRows, Matrix, Metric, SearchParams};
///
/// let base = Matrix::new(Vec::from_iter((0..200).map(|value| value as f32)), 2)?;
/// let params = IvfRabitqParams::new(Metric::L2).bits_per_dim(4).keep_rows(KeptRows::Host);
/// let index = IvfRabitqIndex::build(&Device::auto()?, &base, None, &params)?;
/// let found = index.search(&Matrix::new(vec![14.0f32, 15.0], 2)?, 3, &SearchParams::new())?;
/// assert_eq!(Vec::from_iter(found.row(0)), [(7, 0.0), (6, 8.0), (8, 8.0)]);
/// # Ok::<(), nearwarp::Error>(())
/// ```
pub struct IvfRabitqIndex(pub(crate) Guarded<Ivf>);

macro_rules! ivf_verbs {
    ($index:ident, $params:ident, $codes:expr) => {
        impl $index {
            /// Trains on a sample of `base`, and adds all of it. Ids are row numbers unless given; given ones are
            /// distinct and below 2^63. Rows on the host pass through the device in pieces.
            pub fn build<'a>(
                device: &Device,
                base: impl Into<MatrixView<'a>>,
                ids: Option<&[u64]>,
                params: &$params,
            ) -> Result<Self> {
                Self::build_with(device, base, &Tags::of_ids(ids), params)
            }

            /// As [`Self::build`], for rows that have keys or labels.
            pub fn build_with<'a>(
                device: &Device,
                base: impl Into<MatrixView<'a>>,
                tags: &Tags,
                params: &$params,
            ) -> Result<Self> {
                Self::build_from(TrainingSource { device, argument: "base", rows: base.into().into() }, tags, params)
            }

            /// As [`Self::build_with`], with one shard in host memory at a time. The index is the same.
            #[cfg(feature = "unstable")]
            pub fn build_from_shards(
                device: &Device,
                base: &crate::io::Shards,
                tags: &Tags,
                params: &$params,
            ) -> Result<Self> {
                Self::build_from(TrainingSource { device, argument: "base", rows: base.into() }, tags, params)
            }

            fn build_from(source: TrainingSource, tags: &Tags, params: &$params) -> Result<Self> {
                let common = params.common();
                common.warn_of_ignored();
                let rows = source.rows.rows();
                Guarded::build(rows, tags, |ids| Ivf::build(source, ids, &common, $codes(params))).map(Self)
            }

            /// An empty index that is trained on `sample`. Set `n_lists` to suit the rows that are to come.
            pub fn train<'a>(device: &Device, sample: impl Into<MatrixView<'a>>, params: &$params) -> Result<Self> {
                let source = TrainingSource { device, argument: "sample", rows: sample.into().into() };
                let common = params.common();
                common.warn_of_ignored();
                let ivf = Ivf::train(source, &common, $codes(params), 0, &common.training.progress)?;
                Ok(Self(Guarded::new(ivf, IndexMeta::default())))
            }

            /// Trains on the rows that are in the index, and files them anew, while searches go on. An index that
            /// keeps no rows starts from those that its codes stand for. For a while this takes twice its memory.
            pub fn retrain(&self, params: &$params) -> Result<()> {
                let common = params.common();
                self.0.change(|index| {
                    index.state = index.state.retrained(&common, $codes(params))?;
                    index.meta.calibrations.outdate();
                    Ok(())
                })
            }

            /// The lists.
            pub fn lists(&self) -> InvertedLists<'_> {
                InvertedLists(&self.0)
            }

            /// How many lists a search for `k` results probes, unless it is told.
            pub fn default_probes(&self, k: usize) -> usize {
                self.0.snapshot().state.default_probes(k)
            }
        }
    };
}

kind_of_index!(IvfFlatIndex, IvfFlat);
kind_of_index!(IvfPqIndex, IvfPq);
kind_of_index!(IvfRabitqIndex, IvfRabitq);
ivf_verbs!(IvfFlatIndex, IvfFlatParams, |_| Codes::None);
ivf_verbs!(IvfPqIndex, IvfPqParams, Codes::Pq);
ivf_verbs!(IvfRabitqIndex, IvfRabitqParams, Codes::Rabitq);

impl IvfFlatIndex {
    /// The settings in force, with nothing left automatic. Those of training alone are not kept.
    pub fn params(&self) -> IvfFlatParams {
        let file = &self.0.snapshot().state.file;
        let format = file.store.rows.format;
        let params = IvfFlatParams::new(file.metric()).n_lists(file.lists());
        IvfFlatParams {
            keep_rows: format.unusual_place(),
            ..params.storage(format.element).id_storage(format.id_storage)
        }
    }
}

impl IvfPqIndex {
    /// The settings in force, with nothing left automatic. Those of training alone are not kept.
    pub fn params(&self) -> IvfPqParams {
        let file = &self.0.snapshot().state.file;
        let Encoding::Pq(quantizer) = &file.encoding else { unreachable!("IVF-PQ is built with a product quantizer") };
        IvfPqParams::new(file.metric())
            .n_lists(file.lists())
            .storage(file.storage())
            .id_storage(file.store.rows.format.id_storage)
            .pq_dim(quantizer.shape.subspaces)
            .pq_bits(quantizer.shape.bits)
            .codebook_kind(quantizer.shape.kind)
            .force_random_rotation(!quantizer.rotation.is_identity())
            .keep_rows(file.kept_rows())
    }

    /// The rows that a list's codes stand for, as f32. Under `cosine` they stand for rows of unit length.
    pub fn decode_list(&self, list: usize) -> Result<Matrix> {
        self.0.snapshot().state.decode_list(list)
    }
}

impl IvfRabitqIndex {
    /// The settings in force, with nothing left automatic. Those of training alone are not kept.
    pub fn params(&self) -> IvfRabitqParams {
        let file = &self.0.snapshot().state.file;
        let Encoding::Rabitq(quantizer) = &file.encoding else {
            unreachable!("IVF-RaBitQ is built with its quantizer")
        };
        IvfRabitqParams::new(file.metric())
            .n_lists(file.lists())
            .storage(file.storage())
            .id_storage(file.store.rows.format.id_storage)
            .bits_per_dim(quantizer.shape.bits)
            .keep_rows(file.kept_rows())
    }

    /// As [`IvfPqIndex::decode_list`].
    pub fn decode_list(&self, list: usize) -> Result<Matrix> {
        self.0.snapshot().state.decode_list(list)
    }
}
