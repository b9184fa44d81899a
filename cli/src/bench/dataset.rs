//! A config's `dataset`.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use nearwarp::{ElementType, Matrix, io};

use super::config::Section;
use super::report::Report;

const DTYPES: [(&str, ElementType); 4] =
    [("float", ElementType::F32), ("half", ElementType::F16), ("int8", ElementType::I8), ("uint8", ElementType::U8)];

pub struct Dataset {
    name: String,
    pub base_file: PathBuf,
    pub element: Option<ElementType>,
    first_row: usize,
    /// 0 means all the rest.
    size: usize,
}

impl Dataset {
    pub fn read(section: &mut Section, folder: &Path) -> Result<Self> {
        Ok(Self {
            name: section.required("name")?,
            base_file: folder.join(section.required::<PathBuf>("base_file")?),
            element: section.choice("dtype", &DTYPES)?,
            first_row: section.optional("subset_first_row")?.unwrap_or(0),
            size: section.optional("subset_size")?.unwrap_or(0),
        })
    }

    /// Vectors of the dataset's type, or if it has none, of the type that the file's name gives.
    pub fn read_vectors(&self, path: &Path) -> nearwarp::Result<Matrix> {
        self.element.map_or_else(|| io::read_vectors(path), |element| io::read_big_ann(path, element))
    }

    /// The base file, and the subset's rows in it. The report's context gains their description.
    pub fn load(&self, report: &mut Report) -> Result<(Matrix, Range<usize>)> {
        let base = self.read_vectors(&self.base_file)?;
        let path = self.base_file.display();
        ensure!(
            self.first_row < base.rows(),
            "{path}: has {} rows, and subset_first_row is {}",
            base.rows(),
            self.first_row
        );
        let left = base.rows() - self.first_row;
        if self.size > left {
            tracing::warn!("{path}: subset_size is {}, and there are only {left} rows to take", self.size);
        }
        let rows = if self.size == 0 { left } else { self.size.min(left) };
        let dtype = DTYPES.iter().find(|(_, element)| *element == base.element_type()).map(|(name, _)| *name);
        report.describe("dataset", &self.name);
        report.describe("dtype", dtype.unwrap_or("other"));
        report.describe("n_records", rows);
        report.describe("dim", base.dim());
        Ok((base, self.first_row..self.first_row + rows))
    }
}
