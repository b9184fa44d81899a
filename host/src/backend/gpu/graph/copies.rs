//! Finding rows that are equal, and giving them their edges.

use nearwarp_kernels::graph::{HashRows, MatchRows, ShareEdges};
use nearwarp_kernels::metric::TEAM;
use nearwarp_kernels::union_find::DisjointSets;
use nearwarp_simt::emulator::Grid;

use crate::backend::gpu::plan::covering_grid;
use crate::backend::gpu::{Gpu, edges_view, rows_view};
use crate::base::{NO_SLOT, Result};
use crate::data::DeviceMatrix;
use crate::device::Work;
use crate::ops::{CopyGroups, RadiusOps};
use crate::store::DeviceGraph;

/// As [`crate::ops::GraphOps::find_copies`]. There are some rows, and fewer than 2^31.
pub fn find_copies(rows: &DeviceMatrix, min_group: usize) -> Result<Option<Vec<u32>>> {
    let device = rows.device();
    let count = rows.rows();
    let hashes = device.allocate::<u64>(count)?;
    let parents = device.allocate::<u32>(count)?;
    let table = device.allocate::<u32>(count + count / 2 + 1)?;
    let matches = device.allocate::<u32>(table.len())?;
    device.blocking(|work| {
        work.fill(&parents, NO_SLOT)?;
        work.fill(&table, NO_SLOT)?;
        work.fill(&matches, 0)?;
        let has_large_group = work.upload_new(&[0u32])?;
        let hashing = HashRows { rows: rows_view(rows, work), count: count as u32, hashes: work.view(&hashes).cast() };
        let matching = MatchRows {
            hashes: work.view(&hashes),
            count: count as u32,
            table: work.view(&table),
            table_len: table.len() as u32,
            sets: DisjointSets { parents: work.view(&parents) },
            matches: work.view(&matches),
            has_large_group: work.view(&has_large_group),
            min_group: min_group as u32,
        };
        // SAFETY: the first grid has a team for each row, the second may be any, and the table never fills.
        unsafe {
            work.launch(hashing, covering_grid(count * TEAM as usize, 256))?;
            work.launch(matching, device.hardware().strided_grid(count))?;
        }
        (work.read(&has_large_group)? == [1]).then(|| Gpu.find_sets(&parents, None, work)).transpose()
    })
}

/// # Safety
/// As for [`crate::ops::GraphOps::share_edges`].
pub unsafe fn share_edges(forward: &DeviceGraph, groups: &CopyGroups, work: &mut Work) -> Result<()> {
    let members = work.upload_new(&groups.members)?;
    let places = work.upload_new(&groups.places)?;
    for nodes in [&groups.copies, &groups.originals] {
        let nodes = work.upload_new(nodes)?;
        let sharing = ShareEdges {
            forward: edges_view(forward, work),
            nodes: work.view(&nodes),
            members: work.view(&members),
            groups: work.view(&places),
        };
        let grid = Grid { blocks: nodes.len() as u32, threads: 64, shared_bytes: 4 * forward.degree as u32 };
        // SAFETY: each node has a block, with room for its edges, and the caller vouches for the rest.
        unsafe { work.launch(sharing, grid) }?;
    }
    Ok(())
}
