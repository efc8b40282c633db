"""Delta and Iceberg tables as back ends, written and read by their own libraries. Models go into a plain folder."""

import json
import struct
import uuid
import zlib
from pathlib import Path
from unittest.mock import patch
from urllib.parse import unquote

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog import load_catalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyroaring import BitMap64


def as_arrow(frame):
    return frame if isinstance(frame, pa.Table) else pa.Table.from_pandas(frame, preserve_index=False)


class Lake:
    is_database = False

    def __init__(self, files):
        self.files, self.options, self.store = files, files.options, files.store

    def read(self, name):
        return self.rows(name).to_pandas()

    def read_location(self, location):
        return self.files.read_location(location)

    def leftovers(self):
        return self.files.leftovers() + self._uncommitted()

    def vacuum(self):
        """As a table's upkeep does with the files of killed writers."""
        for path in self._uncommitted():
            self.files.fs.rm_file(path)

    def _uncommitted(self):
        found = self.files.fs.find(self.files.base)
        written = {path for path in found if "/part-" in path and ".v" in path.rpartition("/")[2]}
        return sorted(written - self._committed(found))


class Delta(Lake):
    def __init__(self, files):
        super().__init__(files)
        self.settings = self.options and {
            "AWS_ENDPOINT_URL": self.options["endpoint_url"],
            "AWS_ACCESS_KEY_ID": self.options["key"],
            "AWS_SECRET_ACCESS_KEY": self.options["secret"],
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
        }

    def location(self, name):
        return {"path": self.uri(name), "format": "delta", "storage_options": self.options}

    def uri(self, name):
        return f"{self.files.root}/{name}"

    def table(self, name):
        return deltalake.DeltaTable(self.uri(name), storage_options=self.settings)

    def write(self, name, frame, partition_by=None, mode="overwrite", **options):
        options |= {"schema_mode": "overwrite"} if mode == "overwrite" else {}
        deltalake.write_deltalake(
            self.uri(name),
            as_arrow(frame),
            mode=mode,
            partition_by=partition_by,
            storage_options=self.settings,
            **options,
        )
        return self.location(name)

    def append(self, name, frame):
        self.write(name, frame, mode="append")

    def delete(self, name, ids):
        delete_by_vector(self.uri(name), ids)

    def rename(self, name, renames):
        def change(metadata):
            for field in metadata["fields"]:
                field["name"] = renames.get(field["name"], field["name"])

        change_delta_metadata(self.uri(name), change)

    def exists(self, name):
        return self.files.exists(f"{name}/_delta_log")

    def rows(self, name):
        return pa.table(self.table(name).scan()).cast(pa.schema(self.table(name).schema().to_arrow()))

    def version(self, name):
        return self.table(name).version()

    def commits(self, name):
        return self.version(name) + 1

    def _committed(self, found):
        logs = [path for path in found if "/_delta_log/" in path and path.endswith(".json")]
        actions = ((path, json.loads(line)) for path in logs for line in self.files.fs.cat_file(path).splitlines())
        return {
            f"{path.partition('/_delta_log/')[0]}/{unquote(action['add']['path'])}"
            for path, action in actions
            if "add" in action
        }


class Iceberg(Lake):
    def __init__(self, files, folder):
        super().__init__(files)
        self.settings = {
            "name": "lake",
            "uri": f"sqlite:///{folder}/catalog.db",
            "warehouse": f"{files.root}/warehouse",
        }
        if self.options:
            self.settings |= {
                "s3.endpoint": self.options["endpoint_url"],
                "s3.access-key-id": self.options["key"],
                "s3.secret-access-key": self.options["secret"],
                "s3.region": "us-east-1",
            }
        self.catalog = load_catalog(**self.settings, **{"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"})
        self.catalog.create_namespace("ml")

    def location(self, name):
        return {"catalog": self.settings, "table": f"ml.{name}"}

    def table(self, name):
        return self.catalog.load_table(f"ml.{name}")

    def write(self, name, frame, partition_by=()):
        if self.exists(name):
            self.catalog.drop_table(f"ml.{name}")
        table = self.catalog.create_table(f"ml.{name}", as_arrow(frame).schema)
        for column in partition_by:
            table.update_spec().add_identity(column).commit()
        self.append(name, frame)
        return self.location(name)

    def append(self, name, frame):
        self.table(name).append(as_arrow(frame))

    def delete(self, name, ids):
        delete_by_position(self.table(name), ids)

    def rename(self, name, renames):
        for step in ({old: f"was {old}" for old in renames}, {f"was {old}": new for old, new in renames.items()}):
            with self.table(name).update_schema() as update:
                for old, new in step.items():
                    update.rename_column(old, new)

    def exists(self, name):
        return self.catalog.table_exists(f"ml.{name}")

    def rows(self, name):
        return self.table(name).scan().to_arrow()

    def version(self, name):
        return self.table(name).current_snapshot().snapshot_id

    def commits(self, name):
        return len(self.table(name).snapshots())

    def _committed(self, found):
        tables = map(self.catalog.load_table, self.catalog.list_tables("ml"))
        scans = (table.scan(snapshot_id=snapshot.snapshot_id) for table in tables for snapshot in table.snapshots())
        return {self.files.fs._strip_protocol(task.file.file_path) for scan in scans for task in scan.plan_files()}


# Neither library writes deletes without rewriting files, so these follow the formats' specifications. Each test
# then has the library read the table, which shows that they did.

_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def z85(content):
    words = struct.unpack(f">{-(-len(content) // 4)}I", content + bytes(-len(content) % 4))
    return "".join(_Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def delta_actions(folder):
    lines = (line for log in sorted(Path(folder).glob("_delta_log/*.json")) for line in log.read_text().splitlines())
    return [json.loads(line) for line in lines]


def commit_to_delta(folder, *actions):
    version = deltalake.DeltaTable(folder).version() + 1
    Path(folder, f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def change_delta_metadata(folder, change):
    """`change` edits the newest metadata, in which `fields` are the columns."""
    metadata = [action["metaData"] for action in delta_actions(folder) if "metaData" in action][-1]
    schema = json.loads(metadata["schemaString"])
    change({**metadata, "fields": schema["fields"]})
    commit_to_delta(folder, {"metaData": {**metadata, "schemaString": json.dumps(schema)}})


def delete_by_vector(folder, ids, inline=False):
    actions = []
    for add in (action["add"] for action in delta_actions(folder) if "add" in action):
        positions = _positions(Path(folder, unquote(add["path"])), ids)
        if not positions:
            continue
        content = struct.pack("<I", 1681511377) + BitMap64(positions).serialize()
        vector = {"storageType": "i", "pathOrInlineDv": z85(content)}
        if not inline:
            identity = uuid.uuid4()
            stored = b"\1" + struct.pack(">I", len(content)) + content + struct.pack(">I", zlib.crc32(content))
            Path(folder, "ab").mkdir(exist_ok=True)
            Path(folder, f"ab/deletion_vector_{identity}.bin").write_bytes(stored)
            vector = {"storageType": "u", "pathOrInlineDv": f"ab{z85(identity.bytes)}", "offset": 1}
        vector |= {"sizeInBytes": len(content), "cardinality": len(positions)}
        actions += [{"remove": {"path": add["path"], "dataChange": True}}, {"add": add | {"deletionVector": vector}}]
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("deletionVectors",))
    commit_to_delta(folder, {"protocol": protocol | features}, *actions)


def delete_by_position(table, ids, content=DataFileContent.POSITION_DELETES):
    for task in table.scan().plan_files():
        path = task.file.file_path
        if not (positions := _positions(path, ids)):
            continue
        pq.write_table(pa.table({"file_path": [path] * len(positions), "pos": positions}), f"{path}.deletes")
        deletes = DataFile.from_args(
            content=content,
            file_path=f"{path}.deletes",
            file_format=FileFormat.PARQUET,
            partition=task.file.partition,
            record_count=len(positions),
            file_size_in_bytes=Path(f"{path}.deletes").stat().st_size,
        )
        with (
            patch.object(ManifestWriterV2, "content", lambda _: ManifestContent.DELETES),
            table.transaction() as transaction,
            transaction.update_snapshot().fast_append() as append,
        ):
            append.append_data_file(deletes)


def _positions(path, ids):
    return np.flatnonzero(np.isin(pq.ParquetFile(path).read(["id"])["id"], ids)).tolist()
