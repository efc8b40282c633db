"""Seeded data: factors whose variances fall off as a power law, plus noise, written with pyarrow's defaults."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

GROUP_ROWS = 1024 * 1024  # pyarrow's default


def matrix(rows: int, width: int, dtype: str = "float64", seed: int = 0, factors: int = 200) -> np.ndarray:
    """With no factors it is pure noise, the hardest case for an iteration."""
    factors = min(factors, width)
    model, random = np.random.default_rng(1234), np.random.default_rng(seed)
    loadings = model.standard_normal((width, factors), dtype) / np.arange(1, factors + 1, dtype=dtype) ** 0.5
    columns = random.standard_normal((width, rows), dtype)
    columns += loadings @ random.standard_normal((factors, rows), dtype)
    columns += model.uniform(-3, 3, (width, 1)).astype(dtype)
    return columns.T


def sparse_lists(rows: int, width: int, first: int) -> pa.Table:
    """Lists with one value that is not zero. Their file is a hundredth of their size in memory."""
    values = np.zeros((rows, width))
    values[np.arange(rows), np.random.default_rng(first).geometric(0.05, rows) % width] = 1
    lists = pa.ListArray.from_arrays(np.arange(rows + 1) * width, values.ravel())
    return pa.table({"id": np.arange(first, first + rows), "f_all": lists})


def table(rows: int, width: int, first: int = 0, kind: str = "", **options: object) -> pa.Table:
    if kind == "sparse lists":
        return sparse_lists(rows, width, first)
    values, ids = matrix(rows, width, seed=first, **options), np.arange(first, first + rows)
    columns = {"id": [f"customer-{number:012x}" for number in ids * 7919] if kind == "string keys" else ids}
    if kind == "long keys":
        columns["id"] = pa.array([f"{number:04}" * 1000 for number in range(100)], pa.large_string()).take(ids % 100)
    if kind == "list":
        return pa.table({**columns, "f_all": pa.ListArray.from_arrays(np.arange(rows + 1) * width, values.ravel())})
    if kind == "weights":
        columns["w"] = 1 + ids % 3
    random = np.random.default_rng(first)
    for index, column in enumerate(values.T):
        columns[f"f_{index}"] = pa.array(column, mask=random.random(rows) < 1e-3 if kind == "nulls" else None)
    return pa.table(columns)


def grouped_parquet(folder: Path, rows: int, width: int, groups: int, largest_share: float = 0) -> str:
    """Shuffled groups in the column `g`, each with a mean of its own. The first takes `largest_share` of the rows."""
    path, partial = folder / f"{rows}-{width}-in-{groups}-{largest_share}.parquet", folder / "partial"
    if path.exists():
        return str(path)
    random = np.random.default_rng(groups)
    labels = np.where(random.random(rows) < largest_share, 0, random.permutation(rows) % groups)
    values = matrix(rows, width) + random.standard_normal((groups, width))[labels]
    columns = {f"f_{index}": column for index, column in enumerate(values.T)}
    pq.write_table(pa.table({"id": np.arange(rows), "g": labels, **columns}), partial)
    return str(partial.rename(path))


def duckdb_file(folder: Path, rows: int, width: int) -> Path:
    """A DuckDB database with the table `features`."""
    import duckdb

    path, partial = folder / f"{rows}-{width}.duckdb", folder / "partial.duckdb"
    if path.exists():
        return path
    batches = (batch for part in tables(rows, width, 100_000) for batch in part.to_batches())
    with duckdb.connect(partial) as connection:
        connection.register("given", pa.RecordBatchReader.from_batches(table(1, width).schema, batches))
        connection.execute("CREATE OR REPLACE TABLE features AS FROM given")
    return partial.rename(path)


def daily_parquet(folder: Path, rows: int, width: int, days: int) -> str:
    """The last so many days of 2026, in a folder each. They are links to one file, so that a year takes little room."""
    path, partial = folder / f"{rows}-{width}-daily-{days}", folder / "partial"
    if path.exists():
        return str(path)
    (folder / "day").mkdir(exist_ok=True)
    for day in np.datetime64("2026-12-31") - np.arange(days):
        (partial / f"ds={day}").mkdir(parents=True)
        (partial / f"ds={day}/rows.parquet").hardlink_to(parquet(folder / "day", rows, width))
    return str(partial.rename(path))


def tables(rows: int, width: int, step: int = GROUP_ROWS, **options: object) -> Iterator[pa.Table]:
    return (table(min(step, rows - first), width, first, **options) for first in range(0, rows, step))


def parquet(
    folder: Path, rows: int, width: int, files: int = 1, group_rows: int = GROUP_ROWS, **options: object
) -> str:
    """Writes the data unless it is there, and returns its path."""
    name = "-".join(str(part).replace(" ", "_") for part in (rows, width, files, group_rows, *options.values()))
    path, partial = folder / (f"{name}.parquet" if files == 1 else name), folder / "partial"
    if path.exists():
        return str(path)
    if files == 1:
        with pq.ParquetWriter(partial, table(1, width, **options).schema) as writer:
            for part in tables(rows, width, group_rows, **options):
                writer.write_table(part, group_rows)
    else:
        partial.mkdir()
        for index, part in enumerate(tables(rows, width, rows // files, **options)):
            pq.write_table(part, partial / f"part-{index:05}.parquet")
    return str(partial.rename(path))


def visits(users: int, items: int, first: int = 0) -> pa.Table:
    """About 26 counts for each user, in order. Popularity is a power law, and each user has two of 100 tastes."""
    model, random = np.random.default_rng(1234), np.random.default_rng(first)
    favourites = np.array([model.permutation(items) for _ in range(101)])  # The last are everybody's.
    user = np.repeat(np.arange(users), 1 + random.negative_binomial(3, 0.098, users))
    tastes = (101 ** random.random((users, 2))).astype(int) - 1
    taste = np.where(random.random(len(user)) < 0.3, 100, tastes[user, random.integers(2, size=len(user))])
    item = favourites[taste, ((items + 1) ** random.random(len(user))).astype(int) - 1]
    pairs, counts = np.unique(user * items + item, return_counts=True)
    counts += random.poisson(1.0, len(counts))
    return pa.table({"id": first + pairs // items, "item": pairs % items, "count": counts.astype(float)})


def long_parquet(folder: Path, users: int, items: int, shuffled: bool) -> str:
    """`visits` in one file, in the users' order or in none."""
    path, partial = folder / f"{users}-{items}-long-{'shuffled' if shuffled else 'ordered'}.parquet", folder / "partial"
    if path.exists():
        return str(path)
    step = min(users, 500_000)
    rows = pa.concat_tables(visits(step, items, first) for first in range(0, users, step))
    order = np.random.default_rng(0).permutation(len(rows)) if shuffled else np.arange(len(rows))
    rows = rows.combine_chunks()
    with pq.ParquetWriter(partial, rows.schema) as writer:
        for first in range(0, len(rows), GROUP_ROWS):
            writer.write_table(rows.take(order[first : first + GROUP_ROWS]))
    return str(partial.rename(path))


def delta(folder: Path, rows: int, width: int) -> str:
    """The same rows as a Delta table, with deltalake's defaults."""
    import deltalake

    path, partial = folder / f"{rows}-{width}-delta", folder / "partial-delta"
    if path.exists():
        return str(path)
    batches = (batch for part in tables(rows, width, 100_000) for batch in part.to_batches())
    deltalake.write_deltalake(partial, pa.RecordBatchReader.from_batches(table(1, width).schema, batches))
    return str(partial.rename(path))
