"""Writes a drawn workload's source, with the library that it names."""

from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.drawn.shapes import FACTORS, Shape, variances

_INCOMPLETE_ROWS = 0.02
_VALUES_AT_ONCE = 4_000_000


def write_source(shape: Shape, folder: Path) -> None:
    """Make `folder`, and fill it with the workload's files."""
    table, write = _table(shape), WRITERS[shape.writer]
    step = -(-shape.rows // shape.files)
    folder.mkdir()
    for first in range(0, shape.rows, step):
        write(table.slice(first, step), folder / f"part-{first // step:05}.parquet", shape.codec, shape.group_rows)


def _table(shape: Shape) -> pa.Table:
    random = np.random.default_rng(shape.seed)
    values, ids = _values(shape, random), np.arange(shape.rows)
    columns = {}
    if "id" in shape.keys:
        columns["id"] = ids
    if "name" in shape.keys:
        columns["name"] = ("customer-" + pl.Series(ids * 7919 + 10**11).cast(pl.String)).to_arrow().cast(pa.string())
    if "at" in shape.keys:
        columns["at"] = np.datetime64("2026-01-01", "us") + ids * np.timedelta64(1, "ms")

    for index, count in enumerate(shape.levels):
        columns[f"c_{index}"] = _categories(values[:, index % shape.width], count, random)

    incomplete = np.zeros(shape.rows, bool)
    if shape.missing != "error":
        incomplete = random.random(shape.rows) < _INCOMPLETE_ROWS
    if shape.is_list:
        offsets = np.concatenate([[0], np.cumsum(~incomplete)]) * shape.width
        lists = pa.ListArray.from_arrays(offsets, values[~incomplete].ravel(), mask=pa.array(incomplete))
        return pa.table({**columns, "f_all": lists})
    lacking = np.where(incomplete, random.integers(shape.width, size=shape.rows), -1)
    for index, column in enumerate(values.T):
        columns[f"f_{index}"] = pa.array(column, mask=lacking == index)
    return pa.table(columns)


def _categories(numbers: np.ndarray, count: int, random: np.random.Generator) -> pa.Array:
    """Text with `count` levels of unequal shares, which depends in part on a column of numbers."""
    noisy = numbers + numbers.std() * random.standard_normal(len(numbers))
    bounds = np.quantile(noisy[:100_000], np.linspace(0, 1, count + 1)[1:-1] ** 1.5)
    return pa.array([f"level-{number}" for number in range(count)]).take(np.searchsorted(bounds, noisy))


def _values(shape: Shape, random: np.random.Generator) -> np.ndarray:
    """Rows with the shape's spectrum, along random axes, and with means about as large as their spread."""
    dtype = np.dtype("float64" if shape.dtype == "float64" else "float32")
    spectrum, factors = variances(shape.width, shape.decay), min(shape.width, FACTORS)
    noise = spectrum[-1] if shape.width > FACTORS else 0.0
    axes = np.linalg.qr(random.standard_normal((shape.width, factors)))[0]
    loadings = (axes * np.sqrt(spectrum[:factors] - noise)).T.astype(dtype)
    means = (random.uniform(-2, 2, shape.width) * spectrum.mean() ** 0.5).astype(dtype)

    values = np.empty((shape.rows, shape.width), shape.dtype, order="C" if shape.is_list else "F")
    step = _VALUES_AT_ONCE // shape.width
    for first in range(0, shape.rows, step):
        rows = min(step, shape.rows - first)
        part = random.standard_normal((rows, factors), dtype) @ loadings + means
        if noise:
            part += (random.random(part.shape, dtype) - 0.5) * float(12 * noise) ** 0.5
        if shape.unit_length:
            part /= np.linalg.norm(part, axis=1, keepdims=True)
        if values.dtype.kind == "i":
            part = np.rint(part * float(1000 / spectrum.mean() ** 0.5))
        values[first : first + rows] = part
    return values


def _with_pyarrow(table: pa.Table, path: Path, codec: str, group_rows: int | None) -> None:
    pq.write_table(table, path, group_rows, compression="none" if codec == "uncompressed" else codec)


def _with_polars(table: pa.Table, path: Path, codec: str, group_rows: int | None) -> None:
    pl.from_arrow(table).write_parquet(path, compression=codec, row_group_size=group_rows)


def _with_duckdb(table: pa.Table, path: Path, codec: str, group_rows: int | None) -> None:
    duckdb.from_arrow(table).write_parquet(str(path), compression=codec, row_group_size=group_rows)


WRITERS = {"pyarrow": _with_pyarrow, "polars": _with_polars, "duckdb": _with_duckdb}
