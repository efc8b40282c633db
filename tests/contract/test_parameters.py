"""A query's text and parameters mean the same on every database."""

from datetime import datetime

import pandas as pd
import pytest

import pca_ops
from pca_ops import DataError, OptionError
from tests.support.oracles import features

EVERY_ID = list(range(40))


@pytest.fixture
def selected(job, database):
    """The ids that a condition selects."""
    database.write("features", features(40).assign(c=lambda frame: "c" + frame["id"].astype(str)))
    pca_ops.run(**{**job, "source": database.location("features")})

    def run(condition, prefix="", **parameters):
        source = database.query(f"{prefix}select * from features where {condition}", **parameters)
        result = pca_ops.run(**{**job, "source": source}, mode="transform")
        return [] if result.skipped else sorted(pd.read_parquet(job["target"])["id"])

    return run


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mariadb", "duckdb"], indirect=True)
def test_every_form_of_a_list(selected):
    cases = [
        ("id", [12, 25, 37], [12, 25, 37]),
        ("id", "[12, 25, 37]", [12, 25, 37]),
        ("id", "(12, 25)", [12, 25]),
        ("id", 12, [12]),
        ("id", "12", [12]),
        ("id", [], []),
        ("id", "[]", []),
        ("c", ["c12", "c3"], [3, 12]),
        ("c", "['c12', 'c3']", [3, 12]),
        ("c", '["c12", "c3"]', [3, 12]),
        ("c", "c12", [12]),
        ("c", ["[c12]"], []),
        ("c", [], []),
    ]
    for column, value, ids in cases:
        assert selected(f"{column} in :v", v=value) == selected(f"{column} IN ( :v )", v=value) == ids, value
        others = sorted(set(EVERY_ID) - set(ids))
        assert selected(f"{column} not in :v", v=value) == selected(f"{column} NOT IN(:v)", v=value) == others, value


def test_lists_in_other_places(selected):
    assert selected("id in (:a, :b, 5)", a=1, b=2) == [1, 2, 5]
    assert selected("id in ((:v)) and not id + 1 in /* :none */ :w", v=[1, 2, 3], w=[3]) == [1, 3]
    assert selected("(id, c) in :pairs", pairs=[[1, "c1"], [2, "c3"]]) == [1]
    assert selected("id in (select id from features where id in (:v))", v="[4]") == [4]
    assert selected("c = :text or id = 0", text="[1, 2]") == [0]


def test_a_list_that_cannot_be_bound_is_refused(selected):
    with pytest.raises(OptionError, match="must be all that IN holds"):
        selected("c not in ('c1', :v)", v=["c2", "c3"])
    with pytest.raises(OptionError, match="looks like a list"):
        selected("c in :v", v="[np.str_('c1')]")


def test_the_text_stays_as_written(selected):
    assert selected("id < 2", prefix="\ufeff") == [0, 1]
    assert selected("id < 2 -- the first two") == [0, 1]
    assert selected("id < :limit and c <> ':limit;' order by id", limit=2) == [0, 1]
    with pytest.raises(OptionError, match="does not end"):
        selected("c = 'c1")


@pytest.mark.parametrize("database", ["mariadb"], indirect=True)
def test_a_comment_that_mysql_runs_is_kept(selected):
    assert selected("id < 5 /*! and id > 2 */;") == [3, 4]


def test_a_value_that_the_driver_cannot_bind_is_not_a_bug(selected):
    with pytest.raises(DataError):
        selected("id = :v", v={"a": 1})


@pytest.mark.parametrize("database", ["sqlite", "mariadb", "mysql"], indirect=True)
def test_a_number_matches_only_its_own_text(database):
    big = 2**53
    database.write("t", pd.DataFrame({"id": range(6), "c": ["12", "012", "12x", "word", str(big), str(big + 1)]}))
    database.sql("CREATE VIEW v AS SELECT id, c AS code FROM t")
    cases = [
        ("t where c in :v", [12, 0], [0]),
        ("t where t.`c` not in (:v)", "[12, 0]", [1, 2, 3, 4, 5]),
        ("t where C in :v", [big + 1, "word"], [3, 5]),
        ("v where code = :v", 12, [0]),
        ("t where length(c) in :v", [2, 4], [0, 3]),
        ("t where c <> '' order by id limit :v", 2, [0, 1]),
    ]
    for rest, value, ids in cases:
        assert sorted(pca_ops.read(database.query(f"select id from {rest}", v=value))["id"].to_pylist()) == ids, rest


def test_sqlite_compares_a_datetime_with_any_spelling_of_a_time(sqlite):
    five = ["2026-01-01 05:00:00", "2026-01-01 05:00:00.000000", "2026-01-01T05:00Z", "2026-01-01 06:00:00+01:00"]
    texts = ["2026-01-01", *five, "2026-01-01 05:00:00.5", None]
    sqlite.write("t", pd.DataFrame({"id": range(7), "ts": texts}))
    cases = {
        "ts = :t": [1, 2, 3, 4],
        "ts in :t": [1, 2, 3, 4],
        "ts not in :t": [0, 5],
        "ts between :t and :t": [1, 2, 3, 4],
        "ts < :t": [0],
        ":t < ts": [5],
        "date(ts) = date(:t)": [0, 1, 2, 3, 4, 5],
    }
    for moment in (datetime(2026, 1, 1, 5), datetime.fromisoformat("2026-01-01 14:00+09:00")):
        for condition, ids in cases.items():
            found = pca_ops.read(sqlite.query(f"select id from t where {condition}", t=moment))
            assert found["id"].to_pylist() == ids, condition
