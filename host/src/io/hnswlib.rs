//! A graph as hnswlib's file. The graph is its bottom layer, with some long edges from the layers above.

use std::io::Write;

use super::export::{ExportedRows, put};
use crate::base::{Metric, Result, to_unit_length};
use crate::data::Graph;

/// hnswlib's M is half the degree. A small graph gets room for this many all the same, for the rows added there.
const MIN_UPPER_DEGREE: usize = 8;
const EF_CONSTRUCTION: u64 = 200;

/// hnswlib's M, which is the degree of the upper layers, for a graph of this degree.
pub fn upper_degree(graph_degree: usize) -> usize {
    graph_degree.div_ceil(2).max(MIN_UPPER_DEGREE)
}

/// The layers of an HNSW index above the bottom one. They hold a sample of the rows, called the members.
pub struct UpperLayers {
    /// The members' rows, in the order of insertion.
    members: Vec<u32>,
    /// For each of the graph's rows, its position among the members, or `u32::MAX`.
    positions: Vec<u32>,
    /// The layers from the lowest up. Each has the edges of the first members, as positions among the members.
    layers: Vec<Vec<Vec<u32>>>,
}

impl UpperLayers {
    pub fn new(rows: usize, members: Vec<u32>, layers: Vec<Vec<Vec<u32>>>) -> Self {
        let mut positions = vec![u32::MAX; rows];
        members.iter().zip(0..).for_each(|(row, position)| positions[*row as usize] = position);
        Self { members, positions, layers }
    }

    /// A row that is in every layer.
    fn entry(&self) -> u32 {
        self.members.first().copied().unwrap_or(0)
    }

    /// A row's edges in each layer that it is in, from the lowest up.
    fn edges_of(&self, row: u32) -> impl Iterator<Item = impl Iterator<Item = u32>> {
        let lists = self.layers.iter().map_while(move |layer| layer.get(self.positions[row as usize] as usize));
        lists.map(|targets| targets.iter().map(|target| self.members[*target as usize]))
    }
}

/// A row's links as the file has them: a count, and then room for `room` links. Repeats and links to the row itself are
/// left out, since hnswlib allows neither.
fn links(row: u32, targets: impl Iterator<Item = u32>, room: usize) -> Vec<u32> {
    let mut words = vec![0];
    for target in targets {
        if target != row && words.len() <= room && !words[1..].contains(&target) {
            words.push(target);
        }
    }
    words[0] = words.len() as u32 - 1;
    words.resize(1 + room, 0);
    words
}

/// A row's links in the bottom layer. Its edges in the upper layers take the place of its least useful ones, so that a
/// search can still change clusters down there.
fn bottom_links(row: u32, graph: &Graph, hierarchy: &UpperLayers, room: usize) -> Vec<u32> {
    let own = graph.row(row as usize);
    let (short, others) = own.split_at(own.len() / 2);
    // The last edge is part of the ring that reaches every row.
    let kept = short.iter().chain(others.last()).copied();
    links(row, kept.chain(hierarchy.edges_of(row).flatten()).chain(others.iter().copied()), room)
}

/// Writes a graph of some rows. With no `ids`, they are the rows' numbers.
pub fn write_hnswlib(
    rows: ExportedRows,
    graph: &Graph,
    hierarchy: &UpperLayers,
    ids: Option<&[u64]>,
    out: &mut dyn Write,
) -> Result<()> {
    let count = graph.rows();
    let dim = rows.dim;
    let upper_degree = upper_degree(graph.degree());

    // A row's record is its bottom links, its vector and its label.
    let vector_offset = 4 + 8 * upper_degree;
    let label_offset = vector_offset + 4 * dim;
    put(out, &[0, count, count, label_offset + 8, label_offset, vector_offset].map(|word| word as u64))?;
    put(out, &if count == 0 { [u32::MAX; 2] } else { [hierarchy.layers.len() as u32, hierarchy.entry()] })?;
    let level_factor = (upper_degree as f64).ln().recip();
    let m = upper_degree as u64;
    put(out, &[m, 2 * m, m, level_factor.to_bits(), EF_CONSTRUCTION])?;

    let slots = Vec::from_iter(0..count as u32);
    rows.for_each_piece(&slots, |piece, mut values| {
        piece.iter().zip(values.chunks_mut(dim)).try_for_each(|(row, values)| {
            if rows.metric == Metric::Cosine {
                to_unit_length(values);
            }
            put(out, &bottom_links(*row, graph, hierarchy, 2 * upper_degree))?;
            put(out, values)?;
            put(out, &[ids.map_or(u64::from(*row), |ids| ids[*row as usize])])
        })
    })?;
    slots.into_iter().try_for_each(|row| {
        let words = Vec::from_iter(hierarchy.edges_of(row).flat_map(|targets| links(row, targets, upper_degree)));
        put(out, &[4 * words.len() as u32])?;
        put(out, &words)
    })
}
