//! The choices that users make among kinds of storage and methods. Every layer may read them.

use super::error::Error;

/// Where an IVF index keeps its rows' ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IdStorage {
    /// In 64 bits, on the device, or beside the rows if those are kept on the host.
    #[default]
    Device64,
    /// The same in 32 bits. A larger id is an error.
    Device32,
    /// In host memory, so `search_into` is an error.
    Host,
    /// Nowhere. A result's id is its position: its list times 2^32, plus its offset in the list.
    None,
}

/// What shares a codebook.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CodebookKind {
    /// One subspace of every list.
    #[default]
    PerSubspace,
    /// Every subspace of one list.
    PerCluster,
}

/// Where an index keeps the rows themselves, with which it ranks its candidates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KeptRows {
    /// Nowhere, so its results are estimates. Only IVF-PQ and IVF-RaBitQ can do without them.
    #[default]
    None,
    /// On the device.
    Device,
    /// In page-locked host memory, which the device reads over the bus. Results are the same.
    Host,
    /// In the file that [`crate::open_with`] opened, which is mapped. The index then cannot be changed, and its
    /// searches wait for the rows, so they cannot be `search_into`.
    File,
}

/// How a build finds each row's nearest rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BuildAlgo {
    /// An exact search of the rows for themselves. It is the automatic choice for a small set.
    Exact,
    /// A search of each row's nearest clusters. It is the automatic choice for a large set.
    Clusters,
    /// A search of nearest clusters on product-quantised rows, with the best re-ranked.
    IvfPq,
    /// From random neighbours, each row looks among its neighbours' neighbours until few change.
    NnDescent,
}

/// What a search walks on. Its results are ranked by the rows themselves, whichever this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// The rows themselves.
    None,
    /// A copy with 8 bits for each value.
    Bits8,
    /// A copy with 4 bits for each value.
    Bits4,
}

/// How a graph is searched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SearchAlgo {
    /// One block for each query, with an `itopk_size` of up to 1,024. It suits large batches.
    SingleCta,
    /// Several blocks for each query, which merge their findings after each step. It suits small batches.
    MultiCta,
    /// Several blocks for each query, which race to expand nodes. Its results vary from run to run.
    MultiCtaRacing,
    /// One launch for each step, with any `itopk_size`.
    MultiKernel,
    /// No walk: every allowed row is evaluated, so the results are exact.
    Scan,
}

/// Where a walk notes the nodes that it has visited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[cfg_attr(not(feature = "unstable"), allow(dead_code))]
pub enum HashmapMode {
    /// In a table in shared memory, which is reset from time to time.
    Small,
    /// In a table in global memory.
    Full,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
/// The settings of a graph search, as the user gave them.
pub struct WalkSettings {
    pub itopk_size: Option<usize>,
    pub search_width: Option<usize>,
    pub min_iterations: usize,
    pub max_iterations: Option<usize>,
    pub algo: Option<SearchAlgo>,
    pub max_queries: Option<usize>,
    pub persistent: bool,
    pub hashmap_mode: Option<HashmapMode>,
    pub hashmap_min_bitlen: Option<u32>,
    pub hashmap_max_fill_rate: Option<f64>,
    pub thread_block_size: Option<usize>,
    pub team_size: Option<usize>,
}

/// How segments are searched. All give the same bits.
///
/// The text forms are `direct`, `tiled`, `tensor` and `spatial`. DGL's `bruteforce` and `bruteforce-sharemem` are read
/// as the first two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SegmentedMethod {
    /// Every pair, from global memory. It serves any shape.
    Direct,
    /// Every pair, through shared memory.
    Tiled,
    /// Tensor cores rule most points out. It suits many dimensions, and takes no f64, no radius and no k above 192.
    Tensor,
    /// Sorted leaves with bounding boxes. It suits large clouds, and needs `l2` and at most 4 dimensions.
    Spatial,
}

impl SegmentedMethod {
    pub(crate) const ALL: [Self; 4] = [Self::Direct, Self::Tiled, Self::Tensor, Self::Spatial];
}

/// A file that another library opens. Its text forms are `hnswlib` and `faiss`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ExportFormat {
    /// For a [`crate::CagraIndex`]. Load it with the same dimension and the space `l2`, `ip` or `cosine`.
    Hnswlib,
    /// For Flat, IVF-Flat and IVF-PQ, under `l2` or `ip`. IVF-PQ must have a codebook for each subspace, and no
    /// rotation.
    Faiss,
}

impl ExportFormat {
    pub(crate) fn refuse(self, what: &str) -> Error {
        let library = if self == Self::Faiss { "Faiss" } else { "hnswlib" };
        Error::invalid("format", format!("{library} cannot represent {what}"))
    }
}

/// A way to search exactly, which the caller chose in place of the automatic one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "unstable"), allow(dead_code))]
pub enum Method {
    Scan,
    Tiles,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexKind {
    Flat,
    IvfFlat,
    IvfPq,
    IvfRabitq,
    Cagra,
}

impl IndexKind {
    /// What messages call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Flat => "a flat index",
            Self::IvfFlat => "IVF-Flat",
            Self::IvfPq => "IVF-PQ",
            Self::IvfRabitq => "IVF-RaBitQ",
            Self::Cagra => "CAGRA",
        }
    }

    /// Whether it has codes in lists, and so can do without the rows themselves.
    pub fn has_codes(self) -> bool {
        matches!(self, Self::IvfPq | Self::IvfRabitq)
    }
}
