//! Adding rows to inverted lists, and searching them.

mod first_pass;
mod pq;
mod refine;
mod scorer;
mod search;

use std::fmt::Debug;

use nearwarp_kernels::ivf::{Place, Publish, Runs};
use nearwarp_simt::warp::LANES;

use self::pq::{queue_rotate, train_books};
use self::scorer::scorer_of;
use self::search::ListSearch;
use crate::backend::gpu::plan::covering_grid;
use crate::backend::gpu::{Gpu, ids_view, list_bounds, lists_view, radix_sort};
use crate::base::{IdStorage, Metric, NewIds, Result};
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::{Buffer, Device, Work};
use crate::ops::{InvertedFile, ListOps, Probing, ProductQuantizer, Request, Rotation};
use crate::store::{Grouping, ListStore, Placement, SlotLayout};

impl ListOps for Gpu {
    unsafe fn group_by_list(&self, device: &Device, labels: &Buffer<u32>, lists: usize) -> Result<Grouping> {
        let runs = device.allocate::<[u32; 2]>(1 + labels.len().min(lists))?;
        let ends = device.allocate(lists)?;
        let (sorted, mut found) = device.blocking(|work| {
            let sorted = radix_sort(labels, lists, work)?;
            work.fill(&runs.slice(0..1), 0)?;
            let finding = Runs {
                labels: work.view(&sorted.keys),
                len: labels.len() as u32,
                ends: work.view(&ends),
                runs: work.view(&runs),
            };
            // SAFETY: there are no more runs than rows or lists, and the kernel takes any grid.
            unsafe { work.launch(finding, device.hardware().strided_grid(labels.len())) }?;
            Ok((sorted, work.read(&runs)?))
        })?;
        // The first entry counts the runs. In its place goes an empty run, at whose end the first real one starts.
        found.truncate(1 + found[0][0] as usize);
        found[0] = [0, 0];
        found.sort_unstable();
        let gains = found.array_windows().map(|[[_, start], [list, end]]| (*list, (end - start) as usize)).collect();
        Ok(Grouping { labels: sorted.keys, order: sorted.order, ends, gains })
    }

    fn publish_lists(&self, store: &ListStore, lists: &[u32], work: &mut Work) -> Result<()> {
        let updates = Vec::from_iter(lists.iter().map(|list| store.directory.head(*list)));
        work.upload(&store.updates, &updates)?;
        let publish = Publish {
            lists: lists_view(store, work),
            updates: work.view(&store.updates),
            biases: list_bounds(store, work).biases,
        };
        // SAFETY: the device's table has these lists' pages, and the grid has a warp for each list.
        unsafe { work.launch(publish, covering_grid(updates.len() * LANES as usize, LANES)) }
    }

    unsafe fn place_rows(
        &self,
        store: &ListStore,
        grouping: &Grouping,
        ids: &NewIds,
        first: usize,
        work: &mut Work,
    ) -> Result<Buffer<u32>> {
        let count = grouping.order.len();
        let slots = work.device.allocate(count)?;
        let are_ids_on_device = matches!(store.id_storage, IdStorage::Device64 | IdStorage::Device32);
        let given = ids.given.filter(|_| are_ids_on_device);
        let given = given.map(|given| work.upload_new(&given[first..first + count])).transpose()?;
        let place = Place {
            lists: lists_view(store, work),
            labels: work.view(&grouping.labels),
            order: work.view(&grouping.order),
            len: count as u32,
            ends: work.view(&grouping.ends),
            slots: work.view(&slots),
            given_ids: work.view_if(given.as_ref()),
            first_id: ids.of(first),
            ids: ids_view(SlotLayout::Lists(store), work),
        };
        // SAFETY: the caller vouches that the lists have room for these rows, and the kernel takes any grid.
        unsafe { work.launch(place, work.device.hardware().strided_grid(count)) }?;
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

    unsafe fn refresh_slots(&self, file: &InvertedFile, slots: &Buffer<u32>, work: &mut Work) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { scorer_of(file).refresh(file, slots, work) }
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
