//! Building a graph index.

use std::collections::HashSet;
use std::ops::ControlFlow;

use nearwarp::{
    BuildAlgo, CagraIndex, CagraParams, Compression, Device, DeviceMatrix, DeviceOptions, ElementType, Graph, MISSING,
    Matrix, Metric, SearchAlgo, SearchParams,
};
use proptest::prelude::*;

use crate::oracle::{verify, verify_distances};
use crate::support::*;

const BUILDERS: [BuildAlgo; 4] = [BuildAlgo::Exact, BuildAlgo::Clusters, BuildAlgo::IvfPq, BuildAlgo::NnDescent];

fn build(base: &Matrix, params: &CagraParams) -> CagraIndex {
    CagraIndex::build(device(), base, None, params).unwrap()
}

fn walk() -> SearchParams {
    SearchParams::new().algo(SearchAlgo::SingleCta)
}

/// How many rows can be reached from row 0.
fn reached(rows: usize, edges: impl Iterator<Item = (u32, u32)>) -> usize {
    let mut onward = vec![Vec::new(); rows];
    edges.for_each(|(from, to)| onward[from as usize].push(to));
    let mut seen = HashSet::from([0]);
    let mut open = vec![0];
    while let Some(row) = open.pop() {
        open.extend(onward[row as usize].iter().filter(|next| seen.insert(**next)));
    }
    seen.len()
}

fn edges_of(graph: &Graph) -> impl Iterator<Item = (u32, u32)> {
    (0..graph.rows()).flat_map(|row| graph.row(row).iter().map(move |to| (row as u32, *to)))
}

#[track_caller]
pub fn assert_sound(graph: &Graph) {
    assert_eq!(edges_of(graph).collect::<HashSet<_>>().len(), graph.edges().len(), "an edge is repeated");
    assert_connected(graph);
}

#[track_caller]
pub fn assert_connected(graph: &Graph) {
    let edges = || edges_of(graph);
    assert!(edges().all(|(from, to)| from != to), "a row leads to itself");
    assert_eq!(reached(graph.rows(), edges()), graph.rows());
    assert_eq!(reached(graph.rows(), edges().map(|(from, to)| (to, from))), graph.rows());
}

#[test]
fn every_builder_serves_every_metric_on_rows_of_unequal_length() {
    let lengths = noise(300, 3);
    let base = map(&random(300, 10, 1), |row, _, value| value * (lengths[row] / 2.0).exp());
    let queries = random(10, 10, 2);
    for (number, metric) in METRICS.into_iter().enumerate() {
        let truth = exact(&base, None, &queries, 10, metric);
        for algo in BUILDERS {
            let params = CagraParams::new(metric).graph_degree(10).build_algo(algo);
            let index = CagraIndex::build(both_targets()[number % 2], &base, None, &params).unwrap();
            assert_sound(&index.graph().unwrap());
            // Too few steps to meet even half of the rows.
            let found = index.search(&queries, 10, &walk().max_iterations(14)).unwrap();
            verify_distances(&found, &base, &queries, metric, |id| id as usize);
            assert!(recall(&found, &truth) >= 0.85, "{algo:?} under {metric}: {}", recall(&found, &truth));
            assert_eq!((index.params().build_algo, index.params().intermediate_graph_degree), (Some(algo), Some(32)));
        }
    }
}

#[test]
fn the_first_edges_are_the_shortest_and_then_those_with_the_fewest_detours() {
    let base = random(200, 4, 1);
    let degree = 8;
    let lists = nearwarp::knn_graph(device(), &base, 2 * degree, &nearwarp::KnnParams::new(Metric::L2)).unwrap();
    let list = |row: u64| lists.row(row as usize).map(|(id, _)| id).collect::<Vec<_>>();
    let graph = build(&base, &CagraParams::new(Metric::L2).graph_degree(degree).intermediate_graph_degree(2 * degree))
        .graph()
        .unwrap();
    let mut reversed = 0;
    for row in 0..200 {
        let own = list(row);
        let edges = graph.row(row as usize);
        let mut ranks = Vec::from_iter(0..own.len());
        // The short edges stay first.
        ranks[2..]
            .sort_by_key(|rank| own[..*rank].iter().filter(|via| list(**via)[..*rank].contains(&own[*rank])).count());
        assert!(
            ranks[..degree / 2]
                .iter()
                .map(|rank| own[*rank] as u32)
                .filter(|to| *to != edges[degree - 1])
                .zip(edges)
                .all(|(ours, edge)| ours == *edge),
            "row {row}"
        );
        reversed += usize::from(graph.row(own[0] as usize).contains(&(row as u32)));
    }
    assert!(reversed >= 190, "only {reversed} rows have an edge from their nearest");
}

#[test]
fn every_type_and_dimension_is_searched_at_every_compression() {
    let compressions = [Compression::None, Compression::Bits8, Compression::Bits4];
    for (number, (element, dim)) in ELEMENTS.into_iter().zip([129, 7, 40, 17, 300]).enumerate() {
        // Few directions matter, as in real rows.
        let mixing = noise(3 * dim, 5);
        let low = noise(3 * 306, 1);
        let rows = map(&random(306, dim, 2), |row, column, value| {
            (0..3).map(|at| low[3 * row + at] * mixing[3 * column + at]).sum::<f32>() / 2.0 + value / 20.0
        });
        let rows = typed(&rows, element);
        let metric = METRICS[number % 3];
        let [base, queries] = [0..300, 300..306].map(|range| rows.select_rows(&Vec::from_iter(range)).unwrap());
        let graph = build(&base, &CagraParams::new(metric).graph_degree(8)).graph().unwrap();
        let truth = exact(&base, None, &queries, 5, metric);
        for compression in compressions {
            let index = CagraIndex::from_graph(
                device(),
                &base,
                None,
                &graph,
                &CagraParams::new(metric).compression(compression),
            )
            .unwrap();
            let found = index.search(&queries, 5, &walk().itopk_size(32)).unwrap();
            verify_distances(&found, &base, &queries, metric, |id| id as usize);
            assert!(recall(&found, &truth) >= 0.9, "{element} x {dim}, {compression:?}: {}", recall(&found, &truth));
            let exact_bits = |query| {
                truth.row(query).all(|(id, distance)| found.row(query).all(|own| own.0 != id || own.1 == distance))
            };
            assert!((0..6).all(exact_bits), "{element} x {dim}: a distance differs from the flat index's");
        }
    }
}

#[test]
fn rows_in_separate_clusters_find_themselves() {
    let (rows, degree, asked) = if device().info().ordinal.is_some() { (100_000, 64, 100_000) } else { (1500, 8, 100) };
    let base = blobs(rows, 16, 50, 1);
    let index = build(&base, &CagraParams::new(Metric::L2).graph_degree(degree));
    assert_sound(&index.graph().unwrap());
    let found = index.search(base.view().slice(rows - asked..rows).unwrap(), 1, &SearchParams::new()).unwrap();
    assert!(found.ids().iter().copied().eq((rows - asked) as u64..rows as u64));
}

#[test]
fn repeated_rows_and_huge_norms_build_and_search() {
    let distinct = random(450, 8, 1).to_f32_vec();
    let base = map(&random(450, 8, 1), |row, column, value| {
        if row < 400 {
            distinct[row % 2 * 8 + column]
        } else if row % 50 == 0 {
            value * 1e15
        } else {
            value
        }
    });
    let queries = base.select_rows(&[0, 1, 400, 401]).unwrap();
    for algo in BUILDERS {
        let index = build(
            &base,
            &CagraParams::new(Metric::L2).graph_degree(6).build_algo(algo).compression(Compression::Bits8),
        );
        assert_sound(&index.graph().unwrap());
        let found = index.search(&queries, 20, &walk()).unwrap();
        verify_distances(&found, &base, &queries, Metric::L2, |id| id as usize);
        assert!(found.distances()[..40].iter().all(|distance| *distance == 0.0), "{algo:?}: {found:?}");
    }
}

#[test]
fn a_copy_that_is_too_coarse_is_not_chosen() {
    // A lattice of four dimensions, whose two halves are `gap` apart.
    let along = |row: u32| [1, 8, 64, 512].map(|step| [(row + step) % 4096, (row + 4096 - step) % 4096]);
    let graph = Graph::new((0..4096).flat_map(along).flatten().collect(), 4096).unwrap();
    for (gap, compression) in [(0.0, Compression::Bits8), (1e6, Compression::None)] {
        let base = map(&random(4096, 4, 1), |row, column, value| {
            (row >> (3 * column) & 7) as f32 + value / 8.0 + gap * (row / 2048) as f32
        });
        let index = CagraIndex::from_graph(device(), &base, None, &graph, &CagraParams::new(Metric::L2)).unwrap();
        assert_eq!(index.params().compression, Some(compression));
        let queries = base.select_rows(&[5, 600, 2700, 4000]).unwrap();
        let found = index.search(&queries, 10, &SearchParams::new()).unwrap();
        assert!(recall(&found, &exact(&base, None, &queries, 10, Metric::L2)) >= 0.95);
    }
}

#[test]
fn degrees_are_lowered_to_fit_few_rows() {
    let queries = random(2, 5, 2);
    for (rows, degree) in [(0, 0), (1, 0), (2, 1), (3, 2), (101, 64)] {
        let base = random(rows, 5, 1);
        for algo in BUILDERS {
            let index = build(&base, &CagraParams::new(Metric::L2).build_algo(algo));
            assert_eq!((index.len(), index.dim(), index.params().graph_degree), (rows, 5, Some(degree)));
            if rows > 0 {
                assert_sound(&index.graph().unwrap());
            }
            for params in [SearchParams::new(), walk().itopk_size(128)] {
                verify(&index.search(&queries, 4, &params).unwrap(), &base, &queries, Metric::L2, |_, row| {
                    Some(row as u64)
                });
            }
        }
    }
}

#[test]
fn the_same_build_twice_gives_the_same_graph() {
    let base = random(150, 6, 1);
    for algo in BUILDERS {
        let graph = |seed| {
            let params = CagraParams::new(Metric::L2).graph_degree(6).build_algo(algo);
            CagraIndex::build(&open(DeviceOptions::new().schedule_seed(seed)), &base, None, &params)
                .unwrap()
                .graph()
                .unwrap()
        };
        assert_eq!(graph(1), graph(2), "{algo:?}");
    }
}

#[test]
fn a_given_graph_is_checked_used_and_given_back() {
    let base = matrix((0..100).map(|row| row as f32).collect(), 1);
    let params = CagraParams::new(Metric::L2);
    let evens_apart = Graph::new((0..100).flat_map(|row| [(row + 2) % 100, (row + 98) % 100]).collect(), 100).unwrap();
    let index = CagraIndex::from_graph(device(), &base, None, &evens_apart, &params).unwrap();
    assert_eq!((index.graph().unwrap(), index.params().build_algo), (evens_apart.clone(), None));
    let from_row_one = walk().start_nodes(device(), &[1], 1).unwrap();
    let found = index.search(&matrix(vec![20.1], 1), 51, &from_row_one).unwrap();
    assert_eq!((&found.ids()[..2], found.ids()[50]), (&[21, 19][..], MISSING));

    assert_fails(Graph::new(vec![1, 0, 0, 3, 1, 1], 3), "row 1, column 1 leads to row 3");
    assert_fails(Graph::new(vec![1, 0, 0], 2), "the same number");
    assert_fails(Graph::new(vec![], 2), "at least 1");
    assert_fails(Graph::new(vec![0; 513], 1), "the limit is 512");
    assert_fails(CagraIndex::from_graph(device(), &random(5, 1, 1), None, &evens_apart, &params), "has 100 rows");
}

#[test]
fn bad_builds_are_refused() {
    let base = random(2000, 3, 1);
    let params = CagraParams::new(Metric::L2);
    let refused = |base: &Matrix, params: CagraParams, words| {
        assert_fails(CagraIndex::build(device(), base, None, &params), words)
    };
    refused(&base, params.clone().graph_degree(0), "graph_degree: must be at least 1");
    refused(&base, params.clone().intermediate_graph_degree(63), "must be at least graph_degree, 64");
    refused(&base, params.clone().graph_degree(513), "the limit is 512");
    refused(
        &map(&base, |row, column, value| if (row, column) == (7, 2) { f32::NAN } else { value }),
        params.clone(),
        "row 7, column 2",
    );
    refused(&base, params.clone().storage(ElementType::U8), "cannot be stored");
    refused(
        &random(300, 3, 1),
        params
            .clone()
            .graph_degree(4)
            .progress(|at| if at.done > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }),
        "cancelled",
    );
    assert_fails(CagraIndex::build(device(), &base, Some(&[1, 2]), &params), "ids");
}

#[test]
fn aligned_rows_are_shared_and_memory_is_within_the_limit() {
    for (dim, padded_dim) in [(32, 32), (30, 32)] {
        let device = open(DeviceOptions::new());
        let rows = 1000;
        let base = DeviceMatrix::new(&device, &random(rows, dim, 1)).unwrap();
        let params = CagraParams::new(Metric::Cosine).graph_degree(4).compression(Compression::Bits8);
        let index = CagraIndex::build(&device, &base, Some(&scattered_ids(rows)), &params).unwrap();
        device.release_scratch();
        let unshared = if dim == padded_dim { 0 } else { 4 * rows * dim };
        assert_eq!(device.memory_in_use(), index.memory_size() + unshared);
        let landmark_tile = 256 * (2 * padded_dim + 8);
        assert!(index.memory_size() <= rows * (5 * padded_dim + 4 * 4 + 32) + landmark_tile, "{}", index.memory_size());
        assert!(format!("{index:?}").starts_with(&format!("CagraIndex {{ len: 1000, dim: {dim}")));
        drop(base);
        index.close().unwrap();
        assert_eq!(device.memory_in_use(), 0);
    }
}

proptest! {
    #![proptest_config(cases(12))]

    /// The CPU merges forward and reverse edges by a plain sort, and the kernel in rounds of a warp.
    #[test]
    fn every_device_links_the_same_edges(rows in 80..160usize, dim in 2..12usize, degree in 1..72usize, seed: u64) {
        let base = random(rows, dim, seed);
        let params = CagraParams::new(Metric::L2).graph_degree(degree);
        let on_cpu = CagraIndex::build(&Device::cpu().unwrap(), &base, None, &params).unwrap();
        prop_assert_eq!(build(&base, &params).graph().unwrap(), on_cpu.graph().unwrap());
    }

    /// A beam that holds every row ends with all of them, since all can be reached.
    #[test]
    fn a_wide_enough_walk_is_exact(rows in 1..96usize, dim in 1..40usize, degree in 1..9usize, k in 1..40usize, pick in 0..36usize, seed: u64) {
        let base = random(rows, dim, seed);
        let queries = random(2, dim, !seed);
        let metric = METRICS[pick % 3];
        let index = build(&base, &CagraParams::new(metric).graph_degree(degree).build_algo(BUILDERS[pick / 3 % 4]));
        let algo = [SearchAlgo::SingleCta, SearchAlgo::MultiCta, SearchAlgo::MultiKernel][pick / 12];
        let found = index.search(&queries, k, &SearchParams::new().algo(algo).itopk_size(96).max_iterations(rows).thread_block_size(64)).unwrap();
        verify(&found, &base, &queries, metric, |_, row| Some(row as u64));
    }
}
