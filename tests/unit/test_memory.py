"""The bytes that a run holds, as Arrow's and Python's allocators count them. NumPy reports to Python's."""

import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pca_ops.connectors.source import Chunk
from pca_ops.control import Control
from pca_ops.data.budget import Budget
from pca_ops.data.columns import Columns
from pca_ops.data.spool import Spool
from pca_ops.engines.passes import LocalRows
from pca_ops.spec.model_options import ModelOptions
from tests.support.oracles import features

BUDGET = 48_000_000
WRITER_BYTES = 40_000_000  # Whatever the budget, a Parquet target fills one row group while it encodes another.
# The sum of the two peaks is no less than the peak of their sum. A first, tiny run leaves the imports out.
COUNT_BYTES = """
import tracemalloc, pyarrow, pca_ops
pca_ops.run(**{first!r})
tracemalloc.start()
rows = pca_ops.run(**{job!r}).rows_read
print(rows, tracemalloc.get_traced_memory()[1] + pyarrow.default_memory_pool().max_memory())
"""


@pytest.fixture
def assert_within_budget(job, tmp_path):
    def check(table, group_rows=None, **options):
        pq.write_table(table, tmp_path / "large.parquet", group_rows)
        places = {"source": str(tmp_path / "large.parquet"), "model": str(tmp_path / "other")}
        large = {**job, **places, "memory": BUDGET, "threads": 2, **options}
        command = [sys.executable, "-c", COUNT_BYTES.format(first=job, job=large)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        rows, held = map(int, done.stdout.split())
        assert rows == len(table)
        assert held < BUDGET + WRITER_BYTES

    return check


def sparse_lists(rows, length, nulls=0):
    """`nulls` NULLs, and then lists with a single value that is not zero."""
    values = np.zeros((rows, length), "f4")
    values[np.arange(rows), np.arange(rows) % 7] = 1
    lists = pa.ListArray.from_arrays(np.arange(rows + 1) * length, values.ravel())
    return pa.table({"id": np.arange(nulls + rows), "f_all": pa.chunked_array([pa.nulls(nulls, lists.type), lists])})


@pytest.mark.parametrize("group_rows", [None, 1000])
def test_lists_that_take_no_room_in_their_file(assert_within_budget, group_rows):
    assert_within_budget(sparse_lists(120_000, 300), group_rows)


def test_lists_after_many_nulls(assert_within_budget):
    assert_within_budget(sparse_lists(1000, 300, nulls=150_000), missing="drop")


@pytest.mark.parametrize("group_rows", [None, 500])
@pytest.mark.parametrize("categorical", [False, True])
def test_long_keys_that_repeat_and_come_after_short_ones(assert_within_budget, group_rows, categorical):
    codes = np.concatenate([np.zeros(20_000, "i4"), np.ones(40_000, "i4")])
    keys = pa.DictionaryArray.from_arrays(codes, ["short", "long" * 1000])
    table = pa.table({**features(len(keys)), "id": keys if categorical else keys.dictionary_decode()})
    assert_within_budget(table, group_rows)


@pytest.mark.parametrize(("width", "group_rows"), [(100, 5000), (400, None)], ids=["small groups", "slabs"])
def test_rows_that_are_needed_again_spill_to_the_disk(assert_within_budget, width, group_rows):
    columns = np.random.default_rng(0).integers(0, 9, (width, 20_000_000 // width), "i1")
    table = pa.table({"id": np.arange(columns.shape[1]), **{f"f_{n}": column for n, column in enumerate(columns)}})
    assert_within_budget(table, group_rows)


def test_the_spool_holds_no_more_than_its_allowance():
    spool, arrow_before = Spool(1_000_000), pa.total_allocated_bytes()
    tracemalloc.start()
    arrays = [spool.keep_array(np.full((500, 100), float(number))) for number in range(20)]
    batches = [spool.keep_batch(pa.record_batch({"n": np.full(50_000, number)})) for number in range(20)]
    matrices = [spool.reserve(500, 100, "f8") for _ in range(20)]
    for number, matrix in enumerate(matrices):
        matrix.fill(0, np.full((500, 100), float(number)))
    held = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - arrow_before
    tracemalloc.stop()

    assert held < 1_200_000
    for number in range(20):
        assert (arrays[number]() == number).all()
        assert (matrices[number].read() == number).all()
        assert batches[number]()["n"].unique().to_pylist() == [number]
    spool.close()


class Generated:
    """A source that makes its batches as they are asked for, and cannot tell its size."""

    row_count = None

    def __init__(self, batches, schema):
        self.batches, self.schema = batches, schema

    def key_schema(self, selection):
        return pa.schema([])

    def cheap_to_reread(self, selection, budget):
        return False

    def chunks(self, selection, budget, spool):
        yield from map(Chunk.of, self.batches)

    def verify(self):
        pass

    def rows(self, **options):
        selection = Columns(self.schema, "here").select(ModelOptions(features=["f_*"], **options), None)
        return LocalRows(self, selection, Budget(BUDGET, threads=2), Control(), many_passes=False)


def test_reading_waits_for_a_slow_block():
    first_begun, all_read = threading.Event(), threading.Event()

    def batches():
        for number in range(100):
            if number == 2:
                assert first_begun.wait(20)
            yield pa.record_batch({"f_0": np.ones(50_000)})
        all_read.set()

    def copy_slowly_at_first(block):
        if block.positions[0] == 0:
            first_begun.set()
            all_read.wait(0.5)
        return block.values.copy()

    rows = Generated(batches(), pa.schema({"f_0": pa.float64()})).rows()
    tracemalloc.start()
    total = rows.fold(copy_slowly_at_first, np.add)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (total == 100).all()
    assert peak < 30 * total.nbytes


def test_a_batch_of_null_lists_is_not_one_huge_block():
    batch = sparse_lists(10, 300, nulls=100_000).combine_chunks().to_batches()[0]
    rows = Generated([batch], batch.schema).rows(missing="mean")
    assert rows.fold(lambda block: block.values.nbytes, max) < BUDGET / 6
    assert rows.tally.read == 100_010
