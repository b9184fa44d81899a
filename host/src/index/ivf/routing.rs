//! Finding the lists for new rows.
//!
//! Comparing a row with every centroid is exact, but with very many lists it takes nearly all of a build. The centroids
//! then get a small IVF-Flat index of their own, and each row searches that.

use super::params::{Codes, IvfFlatParams};
use super::{Ivf, TrainingSource};
use crate::algo::{PackedRows, Searchable, search_to_device, search_to_host};
use crate::base::{IdStorage, KeptRows, NewIds, Random, Result, get_or_make};
use crate::data::DeviceMatrix;
use crate::device::{Buffer, RowSet};
use crate::index::IndexState;
use crate::ops::{Request, SearchSettings};

/// Below this many lists, comparing a row with all the centroids is as quick as searching for it.
const MIN_ROUTED_LISTS: usize = 100_000;
/// The search probes enough groups for this share of a sample of the centroids to find their nearest other centroid.
const MIN_AGREEMENT: f64 = 0.98;
const SAMPLE_CENTROIDS: usize = 2048;
/// With fewer groups, rows would be compared with the groups' centres in f32, and not on tensor cores.
const MIN_GROUPS: usize = 512;
const MIN_PROBES: usize = 4;
/// A search of more than one in this many of the groups would save nothing.
const MAX_PROBED_SHARE: usize = 6;

/// An index of the centroids, whose ids are the numbers of their lists. Its own lists are called *groups*.
pub struct Router {
    index: Ivf,
    settings: SearchSettings,
}

impl Router {
    /// A router for these centroids, unless they have too little structure for a few groups to hold the nearest. It
    /// depends on the centroids alone, so an index files a row alike before and after it is saved.
    fn new(centroids: &PackedRows, groups: usize) -> Result<Option<Self>> {
        let matrix = &centroids.matrix.first;
        let source = TrainingSource { device: matrix.device(), argument: "centroids", rows: matrix.view().into() };
        let params = IvfFlatParams::new(centroids.normalization.metric)
            .n_lists(groups)
            .id_storage(IdStorage::Device32)
            .keep_rows(KeptRows::Device);
        let index = Ivf::build(source, &NewIds::new(None, matrix.rows(), 0)?, &params, Codes::None)?;

        let sample = matrix.gather(&Random::new(0).spread(SAMPLE_CENTROIDS, matrix.rows()))?;
        let second_distances = |rows: &dyn Searchable, settings: &SearchSettings| -> Result<Vec<f32>> {
            let found = search_to_host(rows, &Request::new(settings, sample.rows(), 2), sample.view(), &|_| Ok(()))?;
            Ok(found.distances().iter().copied().skip(1).step_by(2).collect())
        };
        let truth = second_distances(centroids, &SearchSettings::default())?;
        let empty_groups = (0..groups).filter(|group| index.file.store.directory.len(*group) == 0).count();
        // With more probes than there are empty groups, every row finds some list.
        let mut probes = MIN_PROBES + empty_groups;
        while probes <= groups / MAX_PROBED_SHARE {
            let settings = SearchSettings { n_probes: Some(probes), ..SearchSettings::default() };
            let found = second_distances(&index, &settings)?;
            let agreeing = found.iter().zip(&truth).filter(|(found, truth)| found == truth).count();
            if agreeing as f64 >= MIN_AGREEMENT * truth.len() as f64 {
                return Ok(Some(Self { index, settings }));
            }
            probes += probes.div_ceil(3);
        }
        Ok(None)
    }

    /// The list of each row. The rows' values have been checked.
    fn labels(&self, rows: &DeviceMatrix) -> Result<Buffer<u32>> {
        let request = Request::new(&self.settings, rows.rows(), 1);
        let found = search_to_device(&self.index, &request, rows.view(), &|_| Ok(()))?;
        let labels = rows.device().allocate::<u32>(rows.rows())?;
        // SAFETY: each row has an id of two words, and the first of those is all of a list's number.
        rows.device().blocking(|work| unsafe {
            work.copy_rows(&RowSet::new(&found.ids, 1), &RowSet::new(&labels, 1), rows.rows(), size_of::<u32>())
        })?;
        Ok(labels)
    }

    pub fn device_bytes(&self) -> usize {
        self.index.info().device_bytes
    }
}

impl Ivf {
    /// The list for each row: its nearest, or with very many lists, nearly always its nearest.
    pub(super) fn lists_for(&self, rows: &DeviceMatrix) -> Result<Buffer<u32>> {
        let make = || match self.file.lists() {
            lists @ MIN_ROUTED_LISTS.. => Router::new(&self.centroids, lists.isqrt().max(MIN_GROUPS)),
            _ => Ok(None),
        };
        let Some(router) = get_or_make(&self.router, make)? else { return self.model.predict_on_device(rows.view()) };
        self.ops().check_values("rows", rows, None)?;
        router.labels(rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algo::kmeans::KMeans;
    use crate::base::Metric;
    use crate::data::Matrix;
    use crate::device::Device;

    fn uniform(device: &Device, rows: usize, dim: usize, seed: u64) -> DeviceMatrix {
        let mut random = fastrand::Rng::with_seed(seed);
        let values = Vec::from_iter((0..rows * dim).map(|_| random.f32() - 0.5));
        DeviceMatrix::new(device, &Matrix::new(values, dim).unwrap()).unwrap()
    }

    fn router(centroids: &DeviceMatrix, metric: Metric) -> Option<Router> {
        Router::new(&PackedRows::new(centroids.clone(), None, metric).unwrap(), 30).unwrap()
    }

    #[test]
    fn nearly_every_row_is_sent_to_its_nearest_list() {
        let device = Device::auto().unwrap();
        let centroids = uniform(&device, 900, 3, 1);
        let rows = uniform(&device, 300, 3, 2);
        let routed = device.read(&router(&centroids, Metric::Cosine).unwrap().labels(&rows).unwrap()).unwrap();
        let nearest = KMeans::from_centroids(&device, &centroids, Metric::Cosine).unwrap().predict(&rows).unwrap();
        assert!(routed.iter().zip(&nearest).filter(|(routed, nearest)| routed == nearest).count() >= 294);
    }

    #[test]
    fn centroids_with_no_structure_get_no_router() {
        assert!(router(&uniform(&Device::auto().unwrap(), 600, 48, 3), Metric::L2).is_none());
    }
}
