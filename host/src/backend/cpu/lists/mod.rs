//! Operations on inverted lists.

mod buffered;
mod finalists;
mod pq;
mod pq_training;
mod probes;
mod rabitq;
mod rabitq_codes;
mod rabitq_strips;
mod rotation;
mod search;

use std::fmt::Debug;

use self::pq::Codebooks;
use super::grouping::Groups;
use super::packing::product;
use super::rows::{PackTarget, Placed};
use super::vectors::Vectors;
use crate::base::{ElementType, Metric, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors, Layout};
use crate::device::{Buffer, Device, Memory, Processor, Work};
use crate::ops::{Encoding, InvertedFile, ListOps, Probing, ProductQuantizer, Request, Rotation, SourceRows};
use crate::store::{Column, Destinations, Grouping, ListStore, Placement, padded_dim};

impl Processor {
    fn codes_of<'a>(&self, file: &'a InvertedFile) -> Memory<'a, u8> {
        self.memory(file.store.rows.columns.bytes(Column::Codes).expect("the encoding has codes"))
    }
}

impl ListOps for Processor {
    unsafe fn group_by_list(&self, device: &Device, labels: &Buffer<u32>, lists: usize) -> Result<Grouping> {
        let Groups { items, runs } = Groups::of_keys(self.memory(labels).all(), lists);
        let sorted = Vec::from_iter(runs.iter().flat_map(|(list, places)| places.clone().map(|_| *list)));
        let gains = runs.iter().map(|(list, places)| (*list, places.len() as u32)).collect();
        Ok(Grouping { labels: device.upload(&sorted)?, order: device.upload(&items)?, gains })
    }

    unsafe fn measure_lists(
        &self,
        rows: &DeviceMatrix,
        labels: &Buffer<u32>,
        lists: usize,
    ) -> Result<Vec<Option<[f32; 2]>>> {
        let vectors = Vectors::new(self, rows);
        let lengths = self.collect(rows.rows(), 10 + rows.dim() / 4, |row| probes::length_of::<8>(&vectors.get(row)));
        let mut ranges = vec![None::<[f32; 2]>; lists];
        for (label, length) in self.memory(labels).all().iter().zip(lengths) {
            let [least, greatest] = ranges[*label as usize].get_or_insert([length; 2]);
            *least = least.min(length);
            *greatest = greatest.max(length);
        }
        Ok(ranges)
    }

    unsafe fn place_rows(
        &self,
        store: &ListStore,
        grouping: &Grouping,
        destinations: &Destinations,
        work: &mut Work,
    ) -> Result<Buffer<u32>> {
        let labels = self.memory(&grouping.labels).all();
        let mut slots = self.collect(labels.len(), 10, |row| {
            let list = labels[row];
            store.directory.slot_at(list, destinations.shifts[list as usize].wrapping_add(row as u32))
        });
        for (row, slot) in destinations.displaced_rows.iter().zip(&destinations.displaced_slots) {
            slots[*row as usize] = *slot;
        }
        work.upload_new(&slots)
    }

    unsafe fn encode(
        &self,
        file: &InvertedFile,
        rows: &DeviceMatrix,
        placement: &Placement,
        _: &mut Work,
    ) -> Result<()> {
        let Grouping { labels, order, .. } = &placement.grouping;
        let code_bytes = file.store.rows.columns.row_bytes(Column::Codes);
        /// Writes the code of a rotated row, for its list.
        type Encode<'a> = dyn Fn(&[f32], u32, &mut [u8]) + Sync + 'a;
        let encode_each = |rotation, item_nanos, encode: &Encode| {
            let order = Some(self.memory(order).all());
            self.for_each_rotated(
                rotation,
                (rows, order),
                file.metric() == Metric::Cosine,
                item_nanos,
                |item, values| {
                    // SAFETY: each row has a slot of its own.
                    let code = unsafe {
                        self.codes_of(file).row_mut(self.memory(&placement.slots).get(item) as usize, code_bytes)
                    };
                    encode(values, self.memory(labels).get(item), code)
                },
            )
        };
        match &file.encoding {
            Encoding::Flat => (),
            Encoding::Pq(quantizer) => {
                let books = Codebooks::new(self, quantizer);
                encode_each(&quantizer.rotation, 16 * rows.dim(), &|values, list, code| {
                    books.encode(values, list, code)
                })
            }
            Encoding::Rabitq(quantizer) => encode_each(&quantizer.rotation, 4 * rows.dim(), &|values, list, code| {
                rabitq_codes::encode(self, quantizer, values, list, code)
            }),
        }
        Ok(())
    }

    unsafe fn refresh_slots(
        &self,
        file: &InvertedFile,
        slots: &Buffer<u32>,
        rows: Option<SourceRows>,
        _: &mut Work,
    ) -> Result<()> {
        let slots = self.memory(slots).all();
        let inverse_norms = file.store.rows.columns.get::<f32>(Column::InverseNorms);
        match (&file.encoding, &inverse_norms) {
            (Encoding::Flat, _) => {
                let SourceRows { matrix, order } = rows.expect("an exact encoding is given its rows");
                let strips = file.store.packed_rows();
                let target =
                    PackTarget { strips: strips.as_ref(), row_of_slot: None, inverse_norms: inverse_norms.as_ref() };
                let place = |item: usize| {
                    let source = order.map_or(item, |order| self.memory(order).get(item) as usize);
                    Placed { source, row: slots[item] as usize, slot: slots[item] as usize }
                };
                // SAFETY: the slots are distinct, and either they or the columns are new.
                unsafe { self.pack_rows((Vectors::new(self, matrix), slots.len()), place, &file.normalization, target) }
            }
            (Encoding::Pq(quantizer), Some(norms)) => {
                let books = Codebooks::new(self, quantizer);
                self.for_each(slots.len(), 2 * file.dim(), |item| {
                    let slot = slots[item];
                    // SAFETY: the slots are distinct, and no other version reads them.
                    unsafe { self.memory(norms).set(slot as usize, books.inverse_norm(file, slot)) }
                });
            }
            _ => (),
        }
        Ok(())
    }

    fn rotate(&self, rotation: &Rotation, rows: &DeviceMatrix) -> Result<DeviceMatrix> {
        let width = padded_dim(rotation.dim);
        let rotated = rows.device().allocate::<f32>(rows.rows() * width)?;
        self.for_each_rotated(rotation, (rows, None), false, 0, |row, values| {
            // SAFETY: the buffer is new, and each row has a part of its own.
            unsafe { self.memory(&rotated).row_mut(row, width)[..values.len()].copy_from_slice(values) }
        });
        let layout =
            Layout { stride: rotation.row_bytes(), ..Layout::dense(rows.rows(), rotation.dim, ElementType::F32) };
        Ok(DeviceMatrix::assemble(rows.device(), rotated, layout))
    }

    unsafe fn train_codebooks(
        &self,
        quantizer: &ProductQuantizer,
        metric: Metric,
        sample: &DeviceMatrix,
        labels: &Buffer<u32>,
    ) -> Result<()> {
        pq_training::train(self, quantizer, metric, sample, self.memory(labels).all())
    }

    fn search_lists(
        &self,
        file: &InvertedFile,
        probing: Probing,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        _: &mut Work,
    ) -> Result<usize> {
        self.search_probed((file, probing), request, queries, output)
    }

    fn describe_lists(&self, _: &InvertedFile, probing: Probing, _: &Request) -> Box<dyn Debug> {
        Box::new([("probes", probing.probes), ("refined", probing.refined)])
    }
}

/// How much of a list's origin is taken off a vector to leave its residual, under RaBitQ. Under L2 that is all of it.
/// Otherwise the residual is what is at right angles to the origin.
#[inline(always)]
fn origin_share(metric: Metric, values: &[f32], origin: &[f32]) -> f32 {
    if metric == Metric::L2 { 1.0 } else { product(values, origin) }
}
