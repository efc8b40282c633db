"""A source's `filters` and lists of paths in a run, against DuckDB's SQL and the same rows given alone."""

import json
import random
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pca_ops
from pca_ops import DataError, OptionError, TargetError
from tests.support.oracles import features, scores_of

DAYS = [f"2026-01-{number:02}" for number in range(1, 11)]


def history(rows=400):
    frame = features(rows)
    return frame.assign(ds=np.repeat(DAYS, rows // 10), land=np.resize(["DE", "de", "AT", None], rows))


def filtered(location, filters):
    return ({"path": location} if isinstance(location, str) else location) | {"filters": filters}


def damage_pages(path):
    with open(path, "r+b") as file:
        file.seek(4)
        file.write(b"\xff" * 200)


def assert_runs_as_on(frame, job, tmp_path, **options):
    frame.to_parquet(alone := tmp_path / "alone.parquet", index=False)
    places = {"source": alone, "target": tmp_path / "alone-out.parquet", "model": tmp_path / "alone-model"}
    expected, found = pca_ops.run(**job | places, **options), pca_ops.run(**job, **options)
    assert found.rows_read == found.rows_written == len(frame)
    np.testing.assert_allclose(found.explained_variance, expected.explained_variance, rtol=1e-9)
    ours, theirs = pd.read_parquet(found.target), pd.read_parquet(expected.target)
    assert list(ours.columns) == list(theirs.columns)
    assert ours["id"].tolist() == frame["id"].tolist()
    np.testing.assert_allclose(scores_of(ours), scores_of(theirs), atol=1e-8)


@pytest.mark.parametrize("place", ["local", "s3", "sqlite", "postgres", "mariadb", "duckdb", "snowflake"])
def test_a_run_sees_only_the_rows_that_are_kept(request, job, tmp_path, place):
    frame = history()
    filters = [["ds", ">=", "2026-01-04"], ["land", "not in", ["de"]], ["f_1", "<", frame["f_1"].median()]]
    job["source"] = filtered(request.getfixturevalue(place).write("rows", frame), filters)
    kept = frame[(frame.ds >= "2026-01-04") & frame.land.isin(["DE", "AT"]) & (frame.f_1 < frame.f_1.median())]
    assert_runs_as_on(kept, job, tmp_path, categorical=["land"])


def test_rows_that_are_left_out_are_not_checked_or_sampled(job, tmp_path):
    frame = history()
    frame.loc[frame.land != "DE", "f_0"] = np.inf
    frame.to_parquet(job["source"], row_group_size=30)
    job["source"] = filtered(job["source"], '[["land", "=", "DE"]]')
    assert_runs_as_on(frame[frame.land == "DE"], job, tmp_path, kernel={"type": "rbf", "landmarks": 20})


def test_rows_too_wide_to_decode_at_once(job, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 250))).add_prefix("f_").assign(id=range(600))
    frame.to_parquet(job["source"], row_group_size=200)
    job["source"] = filtered(job["source"], [["f_3", ">", 0]])
    assert_runs_as_on(frame[frame.f_3 > 0], job, tmp_path, memory="16MB")


def random_column(kind, generator):
    """Runs of few values, so that statistics rule some row groups in and some out."""
    values = {
        "int": [-(2**62), -1, 0, 3, 2**62 + 1],
        "unsigned": [0, 7, 2**63 + 1, 2**64 - 1],
        "float": [-np.inf, -1.5, -0.0, 0.0, 2.25, np.inf],
        "text": ["", "A", "a", "it's", "z", "é", "😀"],
        "day": [date(1969, 12, 31), date(2026, 1, 1), date(2026, 1, 2)],
        "at": [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(milliseconds=step) for step in (-1, 0, 1, 10**8)],
        "flag": [False, True],
    }[kind]
    gaps = [None, np.nan] if kind == "float" else [None]
    runs = (generator.choices(generator.sample(values + gaps, generator.randint(1, 2)), k=4) for _ in range(25))
    types = {"unsigned": pa.uint64(), "float": pa.float32(), "at": pa.timestamp("ms", "Asia/Tokyo")}
    return values, pa.array([value for run in runs for value in run], types.get(kind))


@pytest.mark.parametrize("kind", ["int", "unsigned", "float", "text", "day", "at", "flag"])
def test_statistics_never_change_the_rows(tmp_path, kind):
    generator = random.Random(kind)
    values, column = random_column(kind, generator)
    rows = pa.table({"id": range(100), "x": column})
    pq.write_table(rows, path := tmp_path / "rows.parquet", row_group_size=4)
    oracle = duckdb.connect()
    oracle.execute("CREATE TABLE t AS SELECT * FROM rows")
    cases = [
        (("x", sign, value), f"x {sign} ?", [value]) for sign in ("=", "!=", "<", "<=", ">", ">=") for value in values
    ]
    for sign in ("in", "not in"):
        pairs = (generator.sample([*values, None], 2) for _ in range(8))
        cases += [(("x", sign, pair), f"x {sign} (?, ?)", pair) for pair in pairs]
    cases += [(("x", sign, None), f"x {sign} NULL", []) for sign in ("is", "is not")]
    for condition, where, bound in cases:
        expected = [
            found for (found,) in oracle.execute(f"SELECT id FROM t WHERE {where} ORDER BY id", bound).fetchall()
        ]
        assert pca_ops.read(path, columns="id", filters=[condition])["id"].to_pylist() == expected, condition


def test_row_groups_that_are_ruled_out_are_not_decoded(job, tmp_path):
    frame = history().drop(columns="id").rename_axis("id")  # pandas stores this index as a range, with no column.
    frame.to_parquet(job["source"], row_group_size=40)
    damage_pages(job["source"])
    with pytest.raises(DataError, match=r"in\.parquet"):
        pca_ops.run(**job)
    job["source"] = filtered(job["source"], [["ds", "in", DAYS[1::3]]])
    assert_runs_as_on(frame[frame.ds.isin(DAYS[1::3])].reset_index(), job, tmp_path)


def test_folders_that_are_ruled_out_are_not_opened(job, tmp_path):
    frame = history()
    frame.to_parquet(lake := tmp_path / "lake", partition_cols=["ds"])
    (lake / "ds=2026-01-01/half-written.parquet").write_bytes(b"PAR1")
    job["source"] = filtered(str(lake), [["ds", ">", "2026-01-07"]])
    assert_runs_as_on(frame[frame.ds > "2026-01-07"], job, tmp_path)
    code = f"import sys, pca_ops; pca_ops.run(**{job}); assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_stored_column_counts_and_not_the_folder_of_its_name(tmp_path):
    for folder, hours in {"07": [7, 8], "09": [9, 7]}.items():
        (tmp_path / f"hour={folder}").mkdir()
        pq.write_table(pa.table({"hour": hours}), tmp_path / f"hour={folder}/rows.parquet")
    for value, count in [(7, 2), ("07", 2), ("08", 1)]:
        assert pca_ops.read(tmp_path, filters=[["hour", "==", value]]).num_rows == count


def test_a_filter_does_not_change_the_type_of_a_folders_name(tmp_path):
    pq.write_to_dataset(pa.table({"id": [1, 2, 3], "month": ["09", "10", "11"]}), tmp_path, partition_cols=["month"])
    assert pca_ops.read(tmp_path, filters=[["month", ">=", 10]])["month"].to_pylist() == ["10", "11"]
    assert pca_ops.read(tmp_path, filters=[["month", "in", [9, 10]]])["month"].to_pylist() == ["09", "10"]
    assert pca_ops.read(tmp_path / "month=09", filters=[["month", "==", "9"]]).num_rows == 1


def test_folders_whose_names_are_not_all_numbers_are_names(tmp_path):
    for name in ("7", "007", "10"):
        pq.write_to_dataset(pa.table({"id": [name], "x": [name]}), tmp_path, partition_cols=["x"])
    assert ids(tmp_path, "==", "007") == ["007"]
    pq.write_to_dataset(pa.table({"id": ["other"], "x": ["other"]}), tmp_path, partition_cols=["x"])
    assert ids(tmp_path, "==", 10) == ["10"]
    with pytest.raises(OptionError, match="not all of its folders' names are numbers"):
        ids(tmp_path, ">", 9)


UUIDS = [UUID(int=0xAB), UUID(int=0xCD)]
PLACES = ["postgres", "mariadb", "duckdb", "sqlite"]
# For each kind of column: its type in Arrow and in each of the places, its rows, and the rows that conditions keep.
TYPED = {
    "single": (
        [pa.float32(), "real", "float", "float", "real"],
        [0.1, 0.2, None],
        [("==", 0.1, [0]), (">", "0.1", [1]), ("not in", "[0.1]", [1])],
    ),
    "amount": (
        [pa.decimal128(9, 2), "numeric", "decimal(9,2)", "decimal(9,2)", "decimal(9,2)"],
        [Decimal("0.10"), Decimal(9), None, Decimal("10.5")],
        [(">", 9, [3]), ("<=", "9.0", [0, 1]), ("in", [0.1, 10.5, None], [0, 3]), ("not in", [9, None], [])],
    ),
    "moment": (
        [pa.timestamp("us"), "timestamp", "datetime(6)", "timestamp", "timestamp"],
        [datetime(2026, 1, 25), datetime(2026, 1, 25, 10), None, datetime(2026, 1, 24, 23)],
        [
            ("==", "2026-01-25", [0]),
            ("<=", date(2026, 1, 25), [0, 3]),
            (">=", "2026-01-25 00:00:00+00:00", [0, 1]),
            (">", "2026-01-25T00:30+01:00", [0, 1]),
            ("!=", "2026-01-25T10:00Z", [0, 3]),
        ],
    ),
    "day": (
        [pa.date32(), "date", "date", "date", "date"],
        [date(2026, 1, 25), date(2026, 1, 26), None],
        [(">=", "20260126", [1]), (">=", "2026-01-25 00:00:00+00:00", [0, 1]), ("is", None, [2])],
    ),
    "flag": ([pa.bool_(), *["boolean"] * 4], [True, False, None], [("==", "True", [0]), ("!=", 1, [1])]),
    "token": (
        [pa.uuid(), *["uuid"] * 4],
        [*UUIDS, None],
        [("==", UUIDS[0], [0]), ("in", [str(UUIDS[1]).upper()], [1])],
    ),
    "word": (
        [pa.string(), "text", "varchar(9) character set latin1", "text collate nocase", "text collate nocase"],
        ["é", "É", None],
        [("in", ["😀", "é"], [0])],
    ),
}


def ids(location, comparison, value):
    return sorted(pca_ops.read(location, columns="id", filters=[("x", comparison, value)])["id"].to_pylist())


def literal(value):
    if value is None:
        return "NULL"
    return str(value) if isinstance(value, bool | float | Decimal) else f"'{value}'"


@pytest.mark.parametrize("place", ["file", "folders", *PLACES])
def test_every_source_keeps_the_same_rows_of_each_type(request, tmp_path, place):
    for name, ((kind, *declared), values, cases) in TYPED.items():
        rows, location = pa.table({"id": range(len(values)), "x": pa.array(values, kind)}), tmp_path / name
        if place == "file" or (place, name) == ("folders", "token"):
            pq.write_table(rows, location, row_group_size=1)
        elif place == "folders":
            pq.write_to_dataset(rows, location, partition_cols=["x"])
        else:
            database = request.getfixturevalue(place)
            listed = ", ".join(f"({number}, {literal(value)})" for number, value in enumerate(values))
            database.sql(
                f"create table {name} (id integer, x {declared[PLACES.index(place)]})",
                f"insert into {name} values {listed}",
            )
            location = database.location(name)
        for comparison, value, expected in cases:
            assert ids(location, comparison, value) == expected, (name, comparison, value)


def test_what_travels_as_text_or_bytes_is_not_compared_as_such(postgres, mariadb):
    postgres.sql("create view v as select * from (values (0, 'NaN'::numeric), (1, 1e40), (2, 1e40 + 1)) t(id, x)")
    assert ids(postgres.location("v"), ">", 10**40) == [0, 2]
    postgres.sql("create view spans as select 0 as id, interval '10 days' as x")
    with pytest.raises(OptionError, match="cannot order column 'x', which is interval"):
        ids(postgres.location("spans"), ">", "2 days")
    mariadb.sql("create table bits (id int, x bit(1))", "insert into bits values (0, 1)")
    with pytest.raises(OptionError, match="no value of its type"):
        ids(mariadb.location("bits"), "==", 1)


def test_sqlite_rules_out_ranges_of_times_but_no_other_spelling(sqlite):
    sqlite.sql(
        "create table t (id, x datetime)",
        "insert into t values (0, '2026-01-01 is never read'), (1, '2026-01-24T23:00-02:00'), (2, '20260125T0100')",
    )
    assert ids(sqlite.location("t"), ">=", "2026-01-25") == [1, 2]
    assert ids(sqlite.location("t"), "==", "2026-01-25T01:00") == [1, 2]


def test_nanoseconds_count(tmp_path):
    times = pd.to_datetime(["2026-01-01 00:00:00.000000100", "2026-01-01 00:00:00.000000900"])
    pd.DataFrame({"id": [0, 1], "x": times}).to_parquet(path := tmp_path / "times.parquet", row_group_size=1)
    for first in (times[0], str(times[0]), times.to_numpy()[0]):
        assert ids(path, ">", first) == [1]
    assert ids(path, "in", times[:1]) == ids(path, "in", times.to_numpy()[:1]) == [0]


@pytest.mark.parametrize("kept", [0, 1])
def test_a_large_row_group_of_lists_whose_other_rows_have_another_length(job, tmp_path, kept):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"id": range(6000), "encoder": np.arange(6000) % 2})
    frame["embedding"] = [random.normal(size=(4, 400)[encoder]) for encoder in frame.encoder]
    frame.to_parquet(job["source"])
    job |= {"source": filtered(job["source"], [["encoder", "==", kept]]), "features": ["embedding"]}
    assert_runs_as_on(frame[frame.encoder == kept], job, tmp_path)


@pytest.mark.parametrize("place", PLACES)
def test_a_list_of_features_can_be_tested_for_null(request, job, place):
    database = request.getfixturevalue(place)
    kind, form = {"postgres": ("float8[]", "array{}"), "duckdb": ("double[]", "{}")}.get(place, ("text", "'{}'"))
    rows = ", ".join(f"({n}, {form.format([n, n * n, 1.5]) if n % 3 else 'NULL'})" for n in range(9))
    database.sql(f"create table t (id integer, e {kind})", f"insert into t values {rows}")
    pca_ops.run(**job | {"source": filtered(database.location("t"), [["e", "is not", None]]), "features": ["e"]})
    assert pd.read_parquet(job["target"])["id"].tolist() == [1, 2, 4, 5, 7, 8]


def test_with_no_row_left_the_source_is_empty_and_mistakes_are_still_named(job, tmp_path):
    history().to_parquet(lake := str(tmp_path / "lake"), partition_cols=["ds"])
    for condition in (["ds", ">", "2027"], ["land", "==", "B"]):
        assert pca_ops.run(**job | {"source": filtered(lake, [condition])}).skipped
    with pytest.raises(DataError, match="Did you mean 'land'"):
        pca_ops.run(**job | {"source": filtered(lake, [["ds", ">", "2027"], ["lnd", "==", "DE"]])})
    with pytest.raises(OptionError, match="no value of its type"):
        pca_ops.run(**job | {"source": filtered(lake, [["id", ">", "many"]])})


def test_the_database_rules_out_ranges_of_text_and_times(postgres):
    postgres.sql(
        "create view v as select n, 10 / n as share, '2026-01-0' || 3 * n + 1 as ds, "
        "timestamptz '2026-01-01 00:00Z' + n * interval '5 days' as at from generate_series(0, 2) n"
    )
    for condition in [("ds", ">=", "2026-01-04"), ("at", ">=", "2026-01-06T01:00+01:00")]:
        assert pca_ops.read(filtered(postgres.location("v"), [condition]))["share"].to_pylist() == [10, 5]


def test_a_filtered_table_is_still_not_its_own_target(job, sqlite):
    pca_ops.run(**job | {"target": sqlite.location("scores")})
    source = filtered(sqlite.location("scores"), [["id", "<", 50]])
    with pytest.raises(TargetError, match="reads the target"):
        pca_ops.run(**job | {"source": source, "target": sqlite.location("scores")})


@pytest.mark.parametrize("place", ["local", "s3"])
def test_a_list_of_paths_is_one_source_in_its_order(request, job, tmp_path, place):
    files, frame = request.getfixturevalue(place), history()
    days = [frame[frame.ds == day] for day in DAYS[:4]]
    for day, rows in zip(DAYS, days, strict=False):
        files.write(f"lake/ds={day}", rows.drop(columns="ds"))
    paths = [f"{files.root}/lake/ds={name}" for name in ("2026-01-04/data.parquet", "2026-01-0[12]/*", "2026-01-03/")]
    job["source"] = {"path": json.dumps(paths), "storage_options": files.options, "filters": [["ds", "!=", DAYS[1]]]}
    assert_runs_as_on(pd.concat([days[3], days[0], days[2]]), job | {"keys": ["id", "ds"]}, tmp_path)


def test_mistakes_in_a_list_of_paths(job, tmp_path):
    (tmp_path / "link.parquet").symlink_to(job["source"])
    for other, error, message in [
        (job["source"], DataError, "read twice"),
        (f"{tmp_path}/../{tmp_path.name}/in.parquet", DataError, "read twice"),
        (tmp_path / "link.parquet", DataError, "read twice"),
        (tmp_path / "absent.parquet", DataError, "absent.parquet does not exist"),
        (job["target"], TargetError, "overlaps the source"),
        ({"path": "a"}, OptionError, "a list should hold one path or more"),
    ]:
        with pytest.raises(error, match=message):
            pca_ops.run(**job | {"source": [job["source"], other]})
    (tmp_path / "latest.parquet").symlink_to(job["source"])
    with pytest.raises(DataError, match="read twice"):
        pca_ops.read([tmp_path / "link.parquet", tmp_path / "latest.parquet"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": []}, "one path or more"),
        ({"source": {"url": "sqlite://", "sql": "SELECT 1", "filters": [["a", "=", 1]]}}, "not with 'sql'"),
        ({"target": {"path": "out", "filters": [["a", "=", 1]]}}, "only a 'source' takes 'filters'"),
        ({"model": ["a", "b"]}, "only a 'source' takes a list"),
    ],
)
def test_where_they_have_no_meaning(job, options, message):
    with pytest.raises(OptionError, match=message):
        pca_ops.run(**job | options)
