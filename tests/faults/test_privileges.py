"""A worker that may not read or write a folder gets a refusal, and never a part of the rows."""

import os
import tempfile
from pathlib import Path

import pytest

from tests.support import processes
from tests.support.oracles import features


@pytest.mark.parametrize(
    ("closed", "source", "error"),
    [
        ("in/b", "in", "DataError"),
        ("in/b", "in/*/*.parquet", "DataError"),
        ("in/b", "in/**", "DataError"),
        ("out", "in", "TargetError"),
        ("model", "in", "ModelError"),
    ],
)
def test_a_closed_folder(closed, source, error):
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for folder in ("", "in/a", "in/b", "out", "model"):
            (root / folder).mkdir(parents=True, exist_ok=True)
            (root / folder).chmod(0o777)
        for folder in ("in/a", "in/b"):
            features().to_parquet(root / folder / "rows.parquet")
        (root / closed).chmod(0)
        job = {"source": f"{root}/{source}", "target": f"{root}/out", "model": f"{root}/model"}
        message = processes.error_without_privileges({**job, "features": ["f_*"], "n_components": 2})
        (root / closed).chmod(0o777)
        assert message.startswith(error)
        assert "Permission denied" in message
        assert not os.listdir(root / "out") + os.listdir(root / "model")
