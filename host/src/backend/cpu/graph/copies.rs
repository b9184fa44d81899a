//! Finding rows that are equal, and giving them their edges. Only the *original* of each group had its nearest rows found.

use nearwarp_kernels::random_word;

use super::edges::{Edges, spread};
use crate::backend::cpu::vectors::Vectors;
use crate::base::NO_SLOT;
use crate::data::DeviceMatrix;
use crate::device::Processor;
use crate::ops::CopyGroups;

impl Processor {
    /// As [`crate::ops::GraphOps::find_copies`]. Taking two rows for copies because their hashes agree only costs one of
    /// them good edges.
    pub(super) fn originals_of(&self, rows: &DeviceMatrix, min_group: usize) -> Option<Vec<u32>> {
        let vectors = Vectors::new(self, rows);
        let mut by_hash = self.collect(rows.rows(), rows.dim(), |row| {
            // Adding 0 makes the two zeros equal.
            let term = |(column, value): (u64, &f32)| random_word(column, (value + 0.0).to_bits().into());
            ((0..).zip(vectors.get(row).iter()).map(term).fold(0, u64::wrapping_add), row as u32)
        });
        by_hash.sort_unstable();
        let groups = || by_hash.chunk_by(|a, b| a.0 == b.0);
        groups().any(|group| group.len() >= min_group).then(|| {
            let mut originals = vec![0; rows.rows()];
            for group in groups() {
                group.iter().for_each(|(_, row)| originals[*row as usize] = group[0].1);
            }
            originals
        })
    }

    /// As [`crate::ops::GraphOps::share_edges`]. The copies go first, since they read the originals' old edges.
    pub(super) fn share_among_copies(&self, forward: Edges, groups: &CopyGroups) {
        for nodes in [&groups.copies, &groups.originals] {
            self.for_each(nodes.len(), 20 * forward.degree, |at| {
                let edges = shared_edges(forward, groups, nodes[at]);
                // SAFETY: a copy reads only the edges of originals, and an original only its own.
                unsafe { forward.of_mut(nodes[at]) }.copy_from_slice(&edges);
            });
        }
    }
}

/// A node's first edges lead to others of its group, as in a de Bruijn graph, so that a walk finds many of them in few
/// steps. An edge to another group leads to any one of its rows, so that no filter or removal cuts a group off.
fn shared_edges(forward: Edges, groups: &CopyGroups, node: u32) -> Vec<u32> {
    let members_with = |node: u32| {
        let [start, size, ..] = groups.places[node as usize].map(|word| word as usize);
        &groups.members[start..start + size]
    };
    let members = members_with(node);
    let place = groups.places[node as usize][2] as usize;
    let inner_edges = (forward.degree / 16).clamp(1, 4).min(members.len() - 1);
    let inner = (0..inner_edges).map(|at| match (inner_edges * place + at + 1) % members.len() {
        other if other == place => members[(place + 1) % members.len()],
        other => members[other],
    });

    let mut outer = forward.of(members[0]).to_vec();
    // A walk that expands several copies should learn something from each. So every other copy takes a quarter of its edges
    // from one of the group's neighbours.
    let quarter = forward.degree / 4;
    if place > 0 && place.is_multiple_of(2) && quarter > 0 {
        match outer[(place / 2 - 1) % quarter] {
            NO_SLOT => outer[quarter..2 * quarter].fill(NO_SLOT),
            neighbour => outer[quarter..2 * quarter].copy_from_slice(&forward.of(neighbour)[..quarter]),
        }
    }
    let to_any_member = |target: u32| match target {
        _ if target == NO_SLOT || target == members[0] => NO_SLOT,
        _ => members_with(target)[spread(node ^ target, members_with(target).len())],
    };
    inner.chain(outer.into_iter().map(to_any_member)).take(forward.degree).collect()
}
