"""Keys arrive unchanged, or the run fails, whichever libraries wrote the files and whichever reads the output."""

import subprocess
import sys
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from random import Random

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pca_ops
from pca_ops import DataError, TargetError
from tests.support.oracles import features

ROWS = 150  # More than an int8 can index.


@dataclass(frozen=True)
class Kind:
    """A key's type, and how to draw a value of it."""

    type: pa.DataType
    draw: object


def small(random):
    return random.randrange(100)


def text(random):
    return random.choice(["", "007", " 7", "é\u200c", "NULL", "nan"]) + str(random.randrange(10**6))


def moment(random):
    return datetime(2026, 1, 1) + timedelta(seconds=random.randrange(10**7))


def fine_moment(random):
    return moment(random) + timedelta(microseconds=random.randrange(10**6))


# Any mixture within a family must be read. Across families, a run may be refused.
FAMILIES = {
    "integers": [
        Kind(pa.int8(), lambda random: random.randrange(-128, 128)),
        Kind(pa.uint32(), lambda random: random.randrange(2**32)),
        Kind(pa.int64(), lambda random: 17 * 10**17 + random.randrange(1000)),
        Kind(pa.decimal128(20, 2), lambda random: Decimal(random.randrange(10**19)) / 100),
    ],
    "floats": [
        Kind(pa.int32(), small),
        Kind(pa.float32(), lambda random: float(np.float32(random.random()))),
        Kind(pa.float64(), lambda random: random.random()),
        Kind(pa.float64(), lambda random: 1.7e18 + 256 * small(random)),
    ],
    "huge": [Kind(pa.uint64(), lambda random: 2**64 - 1 - small(random)), Kind(pa.uint8(), small)],
    "decimals": [
        Kind(pa.decimal128(9, 4), lambda random: Decimal(random.randrange(10**9)) / 10**4),
        Kind(pa.decimal128(28, 20), lambda random: Decimal(random.randrange(10**27)) / 10**20),
    ],
    "texts": [
        Kind(pa.string(), text),
        Kind(pa.large_string(), text),
        Kind(pa.string_view(), text),
        Kind(pa.dictionary(pa.int16(), pa.string()), text),
        Kind(pa.dictionary(pa.int8(), pa.string()), lambda random: f"c{small(random)}"),
    ],
    "bytes": [Kind(pa.binary(), lambda random: random.randbytes(3)), Kind(pa.binary(4), lambda r: r.randbytes(4))],
    "flags": [Kind(pa.bool_(), lambda random: random.random() < 0.5)],
    "dates": [Kind(pa.date32(), lambda random: date(1900, 1, 1) + timedelta(random.randrange(10**5)))],
    "times": [Kind(pa.time64("us"), lambda random: fine_moment(random).time())],
    "moments": [
        Kind(pa.timestamp("ms"), moment),
        Kind(pa.timestamp("us"), fine_moment),
        Kind(pa.timestamp("ns"), fine_moment),
    ],
    "far moments": [Kind(pa.timestamp("us"), lambda random: fine_moment(random).replace(year=9999))],
    "instants": [
        Kind(pa.timestamp("ms", "Europe/Oslo"), lambda random: moment(random).replace(tzinfo=UTC)),
        Kind(pa.timestamp("us", "UTC"), lambda random: fine_moment(random).replace(tzinfo=UTC)),
    ],
    "lists": [
        Kind(pa.list_(pa.int16()), lambda random: [small(random)] * random.randrange(3)),
        Kind(pa.large_list(pa.int64()), lambda random: [17 * 10**17 + small(random)]),
    ],
    "float lists": [Kind(pa.list_(pa.float64()), lambda random: [random.random()])],
    "structs": [
        Kind(pa.struct({"n": pa.int8(), "s": pa.string()}), lambda r: {"n": small(r), "s": text(r)}),
        Kind(pa.struct({"n": pa.int64(), "s": pa.large_string()}), lambda r: {"n": 2**60 + small(r), "s": text(r)}),
    ],
}
NEIGHBOURS = [
    ("integers", "floats"),
    ("integers", "huge"),
    ("integers", "decimals"),
    ("integers", "texts"),
    ("floats", "decimals"),
    ("floats", "flags"),
    ("texts", "bytes"),
    ("dates", "moments"),
    ("moments", "far moments"),
    ("moments", "instants"),
    ("lists", "float lists"),
]


def write_with_pandas(table, path, group_rows):
    def backed_by_arrow(kind):  # NumPy's types would round integers beside a NULL before we see them.
        return None if pa.types.is_dictionary(kind) or kind == pa.string_view() else pd.ArrowDtype(kind)

    table.to_pandas(types_mapper=backed_by_arrow).to_parquet(path, row_group_size=group_rows)


WRITERS = [
    write_with_pandas,
    lambda table, path, group_rows: pq.write_table(table, path, group_rows),
    lambda table, path, group_rows: pl.from_arrow(table).write_parquet(path, row_group_size=group_rows),
    lambda table, path, group_rows: duckdb.from_arrow(table).write_parquet(str(path)),
]
READERS = {
    "pyarrow": pq.read_table,
    "pandas": lambda path: pa.table(pd.read_parquet(path, dtype_backend="pyarrow")),
    "Polars": lambda path: pl.read_parquet(path).to_arrow(),
    "DuckDB": lambda path: pa.table(duckdb.read_parquet(path)),
}


def meaning(value):
    """Equal for equal values of one kind. Python compares an int, a float and a Decimal exactly."""
    if isinstance(value, list):
        return [meaning(inner) for inner in value]
    if isinstance(value, dict):
        return {name: meaning(inner) for name, inner in value.items()}
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    return ("flag", value) if isinstance(value, bool) else value


@pytest.fixture
def folder(job, tmp_path):
    (tmp_path / "in").mkdir()
    job.update(source=str(tmp_path / "in"), keys=["key"])
    return tmp_path / "in"


def write_files(folder, kinds, random):
    """One file for each kind. Returns the keys of the rows that have no gap."""
    expected = []
    for number, kind in enumerate(kinds):
        null_share = random.choice([0, 0, 0.2])
        keys = [None if random.random() < null_share else kind.draw(random) for _ in range(ROWS)]
        frame = features(ROWS, seed=number)
        frame.loc[3, "f_0"] = np.nan
        table = pa.table({**frame, "key": pa.array(keys, kind.type)})
        random.choice(WRITERS)(table, folder / f"{number}.parquet", random.choice([40, ROWS]))
        expected += keys[:3] + keys[4:]
    return expected


def assert_every_reader_finds(expected, target):
    assert len(pd.read_parquet(target)) == len(expected)
    for name, read in READERS.items():
        assert meaning(read(target)["key"].to_pylist()) == meaning(expected), name


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", FAMILIES)
def test_keys_of_one_family_arrive_unchanged(job, folder, family, seed):
    random = Random(f"{family} {seed}")
    expected = write_files(folder, random.choices(FAMILIES[family], k=random.randint(1, 4)), random)
    pca_ops.run(**job, missing="drop")
    assert_every_reader_finds(expected, job["target"])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("families", NEIGHBOURS, ids=" and ".join)
def test_keys_of_two_families_arrive_unchanged_or_are_refused(job, folder, families, seed):
    random = Random(f"{families} {seed}")
    kinds = [random.choice(FAMILIES[family]) for family in random.sample(families, 2)]
    expected = write_files(folder, kinds, random)
    try:
        pca_ops.run(**job, missing="drop")
    except DataError as error:
        refusal = str(error)
    else:
        assert_every_reader_finds(expected, job["target"])
        return
    assert refusal.startswith("Column 'key'")
    assert not Path(job["target"]).exists()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("families", [*((family, family) for family in FAMILIES), *NEIGHBOURS], ids=" then ".join)
def test_a_later_partition_leaves_a_folder_that_every_reader_opens(job, folder, tmp_path, families, seed):
    random, target = Random(f"{families} {seed}"), tmp_path / "scores"
    expected = []
    for day, family in enumerate(random.sample(families, 2)):
        keys = write_files(folder, [random.choice(FAMILIES[family])], random)
        with suppress(DataError, TargetError):
            pca_ops.run(**{**job, "target": target}, missing="drop", partition={"day": day})
            expected += keys
    assert expected
    if set(families) in ({"texts"}, {"flags"}, {"dates"}):  # Any of their values fits any of their types.
        assert len(expected) == 2 * len(keys)
    assert_every_reader_finds(expected, str(target))


@pytest.mark.parametrize("rows", [500, 40_000], ids=["joined", "streamed"])
def test_large_integers_beside_floats_are_refused(job, folder, rows):
    features(rows).assign(key=17 * 10**17 + np.arange(rows)).to_parquet(folder / "a.parquet")
    features(rows).assign(key=np.arange(rows, dtype=float)).to_parquet(folder / "b.parquet")
    with pytest.raises(DataError, match="'key' cannot be written as double unchanged"):
        pca_ops.run(**job, memory="16MB")


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("rows", [100, 40_000], ids=["joined", "streamed"])
def test_files_with_categories_of_their_own(job, folder, rows, ordered):
    expected = []
    for number in range(4):
        keys = [f"{number}-{row % 100}" for row in range(rows)]
        features(rows).assign(key=pd.Categorical(keys, ordered=ordered)).to_parquet(folder / f"{number}.parquet")
        expected += keys
    pca_ops.run(**job, memory="16MB")
    assert_every_reader_finds(expected, job["target"])
    assert pd.read_parquet(job["target"])["key"].dtype == "category"


def test_a_file_whose_key_has_no_type(job, folder):
    pq.write_table(pa.table({**features(3), "key": pa.nulls(3)}), folder / "a.parquet")
    features(3).assign(key=["x", "y", "z"]).to_parquet(folder / "b.parquet")
    pca_ops.run(**job)
    assert_every_reader_finds([None, None, None, "x", "y", "z"], job["target"])


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("uuid '00000000-0000-0000-0000-00000000002a'", uuid.UUID(int=42)),
        ("json '{\"a\": 1}'", '{"a": 1}'),
        ("'b'::enum('a', 'b')", "b"),
        ("time '05:06:07'", time(5, 6, 7)),
        ("map {'a': 1}", {"a": 1}),
        ("[1, 2]::int[2]", [1, 2]),
    ],
)
def test_duckdb_reads_back_its_own_types(job, folder, sql, expected):
    duckdb.from_df(features()).select(f"*, {sql} AS key").write_parquet(str(folder / "a.parquet"))
    pca_ops.run(**job)
    assert duckdb.read_parquet(job["target"]).select("key").fetchall() == [(expected,)] * 200
    assert [len(read(job["target"])) for read in READERS.values()] == [200] * 4


def test_an_interval_is_refused_since_arrow_would_write_bytes(job, folder):
    duckdb.from_df(features()).select("*, interval 3 day AS key").write_parquet(str(folder / "a.parquet"))
    with pytest.raises(DataError, match=r"'key' .* is an INTERVAL"):
        pca_ops.run(**job)


def test_pandas_periods_stay_periods_in_a_process_without_pandas(job, folder):
    months = pd.period_range("2026-01", periods=200, freq="M")
    features().assign(key=months).to_parquet(folder / "a.parquet")
    run_in_a_new_process(job)
    assert pd.read_parquet(job["target"])["key"].tolist() == list(months)

    features().assign(key=months.asfreq("D")).to_parquet(folder / "b.parquet")
    assert "Column 'key' has the types" in run_in_a_new_process(job)
    with pytest.raises(DataError, match="Column 'key' has the types"):
        pca_ops.run(**job)


def run_in_a_new_process(job):
    command = [sys.executable, "-c", f"import pca_ops; pca_ops.run(**{job!r})"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr
