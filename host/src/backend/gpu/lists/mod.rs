//! Adding rows to inverted lists, and searching them.

mod code_passes;
mod inversion;
mod pq;
mod rabitq;
mod radius;
mod refine;
mod rotation;
mod score_passes;
mod scorer;
mod search;

use std::fmt::Debug;

use nearwarp_kernels::ivf::{MeasureLists, Place, Runs};
use nearwarp_kernels::metric::TEAM;

use self::pq::train_books;
pub use self::rotation::queue_rotate;
pub use self::scorer::scorer_of;
pub use self::search::ListSearch;
use crate::backend::gpu::plan::covering_grid;
use crate::backend::gpu::{Gpu, lists_view, radix_sort, rows_view};
use crate::base::{Metric, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::{Buffer, Device, Work};
use crate::ops::{InvertedFile, ListOps, Probing, ProductQuantizer, Request, Rotation, SourceRows};
use crate::store::{Destinations, Grouping, ListStore, Placement};

impl ListOps for Gpu {
    unsafe fn group_by_list(&self, device: &Device, labels: &Buffer<u32>, lists: usize) -> Result<Grouping> {
        let runs = device.allocate::<[u32; 2]>(1 + labels.len().min(lists))?;
        let (sorted, found) = device.blocking(|work| {
            let sorted = radix_sort(labels, lists, work)?;
            work.fill(&runs.slice(0..1), 0)?;
            let finding = Runs { labels: work.view(&sorted.keys), len: labels.len() as u32, runs: work.view(&runs) };
            // SAFETY: there are no more runs than rows or lists, and the kernel takes any grid.
            unsafe { work.launch(finding, device.hardware().strided_grid(labels.len())) }?;
            Ok((sorted, work.read(&runs)?))
        })?;
        // The first entry counts the runs. The others come in no order, and each has a list and the end of its run.
        let mut ends = vec![0; lists];
        for [list, end] in &found[1..][..found[0][0] as usize] {
            ends[*list as usize] = *end;
        }
        let mut gains = Vec::with_capacity(found.len());
        let mut start = 0;
        for (list, end) in (0..).zip(ends).filter(|(_, end)| *end > 0) {
            gains.push((list, end - start));
            start = end;
        }
        Ok(Grouping { labels: sorted.keys, order: sorted.order, gains })
    }

    unsafe fn measure_lists(
        &self,
        rows: &DeviceMatrix,
        labels: &Buffer<u32>,
        lists: usize,
    ) -> Result<Vec<Option<[f32; 2]>>> {
        let extremes = rows.device().allocate::<[u64; 2]>(lists)?;
        let extremes = rows.device().blocking(|work| {
            work.fill(&extremes, u32::MAX)?;
            let measuring = MeasureLists {
                rows: rows_view(rows, work),
                count: rows.rows() as u32,
                labels: work.view(labels),
                extremes: work.view(&extremes).cast(),
            };
            // SAFETY: each row has a team, and the caller vouches for its label.
            unsafe { work.launch(measuring, covering_grid(rows.rows() * TEAM as usize, 256)) }?;
            work.read(&extremes)
        })?;
        let lengths = |[least, greatest]: [u64; 2]| {
            (least != u64::MAX).then(|| [least as u32, !greatest as u32].map(f32::from_bits))
        };
        Ok(extremes.into_iter().map(lengths).collect())
    }

    unsafe fn place_rows(
        &self,
        store: &ListStore,
        grouping: &Grouping,
        destinations: &Destinations,
        work: &mut Work,
    ) -> Result<Buffer<u32>> {
        let count = grouping.order.len();
        let slots = work.device.allocate(count)?;
        let shifts = work.upload_new(&destinations.shifts)?;
        let place = Place {
            lists: lists_view(store, work),
            labels: work.view(&grouping.labels),
            len: count as u32,
            shifts: work.view(&shifts),
            slots: work.view(&slots),
        };
        // SAFETY: the caller vouches that the lists have room for these rows, and the kernel takes any grid.
        unsafe { work.launch(place, work.device.hardware().strided_grid(count)) }?;
        work.scatter(&destinations.displaced_slots, &destinations.displaced_rows, &slots)?;
        Ok(slots)
    }

    unsafe fn encode(
        &self,
        file: &InvertedFile,
        rows: &DeviceMatrix,
        placement: &Placement,
        work: &mut Work,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { scorer_of(file).encode(file, rows, placement, work) }
    }

    unsafe fn refresh_slots(
        &self,
        file: &InvertedFile,
        slots: &Buffer<u32>,
        rows: Option<SourceRows>,
        work: &mut Work,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { scorer_of(file).refresh(file, slots, rows, work) }
    }

    fn rotate(&self, rotation: &Rotation, rows: &DeviceMatrix) -> Result<DeviceMatrix> {
        let rotated = rows.device().allocate(rows.rows() * rotation.row_bytes())?;
        // SAFETY: no order is given.
        rows.device().blocking(|work| unsafe { queue_rotate(rotation, rows, None, false, &rotated, work) })
    }

    unsafe fn train_codebooks(
        &self,
        quantizer: &ProductQuantizer,
        metric: Metric,
        sample: &DeviceMatrix,
        labels: &Buffer<u32>,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { train_books(quantizer, metric, sample, labels) }
    }

    fn search_lists(
        &self,
        file: &InvertedFile,
        probing: Probing,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<usize> {
        ListSearch::new(file, probing, request).queue(queries, output, work)
    }

    fn describe_lists(&self, file: &InvertedFile, probing: Probing, request: &Request) -> Box<dyn Debug> {
        let search = ListSearch::new(file, probing, request);
        Box::new((search.shape, search.plan_lists(search.plan.batch), search.plan))
    }
}
