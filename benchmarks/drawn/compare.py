"""Times drawn workloads against Polars and scikit-learn."""

import json
import os
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

from benchmarks.drawn.shapes import Shape, draw
from benchmarks.drawn.sources import write_source
from benchmarks.running import best_of, run_module

COUNT = 20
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


def check_agreement(workload: object, ours: Run, peer: Run) -> None:
    """The peer may approximate, but one that is far off on the first component did another job."""
    if ours.get("rows") != peer.get("rows") or differences(ours, peer)[0] > 0.05:
        raise RuntimeError(f"The contenders disagree on {workload}:\n{ours}\n{peer}")


def measure(shape: Shape, source: Path, out: Path, repeats: int) -> Outcome:
    job = {"source": str(source), "target": str(out / "scores.parquet"), "model": str(out / "model"), **shape.options()}
    ours, peer = best_of("api", job, repeats), best_of("tuned", job, repeats)
    check_agreement(shape, ours, peer)
    dtype = "float32" if shape.dtype == "float32" else "float64"
    sizes = {"rows": shape.rows, "width": shape.width, "dtype": dtype, "n_components": len(ours["variances"])}
    floor = run_module("benchmarks.drawn.floor", json.dumps(job | sizes), OPENBLAS_NUM_THREADS="1")
    serial = run_module("benchmarks.drawn.serial", json.dumps(job), OPENBLAS_NUM_THREADS="1")
    return Outcome(ours, peer, floor, serial)


def source_of(shape: Shape, folder: Path) -> Path:
    """The workload's data, which is written unless `folder` has it."""
    source = folder / sha256(repr(shape).encode()).hexdigest()[:16]
    if not source.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as partial:
            write_source(shape, Path(partial, "source"))
            Path(partial, "source").rename(source)
        os.sync()  # Or the disk would still be busy during the first runs.
    return source


def summary(outcomes: list[Outcome]) -> str:
    lines = []
    for name, figure in {"Ratio": "seconds", "The same without imports": "work", "By CPU time": "cpu"}.items():
        ratios = [outcome.ratio(figure) for outcome in outcomes]
        lines.append(f"- {name}: geometric mean {geometric_mean(ratios):.2f}, worst {min(ratios):.2f}.")
    lines.append(f"- Our highest peak: {max(outcome.ours['peak_mb'] for outcome in outcomes):,.0f} MB.")
    for name, figure in {"Our serial share": "share", "The same without imports": "share_of_work"}.items():
        shares = [outcome.serial[figure] for outcome in outcomes]
        lines.append(f"- {name}: median {median(shares):.0%}, worst {max(shares):.0%}.")
    return "\n".join(lines)


def report(
    seed: int, data: Path | None, only: Collection[int] | None = None, repeats: int = 3, size: float = 1.0
) -> Iterator[str]:
    """A Markdown table, a line at a time, and its summary. Without `data`, each source is removed after its runs."""
    yield _row(*COLUMNS)
    yield _row(*COLUMNS.values())
    outcomes = []
    for number, shape in enumerate(draw(seed, COUNT, size), start=1):
        if only and number not in only:
            continue
        with tempfile.TemporaryDirectory(prefix="pca-bench-") as out:
            outcomes.append(measure(shape, source_of(shape, data or Path(out)), Path(out), repeats))
        yield _row(number, shape, *outcomes[-1].cells())
    yield f"\nFrom seed {seed}:\n\n{summary(outcomes)}"


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"
