//! Filters: which rows a search may return.

use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::{fmt, ops};

use super::selection::Selection;
use crate::base::{Error, lock, next_serial};
use crate::data::{IdSet, Key, Label};
use crate::device::Cached;

/// The most levels of `&`, `|` and `!` in one filter. A chain of one operator counts as one level.
const MAX_DEPTH: usize = 64;
/// The most sets of ids and labels in one filter, counted as often as they are used.
const MAX_TERMS: usize = 1 << 16;

/// The rows that a search may return, by their ids or their labels. Filters combine with `&`, `|` and `!`. One serves
/// any index, and stays valid as the index changes. Clones are cheap.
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
    rule: Rule,
    /// It is what a list of the filter's ids is cached under.
    serial: u64,
    depth: usize,
    terms: usize,
    names_labels: bool,
    uses: Mutex<Vec<Use>>,
}

pub enum Rule {
    /// The ids, and an upper bound on their number.
    Ids(IdSet, usize),
    /// The label's name, as it is stored.
    Label(Box<[u8]>),
    Not(Filter),
    All(Vec<Filter>),
    Any(Vec<Filter>),
    /// An operator cannot fail, so this takes the place of a filter that is past the limits. Searches refuse it.
    TooLarge,
}

/// What tells filters apart. Those of the same label are the same, however they were made.
#[derive(PartialEq, Eq, Hash)]
pub enum Identity<'a> {
    Label(&'a [u8]),
    Serial(u64),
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
    fn new(rule: Rule) -> Self {
        let parts = match &rule {
            Rule::Not(inner) => std::slice::from_ref(inner),
            Rule::All(parts) | Rule::Any(parts) => parts,
            _ => &[],
        };
        let depth = parts.iter().map(|part| part.0.depth + 1).max().unwrap_or(0);
        let names_labels = matches!(rule, Rule::Label(_)) || parts.iter().any(Self::names_labels);
        let terms = parts.iter().map(|part| part.0.terms).sum::<usize>().clamp(1, MAX_TERMS + 1);
        let rule = if depth > MAX_DEPTH || terms > MAX_TERMS { Rule::TooLarge } else { rule };
        Self(Arc::new(Shared { rule, serial: next_serial(), depth, terms, names_labels, uses: Mutex::default() }))
    }

    /// Passes every row. Among [`filters`](crate::SearchParams::filters), it stands for a query that has none.
    pub fn all() -> Self {
        static ALL: LazyLock<Filter> = LazyLock::new(Filter::everything);
        ALL.clone()
    }

    /// A new filter that passes every row, and has a cache of its own.
    pub(crate) fn everything() -> Self {
        Self::new(Rule::All(Vec::new()))
    }

    /// Passes only the given ids.
    pub fn allow(ids: IdSet) -> Self {
        let max_len = ids.max_len();
        Self::new(Rule::Ids(ids, max_len))
    }

    /// Passes every id but the given ones.
    pub fn deny(ids: IdSet) -> Self {
        !Self::allow(ids)
    }

    /// Passes the rows that have this label. A label that the index does not know passes none.
    pub fn label<'a>(label: impl Into<Label<'a>>) -> Self {
        let mut name = Vec::new();
        label.into().encode(&mut name);
        Self::of_label(&name)
    }

    pub(super) fn of_label(name: &[u8]) -> Self {
        Self::new(Rule::Label(name.into()))
    }

    pub(crate) fn rule(&self) -> &Rule {
        &self.0.rule
    }

    pub(crate) fn identity(&self) -> Identity<'_> {
        match self.rule() {
            Rule::Label(name) => Identity::Label(name),
            _ => Identity::Serial(self.0.serial),
        }
    }

    pub(super) fn serial(&self) -> u64 {
        self.0.serial
    }

    pub(crate) fn is_all(&self) -> bool {
        self.identity() == Self::all().identity()
    }

    pub(crate) fn names_labels(&self) -> bool {
        self.0.names_labels
    }

    pub(crate) fn too_large() -> Error {
        Error::invalid(
            "filter",
            format!("has more than {MAX_TERMS} terms, or more than {MAX_DEPTH} levels of operators"),
        )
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

impl ops::Not for &Filter {
    type Output = Filter;

    fn not(self) -> Filter {
        if let Rule::Not(inner) = self.rule() { inner.clone() } else { Filter::new(Rule::Not(self.clone())) }
    }
}

impl ops::Not for Filter {
    type Output = Self;

    fn not(self) -> Self {
        !&self
    }
}

/// Implements an operator for filters and for references to them. An operand of the same rule gives its own parts, so
/// that a long chain stays flat.
macro_rules! combine {
    ($operator:ident, $method:ident, $rule:ident) => {
        impl ops::$operator for &Filter {
            type Output = Filter;

            fn $method(self, other: Self) -> Filter {
                let parts = [self, other].map(|operand| match operand.rule() {
                    Rule::$rule(parts) => &parts[..],
                    _ => std::slice::from_ref(operand),
                });
                let parts = parts.concat();
                if let [only] = &parts[..] { only.clone() } else { Filter::new(Rule::$rule(parts)) }
            }
        }

        impl ops::$operator for Filter {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                (&self).$method(&other)
            }
        }
    };
}
combine!(BitAnd, bitand, All);
combine!(BitOr, bitor, Any);

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rule() {
            Rule::Ids(..) => f.write_str("Ids(..)"),
            Rule::Label(name) => write!(f, "Label({})", Key::of_encoded(name).quoted()),
            Rule::Not(inner) => write!(f, "Not({inner:?})"),
            Rule::All(parts) => write!(f, "All({parts:?})"),
            Rule::Any(parts) => write!(f, "Any({parts:?})"),
            Rule::TooLarge => f.write_str("TooLarge"),
        }
    }
}
