//! Reading a Faiss file. Every count is checked against the bytes that are left before anything is made of it.

use bytemuck::{Pod, pod_collect_to_vec};

use crate::base::{Error, MAX_DIM, MAX_ROWS, Metric, Result, at_most};
use crate::data::Matrix;

/// Lists are handed over together until they have this many bytes.
const PIECE_BYTES: usize = 256 << 20;

fn wrong(problem: impl Into<String>) -> Error {
    Error::BadFile { path: Error::UNNAMED.into(), problem: problem.into() }
}

fn require(holds: bool, problem: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| wrong(problem))
}

#[derive(Clone, Copy)]
struct Head {
    tag: [u8; 4],
    dim: usize,
    rows: usize,
    metric: Metric,
}

struct List<'a> {
    /// The list's rows, or its codes.
    payload: &'a [u8],
    /// A 64-bit label for each row.
    labels: &'a [u8],
}

/// The codebooks of a product quantizer.
pub struct FaissCodebooks {
    pub subspaces: usize,
    pub bits: u32,
    /// The codewords, by subspace, then code, then dimension.
    pub values: Vec<f32>,
}

/// An IVF index, with the search settings that were saved with it.
pub struct FaissLists<'a> {
    pub centroids: Matrix,
    pub codebooks: Option<FaissCodebooks>,
    pub n_probes: Option<usize>,
    pub refine_ratio: Option<f64>,
    /// The bytes of one row in a list's payload.
    row_bytes: usize,
    lists: Vec<List<'a>>,
}

/// What a Faiss file holds. It borrows its rows and codes from the file.
pub struct FaissIndex<'a> {
    pub metric: Metric,
    pub len: usize,
    /// Every row as f32, in the order of their numbers. A flat index has these, and so has IVF-PQ that re-ranks.
    pub rows: Option<&'a [u8]>,
    pub dim: usize,
    pub lists: Option<FaissLists<'a>>,
    /// The id of each row, if the index was wrapped in a map of ids.
    pub id_map: Option<Vec<u64>>,
}

/// Rows that already belong to lists. If the index has no rows, or no codes, that field is empty.
#[derive(Default)]
pub struct ListedRows {
    pub lists: Vec<u32>,
    pub ids: Vec<u64>,
    pub rows: Vec<u8>,
    pub codes: Vec<u8>,
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, count: usize, size: usize) -> Result<&'a [u8]> {
        let part = count.checked_mul(size).and_then(|bytes| self.0.split_off(..bytes));
        part.ok_or_else(|| {
            wrong(format!("truncated: {count} values of {size} bytes are due, and {} bytes are left", self.0.len()))
        })
    }

    fn value<T: Pod>(&mut self) -> Result<T> {
        self.take(1, size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    /// Reads a count, and then that many values of this size.
    fn vector(&mut self, size: usize) -> Result<&'a [u8]> {
        self.value::<u64>().and_then(|count| self.take(count as usize, size))
    }

    fn head(&mut self, known: &[&[u8; 4]], role: &str) -> Result<Head> {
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
    fn inner_head(&mut self, outer: Head, known: &[&[u8; 4]], role: &str) -> Result<Head> {
        let head = self.head(known, role)?;
        require((head.dim, head.rows, head.metric) == (outer.dim, outer.rows, outer.metric), "its parts do not agree")
            .map(|()| head)
    }

    fn flat(&mut self, head: Head) -> Result<&'a [u8]> {
        let values = self.vector(size_of::<f32>())?;
        require(values.len() == 4 * head.rows * head.dim, "it has the wrong number of values for its rows")
            .map(|()| values)
    }

    fn lists(&mut self, head: Head) -> Result<FaissLists<'a>> {
        let [count, probes] = self.value::<[u64; 2]>()?;
        let coarse = self.head(FLAT, "quantiser, which must be flat,")?;
        require((coarse.dim, coarse.rows as u64) == (head.dim, count), "its centroids do not suit its lists")?;
        if coarse.metric != head.metric {
            tracing::warn!(
                "the lists were filled under {}, and are probed under {} from now on",
                coarse.metric,
                head.metric
            );
        }
        let centroids = Matrix::new(pod_collect_to_vec::<u8, f32>(self.flat(coarse)?), head.dim)?;
        let direct_map = self.value::<u8>()?;
        self.vector(8)?;
        if direct_map == 2 {
            self.vector(16)?;
        }
        let codebooks = (&head.tag == IVF_PQ).then(|| self.codebooks(head)).transpose()?;
        let row_bytes =
            codebooks.as_ref().map_or(4 * head.dim, |books| (books.subspaces * books.bits as usize).div_ceil(8));
        require(&self.value::<[u8; 4]>()? == b"ilar", "its lists are not in the file itself")?;
        require(self.value::<[u64; 2]>()? == [count, row_bytes as u64], "its lists do not suit its header")?;
        let sizes = self.sizes(coarse.rows)?;
        let list = |size: u64| {
            Ok(List { payload: self.take(size as usize, row_bytes)?, labels: self.take(size as usize, 8)? })
        };
        let lists = sizes.into_iter().map(list).collect::<Result<Vec<_>>>()?;
        require(
            lists.iter().map(|list| list.labels.len() / 8).sum::<usize>() == head.rows,
            "its lists do not hold its rows",
        )?;
        let n_probes = (probes > 0).then_some(probes.min(count) as usize);
        Ok(FaissLists { centroids, codebooks, n_probes, refine_ratio: None, row_bytes, lists })
    }

    fn codebooks(&mut self, head: Head) -> Result<FaissCodebooks> {
        require(self.value::<u8>()? != 0, "its codes are not of residuals, which nearwarp cannot represent")?;
        let [_code_bytes, dim, subspaces, bits] = self.value::<[u64; 4]>()?.map(|word| word as usize);
        require(dim == head.dim && dim.is_multiple_of(subspaces), "its codebooks do not suit its dimension")?;
        require((4..=8).contains(&bits), &format!("its codes have {bits} bits, and nearwarp's have from 4 to 8"))?;
        let values: Vec<f32> = pod_collect_to_vec(self.vector(size_of::<f32>())?);
        require(
            values.len() == dim << bits && values.iter().all(|value| value.is_finite()),
            "its codebooks are damaged",
        )?;
        Ok(FaissCodebooks { subspaces, bits: bits as u32, values })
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

const FLAT: &[&[u8; 4]] = &[b"IxF2", b"IxFI"];
const IVF_PQ: &[u8; 4] = b"IwPQ";
const REFINED: &[u8; 4] = b"IxRF";
const UNMAPPED: &[&[u8; 4]] = &[FLAT[0], FLAT[1], b"IwFl", IVF_PQ, REFINED];
const MAPS: &[&[u8; 4]] = &[b"IxMp", b"IxM2"];

/// Reads a whole file. A map of ids may wrap any other index, and rows for re-ranking may wrap IVF-PQ.
pub fn read_faiss(file: &[u8]) -> Result<FaissIndex<'_>> {
    let mut input = Cursor(file);
    let outer = input.head(&[MAPS, UNMAPPED].concat(), "index, which must be Flat, IVFFlat or IVFPQ,")?;
    let is_mapped = MAPS.contains(&&outer.tag);
    let head = if is_mapped { input.inner_head(outer, UNMAPPED, "inner index")? } else { outer };
    let (lists, rows) = match &head.tag {
        tag if FLAT.contains(&tag) => (None, Some(input.flat(head)?)),
        REFINED => {
            let mut lists = input.inner_head(head, &[IVF_PQ], "refined index").and_then(|coded| input.lists(coded))?;
            let rows = input.inner_head(head, FLAT, "refining index").and_then(|flat| input.flat(flat))?;
            let ratio = f64::from(input.value::<f32>()?);
            require((1.0..f64::INFINITY).contains(&ratio), "its k_factor is below 1, or not finite")?;
            lists.refine_ratio = Some(ratio);
            (Some(lists), Some(rows))
        }
        _ => (Some(input.lists(head)?), None),
    };
    let id_map: Option<Vec<u64>> = is_mapped.then(|| input.vector(8).map(pod_collect_to_vec)).transpose()?;
    require(input.0.is_empty(), "too long: more follows its index")?;
    Ok(FaissIndex { metric: head.metric, len: head.rows, dim: head.dim, rows, lists, id_map })
}

impl FaissIndex<'_> {
    /// Calls `body` with the rows of the lists, in pieces. If there is a map of ids or there are rows for re-ranking,
    /// the lists' labels are row numbers. Otherwise they are the ids themselves.
    pub fn for_each_listed(&self, mut body: impl FnMut(ListedRows) -> Result<()>) -> Result<()> {
        let Some(FaissLists { lists, codebooks, row_bytes, .. }) = &self.lists else { return Ok(()) };
        let beyond = || wrong("a list names a row that is not there");
        let mut piece = ListedRows::default();
        for (list, List { payload, labels }) in lists.iter().enumerate() {
            for (row, label) in payload.chunks(*row_bytes).zip(labels.as_chunks().0) {
                let label = u64::from_le_bytes(*label);
                let id = self.id_map.as_ref().map_or(Some(label), |map| map.get(label as usize).copied());
                piece.lists.push(list as u32);
                piece.ids.push(id.ok_or_else(beyond)?);
                if codebooks.is_some() { &mut piece.codes } else { &mut piece.rows }.extend_from_slice(row);
                if let Some(rows) = self.rows {
                    piece.rows.extend_from_slice(rows.chunks(4 * self.dim).nth(label as usize).ok_or_else(beyond)?);
                }
                if piece.rows.len() + piece.codes.len() >= PIECE_BYTES {
                    body(std::mem::take(&mut piece))?;
                }
            }
        }
        if piece.ids.is_empty() { Ok(()) } else { body(piece) }
    }
}
