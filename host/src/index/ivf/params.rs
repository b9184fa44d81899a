//! The settings of the three IVF indexes.

use std::ops::ControlFlow;

use crate::base::{CodebookKind, ElementType, IdStorage, KeptRows, Metric, Progress, Reporter};
use crate::data::Matrix;

/// Declares a struct of settings with those that all three indexes have, and then its own.
macro_rules! ivf_params {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty = $default:expr,)* }) => {
        $(#[$about])*
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct $name {
            /// How nearness is measured.
            pub metric: Metric,
            /// The number of lists.
            pub n_lists: Option<usize>,
            /// The type in which rows are kept.
            pub storage: Option<ElementType>,
            /// Where ids are kept.
            pub id_storage: IdStorage,
            $($(#[$doc])* pub $field: $type,)*
            pub(crate) training: Training,
        }

        impl $name {
            /// Everything else automatic.
            pub fn new(metric: Metric) -> Self {
                let id_storage = IdStorage::default();
                let training = Training::default();
                Self { metric, n_lists: None, storage: None, id_storage, $($field: $default,)* training }
            }

            /// The number of lists; by default, the square root of the number of rows.
            pub fn n_lists(mut self, lists: usize) -> Self {
                self.n_lists = Some(lists);
                self
            }

            /// Takes these as the lists' centroids, and trains none.
            pub fn centroids(mut self, centroids: Matrix) -> Self {
                self.training.centroids = Some(centroids);
                self
            }

            /// The rounds of k-means that find the centroids; 10 by default.
            pub fn kmeans_n_iters(mut self, rounds: usize) -> Self {
                self.training.rounds = Some(rounds);
                self
            }

            /// The share of the rows that k-means sees; by default, up to 256 for each list.
            pub fn kmeans_trainset_fraction(mut self, share: f64) -> Self {
                self.training.share = Some(share);
                self
            }

            /// The seed of every random choice; 0 by default.
            pub fn seed(mut self, seed: u64) -> Self {
                self.training.seed = seed;
                self
            }

            /// Keeps rows in this type, each value rounded to the nearest. Unless set, it is the input's.
            pub fn storage(mut self, storage: ElementType) -> Self {
                self.storage = Some(storage);
                self
            }

            /// Where ids are kept; by default in 64 bits, on the device.
            pub fn id_storage(mut self, place: IdStorage) -> Self {
                self.id_storage = place;
                self
            }

            /// Calls `callback` as training and building go on.
            pub fn progress(mut self, callback: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
                self.training.progress = Reporter::new(callback);
                self
            }

            /// The settings that all three indexes have, with a place for the rows.
            pub(crate) fn common(&self) -> IvfFlatParams {
                let Self { metric, n_lists, storage, id_storage, keep_rows, .. } = *self;
                let training = self.training.clone();
                IvfFlatParams { metric, n_lists, storage, id_storage, keep_rows: keep_rows.into(), training }
            }
        }
    };
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Training {
    /// Whether searches may rank by rough int8 scores, if those suit the rows. Their distances then mean nothing.
    pub is_rough: bool,
    pub centroids: Option<Matrix>,
    pub rounds: Option<usize>,
    pub share: Option<f64>,
    pub seed: u64,
    pub progress: Reporter,
}

ivf_params! {
    /// The settings of an [`crate::IvfFlatIndex`].
    IvfFlatParams {
        /// Where the rows themselves are kept.
        keep_rows: Option<KeptRows> = None,
    }
}

impl IvfFlatParams {
    /// As [`crate::FlatParams::keep_rows`].
    pub fn keep_rows(mut self, place: KeptRows) -> Self {
        self.keep_rows = Some(place);
        self
    }
}

ivf_params! {
    /// The settings of an [`crate::IvfPqIndex`].
    IvfPqParams {
        /// The number of codes in a row.
        pq_dim: Option<usize> = None,
        /// The bits in a code.
        pq_bits: u32 = 8,
        /// What shares a codebook.
        codebook_kind: CodebookKind = CodebookKind::PerSubspace,
        /// Whether rows are rotated even if `pq_dim` divides their dimension.
        force_random_rotation: bool = false,
        /// Where the rows themselves are kept.
        keep_rows: KeptRows = KeptRows::None,
    }
}

impl IvfPqParams {
    /// The number of codes in a row. By default there is one for 2 dimensions, or above 128 dimensions, one for 4.
    pub fn pq_dim(mut self, codes: usize) -> Self {
        self.pq_dim = Some(codes);
        self
    }

    /// The bits in a code, from 4 to 8; 8 by default.
    pub fn pq_bits(mut self, bits: u32) -> Self {
        self.pq_bits = bits;
        self
    }

    /// What shares a codebook; by default, each subspace has one.
    pub fn codebook_kind(mut self, kind: CodebookKind) -> Self {
        self.codebook_kind = kind;
        self
    }

    /// Rotates the rows at random before coding them, which helps if a few dimensions hold most of the variance. Rows
    /// whose dimension `pq_dim` does not divide are always rotated.
    pub fn force_random_rotation(mut self, force: bool) -> Self {
        self.force_random_rotation = force;
        self
    }

    /// Also keeps the rows themselves, and re-ranks with them; see [`crate::SearchParams::refine_ratio`].
    pub fn keep_rows(mut self, place: KeptRows) -> Self {
        self.keep_rows = place;
        self
    }
}

ivf_params! {
    /// The settings of an [`crate::IvfRabitqIndex`].
    IvfRabitqParams {
        /// The bits for each dimension.
        bits_per_dim: u32 = 4,
        /// Where the rows themselves are kept.
        keep_rows: KeptRows = KeptRows::None,
    }
}

impl IvfRabitqParams {
    /// The bits for each dimension, from 1 to 8; 4 by default.
    pub fn bits_per_dim(mut self, bits: u32) -> Self {
        self.bits_per_dim = bits;
        self
    }

    /// Also keeps the rows themselves, and re-ranks with them; see [`crate::SearchParams::refine_ratio`].
    pub fn keep_rows(mut self, place: KeptRows) -> Self {
        self.keep_rows = place;
        self
    }
}

/// Which codes an index is to have, with their own settings.
#[derive(Clone, Copy)]
pub enum Codes<'a> {
    None,
    Pq(&'a IvfPqParams),
    Rabitq(&'a IvfRabitqParams),
}

impl IvfFlatParams {
    /// Warns of a `storage` that has nothing to apply to.
    pub(crate) fn warn_of_ignored(&self) {
        if self.storage.is_some() && self.keep_rows == Some(KeptRows::None) {
            tracing::warn!("`storage` is ignored, since an index of codes keeps no rows unless `keep_rows` is set");
        }
    }
}
