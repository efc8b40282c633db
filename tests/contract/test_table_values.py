"""Values on their way into and out of a database: keys unchanged, lists as lists, and a bounded number of bytes."""

import subprocess
import sys
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pca_ops
from pca_ops import DataError, OptionError, TargetError
from pca_ops.connectors.connections import Connections
from pca_ops.connectors.sql.source import SqlSource
from pca_ops.connectors.sql.text import TableName
from pca_ops.control import Control
from pca_ops.data.blocks import PACKED
from pca_ops.data.budget import Budget
from pca_ops.data.selection import Selection
from pca_ops.model.features import FeatureSchema
from pca_ops.spec.locations import parse_location
from tests.support.oracles import assert_same_up_to_sign, features, scores_of, sklearn_scores

ROWS = 40
known_databases = pytest.mark.parametrize(
    "database", ["sqlite", "postgres", "mariadb", "mysql", "duckdb"], indirect=True
)


def random_keys(seed):
    """Columns of the key types that every database holds, each with its extremes and a NULL."""
    random = np.random.default_rng(seed)
    numbers = random.integers(-(2**63), 2**63 - 1, ROWS).tolist()
    times = [datetime(1971, 1, 1) + timedelta(microseconds=number % 10**15) for number in numbers]
    texts = ["".join(random.choice(list("aA0 é'\"\\%:\n😀"), random.integers(6))) for _ in numbers]
    columns = {
        "int64": ([2**63 - 1, -(2**63), *numbers], pa.int64()),
        "int8": ([number % 256 - 128 for number in numbers], pa.int8()),
        "uint32": ([2**32 - 1, *(number % 2**32 for number in numbers)], pa.uint32()),
        "float64": ([0.1, 1e-300, 1e300, *(number / 7 for number in numbers)], pa.float64()),
        "float32": ([0.1, *(number / 7 for number in numbers)], pa.float32()),
        "flag": ([number > 0 for number in numbers], pa.bool_()),
        "words": (["007", "1e3", "a ", "x" * 70_000, *texts], pa.string()),
        "coded": (texts, pa.dictionary(pa.int8(), pa.string())),
        "bytes": ([b"", b"\0\xff", *(random.bytes(5) for _ in numbers)], pa.binary()),
        "price": ([Decimal(f"{number}{number % 10**9}e-10") for number in numbers], pa.decimal128(30, 10)),
        "day": ([date(9999, 12, 31), *(when.date() for when in times)], pa.date32()),
        "clock": ([time(0), *(when.time() for when in times)], pa.time64("us")),
        "naive": (times, pa.timestamp("ns")),
        "zoned": ([when.replace(tzinfo=UTC) for when in times], pa.timestamp("us", "Asia/Tokyo")),
        "uuid": ([uuid.UUID(int=abs(number)).bytes for number in numbers], pa.uuid()),
    }
    return {name: pa.array([*values[: ROWS - 1], None], kind) for name, (values, kind) in columns.items()}


def as_type_of(original, value):
    """A value in the Python type of the original, for which a database may have only text or another class."""
    if isinstance(value, timedelta):
        return (datetime.min + value).time()
    if isinstance(value, str) and not isinstance(original, str):
        value = getattr(type(original), "fromisoformat", type(original))(value)
    if isinstance(value, datetime) and original.tzinfo and not value.tzinfo:
        return value.replace(tzinfo=UTC)
    return value


@known_databases
@pytest.mark.parametrize("seed", range(2))
def test_keys_go_in_and_come_out_unchanged(job, database, tmp_path, seed):
    keys = random_keys(seed)
    pq.write_table(pa.table({**features(ROWS), **keys}), job["source"])
    job["keys"] = ["id", *keys]
    for _ in range(2):
        pca_ops.run(**{**job, "target": database.location("scores")})
    pca_ops.run(**{**job, "source": database.location("scores"), "features": "pc_*", "model": tmp_path / "second"})
    returned = pq.read_table(job["target"]).sort_by("id")
    for name, column in keys.items():
        originals = column.to_pylist()
        stored = [value for (value,) in database.sql(f"SELECT scores.{name} FROM scores ORDER BY id")]
        if name == "float32":  # Python's drivers read single precision from its shortest text.
            stored = pa.array(stored, pa.float32()).to_pylist()
        for values in (stored, returned[name].to_pylist()):
            assert list(map(as_type_of, originals, values)) == originals, name


@known_databases
def test_a_key_that_a_table_cannot_hold_is_kept_or_refused(job, database):
    hard = {
        "nan": pa.array([float("nan"), float("inf")]),
        "nanoseconds": pa.array([1, 2], pa.timestamp("ns")),
        "nul": pa.array(["a\0b", "a"]),
        "huge": pa.array([2**64 - 1, 2**63], pa.uint64()),
        "fine": pa.array([1, 2], pa.time64("ns")),
    }
    for name, column in hard.items():
        pq.write_table(pa.table({**features(2), "k": column}), job["source"])
        try:
            pca_ops.run(**{**job, "target": database.location(name), "keys": ["id", "k"], "n_components": 1})
        except (DataError, TargetError):
            assert not database.exists(name) or database.read(name).empty
        else:
            whole = "k::varchar" if (database.engine.name, name) == ("duckdb", "nanoseconds") else "k"
            stored = database.sql(f"SELECT {whole} FROM {name} ORDER BY id")
            assert [str(value) for (value,) in stored] == [str(value) for value in column.to_pylist()], name


@pytest.mark.parametrize("values", ["'a', x'61'", "1, '1'", "9007199254740993, 0.5"])
def test_a_sqlite_key_of_mixed_types_is_refused(job, sqlite, values):
    first, second = values.split(", ")
    sqlite.write("features", features())
    source = sqlite.query(f"select iif(id % 2, {first}, {second}) k, * from features")
    with pytest.raises(DataError, match=r"'k' .* mixes types"):
        pca_ops.run(**{**job, "source": source, "keys": ["k"]})


def test_a_vector_reads_back_as_a_list_column(job, database, tmp_path):
    first = pca_ops.run(**{**job, "target": database.location("scores"), "n_components": 4}, emit="vector")
    database.sql("CREATE VIEW seen AS SELECT * FROM scores")
    sources = [first.target | {"url": database.url}, database.location("seen"), database.query("select * from scores")]
    for source in sources[:1] if database.url.startswith("warehouse") else sources:
        result = pca_ops.run(**{**job, "source": source, "features": "pc", "model": tmp_path / "second"})
        assert result.n_features == 4
        scores = scores_of(pd.read_parquet(job["target"]).sort_values("id"))
        assert_same_up_to_sign(scores, sklearn_scores(features(), 2))


def test_a_text_that_stops_being_a_list_is_named(job, sqlite):
    sqlite.write("features", pd.DataFrame({"id": range(20), "emb": ["[1, 2.5]"] * 19 + ['["1", "2"]']}))
    with pytest.raises(DataError, match=r"'emb' .only some of its values are JSON lists"):
        pca_ops.run(**{**job, "source": sqlite.location("features"), "features": "emb"})


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mariadb", "duckdb"], indirect=True)
def test_long_keys_come_in_batches_within_the_budget(job, database, monkeypatch):
    """The first keys are short, and PostgreSQL keeps the long ones outside the table's pages."""
    frame = features(30_000).assign(note=lambda rows: np.where(rows["id"].between(20_000, 21_999), "long", "short"))
    database.write("features", frame)
    long_text = "hex(zeroblob(10000))" if database.engine.name == "sqlite" else "repeat('0', 20000)"
    database.sql(f"UPDATE features SET note = {long_text} WHERE note = 'long'")
    chunks, peaks = SqlSource.chunks, []

    def watched(*arguments):
        for chunk in chunks(*arguments):
            batch = chunk.load()
            peaks.append(batch.nbytes)
            yield type(chunk).of(batch)

    monkeypatch.setattr(SqlSource, "chunks", watched)
    pca_ops.run(**{**job, "source": database.location("features"), "keys": ["id", "note"]}, memory="16MB", threads=2)
    assert sum(peaks) > 40e6
    assert max(peaks) < 2e6
    assert sorted(pq.read_table(job["target"], columns=["id"])["id"].to_pylist()) == list(range(30_000))


@pytest.mark.parametrize(
    ("text", "schema", "name"),
    [
        ("my table", None, "my table"),
        ("1.5", "1", "5"),
        ('it\'s --."a.b"', "it's --", "a.b"),
        ('`a.b`."c""d"', "a.b", 'c"d'),
        ('"a\\".b', "a\\", "b"),
    ],
)
def test_table_names(text, schema, name):
    assert TableName.parse(text) == TableName.parse(str(TableName(schema, name))) == TableName(schema, name)


@pytest.mark.parametrize("text", ["a.", ".a", "a.b.c.d", '"a', 'a"b"', '"a"b', '"a".', '""', '"a"`b`'])
def test_table_names_that_cannot_be_read(text):
    with pytest.raises(OptionError, match="Cannot read the table name"):
        TableName.parse(text)


def test_a_job_on_tables_does_not_import_the_sql_parser(job, sqlite):
    job |= {"source": sqlite.write("features", features()), "target": sqlite.location("scores")}
    script = f"import sys, pca_ops\nfor _ in 'ab': pca_ops.run(**{job})\nassert 'sqlglot' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("database", ["mariadb", "mysql"], indirect=True)
def test_mysql_features_keep_every_bit(database):
    random = np.random.default_rng(0)
    values = random.standard_normal(600) * 10.0 ** random.integers(-300, 300, 600)
    values[:300] = random.standard_normal(300) * 10.0 ** random.integers(-20, 20, 300)
    values[7] = np.nan
    frame = pd.DataFrame({"id": range(600), "a": values, "b": -(2**62) - np.arange(600)})
    location = parse_location(database.write("features", frame))
    selection = Selection(FeatureSchema.of_numbers(["a", "b"]), float32=False, missing="mean")
    with closing(Connections(Control()).session(location)) as dialect:
        (chunk,) = SqlSource(dialect, location).chunks(selection, Budget(10**8, 1), None)
    np.testing.assert_array_equal(chunk.load()[PACKED].to_pylist(), frame[["a", "b"]].astype(float))


def test_a_key_with_no_type_at_first_does_not_turn_numbers_into_text(job, database):
    job |= {"target": database.location("scores"), "keys": ["id", "k"]}

    def run(day, key):
        features().assign(k=key).to_parquet(job["source"])
        pca_ops.run(**job, partition={"ds": day})
        return database.sql(f"SELECT DISTINCT k FROM scores WHERE ds = '{day}'")

    assert run("a", None) == [(None,)]
    if database.engine.name == "sqlite":
        assert run("b", 7) == [(7,)]
    else:
        with pytest.raises(TargetError, match="holds only NULL"):
            run("b", 7)
    assert run("c", "007") == [("007",)]


def test_a_key_of_nulls_has_the_type_that_its_table_declares(job, sqlite):
    source = sqlite.write("features", features())
    sqlite.sql("ALTER TABLE features ADD k int")
    pca_ops.run(**job | {"source": source, "keys": ["k"]})
    assert pq.read_schema(job["target"]).field("k").type == pa.int64()
