"""No setting of a session, and no type of a partition's column, loses or doubles a row."""

from datetime import date

import pandas as pd
import pytest

import pca_ops
from pca_ops import DataError, OptionError, TargetError
from tests.support.oracles import features


@pytest.fixture
def small(job):
    features(20).to_parquet(job["source"])
    return job


def with_options(database, table, **options):
    url = database.engine.url.update_query_dict(options)
    return {"url": url.render_as_string(hide_password=False), "table": table}


def create_scores(database, part_type):
    columns = f"id bigint, part {part_type}, pc_1 double precision, pc_2 double precision, model_version bigint"
    database.sql(f"CREATE TABLE scores ({columns})")
    return database.location("scores")


def parts(target):
    return pca_ops.read(target)["part"].to_pylist()


@pytest.mark.parametrize("option", [{"init_command": "SET sql_select_limit = 12"}, {"use_unicode": "0"}])
def test_a_mysql_session_gives_every_row_and_text_as_text(job, mariadb, option):
    mariadb.write("features", features(20).assign(name="é"))
    pca_ops.run(**{**job, "source": with_options(mariadb, "features", **option), "keys": ["name"]})
    assert pd.read_parquet(job["target"])["name"].tolist() == ["é"] * 20


@pytest.mark.parametrize("option", ["ssl_ca", "no_such_option"])
def test_a_wrong_option_of_a_driver_is_not_retried(job, mariadb, tmp_path, option):
    source = with_options(mariadb, "features", **{option: str(tmp_path / "absent.pem")})
    with pytest.raises(OptionError, match="option"):
        pca_ops.run(**{**job, "source": source})


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mariadb", "duckdb"], indirect=True)
def test_a_boolean_and_its_text_are_one_partition(small, database):
    target = create_scores(database, "boolean")
    for value in ("true", True, "True"):
        pca_ops.run(**{**small, "target": target}, partition={"part": value})
        assert parts(target) == [True] * 20


def test_a_number_and_its_text_are_one_partition_in_a_column_without_a_type(small, sqlite):
    target = create_scores(sqlite, "")
    for value in (7, "7", 7):
        pca_ops.run(**{**small, "target": target}, partition={"part": value})
        assert parts(target) == [value] * 20


def test_a_boolean_that_sqlite_holds_as_text_is_replaced(small, sqlite):
    target = create_scores(sqlite, "boolean")
    pca_ops.run(**{**small, "target": target}, partition={"part": True})
    sqlite.sql("UPDATE scores SET part = 'True'")
    pca_ops.run(**{**small, "target": target}, partition={"part": "True"})
    assert parts(target) == [True] * 20


@pytest.mark.parametrize(
    ("part_type", "held", "text"),
    [("bigint", 2026, "2026-01-31"), ("int", 2026, date(2026, 1, 31)), ("decimal(5, 0)", 0, "north")],
)
def test_text_clears_no_partition_of_a_column_of_numbers(small, mariadb, part_type, held, text):
    target = create_scores(mariadb, part_type)
    pca_ops.run(**{**small, "target": target}, partition={"part": held})
    features(20)[:0].to_parquet(small["source"])
    with pytest.raises(TargetError, match="cannot hold"):
        pca_ops.run(**{**small, "target": target}, partition={"part": text}, on_empty="clear")
    assert parts(target) == [held] * 20


@pytest.mark.parametrize(
    ("database", "part_type", "held", "other"),
    [
        ("postgres", "real", 16777216, "16777217"),
        ("postgres", "time", "01:00:00", "01:00:00+02"),
        ("postgres", "interval", "1 mon", "30 days"),
        ("postgres", "timestamp", "2026-01-31T10:00:00", "2026-01-31T10:00:00.0000004"),
        ("mariadb", "double", 2**53, 2**53 + 1),
        ("mariadb", "year", 2026, "2026.4"),
        ("mariadb", "varbinary(9)", "north", 0),
        ("mysql", "time", "01:00:00", "01:00:00.4"),
    ],
    indirect=["database"],
)
def test_a_value_that_the_column_takes_for_another_erases_nothing(small, database, part_type, held, other):
    small |= {"target": create_scores(database, part_type), "on_empty": "clear"}
    pca_ops.run(**small, partition={"part": held})
    for rows in (10, 0):
        features(20)[:rows].to_parquet(small["source"])
        with pytest.raises(TargetError, match=r"cannot (tell|hold)"):
            pca_ops.run(**small, partition={"part": other})
        assert database.sql("SELECT count(*) FROM scores") == [(20,)]
    pca_ops.run(**small, partition={"part": held})
    assert database.sql("SELECT count(*) FROM scores") == [(0,)]


def test_a_session_in_another_zone_clears_no_other_hour(small, mariadb):
    create_scores(mariadb, "timestamp NULL")
    utc, east = (with_options(mariadb, "scores", init_command=f"SET time_zone = '+0{hours}:00'") for hours in (0, 1))
    pca_ops.run(**{**small, "target": utc}, partition={"part": "2026-01-31T09:00:00"})
    features(20)[:0].to_parquet(small["source"])
    with pytest.raises(TargetError, match="would shift"):
        pca_ops.run(**{**small, "target": east}, partition={"part": "2026-01-31T10:00:00"}, on_empty="clear")
    assert len(parts(utc)) == 20


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_a_view_does_not_hide_that_its_table_has_partitions(small, database):
    target = create_scores(database, "text")
    pca_ops.run(**{**small, "target": target}, partition={"part": "a"})
    database.sql("CREATE VIEW seen AS SELECT * FROM scores")
    features(20)[:0].to_parquet(small["source"])
    with pytest.raises(TargetError, match="is a view"):
        pca_ops.run(**{**small, "target": database.location("seen")}, on_empty="clear")
    assert parts(target) == ["a"] * 20


def test_a_source_that_inherits_from_the_target_keeps_its_rows(job, postgres):
    job |= {"source": postgres.location("child"), "target": create_scores(postgres, "text")}
    postgres.sql(
        "CREATE TABLE child (f_1 float8, f_2 float8) INHERITS (scores)",
        "INSERT INTO child (id, f_1, f_2) VALUES (1, 1, 2), (2, 3, 7), (3, 0, 1)",
    )
    with pytest.raises(TargetError, match="reads the target"):
        pca_ops.run(**job)
    assert len(postgres.read("child")) == 3


def test_a_source_that_is_a_partition_of_the_target_is_refused(job, postgres):
    postgres.sql(
        "CREATE TABLE scores (id bigint, f_1 float8, f_2 float8) PARTITION BY RANGE (id)",
        "CREATE TABLE child PARTITION OF scores DEFAULT",
    )
    with pytest.raises(TargetError, match="reads the target"):
        pca_ops.run(**job | {"source": postgres.location("child"), "target": postgres.location("scores")})


def test_a_constraint_that_replaces_rows_erases_no_other_partition(small, sqlite):
    columns = "id bigint UNIQUE ON CONFLICT REPLACE, part text, pc_1 double, pc_2 double, model_version bigint"
    sqlite.sql(f"CREATE TABLE scores ({columns})")
    small["target"] = sqlite.location("scores")
    for _ in range(2):
        pca_ops.run(**small, partition={"part": "a"})
    with pytest.raises(DataError, match="UNIQUE"):
        pca_ops.run(**small, partition={"part": "b"})
    assert parts(small["target"]) == ["a"] * 20
