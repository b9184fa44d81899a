//! The parts that Faiss's files are made of. Every count is checked against the bytes that are left before anything is made
//! of it.

use bytemuck::{Pod, pod_collect_to_vec};

use crate::base::{Error, MAX_DIM, MAX_ROWS, Metric, Result, at_most};

/// A code of a product quantizer has at most this many bits.
const MAX_CODE_BITS: usize = 16;

pub fn wrong(problem: impl Into<String>) -> Error {
    Error::BadFile { path: Error::UNNAMED.into(), problem: problem.into() }
}

pub fn require(holds: bool, problem: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| wrong(problem))
}

#[derive(Clone, Copy)]
pub struct Head {
    pub tag: [u8; 4],
    pub dim: usize,
    pub rows: usize,
    pub metric: Metric,
}

pub struct List<'a> {
    /// The list's rows, or its codes.
    pub payload: &'a [u8],
    /// A 64-bit label for each row.
    pub labels: &'a [u8],
}

/// The codebooks of a product quantizer.
pub struct FaissCodebooks {
    pub subspaces: usize,
    pub bits: u32,
    /// The codewords, by subspace, then code, then dimension.
    pub values: Vec<f32>,
}

impl FaissCodebooks {
    pub fn code_bytes(&self) -> usize {
        (self.subspaces * self.bits as usize).div_ceil(8)
    }
}

pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, count: usize, size: usize) -> Result<&'a [u8]> {
        let part = count.checked_mul(size).and_then(|bytes| self.0.split_off(..bytes));
        part.ok_or_else(|| {
            wrong(format!("truncated: {count} values of {size} bytes are due, and {} bytes are left", self.0.len()))
        })
    }

    pub fn value<T: Pod>(&mut self) -> Result<T> {
        self.take(1, size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    /// Reads a count, and then that many values of this size.
    pub fn vector(&mut self, size: usize) -> Result<&'a [u8]> {
        self.value::<u64>().and_then(|count| self.take(count as usize, size))
    }

    pub fn head(&mut self, known: &[&[u8; 4]], role: &str) -> Result<Head> {
        let tag: [u8; 4] = self.value()?;
        if !known.contains(&&tag) {
            return Err(wrong(match &tag {
                b"NEAR" => "it is a nearwarp index already".into(),
                b"IxFl" => "its metric is neither L2 nor the inner product".into(),
                [b'I' | b'i', ..] => {
                    format!("its {role} has the tag `{}`, which cannot be imported", tag.escape_ascii())
                }
                _ => "it is no Faiss index".into(),
            }));
        }
        let dim = self.value::<u32>()? as usize;
        let [rows, ..] = self.value::<[u64; 3]>()?;
        require(self.value::<u8>()? != 0, "it has not been trained")?;
        let metric = [Metric::InnerProduct, Metric::L2].get(self.value::<u32>()? as usize).copied();
        require(dim > 0, "its vectors have no dimensions")?;
        at_most("the dimension", dim, MAX_DIM)?;
        at_most("the number of rows", rows as usize, MAX_ROWS)?;
        Ok(Head {
            tag,
            dim,
            rows: rows as usize,
            metric: metric.ok_or_else(|| wrong("its metric is neither L2 nor the inner product"))?,
        })
    }

    /// The head of an index that is part of another, which must have its shape.
    pub fn inner_head(&mut self, outer: Head, known: &[&[u8; 4]], role: &str) -> Result<Head> {
        let head = self.head(known, role)?;
        require((head.dim, head.rows, head.metric) == (outer.dim, outer.rows, outer.metric), "its parts do not agree")
            .map(|()| head)
    }

    pub fn flat(&mut self, head: Head) -> Result<&'a [u8]> {
        let values = self.vector(size_of::<f32>())?;
        require(values.len() == 4 * head.rows * head.dim, "it has the wrong number of values for its rows")
            .map(|()| values)
    }

    pub fn product_quantizer(&mut self, dim: usize) -> Result<FaissCodebooks> {
        let [own_dim, subspaces, bits] = self.value::<[u64; 3]>()?.map(|word| word as usize);
        require(own_dim == dim && dim.is_multiple_of(subspaces), "its codebooks do not suit its dimension")?;
        let values: Vec<f32> = pod_collect_to_vec(self.vector(size_of::<f32>())?);
        let has_size = (1..=MAX_CODE_BITS).contains(&bits) && values.len() == dim << bits;
        require(has_size && values.iter().all(|value| value.is_finite()), "its codebooks are damaged")?;
        Ok(FaissCodebooks { subspaces, bits: bits as u32, values })
    }

    /// Passes over an IVF index's map from ids to lists.
    pub fn direct_map(&mut self) -> Result<()> {
        let direct_map = self.value::<u8>()?;
        self.vector(8)?;
        if direct_map == 2 {
            self.vector(16)?;
        }
        Ok(())
    }

    pub fn inverted_lists(&mut self, head: Head, count: usize, row_bytes: usize) -> Result<Vec<List<'a>>> {
        require(&self.value::<[u8; 4]>()? == b"ilar", "its lists are not in the file itself")?;
        require(self.value::<[u64; 2]>()? == [count as u64, row_bytes as u64], "its lists do not suit its header")?;
        let sizes = self.sizes(count)?;
        let list = |size: u64| {
            Ok(List { payload: self.take(size as usize, row_bytes)?, labels: self.take(size as usize, 8)? })
        };
        let lists = sizes.into_iter().map(list).collect::<Result<Vec<_>>>()?;
        require(
            lists.iter().map(|list| list.labels.len() / 8).sum::<usize>() == head.rows,
            "its lists do not hold its rows",
        )?;
        Ok(lists)
    }

    /// Each list's size. Faiss writes either all of them, or pairs of a list and its size.
    fn sizes(&mut self, lists: usize) -> Result<Vec<u64>> {
        let form = self.value::<[u8; 4]>()?;
        let words = pod_collect_to_vec::<u8, u64>(self.vector(8)?);
        if &form == b"full" && words.len() == lists {
            return Ok(words);
        }
        require(&form == b"sprs", "its lists' sizes are damaged")?;
        let mut sizes = vec![0; lists];
        for [list, size] in words.as_chunks().0 {
            *sizes.get_mut(*list as usize).ok_or_else(|| wrong("its lists' sizes are damaged"))? = *size;
        }
        Ok(sizes)
    }
}
