"""The share of a job's CPU time that more cores would not shorten: `python -m benchmarks.drawn.serial JOB_JSON`.

The job runs with four threads, however many cores there are. What the pools of workers and Arrow's own threads do
counts as side by side. The rest is serial: imports, planning, streams, merges, the solver and the writer. The time for
which a worker holds Python's lock is not seen.
"""

import json
import sys
import threading
import time

from pca_ops import run
from pca_ops.engines import threads

serial_seconds: list[float] = []
run_thread = threading.Thread.run


def run_and_record(thread: threading.Thread) -> None:
    try:
        run_thread(thread)
    finally:
        if not thread.name.startswith("pca-worker"):
            serial_seconds.append(time.thread_time())


def main() -> None:
    imports = time.process_time()
    threading.Thread.run = run_and_record
    threads._help = lambda pending: None  # With cores to spare, the reading thread takes no worker's task.
    run(**json.loads(sys.argv[1]), threads=4)
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join(timeout=1)
    serial, total = time.thread_time() + sum(serial_seconds), time.process_time()
    print(json.dumps({"share": serial / total, "share_of_work": (serial - imports) / (total - imports)}))


if __name__ == "__main__":
    main()
