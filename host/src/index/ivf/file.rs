//! An IVF index in a file: its training, and then its rows, list by list.

use super::lengths::Lengths;
use super::{Ivf, SearchDefaults, row_format};
use crate::algo::kmeans::KMeans;
use crate::backend::ops_of;
use crate::base::{Error, IdStorage, KeptRows, MAX_CLUSTERS, NewIds, Result, at_most};
use crate::data::Matrix;
use crate::device::{Buffer, Device};
use crate::index::Opening;
use crate::index::far_queries::FarLimit;
use crate::io::index_file::{Header, SeenIds, Writer, code_of, corrupt, from_code};
use crate::ops::Encoding;
use crate::store::{Column, PAGE_ROWS};

const ID_STORAGES: &[IdStorage] = &[IdStorage::Device64, IdStorage::Device32, IdStorage::Host, IdStorage::None];

/// Each addition copies the tables of all the lists, so a large file's pieces are added in about this many groups.
const MAX_ADDITIONS: usize = 256;

/// One buffer with the bytes of all these, unless there are none.
fn joined(device: &Device, mut parts: Vec<Buffer<u8>>) -> Result<Option<Buffer<u8>>> {
    if parts.len() <= 1 {
        return Ok(parts.pop());
    }
    let whole = device.allocate(parts.iter().map(Buffer::len).sum())?;
    let mut start = 0;
    device.blocking(|work| {
        parts.iter().try_for_each(|part| {
            start += part.len();
            work.copy(part, &whole.slice(start - part.len()..start))
        })
    })?;
    Ok(Some(whole))
}

impl Ivf {
    pub(super) fn write_sections(&self, header: &Header, out: &mut Writer) -> Result<()> {
        let store = &self.file.store;
        let directory = &store.directory;
        out.section(b"IVF ", &[directory.lists() as u64, code_of(ID_STORAGES, store.rows.format.id_storage)])?;
        let SearchDefaults { n_probes, refine_ratio } = self.defaults;
        let trained_rows = self.trained_rows.unwrap_or(0) as u64;
        out.section(b"TUNE", &[trained_rows, n_probes.unwrap_or(0) as u64, refine_ratio.map_or(0, f64::to_bits)])?;
        out.section(b"CENT", &self.model.centroids().to_host()?.to_f32_vec())?;
        self.far_limit.write(out)?;
        Lengths::write(self.lengths.as_ref(), out)?;
        self.file.encoding.write(self.file.kept_rows(), out)?;
        let mut rows =
            (0..directory.lists()).flat_map(|list| directory.slots_of(list).map(move |slot| (list as u32, slot)));
        let mut row_bytes = Vec::new();
        for piece in header.pieces() {
            let (lists, slots): (Vec<_>, Vec<_>) = rows.by_ref().take(piece.len()).unzip();
            out.section(b"LIST", &lists)?;
            if store.rows.format.id_storage != IdStorage::None {
                out.section(b"IDS ", &store.ids_in(&slots)?)?;
            }
            if let Some(matrix) = store.rows.matrix() {
                row_bytes.resize(slots.len() * header.row_bytes(), 0);
                matrix.fetch_into(&slots, &mut row_bytes)?;
                out.section(b"ROWS", &row_bytes)?;
            }
            if !self.file.encoding.is_exact() {
                out.section(b"CODE", &store.rows.columns.read(Column::Codes, &slots)?)?;
            }
        }
        Ok(())
    }

    /// Reads the sections that follow the header.
    pub fn read(opening: &mut Opening) -> Result<Self> {
        let Opening { device, header, .. } = *opening;
        let (mut ivf, has_rows) = Self::read_training(opening)?;
        ivf.put_off_packing();
        let format = ivf.file.store.rows.format;
        let has_ids = format.id_storage != IdStorage::None;
        let code_bytes = ivf.file.store.rows.columns.row_bytes(Column::Codes);
        let credible_rows = opening.credible_rows(usize::from(has_rows) * format.row_bytes() + code_bytes + 4);
        if header.pieces().nth(1).is_some() {
            ivf.file.store.rows.grow(credible_rows / PAGE_ROWS, credible_rows / PAGE_ROWS)?;
        }
        let group_rows = credible_rows / MAX_ADDITIONS;
        let mut seen = SeenIds::new(&header, credible_rows);
        let mut pieces = header.pieces().peekable();
        let mut last_list = 0;
        while let Some(first) = pieces.peek().cloned() {
            let mut labels = Vec::new();
            let mut ids = Vec::new();
            let mut rows = Vec::new();
            let mut codes = Vec::new();
            while let Some(piece) = pieces.next_if(|piece| piece.start <= first.start + group_rows) {
                labels.extend(opening.input.numbers(b"LIST", piece.len(), ivf.file.lists())?);
                if has_ids {
                    ids.extend(opening.input.values::<u64>(b"IDS ", piece.len())?);
                }
                if has_rows {
                    let read = opening.read_rows(piece.len())?;
                    if format.kept != KeptRows::None {
                        rows.push(device.upload(read)?);
                    }
                }
                if code_bytes > 0 {
                    let read = opening.input.sized(b"CODE", piece.len() * code_bytes)?;
                    ivf.file.encoding.check_codes(read)?;
                    codes.push(device.upload(read)?);
                }
            }
            if format.kept == KeptRows::File && !(last_list <= labels[0] && labels.is_sorted()) {
                return Err(corrupt("its rows are not in the order of their lists, so they cannot stay in it"));
            }
            last_list = labels[labels.len() - 1];
            seen.add(&ids)?;
            let ids = NewIds::checked(has_ids.then_some(&ids));
            ivf.add_stored(&labels, &ids, joined(device, rows)?, joined(device, codes)?)?;
        }
        seen.finish()?;
        if let Some(file) = opening.file_rows() {
            ivf.file.store.read_rows_from(file);
        }
        ivf.pack_stored()?;
        Ok(ivf)
    }

    /// Reads the sections that come before the rows. Returns an empty index, and whether the file has original rows.
    fn read_training(opening: &mut Opening) -> Result<(Self, bool)> {
        let Opening { device, header, .. } = *opening;
        let input = &mut *opening.input;
        let [lists, id_storage] = input.words(b"IVF ")?;
        at_most("the number of lists", lists, MAX_CLUSTERS)?;
        let id_storage = from_code(ID_STORAGES, id_storage, "place for ids")?;
        // Version 1 does not say what an index was trained on, so growth is measured from the rows that it has.
        let [trained_rows, n_probes, ratio_bits] =
            if input.version >= 2 { input.words(b"TUNE")? } else { [header.rows, 0, 0] };
        let centroids = Matrix::new(input.finite(b"CENT", lists * header.dim)?, header.dim)?;
        let model = KMeans::from_centroids(device, &centroids, header.metric)?;
        let far_limit = FarLimit::read(input)?;
        let lengths = if input.version >= 3 { Lengths::read(model.centroids(), header.metric, input)? } else { None };
        let (encoding, kept) = Encoding::read(ops_of(device), &header, model.centroids(), input)?;
        let ratio = f64::from_bits(ratio_bits as u64);
        let can_refine = !encoding.is_exact() && kept != KeptRows::None && (1.0..f64::INFINITY).contains(&ratio);
        if n_probes > lists || ratio_bits != 0 && !can_refine {
            return Err(corrupt("section TUNE holds settings that this index cannot have"));
        }
        let has_rows = kept != KeptRows::None;
        let keep_rows = match opening.keep_rows {
            None if encoding.is_exact() => None,
            None => Some(kept),
            Some(asked) if has_rows || asked == KeptRows::None => Some(asked),
            Some(asked) => {
                return Err(Error::invalid("keep_rows", format!("is `{asked}`, and the file has only codes")));
            }
        };
        let expected_rows = opening.credible_rows(header.row_bytes());
        let format = row_format(&model, &encoding, (header.storage, id_storage), keep_rows, expected_rows)?;
        let ivf = Self {
            trained_rows: (trained_rows > 0).then_some(trained_rows),
            defaults: SearchDefaults {
                n_probes: (n_probes > 0).then_some(n_probes),
                refine_ratio: (can_refine && format.kept != KeptRows::None).then_some(ratio),
            },
            lengths,
            far_limit,
            ..Self::empty(model, encoding, format)?
        };
        Ok((ivf, has_rows))
    }
}
