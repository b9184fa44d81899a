"""Columns of lists, from Arrow, pandas and Polars, wherever rows are taken."""

import nearwarp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

FLOATS = pa.list_(pa.float32())
FORMS = {
    "list": lambda rows: pa.array(rows, FLOATS),
    "large list": lambda rows: pa.array(rows, pa.large_list(pa.float64())),
    "list view": lambda rows: pa.array(rows, pa.list_view(pa.float32())),
    "slice": lambda rows: pa.array([[9.0], *rows], FLOATS)[1:],
    "chunks": lambda rows: pa.chunked_array([rows[:1], rows[1:]], FLOATS),
    "pandas lists": pd.Series,
    "pandas on Arrow": lambda rows: pd.Series(rows, dtype=pd.ArrowDtype(FLOATS)),
    "pandas frame": lambda rows: pd.DataFrame({"v": rows}),
    "pandas values": lambda rows: pd.Series(rows).to_numpy(),
    "Polars": pl.Series,
}
FIXED_FORMS = {
    "fixed list": lambda rows: pa.array([rows[0], *rows], pa.list_(pa.float32(), 12))[1:],
    "tensor": lambda rows: pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(rows, np.float32)),
    "Polars array": lambda rows: pl.Series(rows, dtype=pl.Array(pl.Float32, 12)),
}


@pytest.mark.parametrize("name", FORMS | FIXED_FORMS)
def test_a_column_is_searched_as_its_rows(base, queries, name):
    rows, asked = map((FORMS | FIXED_FORMS)[name], (base.tolist(), queries.tolist()))
    index = nearwarp.FlatIndex.build(rows, pa.array(range(300)))
    for found in index.search(asked, 3), nearwarp.knn(rows, asked, 3):
        assert isinstance(found.ids, np.ndarray)
        assert_array_equal(found, nearwarp.knn(base, queries, 3))
    assert_array_equal(nearwarp.KMeans(3).fit_predict(rows), nearwarp.KMeans(3).fit_predict(base))


@pytest.mark.parametrize("name", FORMS)
def test_a_bad_row_is_named(name):
    for rows, words in [([[1.0], None], "row 1 is null"), ([[1.0], [1.0, 2.0]], "row 1 has 2 values, and row 0 has 1")]:
        with pytest.raises(ValueError, match=f"base: {words}"):
            nearwarp.FlatIndex.build(FORMS[name](rows))


def test_a_null_value_and_sparse_rows_are_refused():
    with pytest.raises(ValueError, match="row 1, column 0"):
        nearwarp.FlatIndex.build(pa.array([[1], [None]]))
    with pytest.raises(TypeError, match="it is sparse"):
        nearwarp.FlatIndex.build(scipy.sparse.eye(3))
