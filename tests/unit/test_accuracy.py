"""The accuracy promise, over seeded random problems."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pytest

import pca_ops
from pca_ops.fitting.fitter import Fitter
from pca_ops.linalg.rows import Block
from pca_ops.model.features import FeatureSchema
from pca_ops.spec.job import FitOptions
from tests.support.oracles import assert_promise, assert_same_up_to_sign, lapack


@dataclass
class Shuffled:
    """Rows in given batches, whose results merge in a random tree."""

    batches: list
    random: np.random.Generator

    def count(self):
        return sum(map(len, self.batches))

    def fold(self, reduce, merge, footprint=0):
        results = [reduce(Block(batch, np.arange(len(batch)))) for batch in self.batches]
        while len(results) > 1:
            first, second = (results.pop(self.random.integers(len(results))) for _ in range(2))
            results.append(merge(first, second))
        return results[0]


def fit(batches, random, **options):
    names = [f"x{index}" for index in range(batches[0].shape[1])]
    fitter = Fitter(FitOptions.parse(options), FeatureSchema.of_numbers(names), batches[0].dtype == np.float32)
    return fitter.fit(Shuffled(batches, random))


def problem(random, rows, width, dtype):
    rank = random.choice([min(rows, width), random.integers(1, min(rows, width) + 1)])
    spectrum = np.geomspace(1, 10.0 ** -random.choice([0, 1, 2, 3, 4, 6, 9, 14]), rank)
    values = random.standard_normal((rows, rank)) * spectrum @ np.linalg.qr(random.standard_normal((width, rank)))[0].T
    if random.random() < 0.2:  # Few distinct values, whose rounding errors do not average out.
        values = np.sign(values) * 0.1
    values *= 10.0 ** random.uniform(-1, 1, width) ** random.choice([0, 1]) * 10.0 ** random.uniform(-8, 8)
    values *= 10.0 ** (random.uniform(-4, 4, width) * (random.random() < 0.3))
    largest_offset = 3 if dtype == "float32" else 10
    values += values.std(axis=0) * 10.0 ** random.uniform(0, largest_offset, width) * (random.random() < 0.6)
    order = np.argsort(values[:, 0]) if random.random() < 0.3 else random.permutation(rows)
    return values[order].astype(dtype)


def check(seed, rows, width, dtype, most_batches):
    random = np.random.default_rng(seed)
    values = problem(random, random.integers(*rows), random.integers(*width), dtype)
    cuts = np.unique(random.integers(1, len(values), random.integers(0, most_batches)))
    options = {"scale": random.random() < 0.3, "center": random.random() < 0.8}
    count = int(np.ceil(min(values.shape) ** random.random()))
    model = fit(np.split(values, cuts), random, n_components=count, **options)
    assert_promise(model.singular_values, values, **options)
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(count), atol=1e-7)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("seeds", range(4))
def test_promise_on_narrow_data(seeds, dtype):
    for seed in range(seeds * 75, seeds * 75 + 75):
        check(seed, (3, 400), (1, 25), dtype, 40)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_promise_where_float32_products_and_the_dual_come_in(dtype):
    for seed in range(20):
        check(seed, (20, 3000) if seed % 2 else (20, 90), (130, 300), dtype, 4)


def test_any_batching_and_order_finds_the_same_axis():
    batches = [np.array([[3.0, 0], [-3, 0]]), *[np.array([[0.0, 2], [0, -2]])] * 3]
    for order in permutations(batches):
        for size in (1, 2, 3, 7):
            rows = np.vstack(order)
            model = fit(np.split(rows, range(size, 8, size)), np.random.default_rng(size), n_components=1)
            np.testing.assert_allclose(model.components, [[0, 1]], atol=1e-12)


def test_auto_takes_the_fast_route_unless_it_must_not():
    random = np.random.default_rng(0)
    values = random.standard_normal((500, 8))
    assert pca_ops.fit(values, n_components=8).solver == "covariance"
    assert pca_ops.fit(values * np.geomspace(1, 1e-7, 8), n_components=8).solver == "covariance"
    values[:, 7] = values[:, 0] + 1e-6 * values[:, 7]
    assert pca_ops.fit(values, n_components=7).solver == "covariance"
    assert pca_ops.fit(values, n_components=8).solver == "svd"


@pytest.mark.parametrize("seed", range(16))
def test_the_iteration_settles_within_its_tolerance(seed):
    random = np.random.default_rng(seed)
    rows, width = random.integers(30, 500), random.integers(30, 500)
    decay = np.arange(1, width + 1) ** -random.choice([0, 0.1, 0.5, 2.0])
    values = (random.standard_normal((rows, width)) * decay + 100 * (seed % 3 == 0)).astype(["f8", "f4"][seed % 2])
    options = {"scale": seed % 4 == 0, "center": seed % 5 != 4}
    wanted = [12, 0.6][seed // 8]
    model = fit(np.array_split(values, 3), random, n_components=wanted, solver="randomized", **options)
    squares = lapack(values, **options)[0] ** 2
    assert model.training.solver == "randomized"
    assert model.n_components == (wanted if wanted > 1 else np.searchsorted(squares.cumsum() / squares.sum(), 0.6) + 1)
    np.testing.assert_allclose(model.singular_values**2, squares[: model.n_components], rtol=1e-4)


def test_auto_iterates_on_wide_data_and_repeats_itself():
    random = np.random.default_rng(0)
    values = random.standard_normal((1100, 6)) * np.arange(6, 0, -1) @ random.standard_normal((6, 4200))
    values = (values + random.standard_normal(values.shape)).astype("float32")
    first, second = (pca_ops.fit(values, n_components=4) for _ in range(2))
    assert first.solver == "randomized"
    np.testing.assert_array_equal(first.components, second.components)
    centred = values - values.mean(axis=0, dtype=float)
    squares, left = np.linalg.eigh(centred @ centred.T)
    np.testing.assert_allclose(first.singular_values**2, squares[:-5:-1], rtol=1e-4)
    assert_same_up_to_sign(first.transform(values) / first.singular_values, left[:, :-5:-1], atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1200, 3000), {"n_components": 300}),
        ((10, 9000), {"solver": "covariance"}),
        ((1200, 9000), {"n_components": 500}),
    ],
)
def test_a_fit_beyond_the_budget_says_what_it_needs(shape, options):
    with pytest.raises(pca_ops.OptionError, match=r"needs [\d,]+ MB, more than the budget of 64 MB"):
        pca_ops.fit(np.zeros(shape, "float32"), **{"n_components": 2, "memory": "64MB", **options})
