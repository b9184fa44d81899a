//! A folder of shards that is read one shard at a time, so that it may be larger than host memory.

use std::path::{Path, PathBuf};

use super::ReadOptions;
use super::flaw::Flaw;
use super::read::Vectors;
use super::row_tags::RowTags;
use crate::base::{Metric, Reporter, Result};
use crate::data::{Keys, Labels, Layout, Matrix};

/// The rows of a file or of a folder. Every shard has been read and checked once, and is read again when it is needed.
#[derive(Debug)]
pub struct Shards {
    options: ReadOptions,
    shards: Vec<Shard>,
    layout: Layout,
    /// As in [`Vectors`], for all the shards.
    pub ids: Option<Vec<u64>>,
    /// As in [`Vectors`].
    pub keys: Option<Keys>,
    /// As in [`Vectors`].
    pub labels: Option<Labels>,
    /// As in [`Vectors`].
    pub column_names: Vec<String>,
    /// As in [`Vectors`].
    pub metric: Option<Metric>,
}

#[derive(Debug)]
struct Shard {
    path: PathBuf,
    layout: Layout,
    kept: Option<Matrix>,
}

impl ReadOptions {
    /// Checks what [`Self::read_vectors`] would read, without keeping it all. `progress` hears of each shard.
    #[cfg(feature = "unstable")]
    pub fn open_shards(
        &self,
        path: impl AsRef<Path>,
        progress: impl Fn(crate::base::Progress) -> std::ops::ControlFlow<()> + Send + Sync + 'static,
    ) -> Result<Shards> {
        /// With this much kept, a small folder is read only once.
        const KEPT_BYTES: usize = 64 << 20;
        self.scan_shards(path.as_ref(), KEPT_BYTES, &Reporter::new(progress))
    }

    /// Reads every shard, and keeps the first ones up to this many bytes. A single file is always kept, since it may be
    /// a pipe.
    pub(super) fn scan_shards(&self, path: &Path, kept_bytes: usize, progress: &Reporter) -> Result<Shards> {
        let paths = self.shard_files(path)?;
        let mut options = self.clone();
        let mut shards = Vec::<Shard>::new();
        let mut all_tags = RowTags::default();
        let mut has_rows = false;
        let mut first = None;
        let mut bytes = 0;
        for path in &paths {
            let Vectors { rows, ids, keys, labels, column_names, metric } = options.read_shard(path)?;
            // Later shards are matched to the first by their columns' names.
            if options.column_order.is_empty() {
                options.column_order.clone_from(&column_names);
            }
            let layout = layout_of(&rows);
            // A table with no rows does not know its dimension.
            match &first {
                Some((known @ Layout { rows: 1.., .. }, _, _)) => check_alike(*known, layout, path)?,
                Some(_) if layout.rows == 0 => {}
                _ => first = Some((layout, column_names, metric)),
            }
            let tags = RowTags { ids, keys, labels };
            all_tags = match (has_rows, layout.rows) {
                (false, _) => tags,
                (true, 0) => all_tags,
                (true, _) => all_tags.followed_by(tags, path, self)?,
            };
            has_rows |= layout.rows > 0;
            bytes += layout.span();
            shards.push(Shard {
                path: path.clone(),
                layout,
                kept: (bytes <= kept_bytes || paths.len() == 1).then_some(rows),
            });
            progress.report(shards.len(), paths.len())?;
        }
        let (layout, column_names, metric) = first.expect("a folder with no shards was refused");
        let layout = Layout { rows: shards.iter().map(|shard| shard.layout.rows).sum(), ..layout };
        let RowTags { ids, keys, labels } = if paths.len() > 1 { all_tags.in_one_form() } else { all_tags };
        Ok(Shards { options, shards, layout, ids, keys, labels, column_names, metric })
    }
}

impl Shards {
    /// As [`Vectors::tags`].
    #[cfg(feature = "unstable")]
    pub fn tags(&self) -> crate::data::Tags<'_> {
        crate::data::Tags { ids: self.ids.as_deref(), keys: self.keys.as_ref(), labels: self.labels.as_ref() }
    }

    /// The shape and the type of all the rows.
    pub(crate) fn layout(&self) -> Layout {
        self.layout
    }

    /// The rows, if they are those of one file.
    pub(crate) fn only_shard(&self) -> Option<&Matrix> {
        self.shards[0].kept.as_ref().filter(|_| self.shards.len() == 1)
    }

    fn read(&self, shard: &Shard) -> Result<Matrix> {
        if let Some(kept) = &shard.kept {
            return Ok(kept.clone());
        }
        // Any warnings were given at the first reading.
        let quiet = tracing::subscriber::NoSubscriber::new();
        let rows = tracing::subscriber::with_default(quiet, || self.options.read_shard(&shard.path))?.rows;
        if layout_of(&rows) != shard.layout {
            return Err(Flaw::from("it has changed since it was first read").of(&shard.path));
        }
        Ok(rows)
    }

    /// Calls `body` with the number of each shard's first row, and its rows.
    pub(crate) fn for_each(&self, mut body: impl FnMut(usize, &Matrix) -> Result<()>) -> Result<()> {
        let mut first = 0;
        for shard in self.shards.iter().filter(|shard| shard.layout.rows > 0) {
            body(first, &self.read(shard)?)?;
            first += shard.layout.rows;
        }
        Ok(())
    }

    /// A copy of the rows with these numbers, in this order.
    pub(crate) fn gather(&self, numbers: &[u32]) -> Result<Matrix> {
        let layout = Layout { rows: numbers.len(), ..self.layout };
        let mut bytes = vec![0; layout.span()];
        let mut wanted =
            Vec::from_iter(numbers.iter().map(|number| *number as usize).zip(bytes.chunks_mut(layout.stride)));
        wanted.sort_unstable_by_key(|(number, _)| *number);
        let mut wanted = wanted.into_iter().peekable();
        self.for_each(|first, rows| {
            while let Some((number, copy)) = wanted.next_if(|(number, _)| *number < first + rows.rows()) {
                copy.copy_from_slice(rows.row_bytes(number - first));
            }
            Ok(())
        })?;
        Ok(Matrix::from_bytes(bytes, layout))
    }

    /// All the rows, in host memory. `path` names them in an error.
    pub(super) fn into_vectors(mut self, path: &Path) -> Result<Vectors> {
        let rows = match self.only_shard() {
            Some(only) => only.clone(),
            None => {
                let mut bytes = Vec::new();
                let no_room = |_| Flaw::from("the shards do not fit in host memory").of(path);
                bytes.try_reserve_exact(self.layout.span()).map_err(no_room)?;
                // Each shard is dropped once it is copied, so that the rows are not held twice.
                for shard in std::mem::take(&mut self.shards) {
                    let rows = self.read(&shard)?;
                    (0..rows.rows()).for_each(|row| bytes.extend_from_slice(rows.row_bytes(row)));
                }
                Matrix::from_bytes(bytes, self.layout)
            }
        };
        let Self { ids, keys, labels, column_names, metric, .. } = self;
        Ok(Vectors { rows, ids, keys, labels, column_names, metric })
    }
}

fn layout_of(rows: &Matrix) -> Layout {
    Layout::dense(rows.rows(), rows.dim(), rows.element_type())
}

fn check_alike(first: Layout, own: Layout, path: &Path) -> Result<()> {
    let [first_kind, own_kind] = [first, own].map(|layout| format!("{} x {}", layout.dim, layout.element));
    if own.rows > 0 && own_kind != first_kind {
        return Err(Flaw::from(format!("its rows are {own_kind}, and the first shard's are {first_kind}")).of(path));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::base::Reporter;
    use crate::data::Matrix;
    use crate::io::{ReadOptions, write_vectors};

    #[test]
    fn shards_that_are_not_kept_are_read_again() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name, values: &[f32]| {
            write_vectors(folder.path().join(name), &Matrix::new(values.to_vec(), 1).unwrap()).unwrap()
        };
        write("a.npy", &[0.0, 1.0]);
        write("b.npy", &[]);
        write("c.npy", &[2.0, 3.0, 4.0]);
        let shards = ReadOptions::new().scan_shards(folder.path(), 8, &Reporter::default()).unwrap();
        assert!(shards.shards[2].kept.is_none());
        assert_eq!(shards.gather(&[4, 0, 2, 4]).unwrap().to_f32_vec(), [4.0, 0.0, 2.0, 4.0]);
        write("c.npy", &[2.0]);
        assert!(shards.gather(&[0]).unwrap_err().to_string().contains("c.npy: it has changed"));
    }
}
