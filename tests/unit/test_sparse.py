"""Sparse matrices, maps and vectors give what their dense matrix gives."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.preprocessing import normalize

import pca_ops
from pca_ops.linalg.sparse import SparseRows
from tests.support.oracles import assert_promise, assert_same_up_to_sign, scores_of, sklearn_scores
from tests.support.sparse import counts, map_table, vector_table

MATRIX = counts(400, 90)
DENSE = MATRIX.toarray()


def hostile():
    """With a full column far from 0, a constant one, and one that is nearly full."""
    values = DENSE.copy()
    noise = np.random.default_rng(1).standard_normal((2, len(values)))
    values[:, 3], values[:, 4], values[7:, 5] = 1.7e9 + 9 * noise[0], 0.1, 20 + noise[1, 7:]
    return values


def beside_a_full_column(offset, spread):
    """Too wide and too long for any route but the iteration."""
    matrix = counts(1100, 300) @ sparse.eye_array(4500, format="csr")[::15]
    full = offset + spread * np.random.default_rng(1).standard_normal((1100, 1))
    return sparse.hstack([matrix, sparse.csr_array(full)], format="csr")


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix])
def test_any_of_scipys_forms_gives_what_arpack_gives(form):
    model, peer = pca_ops.fit(form(MATRIX), n_components=5), PCA(5, svd_solver="arpack", random_state=0).fit(MATRIX)
    np.testing.assert_allclose(model.explained_variance, peer.explained_variance_, rtol=1e-9)
    np.testing.assert_allclose(model.explained_variance_ratio, peer.explained_variance_ratio_, rtol=1e-9)
    assert_same_up_to_sign(model.transform(form(MATRIX)), peer.transform(MATRIX))
    assert_same_up_to_sign(model.transform(DENSE), peer.transform(MATRIX))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": True},
        {"center": False},
        {"whiten": True, "center_output": False},
        {"n_components": 0.8},
        {"n_components": "auto"},
        {"solver": "svd"},
        {"weight": "x5", "memory": "16MB", "threads": 8},
        {"prepare": {"*": {"transform": "log1p", "clip": [0, 4]}}},
        {"prepare": {"x1*": {"transform": "sqrt"}}},
    ],
    ids=str,
)
def test_each_option_gives_the_dense_answer(options):
    values, options = hostile(), {"n_components": 4, **options}
    found, dense = pca_ops.fit(sparse.csr_array(values), **options), pca_ops.fit(values, **options)
    np.testing.assert_allclose(found.singular_values, dense.singular_values, rtol=1e-9)
    values = np.delete(values, 5, axis=1) if "weight" in options else values
    np.testing.assert_allclose(found.transform(sparse.csr_array(values)), dense.transform(values), atol=1e-6, rtol=1e-9)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("wanted", [5, "all"])
def test_the_accuracy_promise_holds_beside_a_large_offset(dtype, wanted):
    values = hostile().astype(dtype)
    assert_promise(pca_ops.fit(sparse.csr_array(values), n_components=wanted).singular_values, values)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}, {"weight": "x5"}], ids=str)
def test_the_iteration_keeps_its_promise(dtype, options):
    values = (hostile() if options.get("center", True) else DENSE).astype(dtype)
    found = pca_ops.fit(sparse.csr_array(values), n_components=5, solver="randomized", **options)
    exact = pca_ops.fit(values.astype(float), n_components=5, solver="svd", **options)
    np.testing.assert_allclose(found.explained_variance, exact.explained_variance, rtol=1e-4)


@pytest.mark.parametrize(
    ("offset", "spread", "options"),
    [(0, 1, {}), (1.7e9, 3, {}), (1e13, 3, {}), (1.7e9, 1e4, {}), (1.7e9, 0, {}), (1e4, 1, {"center": False})],
    ids=str,
)
def test_wide_float64_rows_keep_the_promise_beside_a_full_column(offset, spread, options):
    matrix = beside_a_full_column(offset, spread)
    model = pca_ops.fit(matrix, n_components=5, **options)
    values = matrix.toarray()
    if options.get("center", True):
        values -= values[0].copy()
        values -= values.mean(axis=0)
    expected = np.linalg.svd(values[:, values.any(axis=0)], compute_uv=False)[:5] ** 2
    np.testing.assert_allclose(model.singular_values**2, expected, rtol=1e-4)
    np.testing.assert_allclose((model.transform(matrix) ** 2).sum(axis=0), expected, rtol=1e-4)


@pytest.mark.parametrize(("spread", "options"), [(1e8, {}), (1, {"center": False})], ids=str)
def test_a_column_that_drowns_the_others_is_named(spread, options):
    with pytest.raises(pca_ops.DataError, match=r"'x4500' is so much larger.*after pc_1"):
        pca_ops.fit(beside_a_full_column(1.7e9, spread), n_components=5, **options)


def test_components_beyond_the_rank_of_wide_rows_are_not_taken_for_drowned():
    variances = pca_ops.fit(counts(3, 4500)[np.arange(1200) % 3], n_components=4).explained_variance
    assert variances[1] > 1
    assert variances[2] < 1e-10


def test_many_equal_rows_do_not_bias_the_iteration():
    columns = np.random.default_rng(0).geometric(0.5, 60_000).clip(max=30)
    matrix = sparse.csr_array((np.full(len(columns), 0.7), (np.arange(len(columns)), columns)))
    expected = np.linalg.eigvalsh(np.cov(matrix.toarray().T))[::-1][:3]
    for dtype in ("float64", "float32"):
        found = pca_ops.fit(matrix.astype(dtype), n_components=3, solver="randomized")
        np.testing.assert_allclose(found.explained_variance, expected, rtol=1e-4)


def test_more_features_than_dense_rows_may_have_and_none_is_made_dense(monkeypatch):
    matrix = counts(3000, 120_000, per_row=8)
    monkeypatch.delattr(SparseRows, "dense")
    model, peer = pca_ops.fit(matrix, n_components=3), PCA(3, svd_solver="arpack", random_state=0).fit(matrix)
    np.testing.assert_allclose(model.explained_variance, peer.explained_variance_, rtol=1e-4)
    np.testing.assert_allclose(model.transform(matrix).var(axis=0, ddof=1), peer.explained_variance_, rtol=1e-4)


def test_latent_semantic_analysis_and_svd():
    model = pca_ops.fit(MATRIX, n_components=4, center=False, prepare={"*": {"transform": "unit"}})
    peer = TruncatedSVD(4, algorithm="arpack", random_state=0)
    assert_same_up_to_sign(model.transform(MATRIX), peer.fit_transform(normalize(MATRIX)))
    for found, expected in zip(pca_ops.svd(MATRIX, 4), pca_ops.svd(DENSE, 4), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)


def test_the_matrix_is_not_changed_and_repeated_entries_add_up():
    matrix = sparse.csr_array(([1, 2, 4, 7, 1], [1, 0, 1, 2, 0], [0, 3, 3, 4, 5]), shape=(4, 3))
    model = pca_ops.fit(matrix, n_components=2, prepare={"*": {"transform": "sqrt"}})
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([1, 0, 1, 2, 0], [1, 2, 4, 7, 1])
    assert_promise(model.singular_values, np.sqrt(matrix.toarray()))


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf"}, {"missing": "mean"}, {"prepare": {"*": {"clip": [1, 5]}}}])
def test_a_model_of_dense_rows_scores_sparse_ones(options):
    model = pca_ops.fit(DENSE, n_components=3, **options)
    np.testing.assert_allclose(model.transform(MATRIX), model.transform(DENSE), atol=1e-10)
    assert model.transform(MATRIX[:0]).shape == (0, 3)


def test_pandas_sparse_columns_beside_dense_ones():
    dense = pd.DataFrame(DENSE, index=np.arange(400) + 5).add_prefix("f_")
    frame = dense.astype(pd.SparseDtype(float, 0)).assign(f_1=dense["f_1"])
    frame["f_2"] = pd.arrays.SparseArray(dense["f_2"], fill_value=3.0)
    scores = pca_ops.fit(frame, n_components=3).transform(frame[frame.columns[::-1]])
    assert scores.index.equals(dense.index)
    assert_same_up_to_sign(scores, sklearn_scores(dense, 3))

    gappy = dense.replace(0, np.nan).astype(pd.SparseDtype(float))
    with pytest.raises(pca_ops.DataError, match="what it leaves out is NaN"):
        pca_ops.fit(gappy, n_components=3)
    model = pca_ops.fit(gappy, n_components=3, prepare={"*": {"missing": 0}})
    assert_same_up_to_sign(model.transform(gappy), sklearn_scores(dense, 3))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"kernel": "rbf"}, "'kernel'"),
        ({"group_by": "x0"}, "'group_by'"),
        ({"categorical": "x0"}, "'categorical'"),
        ({"missing": "mean"}, "missing='mean'"),
        ({"prepare": {"*": {"transform": "log"}}}, "transform 'log'"),
        ({"prepare": {"x2": {"clip": [1, 2]}}}, "'x2' the clip"),
        ({"prepare": {"x2": {"missing": 1}}}, "'x2' the missing"),
    ],
)
def test_what_needs_dense_rows_is_refused_by_name(options, named):
    with pytest.raises(pca_ops.OptionError, match=f"sparse.*{named}"):
        pca_ops.fit(MATRIX, n_components=2, **options)


def test_bad_values_are_named():
    values = DENSE.copy()
    values[6, 2] = np.nan
    with pytest.raises(pca_ops.DataError, match="NaN in 'x2', first in row 7"):
        pca_ops.fit(sparse.csr_array(values), n_components=2)
    model = pca_ops.fit(sparse.csr_array(values), n_components=2, missing="drop")
    assert_promise(model.singular_values, np.delete(values, 6, axis=0))
    values[6, 2] = -4
    with pytest.raises(pca_ops.DataError, match="'x2' holds -4 in row 7"):
        pca_ops.fit(sparse.csr_array(values), n_components=2, prepare={"*": {"transform": "sqrt"}})
    with pytest.raises(pca_ops.DataError, match="limit is 1,000,000"):
        pca_ops.fit(sparse.csr_array((3, 1_000_001)), n_components=2)


@pytest.mark.parametrize(("table", "column"), [(map_table(MATRIX), "item"), (vector_table(MATRIX), "v")])
def test_a_column_of_maps_or_vectors(job, table, column):
    pq.write_table(table, job["source"], row_group_size=70)
    result = pca_ops.run(**job | {"features": column, "n_components": 4})
    scores, model = scores_of(pd.read_parquet(job["target"])), pca_ops.load_model(job["model"])
    assert_same_up_to_sign(scores, sklearn_scores(DENSE, 4))
    assert result.n_features == (90 if column == "v" else DENSE.any(axis=0).sum())
    for rows in (table[5:], pd.read_parquet(job["source"])[5:], pl.read_parquet(job["source"])[5:]):
        np.testing.assert_allclose(
            pa.table(model.transform(rows)).to_pandas().filter(like="pc_"), scores[5:], atol=1e-12
        )


def test_dicts_with_gaps_and_labels_that_the_fit_never_saw():
    rows = [{"a": 1, "b": 2}, {}, None, {"c": 5.0, "a": None}, {"b": 1, "c": 1}]
    frame = pd.DataFrame({"terms": rows})
    with pytest.raises(pca_ops.DataError, match="NULL or NaN in 'terms', first in row 3"):
        pca_ops.fit(frame, n_components=2)
    assert pca_ops.fit(frame, n_components=2, missing="drop").n_rows == 3
    model = pca_ops.fit(frame, n_components=2, prepare={"terms": {"missing": 0}})
    dense = np.array([[1, 2, 0], [0, 0, 0], [0, 0, 0], [0, 0, 5], [0, 1, 1]])
    assert model.features == ["terms=a", "terms=b", "terms=c"]
    assert_same_up_to_sign(model.transform(frame), sklearn_scores(dense, 2))
    later = model.transform(pd.DataFrame({"terms": [{"z": 9, "c": 5}, {"z": 1}]}))
    np.testing.assert_allclose(later, model.transform(sparse.csr_array(dense[[3, 1]])))


@pytest.mark.parametrize("form", [dict, list])
@pytest.mark.parametrize(
    ("first", "second", "features"),
    [
        (1, 1.5, ["w=1", "w=1.5"]),
        (1, "a", ["w=1", "w=a"]),
        (date(2020, 1, 1), datetime(2020, 1, 1, 5), ["w=2020-01-01", "w=2020-01-01T05:00:00"]),
        (None, "a", ["w is null", "w=a"]),
    ],
)
def test_keys_of_several_types_stay_apart(form, first, second, features):
    frame = pd.DataFrame({"w": [form([(first, 4)]), form([(second, 8)]), form([]), None]})
    model = pca_ops.fit(frame, n_components=1, prepare={"w": {"missing": 0}})
    assert dict(zip(model.features, model.mean, strict=True)) == dict(zip(features, [1, 2], strict=True))


def test_maps_and_vectors_that_do_not_fit_are_refused(job):
    with pytest.raises(pca_ops.DataError, match=r"'item' holds sparse rows, so it must be the only feature.*'id'"):
        pca_ops.fit(map_table(MATRIX), n_components=2)
    model, narrow = pca_ops.fit(vector_table(MATRIX), features="v", n_components=2), vector_table(MATRIX[:, :80])
    with pytest.raises(pca_ops.DataError, match="80 places, where 90 are expected"):
        model.transform(narrow)
    with pytest.raises(pca_ops.DataError, match="sizes 80 and 90"):
        model.transform(pa.concat_tables([narrow, vector_table(MATRIX)]))
    with pytest.raises(pca_ops.DataError, match="held vectors at the fit"):
        model.transform(map_table(MATRIX).rename_columns(["id", "v"]))
    pq.write_table(map_table(MATRIX), job["source"])
    with pytest.raises(pca_ops.OptionError, match=r"sparse.*'window'"):
        pca_ops.run(**job | {"features": "item"}, window=3, partition={"ds": "1"})
