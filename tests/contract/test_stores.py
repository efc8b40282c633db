"""What every model store promises."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pandas as pd
import pytest

import pca_ops
from pca_ops import ModelError
from pca_ops.connectors.connections import Connections
from pca_ops.control import Control
from pca_ops.spec.locations import parse_location
from pca_ops.store.pruning import prune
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


def saved(model, months):
    """A version for each of these months of 2020."""
    fits = {month: pca_ops.fit(features(seed=month), features="f_*", n_components=2) for month in months}
    return [fit.save(model, as_of=f"2020-{month:02}-01") for month, fit in fits.items()]


def prune_before(job, month):
    return [
        entry.number for entry in with_store(job, partial(prune, before=datetime(2020, month, 15, tzinfo=UTC))).versions
    ]


def test_a_prune_leaves_what_is_tagged_or_in_force_and_frees_no_number(job, backend):
    for day in (1, 2):
        pca_ops.run(**job, mode="summarize", partition={"ds": f"2020-0{day}-01"})
    saved(job["model"], [4, 2, 1])
    with_store(job, lambda store: [store.tag("prod", number) for number in (1, 2)])
    going = with_store(job, lambda store: store.load(3))
    assert prune_before(job, 4) == [3]

    def what_is_left(store):
        tables = [store.blobs.has_table(kind, going) for kind in ("variance", "loadings")]
        return sorted(store.blobs.names("versions")), tables, store.blobs.names("lock"), store.tags.all()

    assert with_store(job, what_is_left) == (["000001.npz", "000002.npz"], [False, False], [], {"prod": 2})
    result = pca_ops.run(**job, model_version="prod")
    assert result.model_version == 2
    assert len(backend.read_location(result.variance)) == 2
    assert saved(job["model"], [5])[0].version == 4
    with pytest.raises(ModelError, match=r"summary of ds=2020-02-01 .* was pruned"):
        pca_ops.run(model=job["model"], mode="fit", window=2, n_components=2)


def test_racing_copies_add_each_version_once(job, tmp_path):
    saved(job["model"], [1])
    originals = saved(tmp_path / "staging", [2, 3])
    with ThreadPoolExecutor(4) as pool:
        copies = list(pool.map(lambda model: model.save(job["model"]), originals * 2))
    assert sorted(copy.version for copy in copies) == [2, 2, 3, 3]
    for original, copy in zip(originals * 2, copies, strict=True):
        stored = pca_ops.load_model(job["model"], copy.version)
        assert (stored.as_of, stored.components.tolist()) == (original.as_of, original.components.tolist())


def test_a_tag_that_races_with_a_prune_keeps_its_version_or_fails(job):
    saved(job["model"], [1, 2, 3])
    with ThreadPoolExecutor(3) as pool:
        pruning = pool.submit(prune_before, job, 3)
        tags = {n: pool.submit(with_store, job, lambda store, n=n: store.tag(f"v{n}", n)) for n in (1, 2)}
    for number, tagging in tags.items():
        if number in pruning.result():
            assert "was pruned" in str(tagging.exception())
        else:
            assert pca_ops.load_model(job["model"], f"v{number}").version == number
    assert with_store(job, lambda store: set(store.tags.all().values())) == {1, 2} - set(pruning.result())
