"""Parquet as users really have it."""

import os
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pca_ops
from pca_ops import DataError, TargetError
from tests.support.oracles import assert_promise, assert_same_up_to_sign, features, scores_of, sklearn_scores


@pytest.fixture
def folder(job, tmp_path):
    """Write files into a folder, which becomes the job's source."""
    job["source"] = str(tmp_path / "in")

    def write(files):
        for name, frame in files.items():
            (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table(frame), tmp_path / "in" / name)
        return tmp_path / "in"

    return write


def output(job, **changes):
    pca_ops.run(**{**job, **changes})
    return pd.read_parquet(job["target"])


def test_every_numeric_type_is_read(job):
    numbers = np.random.default_rng(0).integers(0, 50, (40, 7))
    columns = {
        "decimal": pa.array([Decimal(int(n)) / 4 for n in numbers[:, 0]], pa.decimal128(9, 2)),
        "half": pa.array(numbers[:, 1].astype("float16")),
        "flag": pa.array(numbers[:, 2] > 20),
        "nullable": pa.array(pd.array(numbers[:, 3], "Int16")),
        "coded": pa.array(numbers[:, 4]).dictionary_encode(),
        "unsigned": pa.array(numbers[:, 5], pa.uint64()),
        "single": pa.array(numbers[:, 6], pa.float32()),
    }
    pq.write_table(pa.table({**columns, "note": pa.nulls(40, pa.string())}), job["source"])
    expected = np.column_stack([np.array(column.to_pylist(), float) for column in columns.values()])
    rows = output(job, features="*", exclude="note", keys=None, n_components=7)
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(expected, 7))


def test_keys_keep_their_types_and_the_file_its_order(job):
    frame = features(30_000)
    keys = {
        "name": pa.array([f"k{n % 7}" for n in range(30_000)]).dictionary_encode(),
        "at": pa.array(np.arange(30_000), pa.timestamp("ns", "Europe/Oslo")),
        "price": pa.array([Decimal("1.10"), None] * 15_000),
        "tags": pa.array([[1], []] * 15_000),
        "a.b": pa.array(np.arange(30_000, dtype="int16")),
    }
    pq.write_table(pa.table({**frame, **keys}), job["source"], row_group_size=7000)
    pca_ops.run(**{**job, "keys": list(keys)}, memory="16MB")
    written = pq.read_table(job["target"])
    assert written.select(list(keys)).to_pydict() == pa.table(keys).to_pydict()
    assert written.select(list(keys)).schema.types == pq.read_table(job["source"]).select(list(keys)).schema.types
    assert_same_up_to_sign(scores_of(written.to_pandas()), sklearn_scores(frame, 2))


def test_files_may_differ_in_order_and_numeric_type(job, folder):
    frame = features().assign(f_0=lambda f: f["f_0"].where(f.index >= 50, f["f_0"].round()))
    first = frame[:50].astype({"f_0": "int32", "id": "int32"})
    files = {"a.parquet": frame[:0][["id"]], "part-2.parquet": first, "part-10.parquet": frame[50:].iloc[:, ::-1]}
    path = folder({**files, "_tmp/x.parquet": frame, ".x.parquet": frame, "x.parquet.tmp": frame})
    (path / "_SUCCESS").touch()
    rows = output(job)
    assert rows["id"].tolist() == list(range(200))
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(frame, 2))


def test_a_parquet_file_is_read_under_any_name(job, folder):
    path = folder(dict.fromkeys(["000000_0", "000001_0.snappy", "export_2026.01.02", "a.parquet.bak"], features()))
    (path / "schema.json").write_text("{}")
    assert pca_ops.run(**job).rows_read == 600


@pytest.mark.parametrize("pattern", ["", "*/*.parquet", "**/*.parquet"])
def test_linked_folders_are_read_once(job, folder, tmp_path, pattern):
    path = folder({"ds=1/a.parquet": features(), "../archive/a.parquet": features()})
    (path / "ds=2").symlink_to(tmp_path / "archive")
    assert output(job, source=path / pattern, keys=["ds"])["ds"].tolist() == [1] * 200 + [2] * 200
    (path / "latest").symlink_to("ds=1")
    with pytest.raises(DataError, match=r"'latest/a.parquet' is a link to 'ds=1/a.parquet'"):
        output(job, source=path / pattern)


def test_two_links_to_one_folder_elsewhere_are_refused(job, folder, tmp_path):
    path = folder({"a.parquet": features(), "../archive/a.parquet": features()})
    for name in ("january", "latest"):
        (path / name).symlink_to(tmp_path / "archive")
    with pytest.raises(DataError, match="read twice"):
        pca_ops.run(**job)


def test_a_hidden_name_is_skipped_though_it_holds_an_equals_sign(job, folder):
    hidden = [".ds=1.parquet.Xy12Ab", "_ds=1.parquet", ".ds=1.tmp/a.parquet"]
    folder(dict.fromkeys(["ds=1.parquet", "_shard=1/a.parquet", *hidden], features()))
    assert pca_ops.run(**job).rows_read == 400


def test_int96_timestamps_keep_far_dates(job):
    times = pa.array(np.array(["9999-12-31", "0001-01-01", "2026-01-01T00:00:00.000001"], "datetime64[us]"))
    table = pa.table({**features(3), "valid_to": times})
    pq.write_table(table, job["source"], use_deprecated_int96_timestamps=True, store_schema=False)
    pca_ops.run(**{**job, "keys": ["valid_to"]})
    assert pq.read_table(job["target"])["valid_to"].to_pylist() == times.to_pylist()


def test_a_float32_first_file_does_not_narrow_the_rest(job, folder):
    frames = [features(50, dtype="float32"), features(50, seed=1)]
    folder({"a.parquet": frames[0], "b.parquet": frames[1]})
    assert_promise(pca_ops.run(**job).singular_values, pd.concat(frames).filter(like="f_").astype(float))


@pytest.mark.parametrize("lacking", ["a.parquet", "b.parquet"])
def test_a_file_that_lacks_a_feature_is_named(job, folder, lacking):
    folder({"a.parquet": features(), "b.parquet": features(), lacking: features().drop(columns="f_3")})
    with pytest.raises(DataError, match=rf"{lacking} lacks 'f_3'"):
        pca_ops.run(**job, missing="mean")


def test_hive_folders_become_columns(job, folder):
    names = ["code=007/n=1/a.parquet", "code=7/n=2/a.parquet", "code=a%2Fb/n=__HIVE_DEFAULT_PARTITION__/0000_0"]
    path = folder({name: features(3, seed=seed) for seed, name in enumerate(names)})
    pca_ops.run(**{**job, "keys": ["code", "n"]})
    written = pq.read_table(job["target"]).to_pydict()
    assert (written["code"][::3], written["n"][::3]) == (["007", "7", "a/b"], [1, 2, None])
    assert output(job, source=f"{path}/code=*7/*/*.parquet", keys=["code"])["code"].tolist()[::3] == ["007", "7"]
    assert len(output(job, source=f"{path}/code=0*")) == 3


def test_pandas_indexes(job):
    features().drop(columns="id").rename_axis("id").set_axis(pd.RangeIndex(5, 405, 2, name="id")).to_parquet(
        job["source"], row_group_size=60
    )
    assert output(job)["id"].tolist() == list(range(5, 405, 2))
    features().drop(columns="id").sample(frac=1, random_state=0).to_parquet(job["source"])
    assert pca_ops.run(**{**job, "features": "*", "keys": None}, mode="fit").n_features == 6


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 6)])
def test_embeddings_with_null_rows(job, kind):
    values = features(9000).filter(like="f_").to_numpy("float32")
    present = (np.arange(9000) > 4000) & (np.arange(9000) % 3 > 0)
    lists = pa.array([row if kept else None for row, kept in zip(values, present, strict=True)], kind)
    pq.write_table(pa.table({"id": np.arange(9000), "emb": lists}), job["source"], row_group_size=2000)
    if pa.types.is_fixed_size_list(kind) and int(pa.__version__.split(".")[0]) < 26:
        with pytest.raises(DataError, match=r"NULL among its fixed-size lists.*pip install 'pyarrow>=26'"):
            output(job, features="emb", missing="drop")
        return
    rows = output(job, features="emb", missing="drop", emit="vector", memory="16MB")
    assert rows["id"].tolist() == np.flatnonzero(present).tolist()
    assert pq.read_schema(job["target"]).field("pc").type.value_type == pa.float32()
    assert_same_up_to_sign(np.stack(rows["pc"]), sklearn_scores(values[present], 2), atol=1e-4)
    assert np.stack(output(job, features="emb", missing="mean", emit="reconstruction")["emb"]).shape == (9000, 6)


def test_lists_of_different_lengths(job):
    pq.write_table(pa.table({"id": [1, 2, 3], "emb": [[1.0, 2.0], [3.0], [4.0, 5.0, 6.0]]}), job["source"])
    with pytest.raises(DataError, match="'emb' has 1 values in row 2"):
        pca_ops.run(**{**job, "features": "emb"})


@pytest.mark.parametrize("keys", [["id"], []])
@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_row_groups_too_wide_to_open_at_once(job, folder, keys, missing):
    frame = features(9000, 150).assign(f_hive=np.arange(9000) // 5000)
    frame.loc[[7, 8100], "f_149"] = np.nan
    folder({f"f_hive={part}/a.parquet": rows.drop(columns="f_hive") for part, rows in frame.groupby("f_hive")})
    expected = frame.dropna() if missing == "drop" else frame.fillna(frame.mean())
    for mode in ("fit_transform", "transform"):
        rows = output(job, memory="16MB", keys=keys, missing=missing, mode=mode)
        assert_same_up_to_sign(scores_of(rows), sklearn_scores(expected, job["n_components"]))
        assert rows[keys].to_numpy().tolist() == expected[keys].to_numpy().tolist()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.parquet", b"", "b.parquet is not a whole, valid Parquet file"),
        ("b.parquet", features().to_parquet()[:-100], "b.parquet is not a whole, valid Parquet file"),
        ("_delta_log/0.json", b"{}", "no commit is in its log"),
    ],
    ids=["empty", "truncated", "delta"],
)
def test_a_bad_file_among_good_ones(job, folder, name, content, message):
    path = folder({"a.parquet": features()}) / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    with pytest.raises(DataError, match=message):
        pca_ops.run(**job)


def test_paths_that_hold_no_parquet(job, tmp_path):
    (tmp_path / "csv").mkdir()
    features().to_csv(tmp_path / "csv/in.csv")
    cases = {
        "csv": "is CSV.*to_parquet",
        "csv/in.csv": "is CSV",
        "typo": "does not exist",
        "csv/*.parquet": "matches no",
    }
    for path, message in cases.items():
        with pytest.raises(DataError, match=message):
            pca_ops.run(**{**job, "source": tmp_path / path})
    (tmp_path / "empty").mkdir()
    assert pca_ops.run(**{**job, "source": tmp_path / "empty"}).skipped


def test_the_limit_on_files(job, folder, monkeypatch):
    monkeypatch.setattr("pca_ops.connectors.parquet.listing.MAX_FILES", 1)
    folder({"a.parquet": features(), "b.parquet": features()})
    with pytest.raises(DataError, match="holds 2 files, and the limit is 1"):
        pca_ops.run(**job)


@pytest.mark.parametrize(
    ("source", "changes"),
    [
        ("in", {"target": "in/out"}),
        ("in", {"target": "link/out.parquet"}),
        ("in", {"model": "in/model"}),
        ("in/a.parquet", {"target": "in"}),
        ("in/a.parquet", {"target": "in/../in/a.parquet"}),
        ("in/*.parquet", {"target": "in/out.parquet"}),
        ("in/**/*.parquet", {"target": "in/deep/out"}),
        ("in", {"target": "out", "model": "out/model"}),
    ],
)
def test_overlapping_locations_are_refused(job, folder, tmp_path, source, changes):
    (tmp_path / "link").symlink_to(folder({"a.parquet": features()}))
    with pytest.raises(TargetError, match="overlaps"):
        pca_ops.run(**{**job, **{role: tmp_path / path for role, path in {"source": source, **changes}.items()}})
    assert os.listdir(tmp_path / "in") == ["a.parquet"]


def test_a_target_beside_a_glob_is_no_overlap(job, folder):
    path = folder({"day_1.parquet": features()})
    changes = {"source": f"{path}/day_*.parquet", "target": f"{path}/scores.parquet", "model": f"{path}/model"}
    assert [pca_ops.run(**{**job, **changes}).rows_read for _ in range(2)] == [200, 200]


def test_a_single_file_target_keeps_what_is_not_its_own(job):
    assert output(job, partition={"ds": "one"})["ds"].tolist() == ["one"] * 200
    for partition in ({"ds": "two"}, None):
        with pytest.raises(TargetError, match="holds the partition ds=one"):
            pca_ops.run(**job, partition=partition)
    features().to_parquet(job["target"])
    with pytest.raises(TargetError, match="not this stage's output"):
        pca_ops.run(**job)


def test_other_tools_read_the_folder(job, tmp_path):
    target = tmp_path / "scores"
    for ds, kind in (("2026-01-01", "int64"), ("2026-01-02", "int32")):
        features().astype({"id": kind}).to_parquet(job["source"])
        pca_ops.run(**{**job, "target": target}, partition={"ds": ds, "region": "north/east"})
    readers = [
        pd.read_parquet(target),
        pl.read_parquet(target).to_pandas(),
        duckdb.sql(f"from '{target}/**/*.parquet'").df(),
    ]
    for rows in readers:
        assert set(rows) == {"id", "pc_1", "pc_2", "model_version", "ds", "region"}
        assert (len(rows), rows["ds"].nunique(), set(rows["region"])) == (400, 2, {"north/east"})


FORMAT_FIXTURES = {
    "alltypes_plain": ["id", "bool_col", "tinyint_col", "bigint_col", "float_col", "double_col"],
    "alltypes_tiny_pages": ["id", "bool_col", "smallint_col", "float_col", "double_col", "year", "month"],
    "byte_array_decimal": ["value"],
    "byte_stream_split_extended.gzip": ["float*", "double_*", "int*", "decimal_*"],
    "datapage_v2.snappy": ["b", "c", "d"],
    "delta_binary_packed": ["*"],
    "delta_encoding_optional_column": ["*_sk", "c_birth_day", "c_birth_month", "c_birth_year"],
    "fixed_length_decimal": ["value"],
    "float16_nonzeros_and_nans": ["x"],
    "floating_orders_nan_count": ["*"],
    "int32_decimal": ["value"],
    "int32_with_null_pages": ["int32_field"],
    "int64_decimal": ["value"],
}


@pytest.mark.parametrize("name", FORMAT_FIXTURES)
def test_parquet_format_fixtures_give_the_right_numbers(job, public_data, name):
    path = public_data / f"parquet-testing/{name}.parquet"
    options = {"source": path, "features": FORMAT_FIXTURES[name], "keys": None, "n_components": 1, "missing": "drop"}
    result = pca_ops.run(**{**job, **options})
    table = pq.read_table(path, columns=pca_ops.load_model(job["model"]).features)
    values = np.array([column.to_pylist() for column in table.columns], float).T
    complete = values[~np.isnan(values).any(axis=1)]
    assert (result.rows_written, result.rows_dropped) == (len(complete), len(values) - len(complete))
    assert_promise(result.singular_values, complete)


@pytest.mark.parametrize(
    ("name", "column", "message"),
    [
        ("alltypes_plain", "*", "Not numeric .* 'date_string_col', 'string_col' .binary.; 'timestamp_col' .timest"),
        ("column_chunk_key_value_metadata", "*", "no rows"),
        ("datapage_v2.snappy", "e", "'e' has 2 values in row 5"),
        ("list_columns", "int64_list", "'int64_list' has 2 values in row 2"),
        ("list_columns", "utf8_list", "Not numeric .* 'utf8_list'"),
        ("null_list", "emptylist", "'emptylist' starts with an empty list"),
        ("page_v2_empty_compressed", "*", "All 10 rows have a NULL or NaN among 'integer_column'"),
    ],
)
def test_parquet_format_fixtures_give_a_clear_error(job, public_data, name, column, message):
    options = {"source": public_data / f"parquet-testing/{name}.parquet", "features": column, "keys": None}
    with pytest.raises(DataError, match=message):
        pca_ops.run(**{**job, **options, "n_components": 1}, missing="drop", on_empty="fail")
