"""Measures every figure of docs/performance.md but Spark's, and writes them into it. Run it on an idle machine."""

import argparse
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks import in_process
from benchmarks.drawn import compare
from benchmarks.drawn.shapes import draw
from benchmarks.running import best_of, prepare_contenders
from benchmarks.workloads import WORKLOADS, Workload

PAGE = Path(__file__).parents[1] / "docs/performance.md"
# By the workload's name: what it is, and the contenders to compare with.
COMPARED = {
    "mixed": ("2M rows of 30 numbers and 10 text columns with 200 levels, k=10", "tuned"),
    "group-by-5000": ("2M × 30 in 5,000 shuffled groups, k=5", "loop"),
    "group-by-10": ("The same in 10 groups", "loop"),
    "group-by-50000": ("The same in 50,000 groups", "loop"),
    "group-by-skewed": ("The same in 5,000 groups, of which one has 90% of the rows", "loop"),
    "long": ("`pivot` of 13.6M pairs to 500k × 30,000, k=32", "arpack", "truncated_svd"),
    "long-shuffled": ("The same pairs, shuffled", "arpack", "truncated_svd"),
    "2000-files": ("2M × 128 in 2,000 files, k=16", "tuned"),
    "monitor": ("700k × 90 with `monitor`, k=10; the peer holds out no folds", "polars"),
    "small": ("10k × 30, k=5", "tuned"),
    "delta": ("Delta to Delta, 2M × 128, k=16", "delta"),
    "duckdb": ("DuckDB to DuckDB, 2M × 128, k=16", "duckdb"),
    "postgres": ("PostgreSQL to PostgreSQL, 500k × 64, k=8", "adbc"),
    "sqlite": ("SQLite to SQLite, 200k × 40, k=6", "pandas"),
    "mariadb": ("MariaDB to MariaDB, 100k × 40, k=6", "pandas"),
}
DATABASES = {"postgres", "sqlite", "mariadb"}
READERS = {
    "loop": "Polars, in a loop over groups",
    "tuned": "Polars",
    "polars": "Polars",
    "arpack": "Arrow, for `PCA` with ARPACK",
    "truncated_svd": "Arrow, for the approximate `TruncatedSVD`",
    "delta": "deltalake",
    "duckdb": "DuckDB",
    "adbc": "ADBC and pandas",
    "pandas": "SQLAlchemy and pandas",
}
PEAKS = {
    "rows-2m": "2M × 32",
    "rows-20m": "20M × 32",
    "sparse-lists": "120k lists of 1,000 values, mostly zero, in a file of 2 MB",
    "7-of-365-days": "A filter that keeps 7 of 365 daily folders of 50k × 30",
    "7-days-alone": "Those 7 folders alone",
    "long-keys": "300k × 8 with keys of 4 kB",
    "180-groups": "200 columns in 180 row groups of 200 rows",
    "1800-groups": "200 columns in 1,800 row groups of 200 rows",
}


@contextmanager
def opened(name: str, data: Path) -> Iterator[Workload]:
    with tempfile.TemporaryDirectory(dir=data) as out, contextmanager(WORKLOADS[name])(data, Path(out)) as workload:
        yield workload


def compared(data: Path) -> Iterator[str]:
    yield "| Workload | Ours, s | MB | The peer reads with | s | MB | Ratio |\n|---|--:|--:|---|--:|--:|--:|"
    for name, (label, *contenders) in COMPARED.items():
        with opened(name, data) as workload:
            ours, *peers = (best_of(side, workload.job, 3, workload.reset) for side in ("api", *contenders))
        for contender, peer in zip(contenders, peers, strict=True):
            if contender not in workload.other_method:
                compare.check_agreement(label, ours, peer)
            figures = [f"{run['seconds']:.2f} | {run['peak_mb']:,.0f}" for run in (ours, peer)]
            ratio = peer["seconds"] / ours["seconds"]
            yield f"| {label} | {figures[0]} | {READERS[contender]} | {figures[1]} | {ratio:.1f} |"


def peaks(data: Path) -> Iterator[str]:
    yield "| Parquet source | Seconds | Peak MB |\n|---|--:|--:|"
    for name, label in PEAKS.items():
        with opened(name, data) as workload:
            run = best_of("api", workload.job, 2)
        yield f"| {label} | {run['seconds']:.2f} | {run['peak_mb']:,.0f} |"


def prepare(seed: int, data: Path) -> None:
    """Write every source that is a file."""
    for shape in draw(seed, compare.COUNT):
        compare.source_of(shape, data)
    for name in (COMPARED.keys() | PEAKS.keys()) - DATABASES:
        with opened(name, data):
            pass


def write_section(name: str, lines: Iterable[str]) -> None:
    """Print the lines as they come, and then put them between the page's two marks of this name."""
    made = []
    for line in lines:
        print(line, flush=True)
        made.append(line)
    before, _, after = re.split(rf"<!-- /?{name} -->\n", PAGE.read_text())
    PAGE.write_text("\n".join([f"{before}<!-- {name} -->", "", *made, "", f"<!-- /{name} -->", after]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.page", description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir(), "pca-bench"), help="kept; 20 GB")
    parser.add_argument("--prepare", action="store_true", help="only write the data, which needs no idle machine")
    parser.add_argument("--only", nargs="+", choices=["random", "compared", "peaks", "in-memory"])
    arguments = parser.parse_args()
    seed, data = arguments.seed, arguments.data
    data.mkdir(parents=True, exist_ok=True)
    if arguments.prepare:
        prepare(seed, data)
        return
    prepare_contenders()
    sections: dict[str, Callable[[], Iterable[str]]] = {
        "random": partial(compare.report, seed, data),
        "compared": partial(compared, data),
        "peaks": partial(peaks, data),
        "in-memory": partial(in_process.in_memory, repeats=3),
    }
    for name in arguments.only or sections:
        began = time.perf_counter()
        write_section(name, sections[name]())
        print(f"\nThat took {time.perf_counter() - began:.0f} s.\n")


if __name__ == "__main__":
    main()
