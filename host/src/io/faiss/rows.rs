//! Taking the rows of a Faiss index, whatever it searches them with.

use std::path::Path;

use bytemuck::pod_collect_to_vec;
use rayon::prelude::*;

use super::codes::Codec;
use super::cursor::{Cursor, Head, require, wrong};
use super::reader::{FLAT, IVF_PQ, MAPS, REFINED};
use crate::base::{Metric, Result, parallel};

const SCALAR: &[u8; 4] = b"IxSQ";
const PRODUCT: &[u8; 4] = b"IxPq";
const IVF_SCALAR: &[u8; 4] = b"IwSq";
const TRANSFORMED: &[u8; 4] = b"IxPT";
const LISTS: &[&[u8; 4]] = &[b"IwFl", IVF_PQ, IVF_SCALAR];
const GRAPHS: &[&[u8; 4]] = &[b"IHNf", b"IHNs", b"IHNp"];
/// OPQ's matrix, and a random one.
const ROTATIONS: &[&[u8; 4]] = &[b"LTra", b"rrot"];
/// An index may hold another, down to this depth.
const MAX_DEPTH: usize = 8;

pub struct FaissRows {
    pub metric: Metric,
    pub dim: usize,
    /// Row after row.
    pub values: Vec<f32>,
    /// These are absent if the ids are the rows' numbers.
    pub ids: Option<Vec<u64>>,
    /// Whether the values were decoded, and so are only near those that were added.
    is_lossy: bool,
}

pub fn take_rows(file: &[u8]) -> Result<FaissRows> {
    let mut input = Cursor(file);
    let rows = input.rows(0)?;
    require(input.0.is_empty(), "too long: more follows its index")?;
    Ok(rows)
}

fn room_for(rows: usize, dim: usize) -> Result<Vec<f32>> {
    let mut values = Vec::new();
    values.try_reserve_exact(rows * dim).map_err(|_| wrong("its rows do not fit in host memory"))?;
    Ok(values)
}

impl FaissRows {
    pub fn len(&self) -> usize {
        self.values.len() / self.dim
    }

    pub fn warn_if_lossy(&self, path: &Path) {
        if self.is_lossy {
            tracing::warn!("{}: it holds codes, so its rows are only near those that were added", path.display());
        }
    }

    /// Room for an index's rows, of which `stored` are in the file.
    fn empty(head: Head, codec: &Codec, stored: usize) -> Result<Self> {
        require(stored == head.rows * codec.row_bytes(head.dim), "it has the wrong number of values for its rows")?;
        let values = room_for(head.rows, head.dim)?;
        Ok(Self { metric: head.metric, dim: head.dim, values, ids: None, is_lossy: !matches!(codec, Codec::F32) })
    }

    /// Adds rows, which are stored as their differences from any `centroid`.
    fn decode(&mut self, stored: &[u8], codec: &Codec, centroid: Option<&[f32]>) {
        for row in stored.chunks(codec.row_bytes(self.dim)) {
            let value = |column| codec.value(row, column, self.dim) + centroid.map_or(0.0, |centroid| centroid[column]);
            self.values.extend((0..self.dim).map(value));
        }
    }

    fn decoded(head: Head, codec: &Codec, stored: &[u8]) -> Result<Self> {
        let mut rows = Self::empty(head, codec, stored.len())?;
        rows.decode(stored, codec, None);
        Ok(rows)
    }
}

/// A matrix with a row for each dimension of its result. It keeps lengths, so its transpose undoes it.
struct Rotation {
    matrix: Vec<f32>,
    from_dim: usize,
}

impl Rotation {
    fn read(input: &mut Cursor) -> Result<Self> {
        let tag: [u8; 4] = input.value()?;
        let refusal = format!("its transform has the tag `{}`, and is no rotation", tag.escape_ascii());
        require(ROTATIONS.contains(&&tag) && input.value::<u8>()? == 0, &refusal)?;
        let matrix: Vec<f32> = pod_collect_to_vec(input.vector(size_of::<f32>())?);
        let _bias = input.vector(size_of::<f32>())?;
        let [from_dim, to_dim] = input.value::<[u32; 2]>()?.map(|dim| dim as usize);
        let _is_trained = input.value::<u8>()?;
        require(!matrix.is_empty() && matrix.len() == from_dim * to_dim, "its transform is damaged")?;
        // The shorter side has unit vectors, which also lie at right angles if their sum is as long as that implies.
        let short = from_dim.min(to_dim);
        let mut sum = vec![0.0; from_dim.max(to_dim)];
        for (at, value) in matrix.iter().enumerate() {
            sum[if to_dim <= from_dim { at % from_dim } else { at / from_dim }] += value;
        }
        let has_square = |values: &[f32]| {
            let square: f64 = values.iter().map(|value| f64::from(*value).powi(2)).sum();
            (square / short as f64 - 1.0).abs() < 1e-3
        };
        require(has_square(&matrix) && has_square(&sum), &refusal)?;
        Ok(Self { matrix, from_dim })
    }

    fn undo(&self, rows: FaissRows) -> Result<FaissRows> {
        require(self.matrix.len() == self.from_dim * rows.dim, "its parts do not agree")?;
        let mut values = room_for(rows.len(), self.from_dim)?;
        values.resize(rows.len() * self.from_dim, 0.0);
        parallel::install(|| {
            values.par_chunks_mut(self.from_dim).zip(rows.values.par_chunks(rows.dim)).for_each(|(row, rotated)| {
                for (axis, weight) in self.matrix.chunks(self.from_dim).zip(rotated) {
                    row.iter_mut().zip(axis).for_each(|(value, part)| *value += weight * part);
                }
            })
        });
        Ok(FaissRows { dim: self.from_dim, values, is_lossy: rows.is_lossy || rows.dim < self.from_dim, ..rows })
    }
}

impl Cursor<'_> {
    fn rows(&mut self, depth: usize) -> Result<FaissRows> {
        require(depth < MAX_DEPTH, "its indexes are nested too deeply")?;
        let known = [FLAT, MAPS, LISTS, GRAPHS, &[SCALAR, PRODUCT, REFINED, TRANSFORMED]].concat();
        let head = self.head(&known, "index")?;
        let rows = match &head.tag {
            tag if FLAT.contains(&tag) => FaissRows::decoded(head, &Codec::F32, self.flat(head)?)?,
            tag if LISTS.contains(&tag) => self.listed_rows(head, depth)?,
            tag if MAPS.contains(&tag) => {
                let rows = self.rows(depth + 1)?;
                let map: Vec<u64> = pod_collect_to_vec(self.vector(size_of::<u64>())?);
                let numbers = rows.ids.unwrap_or_else(|| (0..(rows.values.len() / rows.dim) as u64).collect());
                let ids = numbers.iter().map(|number| map.get(*number as usize).copied()).collect::<Option<_>>();
                FaissRows { ids: Some(ids.ok_or_else(|| wrong("a row has no id"))?), ..rows }
            }
            tag if GRAPHS.contains(&tag) => {
                // These are the layers' chances and degrees, the nodes' layers, and where their edges are, and the edges.
                [8, 4, 4, 8, 4].into_iter().try_for_each(|size| self.vector(size).map(drop))?;
                let _settings = self.value::<[u32; 5]>()?;
                self.rows(depth + 1)?
            }
            SCALAR => FaissRows::decoded(head, &Codec::read_scalar(self, head.dim)?, self.vector(1)?)?,
            PRODUCT => {
                let rows =
                    FaissRows::decoded(head, &Codec::Product(self.product_quantizer(head.dim)?), self.vector(1)?)?;
                let _settings = self.value::<[u8; 9]>()?;
                rows
            }
            REFINED => {
                drop(self.rows(depth + 1)?);
                let finer = self.rows(depth + 1)?;
                let _k_factor = self.value::<f32>()?;
                finer
            }
            _ => {
                let rotations = (0..self.value::<u32>()?).map(|_| Rotation::read(self)).collect::<Result<Vec<_>>>()?;
                rotations.iter().try_rfold(self.rows(depth + 1)?, |rows, rotation| rotation.undo(rows))?
            }
        };
        require((rows.len(), rows.dim) == (head.rows, head.dim), "its parts do not agree")?;
        Ok(FaissRows { metric: head.metric, ..rows })
    }

    /// The rows of an IVF index, in the order of their ids.
    fn listed_rows(&mut self, head: Head, depth: usize) -> Result<FaissRows> {
        let [count, _probes] = self.value::<[u64; 2]>()?;
        let centroids = self.rows(depth + 1)?;
        require((centroids.dim, centroids.len() as u64) == (head.dim, count), "its centroids do not suit its lists")?;
        self.direct_map()?;
        let (codec, has_residuals) = match &head.tag {
            IVF_PQ => {
                let has_residuals = self.value::<u8>()? != 0;
                let _code_bytes = self.value::<u64>()?;
                (Codec::Product(self.product_quantizer(head.dim)?), has_residuals)
            }
            IVF_SCALAR => {
                let codec = Codec::read_scalar(self, head.dim)?;
                let _code_bytes = self.value::<u64>()?;
                (codec, self.value::<u8>()? != 0)
            }
            _ => (Codec::F32, false),
        };
        let row_bytes = codec.row_bytes(head.dim);
        let lists = self.inverted_lists(head, centroids.len(), row_bytes)?;
        let mut rows = FaissRows::empty(head, &codec, lists.iter().map(|list| list.payload.len()).sum())?;
        let mut stored = Vec::new();
        for (list, centroid) in lists.iter().zip(centroids.values.chunks(head.dim)) {
            let ids = list.labels.as_chunks().0.iter().map(|label| u64::from_le_bytes(*label));
            stored.extend(ids.zip(list.payload.chunks(row_bytes)).map(|(id, row)| (id, row, centroid)));
        }
        stored.sort_by_key(|(id, ..)| *id);
        stored.iter().for_each(|(_, row, centroid)| rows.decode(row, &codec, has_residuals.then_some(centroid)));
        Ok(FaissRows { ids: Some(stored.iter().map(|(id, ..)| *id).collect()), ..rows })
    }
}
