"""Times workloads drawn from a seed against Polars and scikit-learn, and prints Markdown."""

import argparse
import json
import os
import shutil
import tempfile
import time
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from benchmarks.drawn.shapes import Shape, draw
from benchmarks.drawn.sources import write_source
from benchmarks.running import prepare_contenders, run_module, run_once

Run = dict[str, Any]
COLUMNS = {
    "#": "--:",
    "Workload": "---",
    "Ours, s": "--:",
    "Peer, s": "--:",
    "Ratio": "--:",
    "Without imports": "--:",
    "CPU s, ours / peer": "--:",
    "Peak MB, ours / peer": "--:",
    "Floor, s": "--:",
    "CPU s to start, decode, multiply, write": "--:",
    "Serial share / without imports": "--:",
    "Variances differ": "--:",
}


@dataclass(frozen=True)
class Outcome:
    """One workload's figures. `ours` and `peer` are each side's fastest run, with the highest peak of all its runs."""

    ours: Run
    peer: Run
    floor: dict[str, float]
    serial: dict[str, float]

    def ratio(self, figure: str = "seconds") -> float:
        return self.peer[figure] / self.ours[figure]

    def cells(self) -> list[str]:
        ours, peer, floor = self.ours, self.peer, self.floor
        shared = (floor["decode"] + floor["products"] + floor["write"]) / len(os.sched_getaffinity(0))
        return [
            f"{ours['seconds']:.2f}",
            f"{peer['seconds']:.2f}",
            f"{self.ratio():.2f}",
            f"{self.ratio('work'):.2f}",
            f"{ours['cpu']:.1f} / {peer['cpu']:.1f}",
            f"{ours['peak_mb']:,.0f} / {peer['peak_mb']:,.0f}",
            f"{floor['start'] + shared:.2f}",
            ", ".join(f"{floor[part]:.2f}" for part in ("start", "decode", "products", "write")),
            f"{self.serial['share']:.0%} / {self.serial['share_of_work']:.0%}",
            f"{differences(ours, peer).max():.0e}",
        ]


def differences(ours: Run, peer: Run) -> np.ndarray:
    """How far apart the variances are. Rounding can make a fraction keep one component more."""
    count = min(len(ours["variances"]), len(peer["variances"]))
    return np.abs(np.divide(peer["variances"][:count], ours["variances"][:count]) - 1)


def best_of(contender: str, job: dict[str, Any], repeats: int) -> Run:
    """The runs are consecutive, since memory that another process has not just touched can be slow."""
    runs = []
    for _ in range(repeats):
        runs.append(run_once(contender, job))
        shutil.rmtree(job["model"], ignore_errors=True)
    return {**min(runs, key=lambda run: run["seconds"]), "peak_mb": max(run["peak_mb"] for run in runs)}


def measure(shape: Shape, source: Path, out: Path, repeats: int) -> Outcome:
    job = {"source": str(source), "target": str(out / "scores.parquet"), "model": str(out / "model"), **shape.options()}
    ours, peer = best_of("api", job, repeats), best_of("tuned", job, repeats)
    # The peer may approximate, but one that is far off on the first component did another job.
    if ours["rows"] != peer["rows"] or differences(ours, peer)[0] > 0.05:
        raise RuntimeError(f"The contenders disagree on {shape}:\n{ours}\n{peer}")
    dtype = "float32" if shape.dtype == "float32" else "float64"
    sizes = {"rows": shape.rows, "width": shape.width, "dtype": dtype, "n_components": len(ours["variances"])}
    floor = run_module("benchmarks.drawn.floor", json.dumps(job | sizes), OPENBLAS_NUM_THREADS="1")
    serial = run_module("benchmarks.drawn.serial", json.dumps(job), OPENBLAS_NUM_THREADS="1")
    return Outcome(ours, peer, floor, serial)


def source_of(shape: Shape, folder: Path) -> Path:
    """The workload's data, which is written unless `folder` has it."""
    source = folder / sha256(repr(shape).encode()).hexdigest()[:16]
    if not source.exists():
        with tempfile.TemporaryDirectory(dir=folder) as partial:
            write_source(shape, Path(partial, "source"))
            Path(partial, "source").rename(source)
        os.sync()  # Or the disk would still be busy during the first runs.
    return source


def summary(outcomes: list[Outcome]) -> str:
    lines = []
    for name, figure in {"Ratio": "seconds", "Without imports": "work", "By CPU time": "cpu"}.items():
        ratios = [outcome.ratio(figure) for outcome in outcomes]
        lines.append(f"- {name}: geometric mean {geometric_mean(ratios):.2f}, worst {min(ratios):.2f}.")
    shares = [outcome.serial["share"] for outcome in outcomes]
    lines.append(f"- Our highest peak: {max(outcome.ours['peak_mb'] for outcome in outcomes):,.0f} MB.")
    lines.append(f"- Our serial share: median {median(shares):.0%}, worst {max(shares):.0%}.")
    return "\n".join(lines)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.drawn", description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--count", type=int, default=20, help="how many workloads to draw")
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER", help="run only these of them")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--size", type=float, default=1.0, help="a factor for the number of rows")
    parser.add_argument("--data", type=Path, help="keep the data in this folder; it takes about 11 GB for a seed")
    arguments = parser.parse_args()
    prepare_contenders()
    if arguments.data:
        arguments.data.mkdir(parents=True, exist_ok=True)

    print_row(*COLUMNS)
    print_row(*COLUMNS.values())
    outcomes, began = [], time.perf_counter()
    for number, shape in enumerate(draw(arguments.seed, arguments.count, arguments.size), start=1):
        if arguments.only and number not in arguments.only:
            continue
        with tempfile.TemporaryDirectory(prefix="pca-bench-") as out:
            source = source_of(shape, arguments.data or Path(out))
            outcomes.append(measure(shape, source, Path(out), arguments.repeats))
        print_row(number, shape, *outcomes[-1].cells())
    print(f"\n{summary(outcomes)}\n- This run took {(time.perf_counter() - began) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
