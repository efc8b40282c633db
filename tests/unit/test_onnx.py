"""The export to ONNX, run by onnxruntime."""

import json
import sys
from operator import methodcaller

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from scipy import sparse

import pca_ops
from pca_ops import ModelError, OptionError
from pca_ops.cli import commands
from tests.support.exports import assert_same_scores, random_case, unusable_rows, wide_case
from tests.support.groups import stores
from tests.support.oracles import features, mixed


def run(proto, inputs):
    onnx.checker.check_model(proto, full_check=True)
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, inputs)[0]


def scores(proto, frame):
    """Binds a frame as a service would, by what the file says of itself."""

    def numbers(name):
        if name != "emb":
            return frame[name].to_numpy(float)
        return np.stack([np.full(4, np.nan) if values is None else values for values in frame[name]])

    if [value.name for value in proto.graph.input] == ["features"]:
        names = json.loads({entry.key: entry.value for entry in proto.metadata_props}["features"])
        columns = dict.fromkeys(name.partition("[")[0] for name in names)
        return run(proto, {"features": np.column_stack(list(map(numbers, columns)))})
    is_text = {value.name: value.type.tensor_type.elem_type == onnx.TensorProto.STRING for value in proto.graph.input}
    return run(proto, {name: frame[name].to_numpy(object) if is_text[name] else numbers(name) for name in is_text})


@pytest.mark.parametrize("seed", range(60))
def test_it_equals_transform_whatever_the_options(seed):
    model, rows, output = random_case(seed, kernels=True)
    assert_same_scores(scores(model.to_onnx(output=output), rows), model.transform(rows, output))


@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True}, {"kernel": "rbf", "missing": "mean"}])
def test_a_thousand_features_near_a_million(options):
    model, rows = wide_case(**options)
    np.testing.assert_allclose(scores(model.to_onnx(), rows), model.transform(rows), rtol=0, atol=1e-9)


@pytest.mark.parametrize("kernel", [None, "rbf", "poly"])
def test_one_feature_is_not_rounded_by_the_runtimes_optimiser(kernel):
    frame = features()[["f_0"]]
    model = pca_ops.fit(frame, n_components=1, scale=True, kernel=kernel)
    assert_same_scores(scores(model.to_onnx(), frame), model.transform(frame))


def test_a_row_that_transform_refuses_scores_nan():
    model, rows = unusable_rows()
    found = scores(model.to_onnx(), rows)
    assert_same_scores(found[:2], model.transform(rows[:2]))
    assert np.isnan(found[2:]).all()


def test_float32_goes_in_and_out_but_the_sums_are_float64():
    model, rows = wide_case()
    values = rows.filter(like="f_").to_numpy("f4")
    found = run(model.to_onnx(input_dtype="float32"), {"features": values})
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, model.transform(values.astype(float)), rtol=1e-7)
    assert run(model.to_onnx(), {"features": np.empty((0, 1000))}).shape == (0, 3)


def test_names_and_levels_stay_text():
    frame = mixed().rename(columns={"f_0": "scores", "f_1": "constant_0"})
    frame["plan"] = frame["plan"].replace({"01": "None"})
    frame["day"] = pd.to_datetime(frame["code"], unit="D")
    model = pca_ops.fit(
        frame,
        features=["scores", "constant_0", "new"],
        categorical=["plan", "day"],
        prepare={"new": {"from": "f_2"}},
        n_components=3,
    )
    sent = frame.assign(plan=frame["plan"].fillna("<NULL>"))
    assert_same_scores(scores(model.to_onnx(), sent), model.transform(frame))
    only_levels = pca_ops.fit(sent, features=[], categorical="plan", n_components=1)
    with pytest.raises(ModelError, match="'plan' has the level '<NULL>'"):
        only_levels.to_onnx()


@pytest.mark.parametrize(
    ("fitted", "sent"),
    [([True, False], [1.0, 0.0]), ([0, 1], [-0.0, 1.0]), (np.float32([0.1, 0.7]), np.float32([0.1, 0.7]))],
)
def test_a_level_is_found_under_the_text_of_an_equal_value(fitted, sent):
    frame = features(40)
    model = pca_ops.fit(frame.assign(code=np.tile(fitted, 20)), features="f_0", categorical="code", n_components=2)
    frame["code"] = np.tile(sent, 20)
    assert_same_scores(scores(model.to_onnx(), frame), model.transform(frame))


def test_the_metadata_names_the_columns_that_are_read():
    frame = features(40).assign(emb=list(np.random.default_rng(0).random((40, 4))))
    prepare = {"f_0": {"from": "f_1"}, "f_1": {"from": "f_0"}, "vector": {"from": "emb"}}
    model = pca_ops.fit(frame, features=["f_0", "f_1", "vector"], prepare=prepare, n_components=2)
    assert_same_scores(scores(model.to_onnx(), frame), model.transform(frame))


def test_groups_go_one_at_a_time(tmp_path):
    frame = stores()
    frame["plan"] = np.where(frame["f_0"] > frame["f_1"], "a", "b" + frame["store"].astype(str))
    model = pca_ops.fit(frame, features="f_*", categorical="plan", group_by="store", n_components=2, scale=True)
    with pytest.raises(ModelError, match="'group_by' is exported to ONNX one group at a time"):
        model.to_onnx()
    model.save(tmp_path / "m", tag="prod")
    for flags, store in [("--group 2", 2), ("--pooled", 99)]:
        line = f"export {tmp_path}/m --format onnx --version prod -o {tmp_path}/new/m.onnx --output first=1 {flags}"
        assert CliRunner().invoke(commands, line, catch_exceptions=False).exit_code == 0
        proto = onnx.load(tmp_path / "new/m.onnx")
        assert_same_scores(scores(proto, frame), model.transform(frame.assign(store=store), {"first": 1}))
        assert {entry.key: entry.value for entry in proto.metadata_props}["version"] == "1"


@pytest.mark.parametrize("export", [methodcaller("to_onnx"), methodcaller("to_sql", "t")], ids=["onnx", "sql"])
def test_sparse_features_are_refused_by_name(export):
    maps = pa.array([[("a", row), ("b", row % 3)] for row in range(9)], pa.map_(pa.string(), pa.float64()))
    with pytest.raises(ModelError, match="sparse features"):
        export(pca_ops.fit(pa.table({"counts": maps}), n_components=1))


@pytest.mark.parametrize("options", [{}, {"scale": True, "prepare": {"x*": {"transform": "log1p"}}}])
def test_a_model_of_a_sparse_matrix_takes_the_same_matrix_dense(options):
    rows = sparse.random(30, 8, density=0.5, random_state=0, format="csr")
    model = pca_ops.fit(rows, n_components=2, **options)
    assert_same_scores(run(model.to_onnx(), {"features": rows.toarray()}), model.transform(rows))


def test_the_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "pca_ops.export.onnx", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(OptionError, match="needs the 'onnx' extra"):
        wide_case()[0].to_onnx()
