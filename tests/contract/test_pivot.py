"""A long table from every source, and its model in every target."""

import pca_ops
from tests.support.oracles import assert_same_up_to_sign, scores_of, sklearn_scores
from tests.support.sparse import PIVOT, counts, long_table, widened


def test_a_long_table_from_any_source_into_any_target(job, backend):
    frame = long_table(counts(), shuffled=True).astype({"item": str})
    job |= {"source": backend.write("ratings", frame), "target": backend.location("scores"), "features": None}
    pca_ops.run(**job, pivot=PIVOT)
    rows = backend.read("scores").sort_values("id")
    assert_same_up_to_sign(scores_of(rows), sklearn_scores(widened(frame).to_numpy(), 2))
