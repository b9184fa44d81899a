//! A graph as hnswlib's file. The graph is its bottom layer, with some long edges from the layers above.

use std::io::Write;

use super::hierarchy::Hierarchy;
use super::{for_each_piece, put, to_unit_length};
use crate::index::Engine;
use crate::{DeviceMatrix, Graph, Metric, Result};

/// hnswlib's M is half the degree. A small graph gets room for this many all the same, for the rows added there.
const MIN_UPPER_DEGREE: usize = 8;
const EF_CONSTRUCTION: u64 = 200;

/// A count, and room for `room` links. hnswlib takes none twice, and none from a row to itself.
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
fn bottom_links(row: u32, graph: &Graph, hierarchy: &Hierarchy, room: usize) -> Vec<u32> {
    let own = graph.row(row as usize);
    let (short, others) = own.split_at(own.len() / 2);
    // The last edge is part of the ring that reaches every row.
    let kept = short.iter().chain(others.last()).copied();
    links(row, kept.chain(hierarchy.edges_of(row).flatten()).chain(others.iter().copied()), room)
}

/// `index` keeps `rows` in its slots, which `graph` links.
pub fn write_hnswlib(
    index: &dyn Engine,
    rows: &DeviceMatrix,
    graph: &Graph,
    landmarks: &[u32],
    ids: Option<&[u64]>,
    out: &mut dyn Write,
) -> Result<()> {
    let count = index.len();
    let dim = index.dim();
    let upper_degree = graph.degree().div_ceil(2).max(MIN_UPPER_DEGREE);
    let hierarchy = Hierarchy::new(rows, index.metric(), landmarks, upper_degree)?;

    // A row's record is its bottom links, its vector and its label.
    let vector_offset = 4 + 8 * upper_degree;
    let label_offset = vector_offset + 4 * dim;
    put(out, &[0, count, count, label_offset + 8, label_offset, vector_offset].map(|word| word as u64))?;
    put(out, &if count == 0 { [u32::MAX; 2] } else { [hierarchy.height() as u32, hierarchy.entry()] })?;
    let level_factor = (upper_degree as f64).ln().recip();
    let m = upper_degree as u64;
    put(out, &[m, 2 * m, m, level_factor.to_bits(), EF_CONSTRUCTION])?;

    let slots = Vec::from_iter(0..count as u32);
    for_each_piece(index, &slots, |piece, mut values| {
        piece.iter().zip(values.chunks_mut(dim)).try_for_each(|(row, values)| {
            if index.metric() == Metric::Cosine {
                to_unit_length(values);
            }
            put(out, &bottom_links(*row, graph, &hierarchy, 2 * upper_degree))?;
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
