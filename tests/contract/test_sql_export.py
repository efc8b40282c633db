"""The export to SQL, run as a view by each database."""

from datetime import date, time

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
import sqlglot
from click.testing import CliRunner

import pca_ops
from pca_ops import ModelError, OptionError
from pca_ops.cli import commands
from tests.support.exports import as_json, assert_same_scores, random_case, unusable_rows, wide_case
from tests.support.groups import stores
from tests.support.oracles import features, mixed

DIALECTS = ["sqlite", "duckdb", "postgres", "mariadb", "mysql"]


class Server:
    """A database with lists as JSON, and text that compares without regard to case where that can be had."""

    def __init__(self, database, dialect):
        self.database, self.dialect = database, dialect

    def sql(self, *statements):
        settings = ["SET jit = off"] if self.dialect == "postgres" else []  # Compiling a wide model takes 30 seconds.
        return self.database.sql(*settings, *statements)

    def write(self, frame):
        frame = frame.assign(**{name: frame[name].map(as_json) for name in frame if name == "emb"})
        types = dict.fromkeys(frame.select_dtypes("float"), sa.Double)
        if self.dialect == "sqlite":
            types["plan"] = sa.Text(collation="NOCASE")
        if self.database.engine.name == "mysql":  # A row of InnoDB holds under 1,000 floats.
            self.sql("SET GLOBAL default_storage_engine = MyISAM")
        try:
            frame.to_sql("t", self.database.engine, index=False, if_exists="replace", dtype=types)
        finally:
            if self.database.engine.name == "mysql":
                self.sql("SET GLOBAL default_storage_engine = InnoDB")


class DuckDB:
    dialect = "duckdb"

    def __init__(self):
        self.connection = duckdb.connect(config={"default_collation": "nocase", "threads": 1})

    def write(self, frame):
        self.sql("DROP TABLE IF EXISTS t")
        self.connection.from_df(frame).create("t")

    def sql(self, *statements):
        return [self.connection.execute(statement).fetchall() for statement in statements][-1]


@pytest.fixture(params=DIALECTS)
def server(request):
    return DuckDB() if request.param == "duckdb" else Server(request.getfixturevalue(request.param), request.param)


def scores(server, model, output=None):
    select = model.to_sql("t", dialect=server.dialect, keys=["id"], output=output)
    rows = server.sql(f"CREATE VIEW v AS {select}", "SELECT * FROM v ORDER BY id")
    server.sql("DROP VIEW v")
    return np.array(rows, float)[:, 1:]


@pytest.fixture(scope="module")
def cases():
    return [random_case(seed) for seed in range(100, 112)]


def test_it_equals_transform_whatever_the_options(server, cases):
    for model, rows, output in cases:
        server.write(rows)
        assert_same_scores(scores(server, model, output), model.transform(rows, output))


def test_a_thousand_features_near_a_million(server):
    model, rows = wide_case(scale=True, missing="mean")
    rows.iloc[0, 1::7] = np.nan
    server.write(rows)
    np.testing.assert_allclose(scores(server, model), model.transform(rows), rtol=0, atol=1e-9)


def test_a_list_that_is_longer_than_a_table_is_wide(postgres):
    rows = pd.DataFrame({"id": range(4), "emb": list(np.random.default_rng(0).standard_normal((4, 1700)))})
    model = pca_ops.fit(rows, features="emb", prepare={"emb": {"transform": "unit"}}, n_components=1, solver="svd")
    server = Server(postgres, "postgres")
    server.write(rows)
    assert_same_scores(scores(server, model), model.transform(rows))


def test_a_row_that_transform_refuses_scores_null(server):
    model, rows = unusable_rows()
    if server.dialect in ("mariadb", "mysql"):  # They have no infinity.
        rows = rows[:-1]
    server.write(pd.concat([rows, rows[:1].assign(id=9, emb=[np.ones(5)])]))
    found = scores(server, model)
    assert_same_scores(found[:2], model.transform(rows[:2]))
    assert np.isnan(found[2:]).all()


def test_nan_is_a_gap_and_an_array_a_list(postgres):
    rows = pd.DataFrame({"id": range(4), "x": [1, np.nan, 4, 2], "code": [1, np.nan, 2, 2]})
    rows["emb"] = [[1, 2.0], [np.nan, 1], [0, 7], [3, 3]]
    model = pca_ops.fit(rows, features=["x", "emb"], categorical="code", missing="mean", n_components=2)
    postgres.sql(
        "CREATE TABLE t (id int, x real, code numeric(6, 2), emb real[])",
        "INSERT INTO t VALUES (0, 1, 1, '{1,2}'), (1, 'NaN', 'NaN', '{NaN,1}'), (2, 4, 2, '{0,7}'), (3, 2, 2, '{3,3}')",
    )
    assert_same_scores(scores(Server(postgres, "postgres"), model), model.transform(rows))


def test_names_stay_text_and_levels_keep_their_types(server):
    name = "a\"b`c' v1; --"
    rows = mixed(40).rename(columns={"f_0": name, "f_1": "v1"})
    rows["day"] = [date(2026, 1, 1 + code) for code in rows["code"]]
    rows["hour"] = pd.to_datetime(rows["code"], unit="h")
    rows["opens"] = [time(8 + code) for code in rows["code"]]
    categorical = ["code", "day", "hour", "opens", "flag", "plan"]
    prepare = {"new": {"from": "f_2"}}
    model = pca_ops.fit(rows, features=[name, "v1", "new"], categorical=categorical, prepare=prepare, n_components=4)
    only_levels = pca_ops.fit(rows, features=[], categorical=categorical, n_components=2)
    rows.loc[:3, "plan"] = ["1.0", "001", "GOLD", "gold "]
    server.write(rows)
    for each in (model, only_levels):
        assert_same_scores(scores(server, each), each.transform(rows))


def test_booleans_as_features_and_as_levels(server):
    rows = mixed(40)[["id", "f_0", "flag"]]
    rows["rare"] = rows["flag"].astype("boolean").where(rows["id"] % 5 == 0)
    rows["as_float"] = rows["flag"].astype(float)
    server.write(rows)
    rules = [{"missing": "mean"}, {"missing": -1}, {"missing": 9, "transform": "log1p"}]
    for name, rule in [*(("rare", rule) for rule in rules), ("flag", {"clip": [0.4, 0.6], "transform": "log"})]:
        model = pca_ops.fit(rows, features=["f_0", name], prepare={name: rule}, n_components=2)
        assert_same_scores(scores(server, model), model.transform(rows))
    model = pca_ops.fit(rows.assign(as_float=rows["flag"]), features="f_0", categorical="as_float", n_components=2)
    assert_same_scores(scores(server, model), model.transform(rows))


def test_names_that_differ_only_in_case_are_refused_where_they_are_one_column():
    model = pca_ops.fit(features().rename(columns={"f_0": "x", "f_1": "X"}), features=["x", "X"], n_components=1)
    assert 'src."X"' in model.to_sql("t", "postgres")
    with pytest.raises(ModelError, match="'x' and 'X' are one column"):
        model.to_sql("t", "duckdb")


def test_an_absent_column_is_an_error_and_not_a_text(sqlite):
    sqlite.write("t", features().drop(columns="f_1"))
    with pytest.raises(Exception, match="no such column"):
        sqlite.sql(pca_ops.fit(features(), features="f_*", n_components=1).to_sql("t", "sqlite"))


@pytest.mark.parametrize("dialect", ["snowflake", "bigquery", "spark"])
def test_a_warehouses_statement_parses_as_one_select(dialect, cases):
    for model, rows, output in cases[:6]:
        (select,) = sqlglot.parse(model.to_sql("d.s.t", dialect, "id", output=output), dialect)
        assert select.named_selects == ["id", *model.transform(rows, output)]
        assert [[part.name for part in table.parts] for table in select.find_all(sqlglot.exp.Table)] == [list("dst")]


def test_what_cannot_be_written_is_refused_by_name():
    frame = stores().assign(at=lambda rows: pd.to_datetime(rows["store"], unit="h", utc=True))
    refusals = {"kernel": "rbf", "group_by": "store", "categorical": "at"}
    for (option, value), named in zip(refusals.items(), ["'kernel'", "'group_by'", "levels of 'at'"], strict=True):
        with pytest.raises(ModelError, match=named):
            pca_ops.fit(frame, features="f_*", n_components=2, **{option: value}).to_sql("t")
    model = pca_ops.fit(frame, features="f_*", n_components=2)
    for wrong, message in [
        ({"dialect": "oracle"}, "one of 'postgres'"),
        ({"table": "a..b"}, "Cannot read the table name"),
        ({"keys": "pc_1"}, "'keys' names 'pc_1'"),
        ({"output": {"dtype": "float32"}}, "no other 'dtype'"),
        ({"output": {"first": 3}}, "first 3 of only 2"),
    ]:
        with pytest.raises(OptionError, match=message):
            model.to_sql(**{"table": "t", **wrong})


def test_the_command_prints_one_groups_select(sqlite, tmp_path):
    frame = stores()
    model = pca_ops.fit(frame, features="f_*", group_by="store", n_components=2).save(tmp_path / "m")
    sqlite.write("features", frame)
    line = f"export {tmp_path}/m --format sql --dialect sqlite --keys id,store --group 1"
    found = np.array(sqlite.sql(CliRunner().invoke(commands, line, catch_exceptions=False).stdout))
    assert_same_scores(found[found[:, 1] == 1, 2:], model.transform(frame[frame["store"] == 1]))
    assert "--input-dtype has no meaning" in CliRunner().invoke(commands, f"{line} --input-dtype float32").stderr
