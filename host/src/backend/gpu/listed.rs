//! Carrying out a search of each query's own list of ids.

use nearwarp_kernels::exact::{Ids, Ranking};
use nearwarp_kernels::listed::{KeepListed, ScoreListed, Tasks};
use nearwarp_kernels::rows::SlotRows;
use nearwarp_simt::Global;

use super::Gpu;
use super::lists::{queue_rotate, scorer_of};
use super::plan::{ListedLaunch, ListedPlan, ListedShape};
use super::ranking::{QueryBatch, Searched};
use super::slots::{store_view, table_view, whole_table};
use super::views::{column_view, normalization_view, slot_rows_view};
use crate::base::Result;
use crate::data::{DeviceMatrix, DeviceNeighbors};
use crate::device::{Buffer, Work};
use crate::ops::{ListedOps, ListedRows, ListedSearch, Request};
use crate::store::{Column, Normalization};

impl ListedOps for Gpu {
    fn search_listed(
        &self,
        search: ListedSearch,
        request: &Request,
        queries: &DeviceMatrix,
        output: &DeviceNeighbors,
        work: &mut Work,
    ) -> Result<()> {
        let store = search.rows.store();
        let table = whole_table(store, work)?;
        let device = work.device;
        // No scores are taken on tensor cores, so the queries need neither centring nor scaling.
        let plain = |dim| Normalization::unit(device, dim, search.rows.metric());
        let codes = if let ListedRows::Coded(file) = search.rows { Some(file) } else { None };
        let dim = codes.map_or(queries.dim(), |file| file.normalization.dim);
        let shape = ListedShape {
            dim,
            format: plain(dim).format(),
            queries: queries.rows(),
            k: request.k,
            scratch_limit: request.scratch_limit(device),
        };
        let plan = ListedPlan::new(shape, search.groups, device.hardware());
        let scratch = work.scratch_buffer(plan.scratch_bytes)?;
        // Codes are never read as rows, so the queries stand in where no rows are kept.
        let rows = slot_rows_view(&store.matrix().unwrap_or_else(|| queries.clone().into()), work);
        let preparation = Preparation { plan: &plan, scratch: &scratch, rows, output };
        let mut ranking = match codes.and_then(|file| scorer_of(file).query_rotation()) {
            None => preparation.queue(queries, &plain(dim), false, work)?,
            Some(rotation) => {
                preparation.queue(queries, &plain(queries.dim()), false, work)?;
                let room = work.outer_scratch(queries.rows() * rotation.row_bytes())?;
                // SAFETY: no order is given.
                let rotated = unsafe { queue_rotate(rotation, queries, None, false, &room, work) }?;
                preparation.queue(&rotated, &plain(dim), true, work)?
            }
        };
        ranking.inverse_norms =
            codes.map_or(Global::ABSENT, |file| column_view(&file.store, Column::InverseNorms, work));

        for launch in &plan.launches {
            let [words, task_of_block, task_of_member, queries] = upload_tables(launch, &scratch, work)?;
            let scratch = work.view(&scratch);
            let tasks = Tasks { words, ids: work.view(search.ids), queries, costs: launch.costs.of(scratch) };
            let scoring = ScoreListed {
                ranking,
                tasks,
                task_of_block,
                slots: store_view(store, work),
                table: table_view(table, work),
                mask: work.view_if(request.selection.as_ref().map(|selection| &selection.mask)),
            };
            let ranking = Ranking { space: launch.keeping.space(scratch), ..ranking };
            // SAFETY: the plan made the tables and both grids from groups of these queries and these ids, and made room
            // for each pair's cost.
            unsafe {
                match codes {
                    None => work.launch(scoring, launch.scoring),
                    Some(file) => scorer_of(file).score_listed(file, scoring, launch.scoring, work),
                }?;
                work.launch(KeepListed { ranking, tasks, task_of_member }, launch.keeping.grid)?;
            }
        }
        Ok(())
    }
}

/// What it takes to check a batch's queries, and to bring them into the form that is scored.
struct Preparation<'a> {
    plan: &'a ListedPlan,
    scratch: &'a Buffer<u8>,
    rows: SlotRows,
    output: &'a DeviceNeighbors,
}

impl Preparation<'_> {
    /// Rotated queries were checked before, and keep that status. A rotation may have made one of their values larger.
    fn queue(
        &self,
        queries: &DeviceMatrix,
        plain: &Normalization,
        is_rotated: bool,
        work: &mut Work,
    ) -> Result<Ranking> {
        let mut normalization = normalization_view(plain, work);
        if is_rotated {
            normalization.limit = f32::MAX;
        }
        let searched = Searched {
            normalization,
            rows: self.rows,
            is_in_place: false,
            count: 0,
            inverse_norms: Global::ABSENT,
            ids: Ids::ROW_NUMBERS,
            own_row: None,
            keeps_status: is_rotated,
        };
        let scratch = work.view(self.scratch);
        // SAFETY: the plan laid out the scratch for this many queries, of at least this dimension.
        let batch =
            unsafe { QueryBatch::prepare(&self.plan.ranking, None, scratch, searched, queries, self.output, work) };
        Ok(batch?.ranking)
    }
}

/// Copies a launch's tables to the scratch in one piece, and returns a view of each.
fn upload_tables(launch: &ListedLaunch, scratch: &Buffer<u8>, work: &mut Work) -> Result<[Global<u32>; 4]> {
    let all = launch.uploaded.part_of(scratch);
    work.upload(&all, &launch.tables.concat())?;
    let mut end = 0;
    Ok(launch.tables.each_ref().map(|table| {
        end += table.len();
        work.view(&all.slice(end - table.len()..end))
    }))
}
