"""The random benchmark: a seed fixes its workloads, and both contenders do the same job."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn

import pca_ops
from benchmarks.contenders import arpack, loop, tuned
from benchmarks.data import grouped_parquet, long_parquet
from benchmarks.drawn.shapes import draw
from benchmarks.drawn.sources import write_source


def test_a_seed_fixes_workloads_from_narrow_to_wide():
    shapes = draw(5, 20)
    assert shapes == draw(5, 20) != draw(6, 20)
    assert 10 <= shapes[0].width < 15
    assert 13_000 < shapes[-1].width <= 20_000


SHAPES = draw(0, 24)
MIXED = [replace(SHAPES[0], is_list=False, levels=(3, 5), scale=scale, seed=int(scale)) for scale in (False, True)]


@pytest.mark.parametrize("shape", [*SHAPES, *MIXED], ids=lambda shape: str(shape.seed))
def test_the_peer_writes_the_rows_that_we_write(shape, tmp_path):
    wanted = shape.n_components if shape.n_components < 1 else 3
    shape = replace(shape, rows=600, width=12, n_components=wanted, files=min(shape.files, 3))
    shape = replace(shape, levels=tuple(min(count, 5) for count in shape.levels))
    write_source(shape, tmp_path / "in")
    job = {"source": str(tmp_path / "in"), "model": str(tmp_path / "model"), **shape.options()}
    pca_ops.run(**job, target=tmp_path / "ours.parquet")
    with sklearn.config_context():
        list(tuned({**job, "target": str(tmp_path / "peer.parquet")}))

    ours, peer = (pd.read_parquet(tmp_path / f"{side}.parquet") for side in ("ours", "peer"))
    assert set(ours) == {*peer, "model_version"}
    for key in shape.keys:
        assert ours[key].tolist() == peer[key].tolist()
    for name in peer.filter(like="pc_"):
        np.testing.assert_allclose(ours[name].abs(), peer[name].abs(), atol=1e-2 * peer[name].std())


def test_the_loop_over_groups_writes_the_rows_that_we_write(tmp_path):
    job = {"source": grouped_parquet(tmp_path, 4000, 8, 10, 0.8), "model": str(tmp_path / "model"), "keys": ["id"]}
    job |= {"features": ["f_*"], "group_by": "g", "n_components": 3}
    result = pca_ops.run(**job, target=tmp_path / "ours.parquet")
    with sklearn.config_context():
        *_, variances = loop({**job, "target": str(tmp_path / "peer.parquet")})

    ours, peer = (pd.read_parquet(tmp_path / f"{side}.parquet") for side in ("ours", "peer"))
    np.testing.assert_allclose(ours[peer.columns].abs(), peer.abs(), atol=1e-8)
    np.testing.assert_allclose(result.explained_variance, variances)


def test_the_peer_on_a_long_table_writes_the_rows_that_we_write(tmp_path):
    job = {"source": long_parquet(tmp_path, 500, 80, shuffled=True), "model": str(tmp_path / "model"), "keys": ["id"]}
    job |= {"pivot": {"columns": "item", "values": "count"}, "n_components": 3}
    pca_ops.run(**job, target=tmp_path / "ours.parquet")
    list(arpack({**job, "target": str(tmp_path / "peer.parquet")}))

    ours, peer = (pd.read_parquet(tmp_path / f"{side}.parquet") for side in ("ours", "peer"))
    np.testing.assert_allclose(ours[peer.columns].abs(), peer.sort_values("id").abs(), atol=1e-8)
