"""Time fit and transform on Spark beside Spark ML, in one running session: python -m benchmarks.spark"""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.feature import PCA, VectorAssembler
from pyspark.ml.functions import vector_to_array
from pyspark.sql import SparkSession

import pca_ops

FILE_ROWS = 125_000
CHECKED_ROWS = 1000
WARM_UP_ROWS = 20_000


class Workload:
    """Seeded, correlated features as a Parquet folder and as a catalog table over it, with the right answer."""

    def __init__(self, spark: SparkSession, folder: Path, rows: int, width: int, components: int) -> None:
        self.spark, self.folder, self.rows, self.components = spark, folder, rows, components
        self.names, self.table = [f"f_{index}" for index in range(width)], f"features_{folder.name}"
        (folder / "in").mkdir(parents=True)
        random = np.random.default_rng(0)
        mixing = np.geomspace(10, 0.1, width)[:, None] * np.linalg.qr(random.standard_normal((width, width)))[0]
        sums, products = np.zeros(width), np.zeros((width, width))
        for start in range(0, rows, FILE_ROWS):
            values = random.standard_normal((min(FILE_ROWS, rows - start), width)) @ mixing + 1
            sums, products = sums + values.sum(axis=0), products + values.T @ values
            if not start:
                first = values[:CHECKED_ROWS]
            columns = {"id": np.arange(start, start + len(values)), **dict(zip(self.names, values.T, strict=True))}
            pq.write_table(pa.table(columns), folder / "in" / f"{start:012}.parquet", use_dictionary=False)
        axes = np.linalg.eigh(products - np.outer(sums, sums) / rows)[1][:, ::-1][:, :components]
        self.expected = (first - first.mean(axis=0)) @ axes
        spark.catalog.createTable(self.table, str(folder / "in"), "parquet")
        os.sync()  # Or the first contender would share the disk with these files.

    def ours(self, kind: str, cold: bool) -> None:
        if cold:  # Spark keeps Python workers for each environment, so a new one has none.
            self.spark.sparkContext.environment["PCA_BENCH_RUN"] = uuid.uuid4().hex
        source, target = str(self.folder / "in"), str(self.folder / "out")
        pca_ops.run(
            source={"table": self.table} if kind == "table" else source,
            target={"table": "scores"} if kind == "table" else target,
            model=str(self.folder / "model"),
            features=["f_*"],
            keys=["id"],
            n_components=self.components,
            engine="spark",
        )

    def spark_ml(self, kind: str, cached: bool) -> None:
        frame = self.spark.table(self.table) if kind == "table" else self.spark.read.parquet(str(self.folder / "in"))
        vectors = VectorAssembler(inputCols=self.names, outputCol="features").transform(frame).select("id", "features")
        if cached:
            vectors.cache()
        model = PCA(k=self.components, inputCol="features", outputCol="pc").fit(vectors)
        scores = model.transform(vectors).select("id", vector_to_array("pc").alias("pc"))
        if kind == "table":
            scores.write.saveAsTable("scores")
        else:
            scores.write.parquet(str(self.folder / "out"))
        vectors.unpersist(blocking=True)

    def timed(self, contender: Callable[[Workload, str], None], kind: str) -> float:
        self.spark.sql("DROP TABLE IF EXISTS scores")
        for name in ("out", "model"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        began = time.perf_counter()
        contender(self, kind)
        seconds = time.perf_counter() - began
        self._check(kind)
        return seconds

    def _check(self, kind: str) -> None:
        """Spark ML does not centre its scores, so they are compared up to a shift, and a sign."""
        output = self.spark.table("scores") if kind == "table" else self.spark.read.parquet(str(self.folder / "out"))
        if output.count() != self.rows:
            sys.exit(f"{output.count():,} rows were written, not {self.rows:,}.")
        first = output.where(f"id < {CHECKED_ROWS}").orderBy("id").toArrow().to_pandas()
        scores = np.stack(first["pc"]) if "pc" in first else first.filter(like="pc_").to_numpy()
        scores = scores - scores.mean(axis=0)
        np.testing.assert_allclose(scores * np.sign((scores * self.expected).sum(axis=0)), self.expected, atol=1e-6)


CONTENDERS: dict[str, Callable[[Workload, str], None]] = {
    "pca_ops, starting Python": partial(Workload.ours, cold=True),
    "pca_ops": partial(Workload.ours, cold=False),  # Next, since Spark stops workers that have idled for a minute.
    "Spark ML": partial(Workload.spark_ml, cached=False),
    "Spark ML, cached": partial(Workload.spark_ml, cached=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--features", type=int, default=128)
    parser.add_argument("--components", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--sources", nargs="+", choices=["parquet", "table"], default=["parquet", "table"])
    arguments = parser.parse_args()

    # Spark ML is fastest with the system's OpenBLAS on one thread a task, as Spark's guide advises.
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1", OPENBLAS_NUM_THREADS="1")
    with tempfile.TemporaryDirectory(prefix="pca-bench-") as folder:
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.memory": "6g",  # Room for Spark ML to cache every vector.
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.warehouse.dir": f"{folder}/warehouse",
            "spark.log.level": "ERROR",
        }
        with SparkSession.builder.master(f"local[{arguments.cores}]").config(map=settings).getOrCreate() as spark:
            shape = (arguments.features, arguments.components)
            warm_up = Workload(spark, Path(folder, "small"), WARM_UP_ROWS, *shape)
            workload = Workload(spark, Path(folder, "full"), arguments.rows, *shape)
            lines = [line for kind in arguments.sources for line in compare(warm_up, workload, kind, arguments.repeats)]
    print(f"{arguments.rows:,} × {shape[0]} to {shape[1]} on local[{arguments.cores}]; median of {arguments.repeats}\n")
    print("| Source and target | Contender | Seconds | Range | Times ours |", "|---|---|--:|--:|--:|", *lines, sep="\n")


def compare(warm_up: Workload, workload: Workload, kind: str, repeats: int) -> Iterator[str]:
    """Contenders take turns, so that a slow spell of the machine falls on them all."""
    times: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    for contender in CONTENDERS.values():
        warm_up.timed(contender, kind)
    for _ in range(repeats):
        for name, contender in CONTENDERS.items():
            times[name].append(workload.timed(contender, kind))
            print(f"{kind}, {name}: {times[name][-1]:.1f} s", file=sys.stderr)
    for name, seconds in times.items():
        median, spread = statistics.median(seconds), f"{min(seconds):.1f} to {max(seconds):.1f}"
        yield f"| {kind} | {name} | {median:.1f} | {spread} | {median / statistics.median(times['pca_ops']):.1f} |"


if __name__ == "__main__":
    main()
