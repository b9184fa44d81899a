//! Reading a Faiss index that one of our own kinds can represent as it is.

use bytemuck::pod_collect_to_vec;

use super::cursor::{Cursor, FaissCodebooks, Head, List, require, wrong};
use crate::base::{Metric, Result};
use crate::data::Matrix;

/// Lists are handed over together until they have this many bytes.
const PIECE_BYTES: usize = 256 << 20;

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

impl<'a> Cursor<'a> {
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
        self.direct_map()?;
        let codebooks = (&head.tag == IVF_PQ).then(|| self.codebooks(head)).transpose()?;
        let row_bytes = codebooks.as_ref().map_or(4 * head.dim, FaissCodebooks::code_bytes);
        let lists = self.inverted_lists(head, coarse.rows, row_bytes)?;
        let n_probes = (probes > 0).then_some(probes.min(count) as usize);
        Ok(FaissLists { centroids, codebooks, n_probes, refine_ratio: None, row_bytes, lists })
    }

    fn codebooks(&mut self, head: Head) -> Result<FaissCodebooks> {
        require(self.value::<u8>()? != 0, "its codes are not of residuals, which nearwarp cannot represent")?;
        let _code_bytes = self.value::<u64>()?;
        let books = self.product_quantizer(head.dim)?;
        let bits = books.bits;
        require((4..=8).contains(&bits), &format!("its codes have {bits} bits, and nearwarp's have from 4 to 8"))?;
        Ok(books)
    }
}

pub(super) const FLAT: &[&[u8; 4]] = &[b"IxF2", b"IxFI"];
pub(super) const IVF_PQ: &[u8; 4] = b"IwPQ";
pub(super) const REFINED: &[u8; 4] = b"IxRF";
const UNMAPPED: &[&[u8; 4]] = &[FLAT[0], FLAT[1], b"IwFl", IVF_PQ, REFINED];
pub(super) const MAPS: &[&[u8; 4]] = &[b"IxMp", b"IxM2"];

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
