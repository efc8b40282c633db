"""No setting of a session, and no type of a partition's column, loses or doubles a row."""

from datetime import date

import pandas as pd
import pytest

import pca_ops
from pca_ops import OptionError, TargetError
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
