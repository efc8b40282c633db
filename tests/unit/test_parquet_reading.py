"""Folders above a Parquet source, files that cannot be decoded, and the ways of reading a row group."""

import base64
import errno
import itertools
import threading

import duckdb
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption
import pytest

import pca_ops
from benchmarks.drawn.sources import WRITERS
from pca_ops import DataError, StorageError
from pca_ops.connectors.files.path import StoragePath
from pca_ops.connectors.parquet.source import ParquetSource
from pca_ops.control import Control
from pca_ops.data.budget import Budget
from pca_ops.data.columns import Columns
from pca_ops.data.selection import Selection
from pca_ops.errors import CancelledError
from pca_ops.model.features import FeatureSchema
from pca_ops.spec.model_options import ModelOptions
from tests.support.oracles import assert_same_up_to_sign, features, scores_of, sklearn_scores


def write(frame, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(frame), path, **options)
    return path


def as_lists(frame):
    values = frame.filter(like="f_").to_numpy()
    lists = pa.ListArray.from_arrays(np.arange(len(values) + 1) * values.shape[1], values.ravel())
    return pa.table({"id": frame["id"], "f_all": lists})


@pytest.mark.parametrize("rest", ["", "a.parquet", "*.parquet"])
def test_a_source_in_one_days_folder_is_not_written_under_another_day(job, tmp_path, rest):
    day = write(features(), tmp_path / "d/ds=2026-01-01/a.parquet").parent
    job.update(source=day / rest, target=tmp_path / "scores")
    with pytest.raises(DataError, match=r"holds '2026-01-01', but the run's partition is '2026-01-02'"):
        pca_ops.run(**job, partition={"ds": "2026-01-02"})
    assert not list(tmp_path.glob("scores/*/*"))
    assert pca_ops.run(**job, partition={"ds": "2026-01-01"}).rows_written == 200


def test_folders_above_the_source_can_be_keys(job, tmp_path):
    source = write(features(), tmp_path / "region=far/region=a%2Fb/n=7/in/code=007/a.parquet").parents[1]
    pca_ops.run(**{**job, "source": source, "keys": ["region", "n", "code"]})
    assert pq.read_table(job["target"]).select([0, 1, 2]).to_pylist()[0] == {"region": "a/b", "n": 7, "code": "007"}


def test_an_unrelated_folder_above_harms_no_glob_and_no_column(job, tmp_path):
    frame = features().assign(ds="2026-01-02")
    source = write(frame, tmp_path / "f_9=5/user=ann/id=none/ds=old/in/a.parquet").parent
    options = {"source": source, "features": "*", "partition": {"ds": "2026-01-02"}}
    assert pca_ops.run(**{**job, **options}).n_features == 6
    assert pd.read_parquet(job["target"])["id"].tolist() == list(range(200))

    write(frame.drop(columns="id"), source / "b.parquet")
    with pytest.raises(DataError, match=r"b\.parquet lacks 'id'"):
        pca_ops.run(**{**job, **options})


class KeysInPlainSight(encryption.KmsClient):
    def wrap_key(self, key, name):
        return base64.b64encode(key)


class Requested(fsspec.AbstractFileSystem):
    """The local disk, read by ranges as an object store is."""

    protocol, root_marker = "requested", "/"

    def info(self, path, **options):
        return fsspec.filesystem("file").info(self._strip_protocol(path))

    def ls(self, path, detail=True, **options):
        return fsspec.filesystem("file").ls(self._strip_protocol(path), detail)

    def cat_file(self, path, start=None, end=None, **options):
        return fsspec.filesystem("file").cat_file(self._strip_protocol(path), start, end)


fsspec.register_implementation("requested", Requested, clobber=True)


@pytest.fixture(params=["", "requested://"], ids=["local", "remote"])
def stored(request, job):
    """The job, with this file as its source."""
    return lambda path: {**job, "source": f"{request.param}{path}"}


def write_encrypted(frame, path, column, plaintext_footer):
    keys = encryption.EncryptionConfiguration("footer", column_keys={"k": [column]}, plaintext_footer=plaintext_footer)
    factory = encryption.CryptoFactory(lambda config: KeysInPlainSight())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), keys)
    return write(frame, path, encryption_properties=properties)


@pytest.mark.parametrize("column", ["f_5", "id"])
@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_an_encrypted_file_is_refused_as_such(stored, tmp_path, plaintext_footer, column):
    path = write_encrypted(features(60_000).astype({"id": str}), tmp_path / "secret.parquet", column, plaintext_footer)
    with pytest.raises(DataError, match=r"secret\.parquet is encrypted"):
        pca_ops.run(**stored(path), memory="16MB")


def test_a_files_open_columns_are_read_beside_an_encrypted_one(stored, tmp_path):
    frame = features(60_000).astype({"id": str}).assign(salary=1)
    path = write_encrypted(frame, tmp_path / "secret.parquet", "salary", plaintext_footer=True)
    assert pca_ops.run(**stored(path), memory="16MB").rows_written == 60_000


@pytest.mark.parametrize("rows", [2000, 60_000], ids=["whole", "pages"])
@pytest.mark.parametrize(("where", "cause"), [("header", "page header"), ("values", "CRC"), ("footer", "thrift")])
def test_a_damaged_file_is_not_retried(stored, tmp_path, rows, where, cause):
    path = write(features(rows), tmp_path / "damaged.parquet", write_page_checksum=True)
    metadata, content = pq.read_metadata(path), bytearray(path.read_bytes())
    page = metadata.row_group(0).column(2).dictionary_page_offset
    start = {"header": page, "values": page + 500, "footer": len(content) - 8 - metadata.serialized_size}[where]
    content[start : start + 20] = b"\xff" * 20
    path.write_bytes(content)
    with pytest.raises(DataError, match=rf"damaged\.parquet is not a whole, valid Parquet file .*{cause}"):
        pca_ops.run(**stored(path), memory="16MB")


@pytest.mark.parametrize("rows", [2000, 60_000], ids=["whole", "pages"])
@pytest.mark.parametrize("good_requests", [0, 1])
@pytest.mark.parametrize("failure", [OSError("Gone away"), OSError(errno.ECONNRESET, "Gone away")])
def test_a_failed_request_is_not_taken_for_damage(job, tmp_path, monkeypatch, rows, good_requests, failure):
    job["source"] = f"requested://{write(features(rows), tmp_path / 'in.parquet')}"
    cat_file, requests = Requested.cat_file, itertools.count()

    def unreliable(*arguments, **options):
        if next(requests) >= good_requests:
            raise failure
        return cat_file(*arguments, **options)

    monkeypatch.setattr(Requested, "cat_file", unreliable)
    with pytest.raises(StorageError, match=r"Cannot read .*Gone away"):
        pca_ops.run(**job, memory="16MB")


def test_a_null_in_duckdbs_fixed_size_array_names_the_way_out(job):
    rows = "SELECT i AS id, CASE WHEN i <> 5 THEN [i, i * i, 1 / (i + 1)]::{} END AS f_all FROM range(50) t(i)"
    duckdb.sql(rows.format("FLOAT[3]")).write_parquet(job["source"])
    with pytest.raises(DataError, match=r"DuckDB writes these for a NULL in a fixed-size array.*FLOAT\[\]"):
        pca_ops.run(**job, missing="drop")
    duckdb.sql(rows.format("FLOAT[]")).write_parquet(job["source"])
    assert pca_ops.run(**job, missing="drop").rows_written == 49


def test_a_file_whose_lists_have_no_type(job, tmp_path):
    write({"id": np.arange(30_000), "f_all": pa.nulls(30_000)}, tmp_path / "in/a.parquet")
    write(as_lists(features()), tmp_path / "in/b.parquet")
    result = pca_ops.run(**{**job, "source": tmp_path / "in"}, missing="drop", memory="16MB")
    assert (result.rows_dropped, result.rows_written) == (30_000, 200)


def test_lists_far_longer_than_the_first_are_refused_unread(job):
    offsets = np.array([0, *range(2, 3_000_003, 1000)])
    lists = pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1], "f4"))
    pq.write_table(pa.table({"id": np.arange(len(lists)), "f_all": lists}), job["source"])
    with pytest.raises(DataError, match="'f_all' has 3,000,002 values in 3,001 rows"):
        pca_ops.run(**job)


@pytest.mark.parametrize("threads", [1, 2, 4])
@pytest.mark.parametrize("shape", [pa.table, as_lists])
def test_row_groups_of_every_size_keep_their_rows_in_order(stored, tmp_path, shape, threads):
    """Small groups are joined, like ones are decoded side by side, and an outsize one is decoded alone."""
    sizes = [7, 900, 9000, 9100, 9200, 9300, 50_000, 9000, 3, 9000, 9000]
    frame = features(sum(sizes), 20)
    frame.loc[[2, 15_000, 60_000], "f_3"] = np.nan
    table = shape(frame)
    with pq.ParquetWriter(tmp_path / "groups.parquet", table.schema) as writer:
        for size, end in zip(sizes, np.cumsum(sizes), strict=True):
            writer.write_table(table.slice(end - size, size))
    job = {**stored(tmp_path / "groups.parquet"), "memory": "24MB", "threads": threads}
    with pytest.raises(DataError, match="first in row 3 of"):
        pca_ops.run(**job)
    pca_ops.run(**job, missing="drop")
    rows = pd.read_parquet(job["target"])
    assert rows["id"].tolist() == frame.dropna()["id"].tolist()
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(frame.dropna(), 2))


def test_two_list_groups_are_decoded_side_by_side(job, monkeypatch):
    pq.write_table(as_lists(features(20_000, 20)), job["source"], 10_000)
    both, iter_batches = threading.Barrier(2, timeout=20), pq.ParquetFile.iter_batches

    def once_both_are_open(file, rows, groups, columns, **options):
        if "id" in columns:
            both.wait()
        return iter_batches(file, rows, groups, columns, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", once_both_are_open)
    assert pca_ops.run(**job, memory="24MB", threads=2).rows_written == 20_000


@pytest.mark.parametrize(("files", "groups", "most"), [(1, 1800, 1), (3, 1, 1), (2, 900, 2)])
def test_a_footer_is_not_parsed_again_for_each_block(job, tmp_path, monkeypatch, files, groups, most):
    """That would make the time grow with the square of the row groups. One that has no room is parsed twice."""
    for number in range(files):
        write(features(groups * 20), tmp_path / f"in/{number}.parquet", row_group_size=20)
    parsed, open_file = [], pq.ParquetFile.__init__

    def counting(file, source, metadata=None, **options):
        open_file(file, source, metadata=metadata, **options)
        if metadata is None and "f_0" in file.schema_arrow.names:
            parsed.append(source)

    monkeypatch.setattr(pq.ParquetFile, "__init__", counting)
    pca_ops.run(**{**job, "source": tmp_path / "in"}, memory="16MB", threads=4)
    assert len(parsed) == files * most


@pytest.mark.parametrize("options", [{"keys": ["n"]}, {"keys": None, "features": ["n", "m"], "n_components": 1}])
@pytest.mark.parametrize("shape", [(200, 6), (60_000, 3), (9000, 150)], ids=["whole", "pages", "slabs"])
def test_a_read_of_only_the_folders_columns_keeps_every_row(job, tmp_path, shape, options):
    for number in (1, 2):
        write(features(*shape), tmp_path / f"in/n={number}/m={number}/a.parquet")
    result = pca_ops.run(**{**job, "source": tmp_path / "in", **options}, memory="16MB")
    assert result.rows_written == pq.read_metadata(job["target"]).num_rows == 2 * shape[0]


@pytest.mark.parametrize("key", [int, str], ids=["slabs", "measuring keys"])
def test_a_stop_is_heeded_before_the_first_block(job, key):
    features(9000, 150).astype({"id": key}).to_parquet(job["source"])
    budget, control = Budget(16_000_000, threads=2), Control()
    source = ParquetSource([StoragePath(fsspec.filesystem("file"), job["source"])], budget, control)
    selection = Columns(source.schema, "here").select(ModelOptions(features=["f_*"]), None, ["id"])
    control.stop()
    with pytest.raises(CancelledError):
        next(source.chunks(selection, budget, None))


@pytest.mark.parametrize("rows", [300, 40_000], ids=["whole", "pages"])
def test_categories_score_alike_however_their_files_store_them(job, tmp_path, rows):
    frame = features(5 * rows).assign(plan=np.random.default_rng(0).choice(["a", "b", "01", "1", None], 5 * rows))
    parts = [pa.table(frame[first : first + rows].reset_index(drop=True)) for first in range(0, len(frame), rows)]
    write(parts[0], tmp_path / "in/0.parquet", row_group_size=rows // 2)
    write(parts[1], tmp_path / "in/1.parquet", use_dictionary=False, column_encoding={"plan": "DELTA_BYTE_ARRAY"})
    pl.from_arrow(parts[2]).write_parquet(tmp_path / "in/2.parquet")
    duckdb.from_arrow(parts[3]).write_parquet(str(tmp_path / "in/3.parquet"))
    parts[4].to_pandas().astype({"plan": "category"}).to_parquet(tmp_path / "in/4.parquet")
    pca_ops.run(**{**job, "source": tmp_path / "in", "n_components": 9}, categorical="plan", memory="24MB")
    one_hot = np.hstack([frame.filter(like="f_"), pd.get_dummies(frame["plan"], dummy_na=True)])
    assert_same_up_to_sign(scores_of(pd.read_parquet(job["target"])), sklearn_scores(one_hot, 9), atol=1e-7)


@pytest.mark.parametrize("writer", WRITERS)
def test_categories_are_not_spelled_out(job, writer):
    table = pa.table(features(1000).assign(plan=["long" * 1000, "short"] * 500))
    WRITERS[writer](table, job["source"], "snappy", None)
    budget = Budget(16_000_000, threads=2)
    source = ParquetSource([StoragePath(fsspec.filesystem("file"), job["source"])], budget, Control())
    selection = Selection(FeatureSchema((), categories=("plan",)), float32=False, missing="error")
    (chunk,) = source.chunks(selection, budget, None)  # Spelled out, they would make three.
    assert chunk.load()["plan"].to_pylist() == table["plan"].to_pylist()
