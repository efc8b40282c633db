"""Each workload prepares its data, and gives a job and who runs it. The first contender is ours."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pca_ops
from benchmarks import data
from benchmarks.drawn.compare import source_of
from benchmarks.drawn.shapes import Shape
from tests.support import servers
from tests.support.backends import Database
from tests.support.duck import DuckFile

PEERS = ("pandas", "polars")
GAMMA = 0.005


@dataclass
class Workload:
    job: dict[str, Any]
    contenders: tuple[str, ...]
    reset: Callable[[], object] = lambda: None  # before each run
    keeps_model: bool = False
    exact: list[float] | None = None  # the true variances, where the peers' are not
    peer_job: dict[str, Any] = field(default_factory=dict)  # what the peers do differently
    other_method: tuple[str, ...] = ()  # the peers whose variances are not those of PCA


def _job(out: Path, source: Any, count: int, **options: Any) -> dict[str, Any]:
    locations = {"source": source, "target": str(out / "scores.parquet"), "model": str(out / "model")}
    return {**locations, "features": ["f_*"], "keys": ["id"], "n_components": count, **options}


def files(
    folder: Path,
    out: Path,
    shape: tuple[int, int, int],
    peers: tuple[str, ...] = PEERS,
    ours: str = "api",
    written: dict[str, Any] | None = None,
    **options: Any,
) -> Iterator[Workload]:
    rows, width, count = shape
    job = _job(out, data.parquet(folder, rows, width, **(written or {})), count, **options)
    exact = None
    if width > rows:
        values = np.asarray(pq.read_table(job["source"]).drop_columns("id").to_batches()[0].to_tensor(), float)
        values -= values.mean(axis=0)
        exact = (np.linalg.eigvalsh(values @ values.T)[: -count - 1 : -1] / (rows - 1)).tolist()
        del values
    yield Workload(job, (ours, *peers), keeps_model=options.get("mode") == "transform", exact=exact)


def mixed(folder: Path, out: Path) -> Iterator[Workload]:
    numbers = {"rows": 2_000_000, "width": 30, "dtype": "float64", "decay": 1.0}
    shape = Shape(seed=1, n_components=10, levels=(20,) * 10, **numbers)
    yield Workload(_job(out, str(source_of(shape, folder)), 10) | shape.options(), ("api", "tuned"))


def grouped(folder: Path, out: Path, groups: int, largest_share: float = 0) -> Iterator[Workload]:
    source = data.grouped_parquet(folder, 2_000_000, 30, groups, largest_share)
    yield Workload(_job(out, source, 5, group_by="g"), ("api", "loop"))


def long_table(
    folder: Path, out: Path, users: int, shuffled: bool = False, peers: tuple[str, ...] = ("arpack", "truncated_svd")
) -> Iterator[Workload]:
    source = data.long_parquet(folder, users, 30_000, shuffled)
    job = _job(out, source, 32, features=None, pivot={"columns": "item", "values": "count"})
    yield Workload(job, ("api", *peers), other_method=("truncated_svd",))


def window(folder: Path, out: Path) -> Iterator[Workload]:
    days = data.parquet(folder, 6_000_000, 128, files=30)
    for day, path in enumerate(sorted(Path(days).iterdir()), start=1):
        job = _job(out, str(path), 16, mode="fit", target=None, window=30, partition={"ds": f"2026-01-{day:02}"})
        if day < 30:
            pca_ops.run(**{**job, "mode": "summarize"})

    def forget_the_fit() -> None:
        for path in (out / "model").glob("[vdl]*/*"):
            path.unlink()

    yield Workload(job, ("api", "pandas"), forget_the_fit, keeps_model=True, peer_job={"source": days})


def week_of_a_year(folder: Path, out: Path, is_filtered: bool) -> Iterator[Workload]:
    """The last 7 of 365 daily folders: by a filter, or from a lake that holds only those."""
    lake = data.daily_parquet(folder, 50_000, 30, days=365 if is_filtered else 7)
    source = {"path": lake, "filters": [["ds", ">=", "2026-12-25"]]} if is_filtered else lake
    yield Workload(_job(out, source, 5), ("api",))


def backfill(folder: Path, out: Path, days: int) -> Iterator[Workload]:
    """Shuffled rows, each to its day's partition."""
    source = data.grouped_parquet(folder, 2_000_000, 30, days)
    yield Workload(_job(out, source, 5, target=str(out / "scores"), partition=["g"]), ("api",))


def many_versions(folder: Path, out: Path) -> Iterator[Workload]:
    job = _job(out, data.parquet(folder, 10_000, 30), 5)
    for day in np.datetime64("2020-01-01") + np.arange(2000):
        pca_ops.run(**{**job, "mode": "fit", "as_of": str(day)})
    yield Workload({**job, "mode": "transform"}, ("api", *PEERS), keeps_model=True)


def database(
    folder: Path, out: Path, kind: str, shape: tuple[int, int, int], peers: tuple[str, ...]
) -> Iterator[Workload]:
    rows, width, count = shape
    with _database(kind, folder) as server:
        parts = data.tables(rows, width, 100_000)
        if kind == "postgres":
            from adbc_driver_postgresql import dbapi

            with (
                dbapi.connect(server.url.replace("+psycopg", "").replace(" ", "%20"), autocommit=True) as link,
                link.cursor() as cursor,
            ):
                batches = (batch for part in parts for batch in part.to_batches())
                cursor.adbc_ingest("features", pa.RecordBatchReader.from_batches(data.table(1, width).schema, batches))
                cursor.execute("VACUUM ANALYZE features")
        else:
            server.write("features", pa.concat_tables(parts).to_pandas())
        query = server.query("SELECT * FROM features WHERE id >= :first", first=0)
        job = _job(out, server.location("features") if peers else query, count, target=server.location("scores"))
        tables = [f"DROP TABLE IF EXISTS scores{suffix}" for suffix in ("", "_variance", "_loadings")]
        yield Workload(job, ("api", *peers), partial(server.sql, *tables))


def duckdb_file(folder: Path, out: Path) -> Iterator[Workload]:
    rows, width, count = TALL
    source, target = DuckFile(data.duckdb_file(folder, rows, width)), DuckFile(out / "scores.duckdb")
    job = _job(out, source.location("features"), count, target=target.location("scores"))
    yield Workload(job, ("api", "duckdb"), partial(Path(target.path).unlink, missing_ok=True))


def object_store(folder: Path, out: Path) -> Iterator[Workload]:
    with servers.s3_server() as options:
        fs = fsspec.filesystem("s3", use_listings_cache=False, **options)
        fs.mkdir("bench")
        fs.put_file(data.parquet(folder, 200_000, 40), "bench/in.parquet")
        source, target = ({"path": f"s3://bench/{name}.parquet", "storage_options": options} for name in ("in", "out"))
        reset = partial(fs.rm_file, "bench/out.parquet")
        yield Workload(_job(out, source, 6, target=target), ("api", "pandas"), reset)


def delta(folder: Path, out: Path) -> Iterator[Workload]:
    rows, width, count = TALL
    source, target = ({"path": path, "format": "delta"} for path in (data.delta(folder, rows, width), f"{out}/scores"))
    reset = partial(shutil.rmtree, target["path"], ignore_errors=True)
    yield Workload(_job(out, source, count, target=target), ("api", "delta"), reset)


@contextmanager
def _database(kind: str, folder: Path) -> Iterator[Database]:
    if kind == "sqlite":
        yield Database(f"sqlite:///{folder}/bench.db")
        return
    with servers.postgres_server(tls=False) if kind == "postgres" else servers.mariadb_server() as url:
        yield Database.on(url)


def _kernel(landmarks: int) -> dict[str, Any]:
    return {"type": "rbf", "gamma": GAMMA, "landmarks": landmarks}


TALL, EMBEDDINGS, WIDE, SMALL = (2_000_000, 128, 16), (300_000, 768, 64), (4000, 20_000, 50), (10_000, 30, 5)
MEDIUM = (700_000, 90, 10)
LISTS = {"kind": "list", "dtype": "float32"}

WORKLOADS: dict[str, Callable[[Path, Path], Iterator[Workload]]] = {
    "tall": partial(files, shape=TALL, peers=(*PEERS, "incremental")),
    "embeddings": partial(files, shape=EMBEDDINGS, written=LISTS),
    "wide": partial(files, shape=WIDE, written={"dtype": "float32"}),
    "postgres": partial(database, kind="postgres", shape=(500_000, 64, 8), peers=("adbc", "pandas")),
    "small": partial(files, shape=SMALL),
    "tall-transform": partial(files, shape=TALL, mode="transform"),
    "embeddings-transform": partial(files, shape=EMBEDDINGS, written=LISTS, mode="transform"),
    "one-row-group": partial(files, shape=TALL, written={"group_rows": 2_000_000}),
    "2000-files": partial(files, shape=TALL, written={"files": 2000}),
    "string-keys": partial(files, shape=TALL, written={"kind": "string keys"}),
    "nulls": partial(files, shape=TALL, written={"kind": "nulls"}, missing="mean"),
    "rows-2m": partial(files, shape=(2_000_000, 32, 8), peers=()),
    "rows-20m": partial(files, shape=(20_000_000, 32, 8), peers=()),
    "sparse-lists": partial(files, shape=(120_000, 1000, 8), written={"kind": "sparse lists"}, peers=()),
    "long-keys": partial(files, shape=(300_000, 8, 2), written={"kind": "long keys"}, peers=()),
    "180-groups": partial(files, shape=(36_000, 200, 8), written={"group_rows": 200}, peers=()),
    "1800-groups": partial(files, shape=(360_000, 200, 8), written={"group_rows": 200}, peers=()),
    "postgres-5m": partial(database, kind="postgres", shape=(5_000_000, 64, 8), peers=()),
    "mixed": mixed,
    "group-by-10": partial(grouped, groups=10),
    "group-by-5000": partial(grouped, groups=5000),
    "group-by-50000": partial(grouped, groups=50_000),
    "group-by-skewed": partial(grouped, groups=5000, largest_share=0.9),
    "long": partial(long_table, users=500_000),
    "long-shuffled": partial(long_table, users=500_000, shuffled=True),
    "long-10x": partial(long_table, users=5_000_000),
    "long-10x-shuffled": partial(long_table, users=5_000_000, shuffled=True),
    "window": window,
    "7-of-365-days": partial(week_of_a_year, is_filtered=True),
    "7-days-alone": partial(week_of_a_year, is_filtered=False),
    "10-partitions": partial(backfill, days=10),
    "365-partitions": partial(backfill, days=365),
    "5000-partitions": partial(backfill, days=5000),
    "kernel-20k": partial(files, shape=(20_000, 20, 10), peers=("kernel_pca",), kernel=_kernel(2000)),
    "kernel-20k-1000": partial(files, shape=(20_000, 20, 10), peers=("kernel_pca",), kernel=_kernel(1000)),
    "kernel-200k": partial(files, shape=(200_000, 20, 10), peers=("polars",), kernel=_kernel(2000)),
    "kernel-1m": partial(files, shape=(1_000_000, 20, 10), peers=("polars",), kernel=_kernel(500)),
    "scale": partial(files, shape=MEDIUM, scale=True),
    "weight": partial(files, shape=MEDIUM, written={"kind": "weights"}, peers=("pandas",), weight="w"),
    "monitor": partial(files, shape=MEDIUM, monitor={}),
    "vector": partial(files, shape=MEDIUM, peers=("polars",), emit="vector"),
    "reconstruction": partial(files, shape=MEDIUM, emit="reconstruction"),
    "600-columns": partial(files, shape=(250_000, 600, 20)),
    "3000-columns": partial(files, shape=(20_000, 3000, 20), written={"dtype": "float32"}),
    "wide-noise": partial(files, shape=WIDE, written={"dtype": "float32", "factors": 0}, peers=("polars",)),
    "sqlite": partial(database, kind="sqlite", shape=(200_000, 40, 6), peers=("pandas",)),
    "mariadb": partial(database, kind="mariadb", shape=(100_000, 40, 6), peers=("pandas",)),
    "duckdb": duckdb_file,
    "s3": object_store,
    "delta": delta,
    "2000-versions": many_versions,
    "command-small": partial(files, shape=SMALL, ours="command"),
    "command": partial(files, shape=MEDIUM, ours="command"),
    "operator-small": partial(files, shape=SMALL, ours="operator", peers=("python_operator",)),
    "operator": partial(files, shape=MEDIUM, ours="operator", peers=("python_operator",)),
}
