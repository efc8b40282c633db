"""A long table from every source, and its model in every target."""

import pandas as pd

import pca_ops
from tests.support.oracles import assert_same_up_to_sign, scores_of, sklearn_scores
from tests.support.sparse import PIVOT, counts, long_table, widened


def test_a_long_table_from_any_source_into_any_target(job, backend):
    frame = long_table(counts(), shuffled=True).astype({"item": str})
    job |= {"source": backend.write("ratings", frame), "target": backend.location("scores"), "features": None}
    pca_ops.run(**job, pivot=PIVOT)
    rows = backend.read("scores").sort_values("id")
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(widened(frame).to_numpy(), 2))


def test_filters_choose_pairs_and_a_key_that_recurs_has_a_row_in_each_partition(job, backend):
    days = [long_table(counts(40, seed=seed)).assign(ds=f"day{seed}", kind=seed % 2) for seed in range(4)]
    frame = pd.concat(days).sample(frac=1, random_state=0, ignore_index=True)
    source = backend.write("ratings", frame)
    source = source if isinstance(source, dict) else {"path": source}
    source |= {"filters": [["kind", "==", 0], ["item", "!=", 4], ["rating", ">", 1]]}
    job |= {"source": source, "target": backend.location("scores"), "features": None}
    pca_ops.run(**job, pivot=PIVOT, partition=["ds"])
    dense = widened(frame.query("kind == 0 and item != 4 and rating > 1"), keys=["ds", "id"])
    rows = backend.read("scores").sort_values(["ds", "id"])
    assert list(zip(rows["ds"], rows["id"], strict=True)) == dense.index.tolist()
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(dense.to_numpy(), 2))
