"""A large table, read through several connections."""

import pandas as pd
import pytest
import sqlalchemy as sa

import pca_ops
from pca_ops import DataError
from pca_ops.connectors.sql.postgres import dialect
from pca_ops.connectors.sql.postgres.driver import PostgresDriver
from tests.support.oracles import assert_same_up_to_sign, features, scores_of, sklearn_scores

ROWS = features(60_000)


@pytest.fixture
def job(job, postgres):
    return {**job, "source": postgres.write("features", ROWS), "memory": "16MB", "threads": 4}


@pytest.fixture
def readers(monkeypatch):
    """The connections that have read rows."""
    batches, seen = PostgresDriver.batches, set()
    monkeypatch.setattr(PostgresDriver, "batches", lambda driver, *query: seen.add(driver) or batches(driver, *query))
    return seen


def assert_every_row_once(job):
    pca_ops.run(**job)
    output = pd.read_parquet(job["target"])
    assert output["id"].tolist() == ROWS["id"].tolist()
    assert_same_up_to_sign(scores_of(output), sklearn_scores(ROWS, 2))


def test_the_connections_see_one_snapshot_in_the_tables_order(job, postgres, monkeypatch, readers):
    another = PostgresDriver.another

    def after_a_change(driver):
        postgres.sql("UPDATE features SET f_0 = 0 WHERE id % 3 = 0", "DELETE FROM features WHERE id % 7 = 0")
        return another(driver)

    monkeypatch.setattr(PostgresDriver, "another", after_a_change)
    assert_every_row_once(job)
    assert len(readers) == 4


@pytest.mark.parametrize(
    ("limit", "grant", "expected"), [(2, "SELECT", 2), (9, f"SELECT ({', '.join(ROWS.columns)})", 1)]
)
def test_a_role_that_allows_less_reads_through_fewer(job, postgres, readers, limit, grant, expected):
    role = f"reader_{limit}"
    postgres.sql(
        f"CREATE ROLE {role} LOGIN PASSWORD 'reads' CONNECTION LIMIT {limit}", f"GRANT {grant} ON features TO {role}"
    )
    url = sa.make_url(postgres.url).set(username=role, password="reads").render_as_string(hide_password=False)
    assert_every_row_once({**job, "source": {"url": url, "table": "features"}})
    assert len(readers) == expected


def test_a_child_tables_rows_are_read_too(job, postgres):
    moved = "WITH moved AS (DELETE FROM features WHERE id >= 55000 RETURNING *) INSERT INTO child SELECT * FROM moved"
    postgres.sql("CREATE TABLE child () INHERITS (features)", moved)
    assert_every_row_once(job)


def test_an_error_names_its_row_and_frees_the_table(job, postgres):
    postgres.write("features", ROWS.assign(f_1=ROWS.f_1.mask(ROWS.id == 20_000)))
    with pytest.raises(DataError, match="'f_1', first in row 20,001"):
        pca_ops.run(**job)
    postgres.sql("SET lock_timeout = '5s'", "DROP TABLE features")


def test_long_keys_outside_the_pages_are_not_all_read_ahead(job, postgres, monkeypatch, readers):
    long_notes = "CASE WHEN id BETWEEN 30000 AND 30499 THEN repeat('0', 100000) END AS note"
    postgres.sql(f"CREATE TABLE noted AS SELECT *, {long_notes} FROM features")
    batches, read_table, received, handed_on, held = PostgresDriver.batches, dialect.read_table, [], [], []

    def counted(read, sizes):
        def counting(*arguments):
            for batch in read(*arguments):
                sizes.append(batch.nbytes)
                held.append(sum(received) - sum(handed_on))
                yield batch

        return counting

    monkeypatch.setattr(PostgresDriver, "batches", counted(batches, received))
    monkeypatch.setattr(dialect, "read_table", counted(read_table, handed_on))
    assert_every_row_once({**job, "source": postgres.location("noted"), "keys": ["id", "note"]})
    assert len(readers) == 4
    assert sum(received) > 50e6
    assert max(held) < 8e6
