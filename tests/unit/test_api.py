"""The in-memory API."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pca_ops
from pca_ops import DataError
from tests.support.oracles import assert_same_up_to_sign, features, sklearn_scores

FRAME = features().drop(columns="id")


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, pl.from_pandas, np.asarray, pd.DataFrame.convert_dtypes])
def test_the_kind_of_table_that_goes_in_comes_out(convert):
    data = convert(FRAME)
    model = pca_ops.fit(data, n_components=6)
    scores = model.transform(data)
    assert type(scores) is type(data)
    assert_same_up_to_sign(np.asarray(scores), sklearn_scores(FRAME, 6))
    np.testing.assert_allclose(np.asarray(model.inverse_transform(scores)), FRAME, atol=1e-12)


def test_a_dataframe_binds_by_name_and_keeps_its_index():
    model = pca_ops.fit(FRAME, n_components=2)
    shuffled = FRAME.iloc[::-1, ::-1].assign(note="text")
    pd.testing.assert_frame_equal(model.transform(shuffled), model.transform(FRAME)[::-1])
    assert list(model.inverse_transform(model.transform(shuffled))) == model.features
    with pytest.raises(DataError, match="needs the features 'f_4'"):
        model.transform(FRAME.drop(columns="f_4"))
    with pytest.raises(DataError, match=r"needs \(rows, 6\)"):
        model.transform(np.ones((3, 5)))


def test_a_pandas_row_binds_by_name():
    model = pca_ops.fit(FRAME, n_components=2)
    expected = model.transform(FRAME).iloc[0]
    np.testing.assert_allclose(model.transform(FRAME.iloc[0, ::-1]), expected)
    np.testing.assert_allclose(model.transform(FRAME.iloc[0].reset_index(drop=True)), expected)
    np.testing.assert_allclose(model.inverse_transform(expected[::-1]), model.inverse_transform(expected.to_numpy()))
    with pytest.raises(DataError, match="lacks 'f_0'"):
        model.transform(FRAME.iloc[0].rename({"f_0": "other"}))


@pytest.mark.parametrize(("scores", "message"), [([[1.0, 2, 3]], "3 values in row 1"), ([1.0], "one number a row")])
def test_scores_of_another_width(scores, message):
    with pytest.raises(DataError, match=message):
        pca_ops.fit(FRAME, n_components=2).inverse_transform(pd.DataFrame({"pc": scores}))


def test_the_input_is_never_changed():
    values = np.array(FRAME, order="F")
    values[3, 2] = np.nan
    before = values.copy()
    pca_ops.fit(values, n_components=2, missing="mean", scale=True).transform(values)
    np.testing.assert_array_equal(values, before)


def test_gaps_in_memory():
    gappy = FRAME.assign(f_1=FRAME["f_1"].mask(FRAME.index == 5))
    with pytest.raises(DataError, match="NULL or NaN in 'f_1', first in row 6"):
        pca_ops.fit(gappy, n_components=2)
    scores = pca_ops.fit(gappy, n_components=2, missing="drop").transform(gappy)
    assert scores.isna().all(axis=1).tolist() == [row == 5 for row in range(200)]
    assert_same_up_to_sign(scores.dropna(), sklearn_scores(gappy.dropna(), 2))


def test_a_column_of_embeddings():
    frame = pd.DataFrame({"emb": list(FRAME.to_numpy("float32"))})
    model = pca_ops.fit(frame, n_components=6)
    scores = model.transform(frame)
    assert set(scores.dtypes) == {np.dtype("float32")}
    assert_same_up_to_sign(scores, sklearn_scores(FRAME, 6), atol=1e-4)
    np.testing.assert_allclose(np.stack(model.inverse_transform(scores)["emb"]), FRAME, atol=1e-4)
    np.testing.assert_allclose(model.transform(FRAME.to_numpy()[0]), scores.iloc[0], atol=1e-4)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FRAME.assign(name="x"), "Not numeric in the data: 'name'"),
        (FRAME.assign(when=pd.Timestamp(0)), "Not numeric in the data: 'when'"),
        (FRAME.rename(columns={"f_1": "f_0"}), "More than one column is called 'f_0'"),
        (np.ones((3, 3), complex), "real numbers"),
        ("features.parquet", "must be a DataFrame"),
        (np.ones(5), r"shape \(5,\)"),
    ],
)
def test_unusable_data(data, message):
    with pytest.raises(DataError, match=message):
        pca_ops.fit(data, n_components=1)
