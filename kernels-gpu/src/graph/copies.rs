//! Rows that are copies of each other.
//!
//! Copies would fill each other's lists, and leave no edge to anywhere else. So only the first row of each group, its
//! *original*, takes part in finding the nearest rows. [`ShareEdges`] then gives its edges to the whole group.

use nearwarp_simt::{Global, block, kernel, warp};

use super::{Edges, hash};
use crate::metric::TEAM;
use crate::rows::Rows;
use crate::union_find::DisjointSets;
use crate::{NONE, random_word};

/// A team owns a row.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct HashRows {
    pub rows: Rows,
    pub count: u32,
    pub hashes: Global<[u32; 2]>,
}

kernel!(graph_hash<A>(HashRows), threads: 256, blocks: 8, run: |HashRows { rows, count, hashes }: HashRows| {
    let number = block::grid_team::<TEAM>();
    let row = rows.row(number.min(count - 1).into());
    let mut sum = 0;
    warp::for_each::<TEAM>(rows.quads(), |quad| {
        // Adding 0 makes the two zeros equal.
        let [a, b, c, d] = row.quad(quad.into()).map(|value| u64::from((value + 0.0).to_bits()));
        sum = random_word(random_word(sum ^ (a << 32 | b), quad.into()), c << 32 | d);
    });
    let words = [sum as u32, (sum >> 32) as u32].map(warp::team_count::<TEAM>);
    if number < count && block::thread().is_multiple_of(TEAM) {
        hashes.set(number, words);
    }
});

/// Unites the rows whose hashes are equal. Taking two rows for copies by mistake only costs one of them good edges. It
/// takes any grid.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MatchRows {
    pub hashes: Global<u64>,
    pub count: u32,
    /// A hash table of rows, with more slots than there are rows. All must start as [`NONE`].
    pub table: Global<u32>,
    pub table_len: u32,
    pub sets: DisjointSets,
    /// For each slot, how many more rows matched the one in it. These must start at 0.
    pub matches: Global<u32>,
    /// This is set to 1 if any group has at least `min_group` rows.
    pub has_large_group: Global<u32>,
    pub min_group: u32,
}

kernel!(graph_match<A>(MatchRows), threads: 256, blocks: 8, run: |args: MatchRows| {
    block::for_each_in_grid(args.count.into(), |row| {
        let own = args.hashes.get(row);
        let mut slot = hash(own as u32, args.table_len);
        let mut other = args.table.compare_swap(slot, NONE, row as u32);
        while other != NONE && args.hashes.get(other) != own {
            slot = if slot + 1 == args.table_len { 0 } else { slot + 1 };
            other = args.table.compare_swap(slot, NONE, row as u32);
        }
        if other != NONE {
            args.sets.unite(row as u32, other);
            if args.matches.atomic_add(slot, 1) + 2 == args.min_group {
                args.has_large_group.publish(0, 1);
            }
        }
    })
});

/// Makes some nodes' forward edges from those of their originals. The copies must come before the originals, whose
/// edges this overwrites. A block owns a node, and has a word of shared memory for each edge.
///
/// A node's first edges lead to others of its group, so that a walk finds many of them in few steps. An edge to another
/// group leads to any one of its rows, so that no filter or removal cuts a group off.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ShareEdges {
    pub forward: Edges,
    pub nodes: Global<u32>,
    /// All the nodes, group after group, each with its original first.
    pub members: Global<u32>,
    /// For each node, where its group starts among the members, the group's size, the node's place in it, and a 0.
    pub groups: Global<[u32; 4]>,
}

kernel!(graph_share<A>(ShareEdges), threads: 64, blocks: 16, run: |args: ShareEdges| {
    let node = args.nodes.get(block::index());
    let edges = block::shared().cast::<u32>();
    block::for_each(args.forward.degree, |at| edges.set(at, args.edge(node, at)));
    block::sync();
    block::for_each(args.forward.degree, |at| args.forward.of(node).set(at, edges.get(at)));
});

impl ShareEdges {
    fn edge(&self, node: u32, at: u32) -> u32 {
        let [start, size, place, _] = self.groups.get(node);
        let inner_edges = (self.forward.degree / 16).clamp(1, 4).min(size - 1);
        if at < inner_edges {
            // These are the edges of a de Bruijn graph, which leads from any node to all others in few steps.
            let other =
                ((u64::from(inner_edges) * u64::from(place) + u64::from(at) + 1) % u64::from(size.max(1))) as u32;
            return self.members.get(start + if other == place { (place + 1) % size.max(1) } else { other });
        }
        let original = self.members.get(start);
        let target = self.outer_edge(original, place, at - inner_edges);
        if target == NONE || target == original {
            return NONE;
        }
        let [start, size, ..] = self.groups.get(target);
        self.members.get(start + hash(node ^ target, size))
    }

    /// A walk that expands several copies should learn something from each. So every other copy takes a quarter of its
    /// edges from one of the group's neighbours.
    fn outer_edge(&self, original: u32, place: u32, at: u32) -> u32 {
        let own = self.forward.of(original);
        let quarter = self.forward.degree / 4;
        if place == 0 || place % 2 == 1 || !(quarter..2 * quarter).contains(&at) {
            return own.get(at);
        }
        match own.get((place / 2 - 1) % quarter.max(1)) {
            NONE => NONE,
            neighbour => self.forward.of(neighbour).get(at - quarter),
        }
    }
}
