use crate::Folder;

fn two_pairs() -> Folder {
    let folder = Folder::new();
    folder.write_fbin("base.fbin", 1, &[0.0, 10.0, 2.0, 12.0]);
    folder.write_fbin("start.fbin", 1, &[0.0, 10.0]);
    folder
}

#[test]
fn every_output_and_the_summary() {
    let folder = two_pairs();
    let command = "kmeans base.fbin --n-clusters 2 --init-centroids start.fbin";
    let output = folder.run(&format!("{command} -o out.npz --centroids-out centroids.npy"));
    let summary = "inertia: 4\nrounds: 2\ncluster sizes: 2 to 2, median 2, mean 2.0, 0 empty\n";
    assert!(output.status.success() && String::from_utf8(output.stderr).unwrap().ends_with(summary));
    assert_eq!(folder.array("out.npz", "centroids"), (vec![2, 1], vec![1f32, 11.0]));
    assert_eq!(folder.array("out.npz", "labels"), (vec![4], vec![0, 1, 0, 1]));

    folder.write_fbin("weights.fbin", 4, &[1.0, 1.0, 3.0, 0.0]);
    folder.succeeds(&format!("{command} --weights weights.fbin -o out.csv --centroids-out centroids.fbin"));
    assert_eq!(folder.read("out.csv"), "row,label\n0,0\n1,1\n2,0\n3,1\n");
    folder.succeeds("knn centroids.fbin centroids.npy -k 1 -o gaps.csv");
    assert_eq!(folder.read("gaps.csv"), "query,rank,id,distance\n0,0,0,0.25\n1,0,1,1.0\n");

    let table = folder.succeeds("kmeans base.fbin --n-clusters 2 --balanced --hierarchical --seed 3");
    assert_eq!(table.lines().count(), 5);
}

#[test]
fn failures_name_the_file() {
    let folder = two_pairs();
    folder.write_fbin("nan.fbin", 1, &[0.0, f32::NAN]);
    for (arguments, words) in [
        ("base.fbin --n-clusters 5", "base.fbin: n_clusters: is 5, and there are only 4 rows"),
        ("nan.fbin --n-clusters 1", "nan.fbin: rows: row 1, column 0"),
        ("base.fbin --n-clusters 2 --init-centroids nan.fbin", "nan.fbin: centroids: row 1"),
        ("base.fbin --n-clusters 2 --weights start.fbin", "start.fbin: weights: there are 2 for 4 rows"),
        ("base.fbin --n-clusters 2 --centroids-out c.txt", "c.txt"),
    ] {
        folder.fails(&format!("kmeans {arguments} -o out.npz"), words);
    }
}
