//! Filters: which ids a search may return.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use super::selection::Selection;
use crate::base::lock;
use crate::data::IdSet;
use crate::device::Cached;

/// The ids that a search may return. It serves any index, and stays valid as the index changes. Clones are cheap.
///
/// Make one and reuse it: its first search of an index, and its first after each change, works out which rows pass.
/// That is kept on the device, and takes 4 bytes for each such row, or a packed copy of them if they are few enough to
/// be scanned. All filters share an eighth of the device's memory. Beyond that, or when memory runs out, the least
/// recently used ones give theirs up, and work it out again when they are next used.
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
    uses: Mutex<Vec<Use>>,
}

/// What a filter passes of one version of an index, alone or together with the filter of a whole batch.
struct Use {
    version: Weak<()>,
    batch_filter: Option<Weak<Shared>>,
    selection: Arc<Cached<Selection>>,
}

impl Use {
    /// Whether a later search could ask for this entry again, since its index version and its batch filter still exist.
    fn can_recur(&self) -> bool {
        self.version.strong_count() > 0 && self.batch_filter.as_ref().is_none_or(|filter| filter.strong_count() > 0)
    }
}

impl Filter {
    /// A filter that passes every row.
    pub(crate) fn everything() -> Self {
        Self::deny(IdSet::default())
    }

    /// Passes only the given ids.
    pub fn allow(ids: IdSet) -> Self {
        Self(Arc::new(Shared { ids, denies: false, uses: Mutex::default() }))
    }

    /// Passes every id but the given ones.
    pub fn deny(ids: IdSet) -> Self {
        Self(Arc::new(Shared { ids, denies: true, uses: Mutex::default() }))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The filter's ids, and whether it denies them.
    pub(crate) fn rule(&self) -> (&IdSet, bool) {
        (&self.0.ids, self.0.denies)
    }

    /// The cache entry for the rows of one version of an index that pass this filter, and `batch_filter` if there is
    /// one.
    pub(crate) fn cache_entry(&self, version: Weak<()>, batch_filter: Option<&Self>) -> Arc<Cached<Selection>> {
        let batch_filter = batch_filter.map(|filter| Arc::downgrade(&filter.0));
        let address = |filter: &Option<Weak<Shared>>| filter.as_ref().map(Weak::as_ptr);
        let is_same =
            |known: &&Use| known.version.ptr_eq(&version) && address(&known.batch_filter) == address(&batch_filter);
        let mut uses = lock(&self.0.uses);
        uses.retain(Use::can_recur);
        if let Some(known) = uses.iter().find(is_same) {
            return known.selection.clone();
        }
        let selection = Arc::<Cached<_>>::default();
        uses.push(Use { version, batch_filter, selection: selection.clone() });
        selection
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter").field("denies", &self.0.denies).finish_non_exhaustive()
    }
}
