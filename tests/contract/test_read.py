"""`pca_ops.read` on every kind of location, against independent readers and DuckDB's SQL."""

import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pca_ops
from pca_ops import DataError, OptionError
from tests.support.oracles import features, scores_of

ROWS = pa.table(
    {
        "id": [1, 2, 3, 4, 5, 2**60 + 1],
        "n": pa.array([1, 2, None, 4, 5, 6]),
        "x": [0.1, 2.5, None, -1.0, 7.0, 0.0],
        "land": ["DE", "de", None, "AT", "it's", "007"],
        "day": [date(2026, 1, number) for number in range(1, 6)] + [None],
    }
)
CONDITIONS = [
    ([("land", "==", "DE")], "land = 'DE'"),
    ([("land", "=", "it's")], "land = 'it''s'"),
    ([("land", "==", 7)], "land = '7'"),
    ([("land", "!=", "DE")], "land <> 'DE'"),
    ([("land", "<", "a")], "land < 'a'"),
    ([("land", "in", ["de", "AT", None])], "land IN ('de', 'AT', NULL)"),
    ([("land", "not in", ["DE"])], "land NOT IN ('DE')"),
    ([("n", "not in", [1, None])], "n NOT IN (1, NULL)"),
    ([("n", "in", [])], "false"),
    ([("n", "not in", [])], "true"),
    ([("n", "in", "[1, 4]")], "n IN (1, 4)"),
    ([("n", "is", None)], "n IS NULL"),
    ([("n", ">", "2"), ("n", "<=", 5.0), ("x", "is not", None)], "n > 2 AND n <= 5 AND x IS NOT NULL"),
    ([("id", "==", np.int64(2**60))], "false"),
    ([("id", ">", 2**60)], f"id > {2**60}"),
    ([("x", "<=", "0.1")], "x <= 0.1"),
    ([("day", ">=", "2026-01-04")], "day >= '2026-01-04'"),
    ([("day", "in", [date(2026, 1, 2)])], "day = '2026-01-02'"),
]


@pytest.fixture(
    params=["local", "delta", "iceberg", "sqlite", "postgres", "mariadb", "mysql", "warehouse", "duckdb", "snowflake"]
)
def reader(request):
    """One back end for each way to read rows."""
    return request.getfixturevalue(request.param)


def ids_in_sql(rows, where):
    return sorted(row[0] for row in duckdb.from_arrow(rows).filter(where).select("id").fetchall())


def ids_read(location, filters):
    return sorted(pca_ops.read(location, columns="id", filters=filters)["id"].to_pylist())


@pytest.mark.parametrize("emit", ["columns", "vector"])
def test_every_location_of_a_result(backend, emit):
    for seed, day in enumerate(["2026-01-01", "2026-01-02"]):
        result = pca_ops.run(
            source=backend.write(f"in{seed}", features(50, seed=seed)),
            target=backend.location("scores"),
            model=backend.store("model"),
            partition={"ds": day},
            keys=["id"],
            features=["f_*"],
            n_components=2,
            emit=emit,
        )

    def with_login(location):
        """A result holds no secrets."""
        if backend.is_database:
            return location | {"url": backend.url}
        if isinstance(location, dict) and "catalog" in location:
            return location
        path = location if isinstance(location, str) else location["path"]
        return {"path": path, "storage_options": backend.options}

    assert pca_ops.read(with_login(result.target)).num_rows == 100
    rows = pca_ops.read(with_login(result.target), filters=[("ds", "==", day)]).to_pandas().sort_values("id")
    scores = np.stack(rows["pc"]) if emit == "vector" else scores_of(rows)
    expected = pca_ops.load_model(backend.store("model")).transform(features(50, seed=1).filter(like="f_"))
    np.testing.assert_allclose(scores, expected, atol=1e-9)
    assert set(rows["ds"].astype(str)) == {day}

    variance = pca_ops.read(with_login(result.variance))
    np.testing.assert_allclose(sorted(variance["explained_variance"].to_pylist())[::-1], result.explained_variance)
    loadings = pca_ops.read(with_login(result.loadings))
    assert loadings.shape == backend.read_location(with_login(result.loadings)).shape


def test_filters_follow_sql(reader):
    frame = ROWS.to_pandas().astype({"n": "Int64"})
    location = reader.write("rows", frame)
    for filters, where in CONDITIONS:
        assert ids_read(location, filters) == ids_in_sql(ROWS, where), where


SPELLED_TIMES = pa.table(
    {"id": [1, 2, 3, 4, 5], "at": ["2026-01-31", "2026-02-01", "2026-02-01T01:00:00+01:00", "2026-02-01 12:00", None]}
)


@pytest.mark.parametrize("place", ["file", "folders", "sqlite"])
def test_text_that_is_compared_with_a_time_is_read_as_times(place, sqlite, tmp_path):
    pq.write_table(SPELLED_TIMES, tmp_path / "file")
    pq.write_to_dataset(SPELLED_TIMES, tmp_path / "folders", partition_cols=["at"])
    location = sqlite.write("rows", SPELLED_TIMES.to_pandas()) if place == "sqlite" else tmp_path / place
    midnight = datetime(2026, 2, 1, tzinfo=UTC)
    assert ids_read(location, [("at", "==", midnight)]) == [2, 3]
    assert ids_read(location, [("at", ">=", midnight)]) == [2, 3, 4]
    assert ids_read(location, [("at", "in", [pd.Timestamp("2026-01-31"), None])]) == [1]
    assert ids_read(location, [("at", "not in", [midnight])]) == [1, 4]
    # Folders that are all named by times count as a column of times.
    assert ids_read(location, [("at", "==", "2026-02-01")]) == ([2, 3] if place == "folders" else [2])


def test_other_text_is_not_compared_with_a_time(tmp_path):
    pq.write_table(ROWS, tmp_path / "rows.parquet")
    with pytest.raises(OptionError, match="the text in column 'land' should be a date"):
        ids_read(tmp_path / "rows.parquet", [("land", "<", datetime(2026, 2, 1, tzinfo=UTC))])


def test_filters_on_folders_names_follow_sql(tmp_path):
    pq.write_to_dataset(ROWS, tmp_path, partition_cols=["land", "n", "day"])
    for filters, where in CONDITIONS:
        assert ids_read(tmp_path, filters) == ids_in_sql(ROWS, where), where


def test_values_take_the_columns_type(tmp_path):
    rows = pa.table(
        {
            "id": [1, 2, 3],
            "single": pa.array([0.1, float("nan"), 3], pa.float32()),
            "price": pa.array([Decimal("0.10"), Decimal("0.30"), None]),
            "at": pa.array([datetime(2026, 1, 1, hour, tzinfo=UTC) for hour in (0, 6, 12)], pa.timestamp("ns", "CET")),
            "naive": pa.array([datetime(2026, 1, 1, hour) for hour in (0, 6, 12)]),
            "flag": [True, False, None],
            "plan": pa.array(["gold", None, "free"]).dictionary_encode(),
        }
    )
    pq.write_table(rows, path := tmp_path / "rows.parquet")
    expected = {
        ("single", "==", 0.1): [1],
        ("single", ">", 2): [2, 3],
        ("price", "==", 0.3): [2],
        ("at", ">=", "2026-01-01T07:00+01:00"): [2, 3],
        ("naive", "<", "2026-01-01 06:00"): [1],
        ("naive", "==", date(2026, 1, 1)): [1],
        ("flag", "!=", "true"): [2],
        ("plan", "not in", ("gold",)): [3],
    }
    assert {condition: ids_read(path, [condition]) for condition in expected} == expected


def test_columns_come_in_the_order_asked_for_also_with_no_rows(reader):
    location = reader.write("rows", features(20))
    rows = pca_ops.read(location, columns=["f_3", "i*"], filters=[("f_0", ">", 1e9)])
    assert (rows.column_names, rows.num_rows) == (["f_3", "id"], 0)
    assert pca_ops.read(location, columns=["f_3"], filters=[("id", "==", -1)]).shape == (0, 1)
    pd.testing.assert_frame_equal(pca_ops.read(location).to_pandas(), features(20))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"columns": ["lnd"]}, DataError, "Option 'columns'.*Did you mean 'land'"),
        ({"filters": [("lnd", "==", "DE")]}, DataError, "Option 'filters'.*Did you mean 'land'"),
        ({"filters": [("l*", "==", "DE")]}, OptionError, "takes no glob"),
        ({"filters": ("land", "==", "DE")}, OptionError, "a list of conditions"),
        ({"filters": [[("n", "==", 1)], [("n", "==", 2)]]}, OptionError, "must all hold"),
        ({"filters": [("land", "like", "D%")]}, OptionError, "'like' is no comparison"),
        ({"filters": [("land", "in", "DE")]}, OptionError, "takes a list"),
        ({"filters": [("land", "==", None)]}, OptionError, "'is', None"),
        ({"filters": [("n", "==", 2.5)]}, OptionError, "column 'n' with 2.5"),
        ({"filters": [("day", "==", "2026-01-01T06:00")]}, OptionError, "no value of its type, date"),
    ],
)
def test_mistakes_are_named(tmp_path, options, error, message):
    pq.write_table(ROWS, tmp_path / "rows.parquet")
    with pytest.raises(error, match=message):
        pca_ops.read(tmp_path / "rows.parquet", **options)


def test_a_job_with_no_conn_id_does_not_import_airflow(job):
    code = f"""
import sys, pca_ops
result = pca_ops.run(**{job})
assert pca_ops.read(result.target).num_rows and pca_ops.load_model(result.model).n_components
assert "airflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_partition_that_is_ruled_out_is_not_read(tmp_path):
    for day in ("2026-01-01", "2026-01-02"):
        (tmp_path / f"ds={day}").mkdir()
        features().to_parquet(tmp_path / f"ds={day}/rows.parquet")
    with open(tmp_path / "ds=2026-01-01/rows.parquet", "r+b") as file:
        file.seek(4)
        file.write(b"\xff" * 2000)  # Its pages are damaged, and its footer is whole.
    assert pca_ops.read(tmp_path, filters=[("ds", ">", date(2026, 1, 1))]).num_rows == 200
    with pytest.raises(DataError, match="ds=2026-01-01"):
        pca_ops.read(tmp_path)


def test_the_database_leaves_out_the_rows_that_are_ruled_out(postgres):
    postgres.sql("create view v as select n, 10 / n as share, 'd' || n as ds from generate_series(0, 2) n")
    for condition in [("n", ">=", 1), ("ds", "in", ["d1", "d2"])]:
        assert pca_ops.read(postgres.location("v"), filters=[condition])["share"].to_pylist() == [10, 5]
    with pytest.raises(DataError, match="division by zero"):
        pca_ops.read(postgres.location("v"))
