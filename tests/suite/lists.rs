//! The store under both IVF indexes: its verbs, its ids and its memory.

use nearwarp::{Device, DeviceMatrix, DeviceNeighbors, DeviceOptions, Error, IdStorage, IvfFlatIndex, IvfFlatParams};
use nearwarp::{IvfPqIndex, IvfPqParams, Matrix, Metric, SearchParams};

use crate::support::{assert_fails, device, exact, map, matrix, open, random};

/// A row's list is its first value, rounded.
fn on_a_line(device: &Device, lists: usize, id_storage: IdStorage) -> IvfFlatIndex {
    let centroids = matrix((0..lists).flat_map(|list| [list as f32, 0.0]).collect(), 2);
    let params = IvfFlatParams::new(Metric::L2).centroids(centroids).id_storage(id_storage);
    IvfFlatIndex::build(device, &matrix(Vec::new(), 2), None, &params).unwrap()
}

fn contents(index: &IvfFlatIndex) -> Vec<(Vec<u64>, Vec<f32>)> {
    let lists = index.lists();
    (0..lists.count()).map(|list| (lists.ids(list).unwrap(), lists.rows(list).unwrap().to_f32_vec())).collect()
}

#[test]
fn the_store_follows_a_model_of_plain_vectors() {
    let mut random = fastrand::Rng::with_seed(1);
    for id_storage in [IdStorage::Device64, IdStorage::Device32, IdStorage::Host] {
        let index = on_a_line(device(), 4, id_storage);
        let mut model = vec![(Vec::new(), Vec::new()); 4];
        let mut next = 0;
        for _ in 0..30 {
            let before = index.memory_size();
            match random.u8(..10) {
                0 => {
                    index.lists().reset().unwrap();
                    (model, next) = (vec![Default::default(); 4], 0);
                }
                1 => index.lists().reserve(random.usize(..3000)).unwrap(),
                2 | 3 => assert_eq!(index.lists().reclaim(random.bool()).unwrap(), before - index.memory_size()),
                _ => {
                    let count = [1, 40, 600][random.usize(..3)];
                    let spread = random.usize(1..=4);
                    let rows: Vec<[f32; 2]> =
                        (0..count).map(|_| [random.usize(..spread) as f32, random.f32()]).collect();
                    index.add(&matrix(rows.concat(), 2), None).unwrap();
                    for row in rows {
                        model[row[0] as usize].0.push(next);
                        model[row[0] as usize].1.extend(row);
                        next += 1;
                    }
                }
            }
            assert_eq!((contents(&index), index.len()), (model.clone(), next as usize));
        }
        let (ids, values): (Vec<_>, Vec<_>) = model.into_iter().unzip();
        let base = matrix(values.concat(), 2);
        let queries = matrix(vec![0.3, 0.4, 2.5, 0.9], 2);
        let found = index.search(&queries, 4, &SearchParams::new().n_probes(4).tensor_cores(true)).unwrap();
        assert_eq!(found, exact(&base, Some(&ids.concat()), &queries, 4, Metric::L2));
    }
}

#[test]
fn reserved_room_is_used_and_can_be_given_back() {
    let index = on_a_line(device(), 3, IdStorage::Device64);
    let rows = random(2000, 2, 2);
    index.lists().reserve(20_000).unwrap();
    let reserved = index.memory_size();
    index.add(&rows, None).unwrap();
    // Only the table of pages grows.
    assert!(index.memory_size() - reserved < 100);
    assert!(index.lists().reclaim(false).unwrap() > reserved / 2);
    assert!(index.lists().reclaim(true).unwrap() > 0);
    assert_eq!(index.lists().reclaim(true).unwrap(), 0);
    assert_fails(index.lists().reserve(usize::MAX), "the limit is");
}

#[test]
fn each_way_to_keep_ids() {
    let rows = matrix(vec![1.0, 0.0, 0.0, 5.0, 1.0, 0.0], 2);
    let query = matrix(vec![1.0, 0.0], 2);
    for (id_storage, ids, expected) in [
        (IdStorage::Device64, Some([1 << 40, 3, 7]), [7, 1 << 40, 3]),
        (IdStorage::Device32, Some([u32::MAX.into(), 3, 7]), [7, u32::MAX.into(), 3]),
        (IdStorage::Host, Some([1 << 40, 3, 7]), [7, 1 << 40, 3]),
        (IdStorage::None, None, [1 << 32, (1 << 32) + 1, 0]),
    ] {
        let index = on_a_line(device(), 2, id_storage);
        index.add(&rows, ids.as_ref().map(|ids| &ids[..])).unwrap();
        assert_eq!(index.search(&query, 3, &SearchParams::new()).unwrap().ids(), expected);
        let words = if ids.is_some() { "3 is already in the index" } else { "IdStorage::None" };
        assert_fails(index.add(&query, Some(&[3])), words);
        match id_storage {
            IdStorage::Device32 => assert_fails(index.add(&query, None), "4294967296 does not fit in the 32 bits"),
            IdStorage::Host => {
                let queries = DeviceMatrix::new(device(), &query).unwrap();
                let mut output = DeviceNeighbors::new(device(), 1, 1).unwrap();
                let queued =
                    index.search_into(&queries, 1, &SearchParams::new(), &mut output, &device().stream().unwrap());
                assert_fails(queued, "cannot give ids that are in host memory");
            }
            _ => {}
        }
    }
}

#[test]
fn a_list_out_of_range_is_an_error() {
    let index = on_a_line(device(), 2, IdStorage::None);
    assert_fails(index.lists().len(2), "list: is 2, and there are 2");
    assert_fails(index.lists().ids(usize::MAX), "list");
    assert_fails(index.lists().rows(2), "list");
}

#[test]
fn a_hundred_thousand_lists() {
    let index = on_a_line(device(), 100_000, IdStorage::Device64);
    let rows = matrix([99_999.0, 70_000.0, 3.0, 70_000.0].into_iter().flat_map(|list| [list, 0.0]).collect(), 2);
    index.add(&rows, None).unwrap();
    assert_eq!(index.lists().ids(70_000).unwrap(), [1, 3]);
    assert_eq!(
        index.search(&rows, 1, &SearchParams::new().n_probes(2).tensor_cores(true)).unwrap().ids(),
        [0, 1, 2, 1]
    );
}

#[test]
fn a_failed_add_leaves_the_index_as_it_was() {
    let first = random(300, 2, 3);
    let more = random(6000, 2, 4);
    let spoilt = map(&more, |row, _, value| if row == 5900 { f32::NAN } else { value });
    let mut outcomes = (0..60).map(|step| {
        let index =
            on_a_line(&open(DeviceOptions::new().memory_limit(250_000 + 25_000 * step)), 3, IdStorage::Device64);
        index.add(&first, None).unwrap();
        let state = || (contents(&index), index.search(&matrix(vec![0.0, 1.0], 2), 9, &SearchParams::new()).unwrap());
        let before = state();
        let error = index.add(&spoilt, None).unwrap_err();
        assert_eq!(state(), before);
        (index, error)
    });
    assert!(matches!(outcomes.next().unwrap().1, Error::OutOfMemory { .. }));
    // With memory this short, the bad row is found after earlier pieces went in.
    let (index, error) = outcomes.find(|(_, error)| !matches!(error, Error::OutOfMemory { .. })).unwrap();
    assert!(error.to_string().starts_with("rows: row 5900, column 0"), "{error}");
    index.add(more.view().slice(0..10).unwrap(), None).unwrap();
    assert_eq!(index.search(more.view().slice(9..10).unwrap(), 1, &SearchParams::new()).unwrap().ids(), [309]);
}

#[test]
fn both_indexes_stay_within_their_budgets() {
    let rows = 4000;
    let dim = 32;
    let lists = 2;
    let device = open(DeviceOptions::new());
    let base: Matrix = random(rows, dim, 5);
    let check = |size: usize, row_bytes: usize| {
        device.release_scratch();
        assert_eq!(size, device.memory_in_use());
        // The rest is for the centroids' tiles and the codebooks.
        assert!(size <= (rows + 256 * lists) * row_bytes + 48_000, "{size}");
    };
    let flat = IvfFlatIndex::build(&device, &base, None, &IvfFlatParams::new(Metric::Cosine).n_lists(lists)).unwrap();
    check(flat.memory_size(), 6 * dim + 32);
    drop(flat);
    let pq =
        IvfPqIndex::build(&device, &base, None, &IvfPqParams::new(Metric::Cosine).n_lists(lists).pq_bits(4)).unwrap();
    check(pq.memory_size(), 8 + 24);
}
