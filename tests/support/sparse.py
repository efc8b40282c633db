"""Seeded sparse data, in each of the forms that it arrives in."""

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

PIVOT = {"columns": "item", "values": "rating"}


def counts(rows=300, width=40, per_row=5, seed=0):
    """A CSR matrix with no empty row. Each row prefers one of a few stretches of columns, so variances differ."""
    random = np.random.default_rng(seed)
    row = np.repeat(np.arange(rows), per_row)
    taste = random.geometric(0.4, rows)[row] * (width // 7)
    column = (taste + (width ** random.random(len(row))).astype(int)) % width
    return sparse.csr_array((1.0 + random.poisson(2, len(row)), (row, column)), shape=(rows, width))


def long_table(matrix, shuffled=False):
    """One row for each stored value: id, item and rating."""
    pairs = matrix.tocoo()
    frame = pd.DataFrame({"id": pairs.row.astype(int), "item": pairs.col.astype(int), "rating": pairs.data})
    return frame.sample(frac=1, random_state=0, ignore_index=True) if shuffled else frame


def widened(frame, keys="id", aggfunc="sum"):
    """The dense table of a long one, by pandas, under the names that the model gives its features."""
    wide = frame.pivot_table(index=keys, columns="item", values="rating", aggfunc=aggfunc, fill_value=0)
    return wide.add_prefix("item=").astype(float)


def map_table(matrix):
    keys = pa.array([f"{column}" for column in matrix.indices])
    return pa.table(
        {"id": np.arange(matrix.shape[0]), "item": pa.MapArray.from_arrays(matrix.indptr, keys, matrix.data)}
    )


def vector_table(matrix):
    """As Spark stores ML vectors. Every third is a dense one."""
    vectors = []
    for number, row in enumerate(matrix.toarray()):
        stored = {"type": 0, "size": len(row), "indices": np.flatnonzero(row), "values": row[row != 0]}
        vectors.append(stored if number % 3 else {"type": 1, "size": None, "indices": None, "values": row})
    kinds = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    return pa.table({"id": np.arange(len(vectors)), "v": pa.array(vectors, pa.struct(kinds))})
