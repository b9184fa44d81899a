//! Reading a Faiss file. Every count is checked against the bytes that are left before anything is made of it.

use bytemuck::{Pod, pod_collect_to_vec};

use super::{Codebooks, Filed, Trained};
use crate::device::Guarded;
use crate::ids::NewIds;
use crate::index::Engine;
use crate::ivf::{Ivf, SearchDefaults};
use crate::limits::{MAX_DIM, MAX_ROWS, at_most};
use crate::matrix::Layout;
use crate::{
    Device, ElementType, Error, FlatIndex, FlatParams, Index, IvfFlatIndex, IvfPqIndex, Matrix, MatrixView, Metric,
    Result,
};

/// Lists go to the device together until they are this large.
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
    /// Rows, or codes.
    payload: &'a [u8],
    ids: &'a [u8],
}

struct Lists<'a> {
    centroids: Matrix,
    codebooks: Option<Codebooks>,
    /// In a row of a list's payload.
    row_bytes: usize,
    lists: Vec<List<'a>>,
    defaults: SearchDefaults,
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

    /// Values of this size, after their count.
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
        let (dim, [rows, ..]) = (self.value::<u32>()? as usize, self.value::<[u64; 3]>()?);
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

    fn lists(&mut self, head: Head) -> Result<Lists<'a>> {
        let ([count, probes], coarse) = (self.value::<[u64; 2]>()?, self.head(FLAT, "quantiser, which must be flat,")?);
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
        let list =
            |size: u64| Ok(List { payload: self.take(size as usize, row_bytes)?, ids: self.take(size as usize, 8)? });
        let lists = sizes.into_iter().map(list).collect::<Result<Vec<_>>>()?;
        require(
            lists.iter().map(|list| list.ids.len() / 8).sum::<usize>() == head.rows,
            "its lists do not hold its rows",
        )?;
        let defaults =
            SearchDefaults { n_probes: (probes > 0).then_some(probes.min(count) as usize), refine_ratio: None };
        Ok(Lists { centroids, codebooks, row_bytes, lists, defaults })
    }

    fn codebooks(&mut self, head: Head) -> Result<Codebooks> {
        require(self.value::<u8>()? != 0, "its codes are not of residuals, which nearwarp cannot represent")?;
        let [_code_bytes, dim, subspaces, bits] = self.value::<[u64; 4]>()?.map(|word| word as usize);
        require(dim == head.dim && dim.is_multiple_of(subspaces), "its codebooks do not suit its dimension")?;
        require((4..=8).contains(&bits), &format!("its codes have {bits} bits, and nearwarp's have from 4 to 8"))?;
        let values: Vec<f32> = pod_collect_to_vec(self.vector(size_of::<f32>())?);
        require(
            values.len() == dim << bits && values.iter().all(|value| value.is_finite()),
            "its codebooks are damaged",
        )?;
        Ok(Codebooks { subspaces, bits: bits as u32, values })
    }

    /// Each list's, or pairs of a list and its size.
    fn sizes(&mut self, lists: usize) -> Result<Vec<u64>> {
        let (form, words) = (self.value::<[u8; 4]>()?, pod_collect_to_vec::<u8, u64>(self.vector(8)?));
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

/// A map of ids may wrap any other index, and rows for re-ranking may wrap IVF-PQ.
pub fn read(device: &Device, file: &[u8]) -> Result<Index> {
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
            lists.defaults.refine_ratio = Some(ratio);
            (Some(lists), Some(rows))
        }
        _ => (Some(input.lists(head)?), None),
    };
    let map: Option<Vec<u64>> = is_mapped.then(|| input.vector(8).map(pod_collect_to_vec)).transpose()?;
    require(input.0.is_empty(), "too long: more follows its index")?;
    match lists {
        Some(lists) => lists.index(device, head, rows, map.as_deref()),
        None => {
            let rows =
                MatrixView::of_host(rows.unwrap_or_default(), Layout::dense(head.rows, head.dim, ElementType::F32));
            FlatIndex::build(device, rows, map.as_deref(), &FlatParams::new(head.metric)).map(Index::from)
        }
    }
}

impl Lists<'_> {
    /// With `refining` rows or a `map`, the lists hold row numbers in place of ids.
    fn index(self, device: &Device, head: Head, refining: Option<&[u8]>, map: Option<&[u64]>) -> Result<Index> {
        let Self { centroids, codebooks, row_bytes, lists, defaults } = self;
        let (is_coded, keeps_rows) = (codebooks.is_some(), codebooks.is_none() || refining.is_some());
        let mut ivf = Ivf::trained(device, head.metric, Trained { centroids, codebooks, keeps_rows }, head.rows)?;
        let (mut piece, mut ids) = (Filed::default(), Vec::new());
        for (list, List { payload, ids: labels }) in lists.iter().enumerate() {
            for (row, label) in payload.chunks(row_bytes).zip(labels.as_chunks().0) {
                let (label, beyond) = (u64::from_le_bytes(*label), || wrong("a list names a row that is not there"));
                piece.lists.push(list as u32);
                piece.ids.push(map.map_or(Some(label), |map| map.get(label as usize).copied()).ok_or_else(beyond)?);
                if is_coded { &mut piece.codes } else { &mut piece.rows }.extend_from_slice(row);
                if let Some(rows) = refining {
                    piece.rows.extend_from_slice(rows.chunks(4 * head.dim).nth(label as usize).ok_or_else(beyond)?);
                }
                if piece.rows.len() + piece.codes.len() >= PIECE_BYTES || ids.len() + piece.ids.len() == head.rows {
                    ivf.append_filed(&piece, ids.is_empty() && piece.ids.len() == head.rows)?;
                    ids.append(&mut std::mem::take(&mut piece).ids);
                }
            }
        }
        ivf.roster_mut().next_id = NewIds::new(Some(&ids), head.rows, 0)?.end;
        ivf.adopt_defaults(defaults);
        let guarded = Guarded::new(device, ivf);
        Ok(if is_coded { IvfPqIndex(guarded).into() } else { IvfFlatIndex(guarded).into() })
    }
}
