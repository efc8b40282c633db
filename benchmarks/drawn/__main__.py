"""Times workloads drawn from a seed against Polars and scikit-learn, and prints Markdown."""

import argparse
import time
from pathlib import Path

from benchmarks.drawn.compare import report
from benchmarks.running import prepare_contenders

parser = argparse.ArgumentParser(prog="python -m benchmarks.drawn", description=__doc__)
parser.add_argument("seed", type=int)
parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER", help="run only these of the workloads")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--size", type=float, default=1.0, help="a factor for the number of rows")
parser.add_argument("--data", type=Path, help="keep the data in this folder; it takes about 11 GB for a seed")

began = time.perf_counter()
prepare_contenders()
for line in report(**vars(parser.parse_args())):
    print(line, flush=True)
print(f"\nThis run took {(time.perf_counter() - began) / 60:.1f} minutes.")
