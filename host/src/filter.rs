//! Filters: which ids a search may return.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use nearwarp_kernels::slots::IdList;

use crate::Result;
use crate::device::{Work, lock};
use crate::index::{Engine, Selection};

/// Some ids, which need not be in an index.
#[derive(Clone, Debug, Default)]
pub struct IdSet {
    /// Ascending.
    listed: Vec<u64>,
    range: Range<u64>,
    /// If there are any, an id of the range also needs its bit.
    bits: Vec<u64>,
}

impl IdSet {
    /// These, in any order.
    pub fn list(ids: impl IntoIterator<Item = u64>) -> Self {
        let mut listed = Vec::from_iter(ids);
        listed.sort_unstable();
        Self { listed, ..Self::default() }
    }

    /// All of a range.
    pub fn range(range: Range<u64>) -> Self {
        Self { range, ..Self::default() }
    }

    /// Each id `i` for which bit `i % 64` of `words[i / 64]` is set.
    pub fn bitset(words: Vec<u64>) -> Self {
        Self { range: 0..64 * words.len() as u64, bits: words, ..Self::default() }
    }

    /// The list, the range and the bits, as a kernel takes them.
    pub(crate) fn upload(&self, work: &mut Work) -> Result<(IdList, [u64; 2], nearwarp_simt::Global<u64>)> {
        let (listed, bits) =
            (work.upload_new(&self.listed)?, (!self.bits.is_empty()).then(|| work.upload_new(&self.bits)).transpose()?);
        let listed = IdList { ids: work.view(&listed), len: self.listed.len() as u64 };
        Ok((listed, [self.range.start, self.range.end], work.view_if(bits.as_ref())))
    }
}

/// The ids that a search may return. It serves any index, and stays valid as the index changes. Clones are cheap.
///
/// Make one and reuse it: its first search of an index, and its first after each change, works out which rows pass. That
/// is kept on the device until the filter is dropped, and takes 4 bytes for each such row, or an f16 copy of them if they
/// are few enough to be scanned.
///
/// ```
/// use nearwarp::{Device, Filter, FlatIndex, FlatParams, IdSet, Matrix, Metric, SearchParams};
///
/// let base = Matrix::new(vec![0.0f32, 5.0, 9.0], 1)?;
/// let index = FlatIndex::build(&Device::auto()?, &base, None, &FlatParams::new(Metric::L2))?;
/// let params = SearchParams::new().filter(&Filter::deny(IdSet::list([1])));
/// assert_eq!(index.search(&base, 1, &params)?.ids(), [0, 2, 2]);
/// # Ok::<(), nearwarp::Error>(())
/// ```
#[derive(Clone)]
pub struct Filter(Arc<Shared>);

struct Shared {
    ids: IdSet,
    denies: bool,
    /// For each version of an index that it has searched.
    selections: Mutex<Vec<(Weak<()>, Arc<Selection>)>>,
}

impl Filter {
    /// Passes these ids alone.
    pub fn allow(ids: IdSet) -> Self {
        Self(Arc::new(Shared { ids, denies: false, selections: Mutex::default() }))
    }

    /// Passes all but these.
    pub fn deny(ids: IdSet) -> Self {
        Self(Arc::new(Shared { ids, denies: true, selections: Mutex::default() }))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn selection<E: Engine + ?Sized>(&self, index: &E) -> Result<Arc<Selection>> {
        let (version, mut selections) = (index.roster().version(), lock(&self.0.selections));
        selections.retain(|(known, _)| known.strong_count() > 0);
        if let Some((_, selection)) = selections.iter().find(|(known, _)| known.ptr_eq(&version)) {
            return Ok(selection.clone());
        }
        let selection = Arc::new(Selection::new(index, &self.0.ids, self.0.denies)?);
        selections.push((version, selection.clone()));
        Ok(selection)
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter").field("denies", &self.0.denies).finish_non_exhaustive()
    }
}
