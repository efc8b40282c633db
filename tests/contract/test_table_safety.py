"""No table loses, doubles or mixes rows, whatever its connection, its role, its triggers or its owner do."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pytest

import pca_ops
from pca_ops import DataError, TargetError
from tests.support.databases import restricted, text_of
from tests.support.oracles import features

TABLES = ["scores", "scores_variance", "scores_loadings"]
on_servers = pytest.mark.parametrize("database", ["postgres", "mariadb", "mysql"], indirect=True)


@pytest.fixture
def job(job, database):
    return {**job, "target": database.location("scores")}


def day(job, ds, frame=None, **options):
    if frame is not None:
        frame.to_parquet(job["source"])
    return pca_ops.run(**{**job, "partition": {"ds": ds}, **options})


def counts(database):
    return dict(database.sql("SELECT ds, count(*) FROM scores GROUP BY ds"))


def drop_indexes(database):
    for index in database.indexes("scores"):
        database.sql(f"DROP INDEX {index}" + (" ON scores" if database.engine.name == "mysql" else ""))


def two_regions(job):
    for region in ("eu", "us"):
        pca_ops.run(**job, partition={"ds": "one", "region": region})


def assert_a_coarser_run_is_refused(job, database):
    features(10).assign(ds="one", region="eu").to_parquet(job["source"])
    for partition, keys in (({"ds": "one"}, ["id", "region"]), (None, ["id", "ds", "region"])):
        with pytest.raises(TargetError, match="erase other partitions"):
            pca_ops.run(**{**job, "keys": keys}, partition=partition)
    assert counts(database) == {"one": 400}


@pytest.mark.parametrize("database", ["mariadb", "mysql", "warehouse"], indirect=True)
def test_a_connection_in_autocommit_keeps_the_old_rows(job, database):
    job["target"]["url"] += "?autocommit=true"
    pca_ops.run(**job)
    database.sql("CREATE UNIQUE INDEX one_each ON scores (id)")
    features(300).assign(id=np.arange(300) % 299).to_parquet(job["source"])
    with pytest.raises(DataError, match=r"(?i)duplicate"):
        pca_ops.run(**job)
    assert len(database.read("scores")) == 200


@pytest.mark.parametrize("database", ["warehouse"], indirect=True)
def test_a_database_that_cannot_roll_back_is_only_a_source(job, database, tmp_path):
    pca_ops.run(**job)
    url = database.url.replace("warehouse:", "warehouse+norollback:")
    features(10).to_parquet(job["source"])
    for role, location in (("target", {"table": "scores"}), ("model", {"name": "m"})):
        with pytest.raises(TargetError, match=r"rollback does not undo a write.*Write to Parquet"):
            pca_ops.run(**{**job, role: {"url": url, **location}})
    copy = {"source": {"url": url, "table": "scores"}, "target": tmp_path / "copy", "model": tmp_path / "second"}
    assert pca_ops.run(**{**job, **copy, "features": "pc_*"}).rows_written == 200


@pytest.mark.parametrize("database", ["warehouse"], indirect=True)
def test_runs_take_turns_on_a_database_that_we_do_not_know(job, database, caplog):
    pca_ops.run(**job, mode="fit")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda ds: day(job, ds, mode="transform"), ["one", "two", "two", "two"] * 2))
    assert counts(database) == {"one": 200, "two": 200}
    caplog.clear()
    day(job, "three")
    assert "Could not index" not in caplog.text


@pytest.mark.parametrize("database", ["mariadb", "mysql"], indirect=True)
def test_a_view_or_a_side_table_that_cannot_roll_back(job, database):
    pca_ops.run(**job)
    database.sql("CREATE VIEW seen AS SELECT * FROM scores", "ALTER TABLE scores_loadings ENGINE = MyISAM")
    with pytest.raises(TargetError, match="scores_loadings uses MyISAM"):
        pca_ops.run(**job)
    with pytest.raises(TargetError, match="seen is a view"):
        pca_ops.run(**{**job, "target": database.location("seen")})


def test_the_partitioning_is_known_without_an_index(job, database):
    two_regions(job)
    drop_indexes(database)
    assert_a_coarser_run_is_refused(job, database)


def test_a_column_that_a_later_run_adds_to_the_partition_is_required_too(job, database):
    day({**job, "keys": ["id", "region"]}, "one", features().assign(region="eu"))
    features().to_parquet(job["source"])
    two_regions(job)
    assert_a_coarser_run_is_refused(job, database)
    if database.url.startswith(("postgresql", "mysql")):
        limited = {"url": restricted(database, TABLES), "table": "scores"}
        assert_a_coarser_run_is_refused({**job, "target": limited}, database)


@on_servers
@pytest.mark.parametrize("has_rows", [False, True], ids=["made beforehand", "written before"])
def test_a_role_that_may_neither_create_nor_index_protects_its_partitions(job, database, has_rows):
    two_regions(job)
    drop_indexes(database)
    database.sql("DROP TABLE scores_pca_runs", *(f"DELETE FROM {table}" for table in TABLES if not has_rows))
    limited = {**job, "target": {"url": restricted(database, TABLES), "table": "scores"}}
    two_regions(limited)
    assert_a_coarser_run_is_refused(limited, database)
    assert_a_coarser_run_is_refused(job, database)


@on_servers
@pytest.mark.parametrize("records", ["absent", "not granted"])
def test_an_indexed_table_needs_no_rights_beyond_its_three_tables(job, database, records):
    day(job, "one")
    if records == "absent":
        database.sql("DROP TABLE scores_pca_runs")
    job["target"] = {"url": restricted(database, TABLES), "table": "scores"}
    day(job, "two", features(50))
    day(job, "three", features(60, seed=1), mode="fit_transform")
    assert counts(database) == {"one": 200, "two": 50, "three": 60}
    assert set(database.read("scores_loadings")["model_version"]) == {1, 2}


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_role_that_cannot_learn_the_partitioning_is_refused(job, database):
    two_regions(job)
    drop_indexes(database)
    job["target"] = {"url": restricted(database, TABLES), "table": "scores"}
    with pytest.raises(TargetError, match="may not read table scores_pca_runs"):
        day(job, "one")


@pytest.mark.parametrize("recorded", [True, False])
def test_an_unrelated_model_is_refused(job, database, recorded):
    day(job, "one")
    day(job, "one", features(seed=1), mode="fit_transform")
    if not recorded:
        database.sql("DROP TABLE scores_pca_runs")
    shutil.rmtree(job["model"])
    with pytest.raises(TargetError, match="Restore the model's store"):
        day(job, "two", features(seed=2))
    pca_ops.run(**job, mode="fit")
    with pytest.raises(TargetError, match="of another model"):
        day(job, "two")
    assert counts(database) == {"one": 200}
    result = day(job, "one")
    variance = database.read("scores_variance").query("model_version == 1").sort_values("component")
    assert variance["explained_variance"].tolist() == result.explained_variance
    assert day(job, "two").rows_written == 200


@pytest.mark.parametrize("recorded", [True, False])
def test_a_refit_on_other_features_is_refused_until_it_is_asked_for(job, database, recorded):
    day(job, "one")
    if not recorded:
        database.sql("DROP TABLE scores_pca_runs")
    pca_ops.run(**{**job, "features": ["f_0", "f_1", "f_2"]}, mode="fit")
    del job["features"]
    with pytest.raises(TargetError, match="has other features"):
        day(job, "two", mode="transform")
    day(job, "two", mode="transform", model_version=2)
    assert day(job, "three", mode="transform").model_version == 2


@pytest.mark.parametrize("removal", ["DELETE FROM scores WHERE ds <> 'two'", "DELETE FROM scores", "DROP TABLE scores"])
def test_rows_that_a_user_removed_bind_nothing(job, database, removal):
    for ds in ("one", "two", "three"):
        day(job, ds)
    database.sql(removal)
    job["model"] += "2"
    day(job, "two", features(30, seed=1))
    day(job, "four")
    assert counts(database) == {"two": 30, "four": 30}
    assert len(database.read("scores_pca_runs")) == 2


def test_a_dropped_table_may_come_back_without_partitions(job, database):
    day(job, "one")
    database.sql("DROP TABLE scores")
    features().assign(ds="one").to_parquet(job["source"])
    for _ in range(2):
        assert pca_ops.run(**{**job, "keys": ["id", "ds"]}).rows_written == 200


def test_side_tables_that_a_user_dropped_come_back(job, database):
    day(job, "one")
    database.sql("DROP TABLE scores_loadings")
    day(job, "two")
    assert len(database.read("scores_loadings")) == 12


@pytest.mark.parametrize("database", ["sqlite", "postgres", "warehouse"], indirect=True)
def test_a_trigger_that_skips_rows(job, database):
    day(job, "one", features(50))
    if database.engine.name == "sqlite":
        database.sql("CREATE TRIGGER odd BEFORE INSERT ON scores WHEN new.id % 2 BEGIN SELECT raise(IGNORE); END")
    else:
        body = "BEGIN RETURN CASE WHEN new.id % 2 = 0 THEN new END; END"
        database.sql(
            f"CREATE FUNCTION odd() RETURNS trigger LANGUAGE plpgsql AS '{body}'",
            "CREATE TRIGGER odd BEFORE INSERT ON scores FOR EACH ROW EXECUTE FUNCTION odd()",
        )
    with pytest.raises(TargetError, match="triggers"):
        day(job, "one", features(200))
    assert counts(database) == {"one": 50}


@pytest.mark.parametrize("database", ["mariadb", "mysql"], indirect=True)
def test_a_trigger_that_moves_rows_to_another_partition(job, database):
    pca_ops.run(**job, partition={"ds": 1})
    database.sql("CREATE TRIGGER odd BEFORE INSERT ON scores FOR EACH ROW SET new.ds = 1 + new.id % 2")
    with pytest.raises(TargetError, match="wrote 200 rows to table scores, and finds 100"):
        pca_ops.run(**job, partition={"ds": 1})
    assert counts(database) == {1: 200}


def test_columns_that_the_database_fills(job, database):
    serial = {
        "sqlite": "integer PRIMARY KEY",
        "postgresql": "bigint GENERATED ALWAYS AS IDENTITY",
        "mysql": "bigint AUTO_INCREMENT PRIMARY KEY",
        "duckdb": "uuid DEFAULT uuid()",
    }[database.engine.name]
    twice = "twice int GENERATED ALWAYS AS (2 * id) " + ("VIRTUAL" if database.engine.name == "duckdb" else "STORED")
    filled = f"n {serial}, loaded_at timestamp DEFAULT CURRENT_TIMESTAMP, {twice}"
    database.sql(f"CREATE TABLE scores (id int, ds varchar(9), pc_1 float8, pc_2 float8, model_version int, {filled})")
    day(job, "one")
    database.sql("ALTER TABLE scores_variance ADD team varchar(9) DEFAULT 'ml'")
    day(job, "one", features(seed=1), mode="fit_transform")
    rows = database.read("scores")
    assert (rows["n"].nunique(), rows["loaded_at"].count(), rows["twice"].sum()) == (200, 200, 2 * sum(range(200)))
    for column in ("note varchar(9)", "pc_3 float8 DEFAULT 0"):
        database.sql(f"ALTER TABLE scores ADD {column}")
        with pytest.raises(TargetError, match=f"'{column[:4]}', which this run does not write"):
            day(job, "two")


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
@pytest.mark.parametrize("setting", ["sql_require_primary_key", "sql_generate_invisible_primary_key"])
def test_mysql_with_a_primary_key_in_every_table(job, database, setting):
    url = text_of(database.engine.url.update_query_dict({"init_command": f"SET {setting} = ON"}))
    job |= {"target": {"url": url, "table": "scores"}, "model": {"url": url, "name": "m"}}
    for ds in ("one", "two", "one"):
        day(job, ds)
    assert counts(database) == {"one": 200, "two": 200}
    assert list(database.read("scores")) == ["id", "ds", "pc_1", "pc_2", "model_version"]
    assert database.sql("SHOW KEYS FROM scores WHERE key_name = 'PRIMARY'")


@pytest.mark.parametrize("sql", [None, "select * from features where id >= 0"])
def test_a_date_in_the_source_is_a_date_in_the_target(job, database, postgres, sql):
    database.write("features", features().assign(ds=date(2026, 1, 31), hour=5))
    job["source"] = database.query(sql) if sql else database.location("features")
    for target, name in ((database, "scores"), (postgres, "elsewhere")):
        for _ in range(2):
            pca_ops.run(**{**job, "target": target.location(name)}, partition={"ds": "2026-01-31", "hour": "5"})
        assert target.dates(name) == ["ds"]
    assert database.sql("SELECT count(*) FROM scores JOIN features USING (id, ds, hour)") == [(200,)]


def test_typed_source_columns_go_into_the_text_columns_of_an_older_table(job, database):
    partition = {"ds": "20260131", "hour": "05", "live": "true"}
    pca_ops.run(**job, partition=partition)
    features(50).assign(ds=date(2026, 1, 31), hour=5, live=True).to_parquet(job["source"])
    pca_ops.run(**job, partition=partition)
    assert database.sql("SELECT ds, hour, live, count(*) FROM scores GROUP BY 1, 2, 3") == [(*partition.values(), 50)]


def test_partitions_given_as_text_replace_only_their_own_typed_rows(job, database):
    for live, hour, rows in [(True, 5, 10), (False, 5, 20), (True, 6, 30), (True, 5, 40)]:
        features(rows).assign(live=live, hour=hour).to_parquet(job["source"])
        pca_ops.run(**job, partition={"live": str(live).lower(), "hour": f"{hour:02}"})
    assert sorted(database.sql("SELECT count(*) FROM scores GROUP BY live, hour")) == [(20,), (30,), (40,)]
