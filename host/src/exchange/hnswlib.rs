//! A graph as hnswlib's file. The graph is its lowest layer, and each layer above is a graph of a sample of the last.

use std::io::Write;

use super::{for_each_piece, put};
use crate::index::Engine;
use crate::random::Random;
use crate::{CagraIndex, CagraParams, Compression, DeviceMatrix, Graph, Metric, Result};

/// hnswlib's M is half the degree. A small graph gets room for this many all the same, for the rows added there.
const LEAST_UPPER_DEGREE: usize = 8;
const EF_CONSTRUCTION: u64 = 200;

struct Layer {
    /// Its rows, ascending.
    members: Vec<u32>,
    /// Among the members.
    graph: Graph,
}

fn upper_layers(rows: &DeviceMatrix, metric: Metric, degree: usize) -> Result<Vec<Layer>> {
    let (mut layers, mut random) = (Vec::<Layer>::new(), Random::new(0));
    let params = CagraParams::new(metric).graph_degree(degree).compression(Compression::None);
    loop {
        let below = layers.last().map(|layer| &layer.members);
        let count = below.map_or(rows.rows(), Vec::len);
        let mut members = random.spread(count / degree, count);
        if members.is_empty() {
            return Ok(layers);
        }
        members.iter_mut().for_each(|member| *member = below.map_or(*member, |below| below[*member as usize]));
        let graph = CagraIndex::build(rows.device(), &rows.gather(&members)?, None, &params)?.graph()?;
        layers.push(Layer { members, graph });
    }
}

/// A count, and room for `room` links. hnswlib takes none twice, and none from a row to itself.
fn links(row: u32, targets: impl Iterator<Item = u32>, room: usize) -> Vec<u32> {
    let mut words = vec![0];
    for target in targets {
        if target != row && !words[1..].contains(&target) {
            words.push(target);
        }
    }
    words[0] = words.len() as u32 - 1;
    words.resize(1 + room, 0);
    words
}

/// `index` keeps `rows` in its slots, which `graph` links.
pub fn write_hnswlib(
    index: &dyn Engine,
    (rows, graph): (&DeviceMatrix, &Graph),
    ids: Option<&[u64]>,
    out: &mut dyn Write,
) -> Result<()> {
    let (count, dim, upper) = (index.len(), index.dim(), graph.degree().div_ceil(2).max(LEAST_UPPER_DEGREE));
    let layers = upper_layers(rows, index.metric(), upper)?;
    let vector_offset = 4 + 8 * upper;
    put(
        out,
        &[0, count, count, vector_offset + 4 * dim + 8, vector_offset + 4 * dim, vector_offset].map(|word| word as u64),
    )?;
    let entry = layers.last().map_or(0, |top| top.members[0]);
    put(out, &if count == 0 { [u32::MAX; 2] } else { [layers.len() as u32, entry] })?;
    put(out, &[upper as u64, 2 * upper as u64, upper as u64, (upper as f64).ln().recip().to_bits(), EF_CONSTRUCTION])?;

    let slots = Vec::from_iter(0..count as u32);
    for_each_piece(index, &slots, |piece, mut values| {
        piece.iter().zip(values.chunks_mut(dim)).try_for_each(|(row, values)| {
            if index.metric() == Metric::Cosine {
                let length =
                    values.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
                values.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
            }
            put(out, &links(*row, graph.row(*row as usize).iter().copied(), 2 * upper))?;
            put(out, values)?;
            put(out, &[ids.map_or(u64::from(*row), |ids| ids[*row as usize])])
        })
    })?;
    slots.into_iter().try_for_each(|row| {
        let of_layer = |layer: &Layer| {
            let targets = layer.graph.row(layer.members.binary_search(&row).ok()?).iter();
            Some(links(row, targets.map(|target| layer.members[*target as usize]), upper))
        };
        let words = Vec::from_iter(layers.iter().map_while(of_layer).flatten());
        put(out, &[4 * words.len() as u32]).and_then(|()| put(out, &words))
    })
}
