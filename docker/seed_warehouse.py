"""Create the database `warehouse`, a table of made-up customers, and Airflow's connection. What exists is kept."""

import numpy as np
import pandas as pd
import sqlalchemy as sa
from airflow.configuration import conf
from airflow.models import Connection
from airflow.utils.session import create_session

NAME = "warehouse"
FEATURES = {
    "spend": ["groceries", "dining", "travel", "fashion", "electronics", "home", "sport", "books"],
    "visits": ["web", "app", "store", "evening", "weekend"],
    "support": ["calls", "chats", "returns"],
}


def customers(count: int = 5000) -> pd.DataFrame:
    """Three segments that differ in five hidden habits, which the features mix."""
    random = np.random.default_rng(0)
    names = [f"{group}_{name}" for group, members in FEATURES.items() for name in members]
    segments = 2 * random.standard_normal((3, 5))
    habits = (segments[random.integers(3, size=count)] + random.standard_normal((count, 5))) * [3, 2.2, 1.6, 1.2, 1]
    values = habits @ random.standard_normal((5, len(names))) + 2.5 * random.standard_normal((count, len(names)))
    frame = pd.DataFrame((100 + values).round(2), columns=names)
    frame.insert(0, "customer_id", np.arange(1, count + 1))
    frame.insert(1, "region", random.choice(["north", "south"], count))
    frame.insert(2, "signed_up", random.choice(pd.date_range("2023-01-01", "2026-06-30").date, count))
    # As in real tables: a column of text with NULLs, and a skewed amount with gaps.
    frame["plan"] = np.array([None, "basic", "plus", "gold"])[np.digitize(habits[:, 0], [-6, 0, 6])]
    frame["balance"] = np.where(random.random(count) < 0.1, np.nan, np.exp(6 + habits[:, 1] / 3).round(2))
    return frame


def seed(server: sa.URL) -> None:
    with sa.create_engine(server, isolation_level="AUTOCOMMIT").connect() as connection:
        if not connection.scalar(sa.text("SELECT 1 FROM pg_database WHERE datname = :name"), {"name": NAME}):
            connection.exec_driver_sql(f"CREATE DATABASE {NAME}")
    with sa.create_engine(server.set(database=NAME)).begin() as connection:
        connection.exec_driver_sql("CREATE SCHEMA IF NOT EXISTS ml")
        if not sa.inspect(connection).has_table("customer_features"):
            customers().to_sql("customer_features", connection, index=False)


def connect_airflow(server: sa.URL) -> None:
    with create_session() as session:
        if not session.scalar(sa.select(Connection).where(Connection.conn_id == NAME)):
            login = {"login": server.username, "password": server.password}
            session.add(Connection(NAME, "postgres", host=server.host, port=server.port, schema=NAME, **login))


if __name__ == "__main__":
    url = sa.make_url(conf.get("database", "sql_alchemy_conn"))
    seed(url)
    connect_airflow(url)
