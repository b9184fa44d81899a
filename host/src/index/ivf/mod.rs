//! The inverted-file index. IVF-Flat and IVF-PQ are the same index with different encodings.

mod append;
mod changes;
mod faiss;
mod file;
mod growth;
mod host_ids;
mod params;
mod probing;
mod state;
mod training;

pub use self::params::{IvfFlatParams, IvfPqParams};
pub use self::training::TrainingSource;
use crate::algo::PackedRows;
use crate::algo::kmeans::KMeans;
use crate::backend::ops_of;
use crate::base::{ElementType, Error, IdStorage, KeptRows, Metric, Result};
use crate::data::{Layout, Matrix};
use crate::ops::{Encoding, InvertedFile, Ops};
use crate::store::{Column, ColumnSpec, ListStore};

pub struct Ivf {
    /// The centroids, for labelling many rows with their lists.
    pub model: KMeans,
    /// The same centroids, for ranking a query's lists.
    centroids: PackedRows,
    pub file: InvertedFile,
    /// How many rows the index was trained on. It is absent if the index was given all that it needs.
    trained_rows: Option<usize>,
    defaults: SearchDefaults,
}

/// The search settings that came with an imported index. They take the place of the automatic ones.
#[derive(Clone, Copy, Default)]
struct SearchDefaults {
    n_probes: Option<usize>,
    refine_ratio: Option<f64>,
}

impl Ivf {
    /// An index with no rows.
    fn empty(
        model: KMeans,
        encoding: Encoding,
        kept: KeptRows,
        storage: ElementType,
        id_storage: IdStorage,
    ) -> Result<Self> {
        let device = model.device();
        let metric = model.metric();
        let dim = model.dim();
        let normalization = encoding.normalization(ops_of(device), model.centroids(), metric)?;
        let mut columns = vec![encoding.searched_column(dim)];
        if kept != KeptRows::None {
            columns.push(ColumnSpec { on_host: kept == KeptRows::Host, ..Column::Rows.of(dim * storage.size()) });
        }
        if metric == Metric::Cosine {
            columns.push(Column::InverseNorms.of(size_of::<f32>()));
        }
        let store = ListStore::new(device, model.n_clusters(), id_storage, columns)?;
        Ok(Self {
            centroids: PackedRows::new(model.centroids().clone(), None, metric)?,
            model,
            file: InvertedFile { store, encoding, normalization, dim, storage },
            trained_rows: None,
            defaults: SearchDefaults::default(),
        })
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
        self.read_column(self.file.encoding.payload(), slots)
    }

    fn read_column(&self, column: Column, slots: &[u32]) -> Result<Matrix> {
        let columns = &self.file.store.columns;
        let element = if column == Column::Rows { self.file.storage } else { ElementType::U8 };
        let layout = Layout::dense(slots.len(), columns.row_bytes(column) / element.size(), element);
        Ok(Matrix::from_bytes(columns.read(column, slots)?, layout))
    }

    /// The f32 rows that the encoding of some slots of one list stands for.
    pub fn decode(&self, list: usize, slots: &[u32]) -> Result<Vec<f32>> {
        self.file.encoding.decode(list, &self.payload_in(slots)?, self.file.dim)
    }
}
