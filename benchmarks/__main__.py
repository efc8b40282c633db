"""Runs each contender as a fresh process, in turn, checks that the answers agree, and prints Markdown rows."""

import argparse
import os
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import in_process
from benchmarks.running import prepare_contenders, run_once
from benchmarks.workloads import WORKLOADS, Workload

SLOW_SECONDS = 9  # A peer that takes longer runs once.
OTHERS = {"in-memory": in_process.in_memory, "dag-parse": in_process.dag_parse}
HEADER = """| Workload | Contender | Seconds | Without imports | Peak MB | Times ours | Variances off | Correlation |
|---|---|--:|--:|--:|--:|--:|--:|"""


def measure(workload: Workload, repeats: int) -> dict[str, list[dict[str, Any]]]:
    ours, runs = workload.contenders[0], {contender: [] for contender in workload.contenders}
    if workload.job.get("mode") == "transform":
        for contender in workload.contenders[:2]:
            run_once(contender, {**workload.job, "mode": "auto"})
    os.sync()
    for _ in range(repeats):
        for contender, earlier in runs.items():
            if contender != ours and earlier and earlier[0]["seconds"] > SLOW_SECONDS:
                continue
            workload.reset()
            if not workload.keeps_model:
                shutil.rmtree(workload.job["model"], ignore_errors=True)
            earlier.append(run_once(contender, workload.job | ({} if contender == ours else workload.peer_job)))
    return runs


def rows(name: str, workload: Workload, runs: dict[str, list[dict[str, Any]]]) -> Iterator[str]:
    ours = runs[workload.contenders[0]]
    truth = np.array(workload.exact or ours[0]["variances"])
    for contender, found in runs.items():
        seconds, work, peak = (statistics.median(run[key] for run in found) for key in ("seconds", "work", "peak_mb"))
        error = np.abs(found[0]["variances"] / truth - 1).max()
        # A peer may approximate, but one that is far off did another job.
        if error > (1e-4 if found is ours else 0.2) and contender not in workload.other_method:
            raise RuntimeError(f"{name}: the variances of {contender} are off by {error:.1e}")
        scores = None if found is ours else found[0].get("scores")
        correlation = "" if scores is None else f"{_correlation(ours[0]['scores'], scores, workload.job):.6f}"
        ratio = seconds / statistics.median(run["seconds"] for run in ours)
        off = "" if found is ours and not workload.exact else f"{error:.0e}"
        cells = name, contender, f"{seconds:.2f}", f"{work:.2f}", f"{peak:,.0f}", f"{ratio:.1f}", off, correlation
        yield f"| {' | '.join(cells)} |"


def _correlation(ours: Any, theirs: Any, job: dict[str, Any]) -> float:
    """The lowest among the columns of scores. With groups, each has its own signs."""
    if "group_by" in job:
        ours, theirs = ours.abs(), theirs.abs()
    return ours.corrwith(theirs).abs().min()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"all by default: {', '.join([*WORKLOADS, *OTHERS])}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir(), "pca-bench"), help="kept; 30 GB")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    arguments = parser.parse_args()
    arguments.data.mkdir(parents=True, exist_ok=True)
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AIRFLOW_HOME": str(arguments.data / "airflow")}
    prepare_contenders()

    print(HEADER)
    for name in arguments.names or [*WORKLOADS, *OTHERS]:
        if name in OTHERS:
            print("", *OTHERS[name](arguments.repeats), sep="\n", flush=True)
            continue
        with (
            tempfile.TemporaryDirectory(dir=arguments.data) as out,
            contextmanager(WORKLOADS[name])(arguments.data, Path(out)) as workload,
        ):
            workload.contenders = workload.contenders[: 1 if arguments.alone else None]
            print(*rows(name, workload, measure(workload, arguments.repeats)), sep="\n", flush=True)


main()
