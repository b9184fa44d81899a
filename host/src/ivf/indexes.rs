//! The two public IVF indexes.

use super::training::Source;
use super::{InvertedLists, Ivf, IvfFlatParams, IvfPqParams};
use crate::device::Guarded;
use crate::ids::NewIds;
use crate::index::{Engine, kind_of_index};
use crate::{Device, Matrix, MatrixView, Result};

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

macro_rules! ivf_verbs {
    ($index:ident, $params:ident, $split:expr) => {
        impl $index {
            /// Trains on a sample of `base`, and adds all of it. Ids are row numbers unless given; given ones are
            /// distinct and below 2^63. Rows on the host pass through the device in pieces.
            pub fn build<'a>(
                device: &Device,
                base: impl Into<MatrixView<'a>>,
                ids: Option<&[u64]>,
                params: &$params,
            ) -> Result<Self> {
                let (source, (common, pq)) = (Source { device, argument: "base", rows: base.into() }, $split(params));
                pq.into_iter().for_each(IvfPqParams::warn_of_ignored);
                let ivf = Ivf::build(source, &NewIds::new(ids, source.rows.rows(), 0)?, &common, pq)?;
                Ok(Self(Guarded::new(device, ivf)))
            }

            /// An empty index that is trained on `sample`. Set `n_lists` to suit the rows that are to come.
            pub fn train<'a>(device: &Device, sample: impl Into<MatrixView<'a>>, params: &$params) -> Result<Self> {
                let (source, (common, pq)) =
                    (Source { device, argument: "sample", rows: sample.into() }, $split(params));
                pq.into_iter().for_each(IvfPqParams::warn_of_ignored);
                Ok(Self(Guarded::new(device, Ivf::train(source, &common, pq, &common.training.progress)?)))
            }

            /// Trains on the rows that are in the index, and files them anew, while searches wait. IVF-PQ that keeps no
            /// rows starts from those that their codes stand for. For a while this takes twice the index's memory.
            pub fn retrain(&self, params: &$params) -> Result<()> {
                let (mut ivf, (common, pq)) = (self.0.changing()?, $split(params));
                ivf.retrained(&common, pq).map(|retrained| ivf.take_over(retrained))
            }

            /// The lists.
            pub fn lists(&self) -> InvertedLists<'_> {
                InvertedLists(&self.0)
            }

            /// How many lists a search for `k` results probes, unless it is told.
            pub fn default_probes(&self, k: usize) -> usize {
                self.0.read().default_probes(k)
            }
        }
    };
}

kind_of_index!(IvfFlatIndex, IvfFlat);
kind_of_index!(IvfPqIndex, IvfPq);
ivf_verbs!(IvfFlatIndex, IvfFlatParams, |params: &IvfFlatParams| (params.clone(), None));
ivf_verbs!(IvfPqIndex, IvfPqParams, split);

fn split(params: &IvfPqParams) -> (IvfFlatParams, Option<&IvfPqParams>) {
    (params.common(), Some(params))
}

impl IvfFlatIndex {
    /// The settings in force, with nothing left automatic. Those of training alone are not kept.
    pub fn params(&self) -> IvfFlatParams {
        let ivf = self.0.read();
        IvfFlatParams::new(ivf.metric())
            .n_lists(ivf.model.n_clusters())
            .storage(ivf.storage)
            .id_storage(ivf.store.id_storage)
    }
}

impl IvfPqIndex {
    /// The settings in force, with nothing left automatic. Those of training alone are not kept.
    pub fn params(&self) -> IvfPqParams {
        let ivf = self.0.read();
        let quantizer = ivf.quantizer.as_ref().expect("IVF-PQ has a quantiser");
        IvfPqParams::new(ivf.metric())
            .n_lists(ivf.model.n_clusters())
            .storage(ivf.storage)
            .id_storage(ivf.store.id_storage)
            .pq_dim(quantizer.geometry.subspaces)
            .pq_bits(quantizer.geometry.bits)
            .codebook_kind(quantizer.geometry.kind)
            .force_random_rotation(!quantizer.rotation.is_identity())
            .keep_rows(ivf.kept_rows())
    }

    /// The rows that a list's codes stand for, as f32. Under `cosine` they stand for rows of unit length.
    pub fn decode_list(&self, list: usize) -> Result<Matrix> {
        let ivf = self.0.read();
        let (codes, quantizer) = (ivf.payload_of(list)?, ivf.quantizer.as_ref().expect("IVF-PQ has a quantiser"));
        Matrix::new(quantizer.decode(list, codes.bytes(), ivf.dim())?, ivf.dim())
    }
}
