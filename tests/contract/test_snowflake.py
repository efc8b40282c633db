"""What is particular to Snowflake, on fakesnow. The other contract tests cover it as one of the back ends."""

import sys
from contextlib import closing
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pca_ops
from pca_ops import OptionError, StorageError, TargetError
from pca_ops.connectors.connections import Connections
from pca_ops.connectors.sql.parsing import parse_query
from pca_ops.connectors.sql.snowflake import driver
from pca_ops.connectors.sql.text import TableName
from pca_ops.control import Control
from pca_ops.spec.locations import TableLocation
from tests.support.oracles import features


def test_keys_arrive_unchanged_in_several_files(job, snowflake, monkeypatch):
    keys = {
        "big": 2**62 + 1,
        "Mixed Case": "it's \\ 100%s é",
        "price": Decimal("12345678901234567.25"),
        "day": date(2026, 1, 31),
        "clock": time(5, 6, 7, 8),
        "naive": datetime(2026, 1, 31, 5, 6, 7, 8),
        "zoned": datetime(2026, 1, 31, 5, tzinfo=UTC),
        "flag": True,
    }
    rows = pa.Table.from_pandas(features(20), preserve_index=False)
    for name, value in keys.items():
        rows = rows.append_column(name, pa.array([value, None] * 10))
    pq.write_table(rows, job["source"], row_group_size=7)
    monkeypatch.setattr(driver, "_GROUP_BYTES", 1)
    monkeypatch.setattr(driver, "_FILE_BYTES", 1)
    pca_ops.run(**job | {"target": snowflake.location("scores"), "keys": ["id", *keys]})
    stored = pca_ops.read(snowflake.location("scores"), columns=["id", *keys]).sort_by("id")
    assert stored.to_pylist() == rows.select(["id", *keys]).to_pylist()
    assert snowflake.sql('SELECT max(big), max("Mixed Case") FROM scores') == [(keys["big"], keys["Mixed Case"])]


def test_a_failed_load_leaves_the_old_rows(job, snowflake, monkeypatch):
    job["target"] = snowflake.location("scores")
    pca_ops.run(**job)
    features(30).to_parquet(job["source"])

    def fail(*_):
        raise StorageError("The stage is gone.")

    monkeypatch.setattr(driver.SnowflakeDriver, "upload", fail)
    with pytest.raises(StorageError, match="stage is gone"):
        pca_ops.run(**job)
    assert snowflake.sql("SELECT count(*) FROM scores") == [(200,)]


def test_a_column_that_would_round_a_key_is_refused(job, snowflake):
    snowflake.sql("CREATE TABLE scores (id NUMBER(9, 0), pc_1 DOUBLE, pc_2 DOUBLE, model_version BIGINT)")
    features().assign(id=lambda frame: frame["id"] + 0.25).to_parquet(job["source"])
    with pytest.raises(TargetError, match="does not keep the values"):
        pca_ops.run(**job | {"target": snowflake.location("scores")})
    assert snowflake.sql("SELECT count(*) FROM scores") == [(0,)]


def test_a_source_that_reads_the_target_is_refused(job, snowflake):
    target = snowflake.write("features", features())
    snowflake.sql("CREATE VIEW recent AS SELECT * FROM features")
    for source in (snowflake.location("FEATURES"), snowflake.query("select * from recent")):
        with pytest.raises(pca_ops.PCAError, match="source"):
            pca_ops.run(**job | {"source": source, "target": target})
    assert len(snowflake.read("features")) == 200


def test_a_table_is_the_same_in_upper_case(job, snowflake):
    features().assign(ds="a").to_parquet(job["source"])
    result = pca_ops.run(**job | {"target": snowflake.location("SCORES")}, partition={"DS": "b"})
    assert pca_ops.read(snowflake.location(result.variance["table"])).num_rows == 2
    names = snowflake.sql("SELECT table_name FROM information_schema.tables WHERE table_schema = CURRENT_SCHEMA()")
    assert {"SCORES_VARIANCE", "SCORES_LOADINGS", "SCORES_PCA_RUNS"} <= {name for (name,) in names}
    with pytest.raises(TargetError, match="is partitioned by 'ds'"):
        pca_ops.run(**job | {"target": snowflake.location("scores"), "keys": ["id", "ds"]})
    assert snowflake.sql("SELECT ds, count(*) FROM scores GROUP BY 1") == [("b", 200)]


def test_the_target_is_found_however_it_is_named(snowflake):
    schema = snowflake.schema.title() + "_too"
    snowflake.sql(f'CREATE SCHEMA "{schema}"', f'CREATE TABLE "{schema}".scores (id int)')
    name = f'"{schema}".scores'
    queries = [f"select * from {form}" for form in (f"Db.{name}", f"table('{name}')", "identifier(:name)")]
    with closing(Connections(Control()).session(TableLocation(url=snowflake.url, table="scores"))) as dialect:
        target = dialect.address(TableName.parse(name))
        found = [dialect.tables_read(parse_query(sql, {"name": name}, "snowflake")) for sql in queries]
    snowflake.sql(f'DROP SCHEMA "{schema}" CASCADE')
    assert target
    assert found == [[target]] * 3


def test_the_extra_is_named(job, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("pca_ops.connectors.sql.snowflake")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "snowflake.connector", None)
    url = "snowflake://fake:dummy@fake/db?host=127.0.0.1&port=1&protocol=http"
    with pytest.raises(OptionError, match=r"\[snowflake\]"):
        pca_ops.run(**job | {"source": {"url": url, "table": "t"}})


@pytest.mark.parametrize("name", ["my scores", "Scores_variance"])
def test_a_name_that_is_not_plain_is_taken_as_written(snowflake, name):
    with closing(Connections(Control()).session(TableLocation(url=snowflake.url, table=name))) as dialect:
        assert dialect.quote_table(TableName.parse(name)) == f'"{name}"'
