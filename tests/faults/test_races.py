"""Eight processes at once."""

import pytest

import pca_ops
from tests.support import processes
from tests.support.oracles import features


@pytest.mark.parametrize("partitions", [1, 8])
def test_first_runs_that_overlap(job, backend, tmp_path, partitions):
    if backend.is_database and "postgres" in backend.url:
        backend.sql(
            f"ALTER DATABASE {backend.engine.url.database} SET default_transaction_isolation = 'repeatable read'"
        )
    job = {**job, "target": backend.location("scores"), "model": backend.store("model")}
    runs = []
    for number in range(8):
        features(500 + number, seed=number).to_parquet(source := str(tmp_path / f"in{number}.parquet"))
        runs.append({**job, "source": source, "partition": {"ds": f"day{number % partitions}"}})
    assert processes.finish([processes.start(options) for options in runs]) == [0] * 8

    rows = backend.read("scores")
    assert not rows.duplicated(["ds", "id"]).any()
    sizes = rows.groupby("ds").size().tolist()
    assert sizes == list(range(500, 508)) if partitions == 8 else sizes[0] in range(500, 508)
    assert set(rows["model_version"]) == {pca_ops.load_model(job["model"], "latest").version} == {1}
    assert not backend.leftovers()


def test_of_first_runs_with_different_widths_only_one_width_is_published(job, files, tmp_path):
    job["target"] = files.location("scores")
    runs = [
        {**job, "model": str(tmp_path / f"model{width}"), "n_components": width, "partition": {"ds": f"day{width}"}}
        for width in range(1, 6)
    ]
    assert sorted(processes.finish([processes.start(options) for options in runs])) == [0, 1, 1, 1, 1]
    assert len(files.read("scores")) == 200
    assert not files.leftovers()
