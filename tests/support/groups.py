"""Groups that differ in their mean, size and axes, and the comparison with a separate fit of each."""

import numpy as np
import pandas as pd

from tests.support.oracles import assert_same_up_to_sign, features, scores_of, sklearn_scores


def stores(sizes=(60, 60, 90, 150), width=6, seed=0):
    """Shuffled rows of the stores 0, 1, …. Each store has the same distribution whatever the seed."""
    parts = []
    for store, rows in enumerate(sizes):
        part = features(rows, width, seed=1000 * seed + store)
        turn = np.linalg.qr(np.random.default_rng(store).standard_normal((width, width)))[0]
        part.iloc[:, 1:] = part.iloc[:, 1:].to_numpy() @ turn * (1 + store % 3) + 10 * (store % 7)
        parts.append(part.assign(store=store))
    frame = pd.concat(parts).sample(frac=1, random_state=seed, ignore_index=True)
    return frame.assign(id=np.arange(len(frame)))


def assert_separate_fits(scores, frame, count, by="store", **options):
    """Both are in the order of `id`."""
    for rows in frame.groupby(by, dropna=False).indices.values():
        assert_same_up_to_sign(scores_of(scores)[rows], sklearn_scores(frame.iloc[rows], count, **options))
