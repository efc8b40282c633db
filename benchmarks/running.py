"""Runs one contender as a fresh process."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq


def prepare_contenders() -> None:
    """Give every contender all cores, and warm bytecode, as an installed package has."""
    for name in ("PYTHONDONTWRITEBYTECODE", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"):
        os.environ.pop(name, None)
    subprocess.run([sys.executable, "-m", "compileall", "-q", "pca_ops", "benchmarks"], check=True)


def warm(source: Any) -> None:
    """Bring local files into the page cache, so that whoever runs first does not pay for the disk."""
    if isinstance(source, dict) and source.get("format") == "delta":
        source = source["path"]
    if isinstance(source, str):
        for path in Path(source).rglob("*.parquet") if Path(source).is_dir() else [Path(source)]:
            with path.open("rb", buffering=0) as file:
                while file.read(2**22):
                    pass


def run_module(module: str, *arguments: str, **environment: str) -> dict[str, Any]:
    """The JSON that the module prints last, with the `seconds` and the `cpu` seconds that its process took."""
    command = [sys.executable, "-m", module, *arguments]
    began, used = time.perf_counter(), _children_cpu()
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | environment)
    seconds, cpu = time.perf_counter() - began, _children_cpu() - used
    if done.returncode:
        raise RuntimeError(f"{module} {arguments[0]} failed with {done.returncode}:\n{done.stderr[-3000:]}")
    return {"seconds": seconds, "cpu": cpu, **json.loads(done.stdout.splitlines()[-1])}


def run_once(contender: str, job: dict[str, Any]) -> dict[str, Any]:
    """Time a contender. Of a Parquet target, this keeps the count of rows and the first scores, and removes it."""
    warm(job["source"])
    found = run_module("benchmarks.contenders", contender, json.dumps(job))
    if isinstance(job.get("target"), str):
        with pq.ParquetFile(job["target"]) as file:
            names = [name for name in file.schema_arrow.names if name.startswith("pc_")]
            found["rows"] = file.metadata.num_rows
            found["scores"] = next(file.iter_batches(4000, columns=names)).to_pandas() if names else None
        os.remove(job["target"])
    return found


def best_of(
    contender: str, job: dict[str, Any], repeats: int, reset: Callable[[], object] = lambda: None
) -> dict[str, Any]:
    """The fastest run, with the highest peak of all. They are consecutive, since untouched memory can be slow."""
    runs = []
    for _ in range(repeats):
        reset()
        runs.append(run_once(contender, job))
        shutil.rmtree(job["model"], ignore_errors=True)
    return {**min(runs, key=lambda run: run["seconds"]), "peak_mb": max(run["peak_mb"] for run in runs)}


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
