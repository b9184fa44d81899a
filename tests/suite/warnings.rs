//! Settings that have no effect, and indexes that have outgrown their training, are warned of.

use nearwarp::{
    CagraIndex, CagraParams, ElementType, IvfFlatIndex, IvfFlatParams, IvfPqIndex, IvfPqParams, KMeans, KMeansInit,
    KMeansParams, KeptRows, Metric, SearchParams, open_from,
};

use crate::living::{DIM, KINDS, build, bytes_of};
use crate::support::*;

#[test]
fn a_setting_of_another_kind_of_index_is_warned_of_once() {
    let base = random(200, DIM, 1);
    let query = random(1, DIM, 2);
    let settings = [
        ("n_probes", SearchParams::new().n_probes(1), [false, true, true, false, true]),
        ("refine_ratio", SearchParams::new().refine_ratio(2.0), [false, false, true, true, true]),
        ("itopk_size", SearchParams::new().itopk_size(32), [false, false, false, true, false]),
    ];
    for kind in 0..KINDS {
        let index = assert_quiet(|| build(device(), kind, &base, None, Metric::L2));
        for (name, params, is_read) in &settings {
            if !is_read[kind] {
                assert_warns(&format!("`{name}` is ignored"), || index.search(&query, 1, params));
            }
            assert_quiet(|| index.search(&query, 1, params));
        }
    }
}

#[test]
fn a_build_warns_of_settings_that_others_cancel() {
    let rows = random(40, 2, 1);
    let given = IvfFlatParams::new(Metric::L2).centroids(random(2, 2, 2)).kmeans_n_iters(3);
    assert_warns("`kmeans_n_iters`", || IvfFlatIndex::build(device(), &rows, None, &given));
    let codes = IvfPqParams::new(Metric::L2).pq_bits(4).storage(ElementType::F16);
    assert_warns("`storage` is ignored", || IvfPqIndex::train(device(), &rows, &codes));
    let new = || KMeansParams::new(Metric::L2, 2).max_iter(1);
    for (name, params) in [
        ("n_init", new().init(KMeansInit::Centroids(random(2, 2, 2))).n_init(3)),
        ("oversampling_factor", new().init(KMeansInit::Random).oversampling_factor(5.0)),
        ("size_bounds", new().size_bounds(0.9, 1.1)),
    ] {
        assert_warns(name, || KMeans::fit(device(), &rows, None, &params));
    }
}

#[test]
fn a_degree_past_the_limit_is_refused_however_few_the_rows() {
    let build = |params| CagraIndex::build(device(), &random(100, 2, 1), None, &params);
    assert_fails(build(CagraParams::new(Metric::L2).graph_degree(1000)), "graph_degree is 1000, and the limit is 512");
    assert_fails(build(CagraParams::new(Metric::L2).intermediate_graph_degree(5000)), "the limit is 1024");
}

#[test]
fn an_index_that_outgrows_its_training_names_retrain() {
    let few = random(20, 4, 1);
    let many = random(700, 4, 2);
    let lists = IvfFlatParams::new(Metric::L2).kmeans_n_iters(2);
    let codes = IvfPqParams::new(Metric::L2).kmeans_n_iters(2).pq_bits(4).keep_rows(KeptRows::Device);
    let flat = IvfFlatIndex::build(device(), &few, None, &lists).unwrap();
    let coded = IvfPqIndex::build(device(), &few, None, &codes).unwrap();
    for (index, words) in [(flat.into(), "its lists"), (coded.into(), "its codebooks")] {
        let index: nearwarp::Index = index;
        assert_quiet(|| index.add(&random(200, 4, 3), None));
        // The file remembers what the index was trained on.
        let index = open_from(device(), &bytes_of(&index)[..]).unwrap();
        assert_warns(&format!("trained on 20 rows and now has 920, so {words}"), || index.add(&many, None));
        assert_quiet(|| index.add(&few, None));
        assert_warns("`retrain`", || index.add(&many, None));
        assert_quiet(|| match &index {
            nearwarp::Index::IvfPq(index) => index.retrain(&codes),
            nearwarp::Index::IvfFlat(index) => index.retrain(&lists),
            _ => unreachable!(),
        });
        assert_quiet(|| index.add(&many, None));
    }
    let planned = IvfFlatIndex::train(device(), &random(200, 4, 1), &lists.n_lists(10)).unwrap();
    assert_quiet(|| planned.add(&random(3000, 4, 2), None));
}
