"""Each fast route keeps the accuracy promise, in the passes that it should take, and gives way where it cannot."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import pca_ops
from pca_ops.fitting.calibrate import calibrate, fit_and_calibrate
from pca_ops.fitting.fitter import Fitter
from pca_ops.linalg.rows import Block
from pca_ops.linalg.solvers import top_eigen
from pca_ops.linalg.summary import Summary, probed_features
from pca_ops.model.features import FeatureSchema
from pca_ops.spec.job import FitOptions
from tests.support.oracles import assert_promise, assert_same_up_to_sign


@dataclass
class Counted:
    """Rows in some blocks, which count the passes over them."""

    values: np.ndarray
    blocks: int = 4
    weights: np.ndarray | None = None
    passes: int = 0

    def count(self):
        return len(self.values)

    def fold(self, reduce, merge, footprint=0):
        self.passes += 1
        merged = None
        for rows in np.array_split(np.arange(len(self.values)), self.blocks):
            values, weights = self.values[rows], None if self.weights is None else self.weights[rows]
            if (result := reduce(Block(values, rows, weights, bool(np.isnan(values).any())))) is not None:
                merged = result if merged is None else merge(merged, result)
        return merged

    def fit(self, **options):
        return self.fitter(**options).fit(self)

    def fitter(self, **options):
        schema = FeatureSchema.of_numbers([f"x{index}" for index in range(self.values.shape[1])])
        return Fitter(FitOptions.parse(options), schema, self.values.dtype == np.float32)


def decaying(random, rows, width, decay):
    """The j-th variance is 1 / j**decay, along random axes."""
    axes = np.linalg.qr(random.standard_normal((width, width)))[0]
    return random.standard_normal((rows, width)) * np.arange(1, width + 1) ** (-decay / 2) @ axes


def gram_spectrum(values, count):
    """The largest singular values and their axes. The rows' Gram matrix gives these to about 1e-13."""
    centred = values - values.mean(axis=0, dtype=float)
    squares, left = np.linalg.eigh(centred @ centred.T)
    singular_values = np.sqrt(squares[::-1][:count])
    return singular_values, centred.T @ left[:, ::-1][:, :count] / singular_values


def hard_for_float32(random, kind):
    rows, width = random.integers(800, 3000), random.integers(130, 260)
    values = decaying(random, rows, width, random.uniform(0.5, 2.5))
    some = random.permutation(np.setdiff1d(np.arange(width), probed_features(width)))[: random.choice([2, 6, 24])]
    if kind == "discrete":
        values = np.sign(values[:, :1] * random.uniform(0, 8) + values) * random.uniform(0.1, 1)
    elif kind == "flags":
        values = (values > values.std() * 2) * random.uniform(0.1, 1)
    elif kind == "unprobed flags":
        flips = np.where(random.random((rows, len(some))) < 10 ** random.uniform(-3, -1), -1, 1)
        values[:, some] = np.sign(values[:, :1]) * flips * random.uniform(1, 10)
    elif kind == "near-copies":
        values[:, some] += random.standard_normal((rows, 1)) * 10 ** random.uniform(-1, 4)
    elif kind == "repeated rows":
        values = values[np.sort(random.integers(0, width, rows))]
    elif kind == "sorted":
        values += np.linspace(0, 10 ** random.uniform(-1, 2), rows)[:, None] * random.standard_normal(width)
    elif kind == "outlier":
        values[0, some] *= 10 ** random.uniform(2, 4.5)
    elif kind == "offsets":
        values += 10 ** random.uniform(-1, 3, width)
    elif kind == "equal variances":
        white = np.linalg.qr(values - values.mean(axis=0))[0]
        values = white + white[:, :3] @ random.standard_normal((3, width)) * 10 ** random.uniform(-1, 1)
    return values.astype("float32")


HARD_KINDS = ["smooth", "discrete", "flags", "unprobed flags", "near-copies", "repeated rows", "sorted", "outlier"]
HARD_KINDS += ["offsets", "equal variances"]


@pytest.mark.parametrize("kind", HARD_KINDS)
def test_promise_on_rows_that_are_hard_for_float32(kind):
    for seed in range(6):
        random = np.random.default_rng(seed)
        values, options = hard_for_float32(random, kind), {"scale": seed % 3 == 1, "center": seed != 5}
        model = Counted(values, random.integers(1, 5)).fit(n_components=int(random.integers(2, 60)), **options)
        assert_promise(model.singular_values, values, **options)


def test_float32_alone_would_break_the_promise_on_those_rows():
    broken = set()
    for kind in ("discrete", "unprobed flags", "near-copies", "sorted"):
        for seed in range(6):
            block = Block.of(hard_for_float32(np.random.default_rng(seed), kind))
            rough, exact = (Summary.of(block, form).matrix.astype(float) for form in ("scatter32", "scatter"))
            if np.abs(np.linalg.eigvalsh(rough)[-30:] / np.linalg.eigvalsh(exact)[-30:] - 1).max() > 2e-5:
                broken.add(kind)
    assert broken >= {"unprobed flags", "near-copies", "sorted"}


@pytest.mark.parametrize(("dtype", "size"), [("float32", 3e4), ("float64", 1e9)])
def test_a_variance_hidden_between_two_large_near_copies_is_found(dtype, size):
    for seed in range(8):
        random = np.random.default_rng(seed)
        noise = random.standard_normal((600, 141))
        # With uncorrelated columns, no other axis loads on the two, and so none shows their rounding.
        columns = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.linspace(1, 0.5, 141)
        columns[:, :2] = 1.5 * columns[:, :2] + size * columns[:, -1:]
        values = columns[:, :-1].astype(dtype)
        assert_promise(Counted(values).fit(n_components=2).singular_values, values)


def test_embeddings_with_a_steep_spectrum_take_one_pass():
    values = decaying(np.random.default_rng(0), 12_000, 384, 1.6)
    rows = Counted((values / np.linalg.norm(values, axis=1, keepdims=True)).astype("float32"), blocks=8)
    assert_promise(rows.fit(n_components=96).singular_values, rows.values)
    assert rows.passes == 1


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
def test_a_float32_fit_that_falls_short_is_mended_within_its_axes(options, monkeypatch):
    widths, summarize = [], Summary.of
    monkeypatch.setattr(
        Summary, "of", lambda block, form: widths.append(block.values.shape[1]) or summarize(block, form)
    )
    rows = Counted(decaying(np.random.default_rng(0), 3000, 300, 2.6).astype("float32"), blocks=1)
    assert_promise(rows.fit(n_components=40, **options).singular_values, rows.values, **options)
    assert widths == [300, 50]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("seed", range(4))
def test_an_iteration_in_the_scatters_place_is_as_accurate(seed, dtype):
    random = np.random.default_rng(seed)
    factors = random.standard_normal((700, 30)) * np.arange(1, 31) ** -random.uniform(0.5, 1.5)
    values = factors @ random.standard_normal((30, 2000)) + 0.1 * random.standard_normal((700, 2000))
    values = (np.sign(values) * 0.1 if seed == 3 else values + [0, 1, 1000][seed]).astype(dtype)
    values[:, 0], values[:, 1] = 7, -values[:, 2]
    model = Counted(values).fit(n_components=5)
    expected, axes = gram_spectrum(values, 5)
    tolerance = 1e-9 if dtype == "float64" else 1e-5
    assert model.training.solver == "randomized"
    np.testing.assert_allclose(model.singular_values, expected, rtol=tolerance)
    assert_same_up_to_sign(model.components.T, axes, atol=tolerance**0.5 / 100)
    np.testing.assert_allclose(model.components[:, 0], 0, atol=tolerance / 100)
    np.testing.assert_allclose(model.components[:, 1], -model.components[:, 2], atol=tolerance / 100)


def test_offsets_too_large_for_an_iteration_go_to_the_scatter():
    random = np.random.default_rng(0)
    values = random.standard_normal((560, 3)) @ random.standard_normal((3, 1600)) + 1e12
    model = Counted(values).fit(n_components=3, scale=True)
    assert_promise(model.singular_values, values, scale=True)


@pytest.mark.parametrize(("smallest", "passes"), [(1, 2), (1e-6, 5)])
def test_the_monitors_folds_also_make_the_fit_where_that_is_accurate(smallest, passes):
    values = np.random.default_rng(0).standard_normal((500, 6))
    values[:, 4] = values[:, 0] + smallest * values[:, 4]
    values[:, 5] = values[:, 1] + smallest / 10 * values[:, 5]
    rows = Counted(values)
    fitter = rows.fitter(n_components=5, monitor={})
    model = fit_and_calibrate(fitter, rows)
    assert rows.passes == passes
    assert_promise(model.singular_values, values)
    apart = calibrate(fitter.fit(rows), fitter, rows)
    assert model.calibration.spe_mean == pytest.approx(apart.calibration.spe_mean, rel=1e-9)


def test_an_iteration_that_is_slow_to_settle_gives_way_to_the_scatter():
    rows = Counted(np.random.default_rng(0).standard_normal((600, 1600)))
    model = rows.fit(n_components=3)
    assert (model.training.solver, rows.passes) == ("covariance", 6)
    np.testing.assert_allclose(model.singular_values, gram_spectrum(rows.values, 3)[0], rtol=1e-9)


@pytest.mark.parametrize("decay", [0.3, 1, 2, 3])
def test_a_wide_float32_iteration_keeps_its_tolerance_on_any_slope(decay):
    random = np.random.default_rng(1)
    values = decaying(random, 600, 500, decay)
    values = (values + 1.5 * values.std(axis=0)).astype("float32")
    model = Counted(values).fit(n_components=40, solver="randomized")
    np.testing.assert_allclose(model.singular_values**2, gram_spectrum(values, 40)[0] ** 2, rtol=1e-4)
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(40), atol=1e-12)


@pytest.mark.parametrize(
    ("decay", "offset", "unit", "scale"),
    [(0.5, 0, 1, False), (0.5, 1e9, 1, False), (9, 0, 1, False), (1, 3, 1e-60, True), (1, 0, 1e60, False)],
)
def test_wide_float64_rows_with_gaps_keep_their_tolerance_from_a_spool(tmp_path, decay, offset, unit, scale):
    """They are multiplied in float32, unless their units or the spectrum's range rule that out."""
    random = np.random.default_rng(0)
    factors = random.standard_normal((1100, 30)) * np.arange(1.0, 31) ** (-decay / 2)
    values = (factors @ random.standard_normal((30, 4100)) + offset) * unit
    values[random.integers(1100, size=5), random.integers(4100, size=5)] = np.nan
    lists = pa.FixedSizeListArray.from_arrays(values.ravel(), 4100)
    pq.write_table(pa.table({"f": lists}), tmp_path / "wide.parquet", use_dictionary=False)
    locations = {"source": str(tmp_path / "wide.parquet"), "model": str(tmp_path / "model")}
    result = pca_ops.run(
        **locations, mode="fit", features="f", n_components=12, missing="mean", scale=scale, memory="48MB"
    )

    values -= np.nanmax(values, axis=0)
    values = np.nan_to_num(values - np.nanmean(values, axis=0)) / unit
    values = values / values.std(axis=0, ddof=1) if scale else values * unit
    expected = np.linalg.eigvalsh(values @ values.T)[::-1][:12] / 1099
    np.testing.assert_allclose(result.explained_variance, expected, rtol=1e-4)


SPECTRA = {
    "falling": 1 / np.arange(1, 501),
    "steep": 0.1 ** np.arange(500.0),
    "flat": np.linspace(1, 0.9, 500),
    "repeated": np.repeat([3.0, 2, 1, 0.1], [2, 30, 68, 400]),
    "rank 2": np.repeat([1.0, 0], [2, 498]),
    "huge": 1e250 / np.arange(1, 501),
}


@pytest.mark.parametrize("name", SPECTRA)
def test_a_few_eigenvalues_of_a_large_matrix(name):
    values, vectors = SPECTRA[name], np.linalg.qr(np.random.default_rng(0).standard_normal((500, 500)))[0]
    matrix = vectors * values @ vectors.T
    found, axes, _ = top_eigen(matrix.copy(), 6)
    np.testing.assert_allclose(found, values[:6], rtol=1e-10, atol=4e-15 * values[0])
    np.testing.assert_allclose(axes @ axes.T, np.eye(6), atol=1e-12)
    np.testing.assert_allclose(axes @ matrix, found[:, None] * axes, atol=1e-10 * values[0])
    assert len(top_eigen(matrix, 0.401)[0]) == np.searchsorted(values.cumsum() / values.sum(), 0.401) + 1


@pytest.mark.parametrize("solver", ["auto", "svd", "randomized"])
@pytest.mark.parametrize("share", [0, 0.003, 0.3])
def test_gaps_take_the_weighted_mean(share, solver):
    random = np.random.default_rng(0)
    values, weights = decaying(random, 400, 12, 1) + 1000, random.integers(1, 4, 400)
    values[random.random(values.shape) < share] = np.nan
    values[: int(400 * share), 0] = np.nan
    repeated = np.repeat(values, weights, axis=0)
    filled = np.where(np.isnan(repeated), np.nanmean(repeated, axis=0), repeated)
    rows = Counted(values, weights=weights.astype(float))
    model = rows.fit(n_components=5, missing="mean", scale=True, solver=solver)
    assert_promise(model.singular_values, filled, scale=True)
    np.testing.assert_allclose(model.training.feature_mean, filled.mean(axis=0), rtol=1e-13)
    assert solver == "randomized" or rows.passes == 1


def test_rows_with_gaps_that_outgrow_their_allowance_are_read_again():
    random = np.random.default_rng(0)
    values = decaying(random, 80_000, 10, 1)
    values[random.random(values.shape) < 0.2] = np.nan
    rows = Counted(values)
    model = rows.fit(n_components=5, missing="mean", memory="64MB")
    assert_promise(model.singular_values, np.where(np.isnan(values), np.nanmean(values, axis=0), values))
    assert rows.passes == 2


def test_a_column_of_gaps_alone_is_refused():
    values = np.random.default_rng(0).standard_normal((50, 3))
    values[:, 1] = np.nan
    with pytest.raises(pca_ops.DataError, match="No value to take a mean of in 'x1'"):
        pca_ops.fit(values, n_components=1, missing="mean")


@pytest.mark.parametrize(("spread", "is_refused"), [(1e4, False), (1e8, True)])
def test_wide_rows_beside_a_far_larger_column_are_right_or_refused(spread, is_refused):
    random = np.random.default_rng(0)
    values = random.standard_normal((1100, 10)) @ random.standard_normal((10, 4100))
    values[:, 7] = 1.7e9 + spread * random.standard_normal(1100)
    if is_refused:
        with pytest.raises(pca_ops.DataError, match="'x7' is so much larger"):
            pca_ops.fit(values, n_components=4)
        return
    found = pca_ops.fit(values, n_components=4).explained_variance
    values -= values.mean(axis=0)
    np.testing.assert_allclose(found, np.linalg.eigvalsh(values @ values.T)[::-1][:4] / 1099, rtol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", [False, True])
def test_an_iteration_keeps_its_tolerance_on_integers_near_the_end_of_float64(form, scale):
    random = np.random.default_rng(0)
    small = random.integers(-9, 10, (400, 3)) @ random.choice([-2, -1, 1, 2], (3, 40))
    in_blocks = {"memory": "16MB", "threads": 64}
    model = pca_ops.fit(form(small + (2**53 - 1000)), n_components=3, solver="randomized", scale=scale, **in_blocks)
    covariance = np.corrcoef(small.T) if scale else np.cov(small.T)
    np.testing.assert_allclose(model.explained_variance, np.linalg.eigvalsh(covariance)[:-4:-1], rtol=1e-4)
    np.testing.assert_allclose(model.total_variance, covariance.trace())
    np.testing.assert_allclose(model.mean - (2**53 - 1000), small.mean(axis=0), atol=0.5)
