"""PostgreSQL's types, roles and traps."""

import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pca_ops
from pca_ops import DataError, OptionError, PCAError, TargetError
from tests.support import servers
from tests.support.backends import Database
from tests.support.oracles import assert_promise, assert_same_up_to_sign, features, scores_of, sklearn_scores

KEYS = {
    "u": "md5(id::text)::uuid",
    "exact": "(id + 0.123456789012345678901234567890)::numeric(38,30)",
    "free": "id * 1e40 + 0.50",
    "day": "date '2026-01-01' + id::int",
    "at": "timestamptz '2026-03-29 00:30:00.000001+00' + id * interval '1 minute'",
    "code": "nullif(lpad(id::text, 3, '0'), '001')::varchar(5)",
    "big": "9223372036854775807 - id",
    "doc": "jsonb_build_object('a', id)",
    "tags": "array['a,b', id::text]",
}


@pytest.fixture
def job(job, postgres):
    postgres.write("features", features())
    return {**job, "source": postgres.location("features"), "target": postgres.location("scores")}


def types(postgres, table):
    sql = f"SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{table}'::regclass"
    return dict(postgres.sql(sql))


def reader(postgres, *grants):
    """The URL of a role that may do only this."""
    role = f"{postgres.engine.url.database}_role"
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'plain'", f"REVOKE TEMP ON DATABASE {role[:-5]} FROM PUBLIC")
    postgres.sql(*(f"GRANT {grant} TO {role}" for grant in grants))
    return postgres.engine.url.set(username=role, password="plain").render_as_string(hide_password=False)


@pytest.mark.parametrize("as_query", [False, True])
def test_keys_come_back_equal_in_columns_of_the_same_type(job, postgres, as_query):
    postgres.sql(
        f"CREATE TABLE keyed AS SELECT {', '.join(f'{sql} AS {name}' for name, sql in KEYS.items())}, * FROM features"
    )
    source = postgres.query("select * from keyed where id >= :n", n=0) if as_query else postgres.location("keyed")
    for _ in range(2):
        pca_ops.run(**{**job, "source": source, "keys": list(KEYS)})
    rows = [
        postgres.sql(f"SELECT ({', '.join(KEYS)})::text FROM {table} ORDER BY big") for table in ("keyed", "scores")
    ]
    assert rows[0] == rows[1]
    assert [types(postgres, "scores")[name] for name in KEYS] == [types(postgres, "keyed")[name] for name in KEYS]


def test_parquet_keys_in_a_table(job, postgres, tmp_path):
    keys = {
        "u": pa.array([bytes(15) + bytes([n]) for n in range(3)], pa.uuid()),
        "huge": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "price": pa.array([Decimal("1.10"), Decimal("-0.01"), None]),
        "tiny": pa.array([1, 2, 3], pa.int8()),
        "coded": pa.array(["a", "b", "a"]).dictionary_encode(),
        "at": pa.array([0, 1000, 2000], pa.timestamp("ns", "Asia/Tokyo")),
    }
    pq.write_table(pa.table({**features(3), **keys}), tmp_path / "keys.parquet")
    pca_ops.run(**{**job, "source": tmp_path / "keys.parquet", "keys": list(keys)})
    expected = list(zip(*(column.to_pylist() for column in keys.values()), strict=True))
    assert postgres.sql(f"SELECT {', '.join(keys)} FROM scores ORDER BY tiny") == expected


def test_numeric_and_money_features(job, postgres):
    sql = "select id, f_0::numeric f_0, f_1::numeric(9,2)::money f_1, avg(id) over (order by id) f_2 from features"
    pca_ops.run(**{**job, "source": postgres.query(sql)})
    expected = features()[["f_0"]].assign(f_1=features()["f_1"].round(2), f_2=np.arange(200) / 2)
    assert_same_up_to_sign(scores_of(postgres.read("scores").sort_values("id")), sklearn_scores(expected, 2))


@pytest.mark.parametrize(
    ("kind", "written"), [("real[]", "real[]"), ("float8[]", "double precision[]"), ("numeric[]", "double precision[]")]
)
def test_array_features(job, postgres, kind, written):
    array = f"array[f_0, f_1, case when id <> 5 then f_2 end]::{kind}"
    source = postgres.query(f"select id, case when id > 0 then {array} end emb from features")
    pca_ops.run(**{**job, "source": source, "features": "emb"}, missing="drop", emit="vector")
    rows, expected = postgres.read("scores").sort_values("id"), features().drop([0, 5])
    assert rows["id"].tolist() == expected["id"].tolist()
    assert types(postgres, "scores")["pc"] == written
    assert_same_up_to_sign(np.stack(rows["pc"]), sklearn_scores(expected[["f_0", "f_1", "f_2"]], 2), atol=1e-4)


@pytest.mark.parametrize("array", ["array[array[f_0, f_1], array[f_2, f_3]]", "(array[f_0, f_1, f_2])[1:2 + id % 2]"])
def test_nested_or_ragged_arrays(job, postgres, array):
    with pytest.raises(DataError, match="'emb' must hold one-dimensional arrays"):
        pca_ops.run(**{**job, "source": postgres.query(f"select id, {array} emb from features"), "features": "emb"})


def test_pgvector_in_and_out(job):
    programs = Path(os.environ.get("PCA_OPS_PGVECTOR_BIN") or servers.postgres_programs())
    installed = [
        *programs.parent.glob("share/**/vector.control"),
        *Path("/usr/share/postgresql").glob("*/*/vector.control"),
    ]
    servers.require(installed, "micromamba create -p DIR postgresql pgvector, and set PCA_OPS_PGVECTOR_BIN=DIR/bin")
    with servers.postgres_server(programs) as url:
        database = Database.on(url)
        database.write("plain", features())
        database.sql(
            "CREATE EXTENSION vector",
            "CREATE TABLE features AS SELECT id, ARRAY[f_0, f_1, f_2, f_3, f_4, f_5]::vector(6) AS emb FROM plain",
            "CREATE TABLE scores (id bigint, pc vector(2), model_version int)",
        )
        locations = {"source": database.location("features"), "target": database.location("scores")}
        pca_ops.run(**{**job, **locations, "features": "emb"}, emit="vector")
        written = [scores for (scores,) in database.sql("SELECT pc::real[] FROM scores ORDER BY id")]
    assert_same_up_to_sign(written, sklearn_scores(features(), 2), atol=1e-4)


def test_bytes_are_never_reinterpreted(job, postgres):
    postgres.sql("CREATE TABLE scores (id float8, pc_1 real, pc_2 numeric, model_version float8)")
    pca_ops.run(**job)
    rows = postgres.read("scores").sort_values("id")
    assert (rows["id"].tolist(), set(rows["model_version"])) == (list(range(200)), {1})
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(features(), 2), atol=1e-5)


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ("1.5::float8", "bigint"),
        ("'abcd'::text", "varchar(3)"),
        ("1.25", "numeric(5,1)"),
        ("now()", "date"),
        ("0.1::float8", "real"),
    ],
)
def test_a_key_is_never_rounded_or_cut(job, postgres, value, kind):
    postgres.sql(f"CREATE TABLE scores (k {kind}, pc_1 float8, pc_2 float8, model_version int8)")
    with pytest.raises(TargetError, match=r"Column 'k' .* would change the value"):
        pca_ops.run(**{**job, "source": postgres.query(f"select {value} k, * from features"), "keys": ["k"]})


def test_text_parameters_compare_with_any_type_in_the_sessions_zone(job, postgres):
    postgres.sql(f"ALTER DATABASE {postgres.engine.url.database} SET timezone = 'Asia/Tokyo'")
    sql = """select * from features where date '2026-01-01' + id::int < :day and id = any(:ids)
             and cast(:at as timestamptz)::date = :day::date"""
    parameters = {"day": "2026-01-11", "ids": list(range(5, 50)), "at": pd.Timestamp("2026-01-10 20:00Z")}
    assert pca_ops.run(**{**job, "source": postgres.query(sql, **parameters)}).rows_read == 5


def test_a_query_has_its_effects_once(job, postgres):
    postgres.sql("CREATE SEQUENCE calls")
    pca_ops.run(**{**job, "source": postgres.query("select nextval('calls') n, * from features")}, monitor={})
    assert postgres.sql("SELECT last_value FROM calls") == [(200,)]


def test_schemas_and_mixed_case(job, postgres):
    postgres.sql('CREATE SCHEMA "ML"')
    result = pca_ops.run(**{**job, "target": postgres.location('ML."Customer.PCs"')})
    assert result.variance["table"] == 'ML."Customer.PCs_variance"'
    assert postgres.sql('SELECT count(*) FROM "ML"."Customer.PCs"') == [(200,)]


def test_a_name_that_would_be_cut(job, postgres):
    with pytest.raises(OptionError, match="over this database's 63 bytes"):
        pca_ops.run(**{**job, "target": postgres.location("é" * 28)})
    assert not os.path.exists(job["model"])


def test_a_role_that_may_only_read_and_replace_rows(job, postgres):
    pca_ops.run(**job)
    url = reader(postgres, "SELECT ON features", "SELECT, INSERT, DELETE ON scores, scores_variance, scores_loadings")
    source = {"url": url, "sql": "select id, f_0::numeric f_0, f_1, f_2, f_3, f_4, f_5 from features where id < 99"}
    for _ in range(2):  # The second run shows that the grants survive.
        result = pca_ops.run(
            **{**job, "source": source, "target": {"url": url, "table": "scores"}}, mode="fit_transform"
        )
    assert len(postgres.read("scores")) == 99
    assert_promise(result.singular_values, features()[:99].filter(like="f_"))


def test_a_role_that_may_not_index_still_replaces_its_partition(job, postgres, caplog):
    pca_ops.run(**job, partition={"ds": "one"})
    ((index,),) = postgres.sql("SELECT indexname FROM pg_indexes WHERE tablename = 'scores'")
    postgres.sql(f"DROP INDEX {index}", "DROP TABLE scores_pca_runs")
    url = reader(postgres, "SELECT, INSERT, DELETE ON scores, scores_variance, scores_loadings")
    pca_ops.run(**{**job, "target": {"url": url, "table": "scores"}}, partition={"ds": "two"})
    assert len(postgres.read("scores")) == 400
    assert "Could not index 'ds' in table scores" in caplog.text


def test_a_role_with_no_temporary_tables_writes_a_varchar_key(job, postgres):
    postgres.sql("ALTER TABLE features ADD code varchar(20) DEFAULT 'x'")
    url = reader(postgres, "SELECT ON features", "CREATE ON SCHEMA public")
    pca_ops.run(**{**job, "target": {"url": url, "table": "scores"}, "keys": ["code"]})
    assert postgres.sql("SELECT DISTINCT code FROM scores") == [("x",)]


@pytest.mark.parametrize(("allowed", "message"), [("SELECT", "keeps rows"), ("DELETE", "would add them again")])
def test_row_security_that_would_double_the_rows(job, postgres, allowed, message):
    pca_ops.run(**job)
    url = reader(
        postgres, "ALL ON scores, scores_variance, scores_loadings", f"TEMP ON DATABASE {postgres.engine.url.database}"
    )
    postgres.sql(
        "ALTER TABLE scores ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY adds ON scores FOR INSERT WITH CHECK (true)",
        f"CREATE POLICY other ON scores FOR {allowed} USING (true)",
    )
    with pytest.raises(TargetError, match=message):
        pca_ops.run(**{**job, "target": {"url": url, "table": "scores"}})
    assert len(postgres.read("scores")) == 200


def test_a_boolean_partition_in_a_text_column_is_replaced(job, postgres):
    postgres.sql("CREATE TABLE scores (id int8, live text, pc_1 float8, pc_2 float8, model_version int8)")
    for _ in range(2):
        pca_ops.run(**job, partition={"live": True})
    assert postgres.sql("SELECT live, count(*) FROM scores GROUP BY 1") == [("true", 200)]


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz"])
def test_an_infinite_key_is_named(job, postgres, kind):
    def run(value):
        source = postgres.query(f"select *, case id when 5 then '{value}'::{kind} end valid_to from features")
        return pca_ops.run(**{**job, "source": source, "keys": ["valid_to"]})

    assert run("9999-12-31").rows_written == run("0001-01-01").rows_written == 200
    for value in ("infinity", "-infinity"):
        with pytest.raises(DataError, match="'valid_to' holds an infinite date"):
            run(value)


@pytest.mark.parametrize("fault", [{"password": "wr0ng p@ss"}, {"database": "typo"}, {"query": {"sslmode": "b@d"}}])
def test_a_failed_login_shows_no_password(job, postgres, fault):
    url = postgres.engine.url.set(**fault).render_as_string(hide_password=False)
    with pytest.raises(PCAError, match="PostgreSQL, for table features") as caught:
        pca_ops.run(**{**job, "source": {"url": url, "table": "features"}})
    shown = str(caught.getrepr(style="native", chain=True))
    assert "s3cr3t" not in shown
    assert "wr0ng" not in shown
