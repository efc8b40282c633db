"""`group_by` from, to and stored in each kind of place."""

import numpy as np
import pytest

import pca_ops
from tests.support.groups import assert_separate_fits, stores


@pytest.mark.parametrize("kind", ["local", "sqlite", "postgres", "mariadb"])
def test_one_target_with_one_variance_table_and_one_loadings_table(kind, request):
    backend = request.getfixturevalue(kind)
    frame = stores().assign(model=lambda rows: rows["store"].map({0: "a", 1: "A", 2: None, 3: "b"}))
    job = {"source": backend.write("rows", frame), "features": "f_*", "keys": "id", "n_components": 2}
    grouped = {**job, "target": backend.location("scores"), "model": backend.store("grouped"), "group_by": "model"}
    pca_ops.run(**job, model=backend.store("plain"), mode="fit")
    for day in ("2026-01-01", "2026-01-02", "2026-01-02"):
        result = pca_ops.run(**grouped, partition={"ds": day})
    scores = backend.read("scores").query("ds == '2026-01-02'").sort_values("id")
    assert_separate_fits(scores, frame, 2)

    in_store = pca_ops.run(**grouped | {"group_by": ["model"], "mode": "fit"})
    by_number = pca_ops.run(**job, model=backend.store("other"), mode="fit", group_by="store")
    assert len(backend.read_location(by_number.loadings)) == 5 * 12
    model = pca_ops.load_model(grouped["model"])
    for found in (result, in_store):
        variance, loadings = backend.read_location(found.variance), backend.read_location(found.loadings)
        assert variance["model_scope"].value_counts().to_dict() == {"group": 8, "pooled": 2}
        first = variance.query("model_scope == 'group' and component == 1")
        joined = scores.merge(first, on="model").groupby("model", dropna=False)
        np.testing.assert_allclose(joined["pc_1"].var(), joined["explained_variance"].first())
        own = loadings[loadings["model"] == "A"].sort_values(["component", "feature"])
        np.testing.assert_allclose(own["loading"], model.groups["A"].components.ravel())

    pca_ops.run(**grouped | {"source": backend.write("none", frame[:0])}, partition={"ds": day}, on_empty="clear")
    assert len(backend.read("scores")) == len(frame)
    with pytest.raises(pca_ops.TargetError, match="shape"):
        pca_ops.run(**grouped | {"group_by": None, "mode": "fit_transform"}, partition={"ds": day})
