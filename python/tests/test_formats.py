"""Files that the real libraries write and read."""

import gzip
import os
import subprocess

import h5py
import nearwarp
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from numpy.testing import assert_array_equal

ROWS = np.random.default_rng(1).integers(-99, 99, (40, 6)) / 4
IDS = np.arange(40)[::-1] * 3 + 2**40


def table(arrays, list_type=pa.list_):
    def column(array):
        return array if array.ndim == 1 else pa.array(list(array), list_type(pa.from_numpy_dtype(array.dtype)))

    return pa.table({name: column(array) for name, array in arrays.items()} | {"title": ["a"] * len(ROWS)})


def write_hdf5(path, arrays, libver=None, **settings):
    with h5py.File(path, "w", libver=libver) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **settings)


def write_stream(path, arrays):
    with pa.ipc.new_stream(path, table(arrays).schema) as stream:
        stream.write_table(table(arrays), max_chunksize=7)


WRITERS = {
    "stored.npz": lambda path, arrays: np.savez(path, **arrays),
    "deflated.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "a.safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path),
    "a.parquet": lambda path, arrays: pq.write_table(table(arrays), path, row_group_size=9),
    "LARGE.PARQUET": lambda path, arrays: pq.write_table(table(arrays, pa.large_list), path, compression="zstd"),
    "fixed.pq": lambda path, arrays: pq.write_table(table(arrays, lambda x: pa.list_(x, 6)), path, compression="gzip"),
    "a.feather": lambda path, arrays: pyarrow.feather.write_feather(table(arrays), path, chunksize=11),
    "stream.arrow": write_stream,
    "brotli.parquet": lambda path, arrays: pq.write_table(table(arrays), path, compression="brotli"),
    "view.arrow": lambda path, arrays: pyarrow.feather.write_feather(table(arrays, pa.list_view), path),
    "a.hdf5": write_hdf5,
    "latest.h5": lambda path, arrays: write_hdf5(path, arrays, "latest", compression="gzip"),
    "lzf.h5": lambda path, arrays: write_hdf5(path, arrays, compression="lzf", fletcher32=True),
    "chunked.h5": lambda path, arrays: write_hdf5(path, arrays, compression="gzip", shuffle=True),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i4"])
def test_named_arrays(tmp_path, name, dtype):
    path, rows = tmp_path / name, ROWS.astype(dtype)
    WRITERS[name](path, {"vector": rows, "key": IDS})
    read, ids = nearwarp.read_vectors_and_ids(path, "key")
    assert_array_equal(read, rows.astype({"f8": "f4", "i4": "f4"}.get(dtype, dtype)), strict=True)
    assert_array_equal(ids, IDS)

    WRITERS[name](path, {"one": -rows, "two": rows})
    assert_array_equal(nearwarp.read_vectors(path, column="two"), read)
    for settings, words in [({}, "each of `one`, `two`.*set `column`"), ({"column": "three"}, "no `three`")]:
        with pytest.raises(ValueError, match=words):
            nearwarp.read_vectors(path, **settings)


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path, random, name):
    path = tmp_path / name
    WRITERS[name](path, {"vector": ROWS.astype("f4")})
    whole = path.read_bytes()
    for length in 0, 9, len(whole) // 2:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=name):
            nearwarp.read_vectors(path)
    for at in random.integers(len(whole), size=150):
        path.write_bytes(whole[:at] + random.bytes(1) + whole[at + 1 :])
        try:
            assert nearwarp.read_vectors(path).size < 100 * len(whole)
        except ValueError as error:
            assert name in str(error)


@pytest.mark.parametrize("dtype", ["<f2", ">f2", ">f4", "<f8", ">f8", "<g", ">g"])
@pytest.mark.parametrize("order", "CF")
def test_npy_of_any_float(tmp_path, dtype, order):
    np.save(tmp_path / "a.npy", ROWS.astype(dtype, order=order))
    assert_array_equal(nearwarp.read_vectors(tmp_path / "a.npy"), ROWS)


def test_bfloat16_and_big_endian_and_groups(tmp_path):
    safetensors.torch.save_file({"weight": torch.tensor(ROWS).bfloat16()}, tmp_path / "a.safetensors")
    write_hdf5(tmp_path / "a.h5", {"deep/down/rows": ROWS.astype(">f4")})
    for name in "a.safetensors", "a.h5":
        assert_array_equal(nearwarp.read_vectors(tmp_path / name), ROWS)


def test_what_is_no_table_of_vectors_is_named(tmp_path):
    for lists, words in [
        ([[1.0], None], "row 1 is null"),
        ([[1.0], [None]], "a null"),
        ([[1.0], [1.0, 2]], "row 1 has 2"),
    ]:
        pq.write_table(pa.table({"v": lists}), tmp_path / "a.parquet")
        with pytest.raises(ValueError, match=words):
            nearwarp.read_vectors(tmp_path / "a.parquet")
    with h5py.File(tmp_path / "claims.h5", "w") as file:
        file.create_dataset("train", (10**9, 1000), "f4", chunks=(10, 1000))
    write_hdf5(tmp_path / "sparse.h5", {"train": IDS, "size_train": IDS})
    for name, words in [("claims.h5", "claims 4000000000000 bytes"), ("sparse.h5", "sparse")]:
        with pytest.raises(ValueError, match=words):
            nearwarp.read_vectors(tmp_path / name)


def test_an_ann_benchmarks_file_is_base_queries_and_truth(tmp_path, command, base, queries, truth):
    ids, distances = truth(base, queries, 100)
    write_hdf5(tmp_path / "set.hdf5", {"train": base, "test": queries, "neighbors": ids, "distances": distances**0.5})
    command("knn set.hdf5 set.hdf5 -k 5 -o truth.ibin")
    words = np.fromfile(tmp_path / "truth.ibin", "i4")
    assert words[:47].tolist() == [9, 5, *ids[:, :5].ravel()]
    np.testing.assert_allclose(words[47:].view("f4"), distances[:, :5].ravel(), rtol=1e-5)
    command("build set.hdf5 --kind flat -o set.nw")
    for file in "set.hdf5", "truth.ibin":
        assert "recall: 1.0000" in command(f"search set.nw set.hdf5 -k 5 --truth {file} -o found.npz")
    command("search set.nw set.hdf5 --radius 12 -o near.ibin")
    counts, words = (distances <= 12).sum(1), np.fromfile(tmp_path / "near.ibin", "i4")
    assert words[: -counts.sum()].tolist() == [9, counts.sum(), *counts, *ids[distances <= 12]]


def test_shards_of_parquet_with_ids_give_parquet(tmp_path, command):
    (tmp_path / "shards").mkdir()
    (tmp_path / "shards" / "_SUCCESS").touch()
    for at, part in enumerate([slice(0, 0), slice(0, 25), slice(25, 40)]):
        pq.write_table(table({"v": ROWS // 9, "key": IDS})[part], tmp_path / "shards" / f"part-{at}.parquet")
    np.save(tmp_path / "queries.npy", ROWS[:3] // 9)
    wanted = nearwarp.FlatIndex.build(ROWS // 9, IDS).search(ROWS[:3] // 9, 30)
    command("build shards --kind flat --id-column key -o a.nw")
    for words in "search a.nw queries.npy", "knn shards queries.npy --id-column key":
        command(f"{words} -k 30 -o out.parquet")
        found = pd.read_parquet(tmp_path / "out.parquet")
        assert list(found) == ["query", "rank", "id", "distance"] and found["rank"][31] == found["query"][31] == 1
        assert_array_equal(found["id"], wanted.ids.ravel(), strict=True)
        assert_array_equal(found["distance"], wanted.distances.ravel(), strict=True)
    command("search a.nw queries.npy -k 1 -o out.ibin", fails="31 bits")
    assert "removed 40" not in command("remove a.nw shards/part-1.parquet")
    command("kmeans shards --n-clusters 2 -o labels.parquet")
    assert pd.read_parquet(tmp_path / "labels.parquet")["row"].tolist() == list(range(40))


def test_what_pandas_writes_is_settled_by_the_flag_that_is_named(tmp_path, command):
    frame = pd.DataFrame(ROWS)
    frame.to_csv(tmp_path / "numbered.csv")
    frame.to_csv(tmp_path / "headed.csv", index=False)
    frame.to_csv(tmp_path / "german.csv", index=False, header=False, sep=";", decimal=",")
    frame.to_csv(tmp_path / "clean.csv", index=False, header=False)
    clean = command("knn clean.csv clean.csv -k 2")
    for name, flag in [("numbered", "row-numbers"), ("headed", "header"), ("german", "decimal-comma")]:
        command(f"knn {name}.csv clean.csv -k 2", fails=f"give --{flag}")
        command(f"knn clean.csv {name}.csv -k 2", fails=f"give --query-{flag}")
        for words in f"{name}.csv clean.csv --", f"{name}.csv {name}.csv --", f"clean.csv {name}.csv --query-":
            assert command(f"knn -k 2 {words}{flag}") == clean
    pd.Series(IDS, name="key").to_csv(tmp_path / "ids.csv")
    command("build clean.csv --kind flat --ids ids.csv -o a.nw", fails="give --id-column 1")
    command("build clean.csv --kind flat --ids ids.csv --id-column 1 -o a.nw")
    assert_array_equal(nearwarp.open(tmp_path / "a.nw").get(IDS), ROWS)


def test_an_hdf5_files_distance_is_the_default_metric(tmp_path, command):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.attrs["distance"] = "angular"
        file["train"], file["test"] = np.array([[1.0, 0.2], [9.0, 0.0]]), np.array([[1.0, 0.0]])
    assert "WARN" not in command("knn a.hdf5 a.hdf5 -k 1 --device emulator -o cosine.npz")
    assert "`angular`" in command("knn a.hdf5 a.hdf5 -k 1 --metric l2 -o l2.npz")
    assert [np.load(tmp_path / f"{name}.npz")["ids"].item() for name in ("cosine", "l2")] == [1, 0]
    command("build a.hdf5 --kind flat -o a.nw")
    assert "metric: cosine" in command("info a.nw")
    with pytest.warns(RuntimeWarning, match="stands for the metric `cosine`, and `metric` is `l2`"):
        nearwarp.read_vectors(tmp_path / "a.hdf5")


def test_hdf5_is_read_from_a_pipe(tmp_path):
    write_hdf5(tmp_path / "a.h5", {"rows": ROWS})
    os.mkfifo(tmp_path / "pipe.h5")
    with subprocess.Popen(["cp", tmp_path / "a.h5", tmp_path / "pipe.h5"]):
        assert_array_equal(nearwarp.read_vectors(tmp_path / "pipe.h5"), ROWS)


@pytest.mark.parametrize("libver", [None, "latest"])
def test_hdf5_s_soft_links_are_followed_and_other_files_are_not(tmp_path, libver):
    write_hdf5(tmp_path / "other.h5", {"rows": ROWS})
    with h5py.File(tmp_path / "a.h5", "w", libver=libver) as file:
        file.create_dataset("data/x", data=ROWS, maxshape=(None, None))
        file["data/y"], file["data/names"] = -ROWS, [f"é{row}" for row in range(40)]
        file["data/near"], file["group"] = h5py.SoftLink("x"), h5py.SoftLink("/data")
        file["train"], file["dead"], file["loop"] = map(h5py.SoftLink, ["/group/near", "/none", "/loop"])
        file["outside"] = h5py.ExternalLink(tmp_path / "other.h5", "rows")
        file["through"] = h5py.SoftLink("/outside")
        file.create_dataset("raw", (1, 2), "f4", external=[(tmp_path / "other.h5", 0, 8)])
    rows, keys = nearwarp.read_vectors_and_ids(tmp_path / "a.h5", "group/names")
    assert_array_equal(rows, ROWS)
    assert keys[39] == "é39"
    for column, words in [("outside", "no `outside`"), ("through", "no `through`"), ("raw", "in other files")]:
        with pytest.raises(ValueError, match=words):
            nearwarp.read_vectors(tmp_path / "a.h5", column=column)


def test_dictionaries_are_decoded(tmp_path):
    values = pa.array(ROWS.ravel()).dictionary_encode()
    lists = pa.DictionaryArray.from_arrays(pa.array(range(39, -1, -1)), pa.array(list(ROWS[::-1])))
    for column in pa.FixedSizeListArray.from_arrays(values, 6), lists:
        ids = pa.array(IDS).dictionary_encode()
        pyarrow.feather.write_feather(pa.table({"v": column, "n": ids}), tmp_path / "a.arrow")
        rows, ids = nearwarp.read_vectors_and_ids(tmp_path / "a.arrow", "n")
        assert_array_equal(rows, ROWS)
        assert_array_equal(ids, IDS)


def test_parquet_with_a_column_for_each_dimension(tmp_path, command):
    path = tmp_path / "a.parquet"
    frame = pd.DataFrame(ROWS, index=IDS**2 % 999, columns=list("uvwxyz")).astype({"u": "f4"})
    frame.assign(title=[f"t{row}" for row in range(40)]).to_parquet(path)
    rows, keys = nearwarp.read_vectors_and_ids(path, "title")
    assert_array_equal(rows, ROWS)
    assert keys[39] == "t39"
    assert_array_equal(nearwarp.read_vectors(path, column="z, u"), ROWS[:, [5, 0]])
    with pytest.warns(RuntimeWarning, match="`title` is passed over"):
        assert_array_equal(nearwarp.read_vectors(path), ROWS)
    frame.to_parquet(path)
    frame[list("zyxwvu")].to_parquet(tmp_path / "turned.parquet")
    assert command("knn a.parquet turned.parquet -k 2") == command("knn a.parquet a.parquet -k 2")
    frame.assign(year=IDS).to_parquet(path)
    with pytest.raises(ValueError, match="column year may hold row numbers or ids"):
        nearwarp.read_vectors(path)
    assert_array_equal(nearwarp.read_vectors(path, row_numbers=True), ROWS)
    assert_array_equal(nearwarp.read_vectors_and_ids(path, "year")[1], IDS)


def test_a_partition_s_value_is_its_rows_label(tmp_path, command):
    languages = ["en", "pt/BR", None, "en"] * 10
    frame = pd.DataFrame({"v": list(ROWS), "name": [f"n{row}" for row in range(40)], "lang": languages})
    frame.to_parquet(tmp_path / "parts", partition_cols=["lang"])
    command("build parts --kind flat --id-column name --label-column lang -o a.nw")
    index = nearwarp.open(tmp_path / "a.nw")
    assert_array_equal(index.get(keys=frame["name"]), ROWS)
    assert set(index.search(ROWS[0], 40, labels="pt/BR").keys[0]) == {None, *frame["name"][1::4]}
    assert sorted(index.labels()) == ["en", "pt/BR"]
    shard = next((tmp_path / "parts" / "lang=en").iterdir()).relative_to(tmp_path)
    command(f"knn parts parts -k 1 -o {shard}", fails="would be overwritten")


TEXT_WRITERS = {
    "a.jsonl": lambda path, frame: frame.to_json(path, orient="records", lines=True),
    "a.json": lambda path, frame: frame.to_json(path, orient="records", indent=2),
    "columns.json": lambda path, frame: frame.to_json(path),
    "a.csv": lambda path, frame: frame.to_csv(path, index=False),
}


@pytest.mark.parametrize("name", TEXT_WRITERS)
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_text_that_pandas_writes_gives_keys(tmp_path, name, suffix):
    names = [f'é "{row}"' for row in range(40)]
    TEXT_WRITERS[name](tmp_path / (name + suffix), pd.DataFrame({"name": names, "v": ROWS.tolist()}))
    rows, keys = nearwarp.read_vectors_and_ids(tmp_path / (name + suffix), "name")
    assert_array_equal(rows, ROWS)
    assert keys.tolist() == names


def test_savetxt_word_vectors_and_a_mask(tmp_path, command):
    np.savetxt(tmp_path / "a.txt.gz", ROWS, header="made up")
    assert_array_equal(nearwarp.read_vectors(tmp_path / "a.txt.gz"), ROWS)
    with pytest.raises(ValueError, match="no ids of its own"):
        nearwarp.read_vectors_and_ids(tmp_path / "a.txt.gz")
    command("build a.txt.gz --kind flat -o a.nw")
    np.save(tmp_path / "mask.npy", np.arange(40) == 17)
    command("search a.nw a.txt.gz -k 1 --allow mask.npy -o found.npz")
    assert (np.load(tmp_path / "found.npz")["ids"] == 17).all()

    # A .gz file may be several, one after another.
    (tmp_path / "words.txt.gz").write_bytes(gzip.compress(b", 0 1\n") + gzip.compress(b'" 2 3\n= 4 5\n'))
    assert nearwarp.read_vectors_and_ids(tmp_path / "words.txt.gz")[1].tolist() == [",", '"', "="]
    command("build words.txt.gz --kind flat -o words.nw")
    assert nearwarp.open(tmp_path / "words.nw").search([4, 4], 1).keys == "="
