"""Seeded models over all the options, with rows to score, for the exports to ONNX and SQL."""

import json

import numpy as np
import pandas as pd

import pca_ops

# Pairs that a database's collation may take for equal, and texts that mean something in SQL.
LEVELS = ["gold", "Gold", "gold ", "", "é", "e", "007", "7", "NULL"]
LEVELS += ["o'x", "a\\", "x", "\\'; DROP TABLE t; --", "y", "%s :a ${x}\n"]
TRANSFORMS = [None, "log", "log1p", "sqrt", "asinh"]


def raw_rows(random, count, has_gaps, levels):
    def gappy(values):
        return np.where(random.random(np.shape(values)) < 0.1 * has_gaps, np.nan, values)

    hidden = random.standard_normal((count, 1))
    columns = {f"far_{index}": 1e6 + hidden[:, 0] * index + random.standard_normal(count) for index in range(3)}
    columns |= {f"size_{index}": np.exp(random.standard_normal(count) + index) for index in range(2)}
    columns["signed"] = random.standard_normal(count) * 10.0 ** random.integers(-9, 10, count)
    columns["tiny"] = random.random(count) * 1e-9
    frame = pd.DataFrame({"id": range(count), **{name: gappy(values) for name, values in columns.items()}})
    lists = gappy(hidden + random.standard_normal((count, 4)))
    frame["emb"] = [None if has_gaps and random.random() < 0.1 else row for row in lists]
    frame["plan"] = pd.Series(random.choice(np.array([*levels, None]), count), dtype=object)
    frame["code"] = gappy(random.choice([1, 20, 300, 2.5, 1e-5, 1e15], count))
    frame["flag"] = hidden[:, 0] > 0.3
    return frame


def random_case(seed, kernels=False):
    """A model, rows that it has not seen, and an `output`."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    missing = pick("error", "drop", "mean")
    features = ["far_*", *(name for name in ("size_*", "signed", "tiny", "emb") if pick(True, False))]
    categorical = [name for name in ("plan", "code") if pick(True, False)]
    if role := pick(None, features, categorical):
        role.append("flag")
    gap_rules = (None, "drop", "mean", 0.5)
    rules = {
        "far_1": {"missing": pick(None, "mean", 1e6), "clip": pick(None, [1e6 - 1, None], [1e6 - 2, 1e6 + 1])},
        "size_*": {"missing": pick(*gap_rules), "clip": pick(None, [None, 3]), "transform": pick(*TRANSFORMS)},
        "signed": {"missing": pick(*gap_rules), "transform": "asinh"},
        "tiny": {"transform": pick(None, "log1p", "asinh")},
        "emb": {"missing": pick(*gap_rules), "transform": pick(None, "unit", "asinh")},
        "plan": {"max_levels": pick(4, 100)},
    }
    options = {"scale": pick(True, False), "whiten": pick(True, False), "ddof": pick(0, 1), "weight": pick(None, "w")}
    if kernels and pick(True, False, False):
        options["kernel"] = {"type": pick("rbf", "poly", "cosine"), "landmarks": 30}
        # On unscaled features near 1e6, the other two magnify rounding so much that `transform` differs from itself.
        options["scale"] |= options["kernel"]["type"] != "rbf"
    else:
        options |= pick({}, {}, {"center_output": False}, {"center": False})
    training = raw_rows(random, 300, missing != "error", LEVELS[::2]).assign(w=random.integers(1, 4, 300))
    prepare = {name: rule for name, rule in rules.items() if name in [*features, *categorical, "far_1"]}
    model = pca_ops.fit(
        training,
        features=features,
        categorical=categorical,
        prepare=prepare,
        missing=missing,
        n_components=3,
        **options,
    )
    output = pick({}, {}, {"normalize": True}, {"first": 2, "prefix": "v", "normalize": pick(True, False)})
    return model, raw_rows(random, 60, missing != "error", LEVELS), output


def wide_case(**options):
    """1,000 features near 1e6, as a model and its rows."""
    random = np.random.default_rng(0)
    values = 1e6 + random.standard_normal((40, 4)) @ random.standard_normal((4, 1000)) + random.random((40, 1000))
    frame = pd.DataFrame(values).add_prefix("f_")
    return pca_ops.fit(frame[:30], n_components=3, **options), frame[30:].reset_index(names="id")


def unusable_rows():
    """A model, and rows of which `transform` takes only the first two."""
    training = raw_rows(np.random.default_rng(0), 100, False, LEVELS)
    prepare = {
        "size_0": {"transform": "log", "missing": "mean"},
        "size_1": {"clip": [0, 9], "missing": 1},
        "emb": {"transform": "unit", "missing": "mean"},
    }
    model = pca_ops.fit(training, features=["far_0", "size_*", "emb"], prepare=prepare, n_components=2)
    rows = training[:7].copy()
    rows.loc[1, ["size_0", "size_1"]] = np.nan
    rows.loc[2, "far_0"], rows.loc[3, "size_0"], rows.loc[4, "size_0"], rows.loc[6, "size_1"] = np.nan, 0, -1, np.inf
    rows.at[5, "emb"] = np.zeros(4)
    return model, rows


def as_json(values):
    return None if values is None else json.dumps([None if np.isnan(value) else value for value in values])


def assert_same_scores(found, expected):
    """To 1e-9; for a score above 1, to 1e-9 of its size. NaN must meet NaN, and not be all there is."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    assert np.isfinite(expected).any()
    unit = np.maximum(1, np.abs(np.nan_to_num(expected)))
    np.testing.assert_allclose(found / unit, expected / unit, rtol=0, atol=1e-9)
