"""Timings that need no whole job: the in-memory API, and what the operator adds to a DAG's parse."""

import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.utils.extmath import randomized_svd

import pca_ops
from benchmarks import data

_PARSE = """
import time
from airflow.sdk import DAG, BaseOperator, task
with DAG("parse"):
    BaseOperator(task_id="first")
    began = time.perf_counter()
    from pca_ops import PCAOperator
    PCAOperator(task_id="reduce", source="in.parquet", target="out", model="m", features=["f_*"], n_components=8)
print(time.perf_counter() - began)
"""


def in_memory(repeats: int) -> Iterator[str]:
    yield "| Call | Ours, ms | scikit-learn, ms | Ratio |\n|---|--:|--:|--:|"
    for rows, width, count, dtype in ((1000, 20, 3, "f8"), (400_000, 90, 10, "f8"), (60_000, 500, 30, "f4")):
        values = np.ascontiguousarray(data.matrix(rows, width, dtype))
        for kind, table in (("ndarray", values), ("DataFrame", pd.DataFrame(values).add_prefix("f_"))):
            fits = partial(pca_ops.fit, table, n_components=count), partial(PCA(count).fit, table)
            ours, theirs = (fit() for fit in fits)
            np.testing.assert_allclose(ours.explained_variance, theirs.explained_variance_, rtol=1e-3)
            what = f"{rows:,} × {width} {np.dtype(dtype)} {kind}"
            yield _row(f"`fit`, {what}", *fits, repeats)
            for label, part in [(what, table), (f"one row of {width}, {kind}", table[:1])][: 1 + (width == 90)]:
                yield _row(
                    f"`transform`, {label}", partial(ours.transform, part), partial(theirs.transform, part), repeats
                )
    image = data.matrix(1500, 1000)
    yield _row(
        "`svd`, 1,500 × 1,000, rank 50", partial(pca_ops.svd, image, 50), partial(randomized_svd, image, 50), repeats
    )


def dag_parse(repeats: int) -> Iterator[str]:
    runs = [subprocess.run([sys.executable, "-c", _PARSE], capture_output=True, check=True) for _ in range(repeats)]
    milliseconds = 1000 * statistics.median(float(run.stdout.split()[-1]) for run in runs)
    yield f"Importing and constructing the operator adds {milliseconds:.0f} ms to a DAG's parse."


def _row(label: str, ours: Callable[[], object], theirs: Callable[[], object], repeats: int) -> str:
    times = []
    for timer in map(timeit.Timer, (ours, theirs)):
        calls = timer.autorange()[0]
        times.append(1000 * statistics.median(timer.repeat(repeats, calls)) / calls)
    return f"| {label} | {times[0]:.3g} | {times[1]:.3g} | {times[1] / times[0]:.1f} |"
