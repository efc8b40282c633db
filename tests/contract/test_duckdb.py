"""What is particular to DuckDB: one file with one lock, arrays, and types of its own."""

import os
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from decimal import Decimal

import pandas as pd
import pytest
from duckdb import connect

import pca_ops
from pca_ops import DataError, OptionError, StorageError, TargetError
from tests.support.duck import DuckFile
from tests.support.oracles import assert_same_up_to_sign, features, scores_of, sklearn_scores


@contextmanager
def held_by_another_process(path, read_only):
    script = f"import duckdb; held = duckdb.connect({path!r}, read_only={read_only}); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        try:
            yield
        finally:
            holder.communicate(b"\n")


def test_a_run_reads_beside_another_reader_and_waits_to_write(job, duckdb, monkeypatch):
    job["source"] = duckdb.write("features", features())
    with ThreadPoolExecutor(1) as pool, held_by_another_process(duckdb.path, read_only=True):
        assert pca_ops.run(**job).rows_written == 200
        job["target"] = duckdb.location("scores")
        with monkeypatch.context() as patch:
            patch.setattr("pca_ops.connectors.sql.duckdb.file.LOCK_SECONDS", 0.1)
            with pytest.raises(StorageError, match=r"in use .* Conflicting lock"):
                pca_ops.run(**job)
        waiting = pool.submit(pca_ops.run, **job)
        time.sleep(0.5)
        assert not waiting.done()
    assert waiting.result().rows_written == len(duckdb.read("scores")) == 200


def test_a_file_that_the_caller_has_open_keeps_its_settings(job, duckdb):
    job |= {"source": duckdb.write("features", features()), "target": duckdb.location("scores")}
    with closing(connect(duckdb.path)) as own:
        settings = own.sql("FROM duckdb_settings()").fetchall()
        pca_ops.run(**job)
        assert own.sql("SELECT count(*) FROM scores").fetchall() == [(200,)]
        assert own.sql("FROM duckdb_settings()").fetchall() == settings
    with closing(duckdb.connect()), pytest.raises(OptionError, match="Close it first"):
        pca_ops.run(**job)


def test_only_a_write_creates_a_file(job, tmp_path):
    url = f"duckdb:///{tmp_path}/new.duckdb"
    with pytest.raises(DataError, match=r"new\.duckdb does not exist"):
        pca_ops.run(**{**job, "source": {"url": url, "table": "features"}})
    job["target"] = {"url": url, "table": "new.main.scores"}
    with pytest.raises(DataError, match="typo"):
        pca_ops.run(**{**job, "keys": ["typo"]})
    assert os.listdir(tmp_path) == ["in.parquet"]
    result = pca_ops.run(**job)
    assert sorted(os.listdir(tmp_path)) == ["in.parquet", "model", "new.duckdb"]
    assert result.variance["table"] == "new.main.scores_variance"
    assert pca_ops.read({"url": url, "table": "new.scores"}).num_rows == 200


def test_a_database_in_memory_is_only_a_source(job):
    url = "duckdb:///:memory:"
    source = {"url": url, "sql": "from read_parquet(:path) where id < 50", "parameters": {"path": job["source"]}}
    assert pca_ops.run(**{**job, "source": source}).rows_written == 50
    with pytest.raises(TargetError, match=r"no DuckDB file .* Parquet, Delta or Iceberg"):
        pca_ops.run(**{**job, "target": {"url": url, "table": "scores"}})


def test_arrays_and_lists_in_and_out(job, duckdb):
    duckdb.write("features", features())
    source = duckdb.query("select id, [f_0, f_1]::double[2] a, [f_2, f_3, f_4] b, f_5 from features")
    job |= {"source": source, "target": duckdb.location("scores"), "features": ["a", "b", "f_5"]}
    pca_ops.run(**job, emit="vector")
    assert duckdb.sql("SELECT DISTINCT typeof(pc) FROM scores") == [("DOUBLE[2]",)]
    scores = duckdb.sql("SELECT pc[1], pc[2] FROM scores ORDER BY id")
    assert_same_up_to_sign(pd.DataFrame(scores), sklearn_scores(features(), 2))


def test_keys_of_duckdbs_own_types(job, duckdb):
    duckdb.write("features", features())
    keys = {
        "'00000000-0000-0000-0000-000000000007'::uuid": uuid.UUID(int=7),
        f"{2**100}::hugeint": Decimal(2**100),
        f"{2**128 - 1}::uhugeint": str(2**128 - 1),
        "'b'::enum('a', 'b')": "b",
        "'01:02:03+04'::timetz": "01:02:03+04",
        "'0101'::bit": "0101",
        "interval 1 month": "1 month",
        "union_value(a := 7)": "7",
        "['01:02:03+04'::timetz]": "['01:02:03+04']",
        f"{{'a': {2**128 - 1}::uhugeint}}": f"{{'a': {2**128 - 1}}}",
        "{'BIT': 1, 'HUGEINT': [2::hugeint]}": {"BIT": 1, "HUGEINT": [Decimal(2)]},
    }
    names = [f"k{number}" for number in range(len(keys))]
    columns = ", ".join(f"{value} {name}" for value, name in zip(keys, names, strict=True))
    pca_ops.run(**{**job, "source": duckdb.query(f"select {columns}, * from features"), "keys": names})
    rows = pca_ops.read(job["target"])
    assert [rows[name][0].as_py() for name in names] == list(keys.values())
    assert_same_up_to_sign(scores_of(rows.to_pandas()), sklearn_scores(features(), 2))


@pytest.mark.parametrize("key", [f"{2**127 - 1}::hugeint", f"[{2**127 - 1}::hugeint]"])
def test_a_key_of_39_digits_is_refused(job, duckdb, key):
    duckdb.write("features", features())
    with pytest.raises(DataError, match="Could not cast"):
        pca_ops.run(**{**job, "source": duckdb.query(f"select {key} k, * from features"), "keys": ["k"]})


@pytest.mark.parametrize("others", ["-id ID, id * 100 F_0", "id f, id * 100 f"])
def test_a_column_is_not_taken_for_one_with_a_like_name(job, duckdb, others):
    duckdb.write("features", features())
    pca_ops.run(**{**job, "source": duckdb.query(f"select {others}, * from features")})
    rows = pca_ops.read(job["target"]).to_pandas()
    assert rows["id"].tolist() == list(range(200))
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(features(), 2))


def test_the_target_is_found_behind_a_macro_and_in_another_case(job, duckdb):
    job["target"] = duckdb.location("scores")
    pca_ops.run(**job)
    duckdb.sql("CREATE MACRO done() AS TABLE FROM scores")
    for source in (duckdb.query("from done() where false"), duckdb.location("main.SCORES")):
        with pytest.raises(TargetError, match="source reads the target"):
            pca_ops.run(**{**job, "source": source}, on_empty="clear")


@pytest.mark.parametrize(("kind", "held", "other"), [("varchar collate nocase", "a", "A"), ("int", 7, "7.4")])
def test_a_partition_is_matched_exactly(job, duckdb, kind, held, other):
    duckdb.sql(f"CREATE TABLE scores (id bigint, part {kind}, pc_1 double, pc_2 double, model_version int)")
    job["target"] = duckdb.location("scores")
    pca_ops.run(**job, partition={"part": held})
    features(0).to_parquet(job["source"])
    pca_ops.run(**job, partition={"part": other}, on_empty="clear")
    assert len(duckdb.read("scores")) == 200


def test_the_extra_is_named(job, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("pca_ops.connectors.sql.duckdb")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(OptionError, match="DuckDB needs the 'duckdb' extra"):
        pca_ops.run(**{**job, "source": {"url": "duckdb:///any.duckdb", "table": "features"}})


@pytest.mark.parametrize(
    ("kind", "held", "other"), [("FLOAT", 16777216, 16777217), ("TIME", "01:00:00", "01:00:00+02")]
)
def test_clearing_a_value_that_the_column_would_round_leaves_its_neighbour(job, duckdb, kind, held, other):
    duckdb.sql(f"CREATE TABLE scores (id BIGINT, slot {kind}, pc_1 DOUBLE, pc_2 DOUBLE, model_version BIGINT)")
    job |= {"target": duckdb.location("scores"), "on_empty": "clear"}
    pca_ops.run(**job, partition={"slot": held})
    features()[:0].to_parquet(job["source"])
    pca_ops.run(**job, partition={"slot": other})
    assert len(duckdb.read("scores")) == 200
    pca_ops.run(**job, partition={"slot": held})
    assert duckdb.read("scores").empty


def test_a_source_that_may_hide_the_target_behind_read_duckdb_is_refused(job, duckdb, tmp_path):
    job["target"] = duckdb.location("scores")
    pca_ops.run(**job)
    other = DuckFile(tmp_path / "other.duckdb")
    other.sql("SELECT 1")
    source = other.query(f"SELECT id, pc_1 AS f_1, pc_2 AS f_2 FROM read_duckdb('{duckdb.path}', table_name='scores')")
    with pytest.raises(TargetError, match="calls read_duckdb"):
        pca_ops.run(**job | {"source": source, "mode": "fit_transform"})
