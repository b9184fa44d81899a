//! The inverted-file index. IVF-Flat, IVF-PQ and IVF-RaBitQ are the same index with different encodings.

mod append;
mod changes;
mod effort;
mod faiss;
mod file;
mod growth;
mod host_ids;
mod lengths;
mod packing;
mod params;
mod probing;
mod radius;
mod routing;
mod source;
mod stand_in;
mod state;
mod training;

use std::sync::{Arc, OnceLock};

use self::lengths::Lengths;
pub use self::params::{Codes, IvfFlatParams, IvfPqParams, IvfRabitqParams};
use self::routing::Router;
pub use self::source::{BaseRows, TrainingSource};
use crate::algo::PackedRows;
use crate::algo::kmeans::KMeans;
use crate::backend::ops_of;
use crate::base::{ElementType, Error, IdStorage, KeptRows, Result};
use crate::data::{Layout, Matrix};
use crate::index::IndexState;
use crate::index::far_queries::FarLimit;
use crate::index::keeping::place_rows;
use crate::ops::{Encoding, InvertedFile, Ops};
use crate::store::{Column, Filter, ListStore, PAGE_ROWS, RowFormat, packed_row_bytes};

#[derive(Clone)]
pub struct Ivf {
    /// The centroids, for labelling many rows with their lists.
    pub model: Arc<KMeans>,
    /// The same centroids, for ranking a query's lists.
    centroids: PackedRows,
    /// This is present under the inner product, unless the index came from a file that does not have it.
    lengths: Option<Lengths>,
    far_limit: FarLimit,
    /// What finds the lists for new rows, if `model` does not. It is made when rows are first added.
    router: Arc<OnceLock<Option<Router>>>,
    pub file: InvertedFile,
    /// How many rows the index was trained on. It is absent if the index was given all that it needs.
    trained_rows: Option<usize>,
    /// As in the settings of its training.
    is_rough: bool,
    defaults: SearchDefaults,
    /// It passes every row. A search by radius caches a packed copy of the kept rows with it.
    pass_all: Filter,
}

/// The search settings that came with an imported index. They take the place of the automatic ones.
#[derive(Clone, Copy, Default)]
struct SearchDefaults {
    n_probes: Option<usize>,
    refine_ratio: Option<f64>,
}

impl Ivf {
    /// An index with no rows. `format` says where it keeps them.
    fn empty(model: KMeans, encoding: Encoding, format: RowFormat) -> Result<Self> {
        let device = model.device();
        let metric = model.metric();
        let normalization = encoding.normalization(ops_of(device), model.centroids(), metric)?;
        let store = ListStore::new(
            device,
            model.n_clusters(),
            format,
            &encoding.searched_columns(normalization.row_bytes(), metric),
        )?;
        Ok(Self {
            centroids: PackedRows::new(model.centroids().clone(), None, metric)?,
            model: Arc::new(model),
            router: Arc::default(),
            file: InvertedFile { store, encoding, normalization },
            trained_rows: None,
            is_rough: false,
            lengths: None,
            far_limit: FarLimit::NONE,
            defaults: SearchDefaults::default(),
            pass_all: Filter::everything(),
        })
    }

    /// The same index over another store of the same lists.
    pub fn with_store(&self, store: ListStore) -> Self {
        Self { file: InvertedFile { store, ..self.file.clone() }, ..self.clone() }
    }

    fn ops(&self) -> &'static dyn Ops {
        ops_of(self.file.device())
    }

    /// The slots of a list's rows.
    pub fn slots_of_list(&self, list: usize) -> Result<Vec<u32>> {
        self.check_list(list)?;
        Ok(self.file.store.directory.slots_of(list).collect())
    }

    pub fn check_list(&self, list: usize) -> Result<()> {
        let lists = self.file.lists();
        if list >= lists {
            return Err(Error::invalid("list", format!("is {list}, and there are {lists}, numbered from 0")));
        }
        Ok(())
    }

    /// What the encoding stores for some slots: their rows, or their codes as bytes.
    pub fn payload_in(&self, slots: &[u32]) -> Result<Matrix> {
        let rows = &self.file.store.rows;
        if self.file.encoding.is_exact() {
            return self.fetch(slots);
        }
        let layout = Layout::dense(slots.len(), rows.columns.row_bytes(Column::Codes), ElementType::U8);
        Ok(Matrix::from_bytes(rows.columns.read(Column::Codes, slots)?, layout))
    }

    pub fn decode_list(&self, list: usize) -> Result<Matrix> {
        Matrix::new(self.decode(list, &self.slots_of_list(list)?)?, self.file.dim())
    }

    /// The f32 rows that the encoding of some slots of one list stands for.
    pub fn decode(&self, list: usize, slots: &[u32]) -> Result<Vec<f32>> {
        self.file.encoding.decode(list, &self.payload_in(slots)?, self.file.dim())
    }
}

/// The format for an index that is to hold this many rows. If no place is asked for them, one is chosen.
fn row_format(
    model: &KMeans,
    encoding: &Encoding,
    (element, id_storage): (ElementType, IdStorage),
    keep_rows: Option<KeptRows>,
    rows: usize,
) -> Result<RowFormat> {
    let format = RowFormat { dim: model.dim(), element, alignment: 1, kept: KeptRows::Device, id_storage };
    let payload = ListStore::payload_columns(&encoding.searched_columns(packed_row_bytes(model.dim()), model.metric()));
    // On average, half of each list's last page is empty.
    let slots = rows + model.n_clusters().min(rows) * PAGE_ROWS / 2;
    place_rows(model.device(), format, keep_rows, &payload, slots)
}
