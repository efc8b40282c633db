"""What every model store promises."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import pca_ops
from pca_ops import ModelError
from pca_ops.connectors.connections import Connections
from pca_ops.control import Control
from pca_ops.spec.locations import parse_location
from pca_ops.store.versions import read_store
from tests.support.oracles import assert_promise, features


@pytest.fixture
def job(job, backend):
    return {**job, "model": backend.store("customers")}


def with_store(job, use):
    return read_store(parse_location(job["model"]), Connections(Control()), use)


def test_auto_reuses_a_retry_repeats_and_a_refit_adds(job):
    results = [pca_ops.run(**job), pca_ops.run(**job), pca_ops.run(**job, mode="fit_transform")]
    first = pd.read_parquet(job["target"])
    features(seed=1).to_parquet(job["source"])
    results += [pca_ops.run(**job), pca_ops.run(**job, mode="fit"), pca_ops.run(**job)]
    assert [result.model_version for result in results] == [1, 1, 1, 1, 2, 2]
    assert [result.fitted for result in results] == [True, False, True, False, True, False]
    features().to_parquet(job["source"])
    pca_ops.run(**job, model_version=1)
    pd.testing.assert_frame_equal(pd.read_parquet(job["target"]), first, check_exact=True)


def test_absent_models_and_versions(job):
    with pytest.raises(ModelError, match="No model is stored"):
        pca_ops.run(**job, mode="transform")
    pca_ops.run(**job)
    with pytest.raises(ModelError, match=r"no version 7. Its versions: 1"):
        pca_ops.run(**job, model_version=7)


def test_models_are_kept_apart(job, backend):
    for count, name in enumerate(["a", "A", "a b'; --"], start=1):
        assert pca_ops.run(**{**job, "model": backend.store(name), "n_components": count}).fitted


def test_retiring_rolls_back_without_deleting(job):
    for seed in range(2):
        features(seed=seed).to_parquet(job["source"])
        pca_ops.run(**job, mode="fit")
    with_store(job, lambda store: store.retire(2))
    assert [pca_ops.load_model(job["model"], version).version for version in (None, "latest", 2)] == [1, 1, 2]
    with_store(job, lambda store: store.retire(2, retired=False))
    assert pca_ops.load_model(job["model"]).version == 2


def test_exactly_one_racing_writer_creates_a_key(job):
    def create(content):
        return with_store(job, lambda store: store.blobs.put("versions/race", content, overwrite=False))

    contents = [bytes([number]) * 100 for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(create, contents))
    assert sum(won) == 1
    assert with_store(job, lambda store: store.blobs.get("versions/race")) == contents[won.index(True)]


def test_a_model_of_several_megabytes(job):
    frame = pd.DataFrame({"id": range(40), "emb": list(np.random.default_rng(0).standard_normal((40, 30_000)))})
    frame.to_parquet(job["source"])
    pca_ops.run(**{**job, "features": "emb", "n_components": 2})
    assert_promise(pca_ops.load_model(job["model"]).singular_values, np.stack(frame["emb"]))


def test_summaries(job):
    for day, seed in ((1, 5), (2, 2), (1, 1)):
        features(seed=seed).to_parquet(job["source"])
        pca_ops.run(**job, mode="summarize", partition={"ds": f"2026-01-0{day}", "region": "a/b"})
    result = pca_ops.run(model=job["model"], mode="fit", window=2, n_components=3)
    assert_promise(result.singular_values, pd.concat([features(seed=1), features(seed=2)]).filter(like="f_"))


def test_a_damaged_or_newer_version_is_a_clear_error(job):
    pca_ops.run(**job)
    key = "versions/000001.npz"
    whole = with_store(job, lambda store: store.blobs.get(key))
    flipped = bytearray(whole)
    flipped[whole.index(pca_ops.load_model(job["model"]).components.tobytes())] ^= 1
    newer = io.BytesIO()
    np.savez(newer, header=np.array(json.dumps({"format_version": 99}).encode()))
    cases = {
        whole[:-30]: "is damaged",
        bytes(flipped): "is damaged",
        b"": "is damaged",
        newer.getvalue(): "99.*Upgrade",
    }
    for content, message in cases.items():
        with_store(job, lambda store, content=content: store.blobs.put(key, content, overwrite=True))
        with pytest.raises(ModelError, match=f"Version 1 of .*{message}"):
            pca_ops.run(**job)


def test_a_run_completes_what_a_dead_one_left_out(job, backend, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("pca_ops.store.versions.ModelStore.complete", lambda *_: None)
        pca_ops.run(**job)
    result = pca_ops.run(**job)
    assert not result.fitted
    assert backend.read_location(result.variance)["explained_variance"].tolist() == result.explained_variance
