"""The monitor's limits hold on unchanged data that is far from normal."""

import numpy as np
import pandas as pd
import pytest

import pca_ops

WIDTH = 20
MIXING = np.random.default_rng(99).standard_normal((3, WIDTH)) * 0.5


def latent(random, rows):
    return random.standard_normal((rows, 3)) @ MIXING + 0.5 * random.standard_normal((rows, WIDTH))


KINDS = {
    "rare flags": lambda random, rows: random.random((rows, WIDTH)) < 0.03,
    "related flags": lambda random, rows: latent(random, rows) > 2,
    "lognormal": lambda random, rows: random.lognormal(size=(rows, WIDTH)),
    "related lognormal": lambda random, rows: np.exp(latent(random, rows)),
    "small counts": lambda random, rows: random.poisson(0.2, (rows, WIDTH)),
    "related counts": lambda random, rows: random.poisson(np.exp(latent(random, rows))),
}


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("window", "most"), [(None, 0.03), (5, 0.05)])
def test_few_unchanged_rows_are_flagged(job, kind, scale, window, most):
    random = np.random.default_rng(0)

    def write(rows):
        pd.DataFrame(KINDS[kind](random, rows)).add_prefix("f_").assign(id=0).to_parquet(job["source"])

    job |= {"n_components": 4, "scale": scale}
    if window:
        for day in range(1, window + 1):
            write(1000)
            pca_ops.run(**job, mode="summarize", partition={"ds": f"2026-01-0{day}"})
        pca_ops.run(**{**job, "source": None}, mode="fit", window=window, monitor={})
    else:
        write(5000)
        pca_ops.run(**job, mode="fit", monitor={})
    write(20_000)
    assert 0.004 < pca_ops.run(**job, monitor={}).drift["fraction"] <= most
