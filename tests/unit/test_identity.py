"""A version is known by its identity, and a job by the rules of its model."""

import io
import json
import os

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, load_wine
from sklearn.decomposition import PCA, KernelPCA

import pca_ops
from pca_ops import DataError, InternalError, ModelError
from tests.support.oracles import assert_same_up_to_sign, features, scores_of


def fit(job, frame, **options):
    frame.to_parquet(job["source"])
    return pca_ops.run(**{**job, "mode": "fit", **options})


def edit_header(path, change):
    with np.load(path) as stored:
        arrays = dict(stored)
    header = json.loads(arrays["header"].item())
    change(header)
    np.savez(content := io.BytesIO(), **{**arrays, "header": np.array(json.dumps(header).encode())})
    with open(path, "wb") as file:
        file.write(content.getvalue())


@pytest.mark.parametrize(("also_its_marker", "number"), [(False, 3), (True, 2)])
def test_a_refit_inherits_nothing_from_a_version_that_was_removed(job, tmp_path, also_its_marker, number):
    fit(job, features(seed=0), as_of="2026-01-01")
    fit(job, features(seed=1), as_of="2026-02-01")
    os.remove(f"{job['model']}/versions/000002.npz")
    if also_its_marker:
        next((tmp_path / "model/dates").glob("000002_*")).unlink()
    result = fit(job, features(seed=2) * 3, as_of="2026-03-01")
    assert result.model_version == number
    assert pd.read_parquet(result.variance)["explained_variance"].tolist() == result.explained_variance
    dates = ("2026-02-15", "2026-03-15")
    assert [pca_ops.load_model(job["model"], as_of=date).version for date in dates] == [1, number]


def test_a_file_that_was_swapped_gets_its_own_tables(job):
    other = fit({**job, "model": job["model"] + "2"}, features(seed=1) * 3)
    fit(job, features())
    os.replace(f"{other.model}/versions/000001.npz", f"{job['model']}/versions/000001.npz")
    assert pd.read_parquet(pca_ops.run(**job).variance)["explained_variance"].tolist() == other.explained_variance


def test_the_error_names_the_version_that_fits_the_options(job):
    fit(job, features(), as_of="2026-01-01")
    fit(job, features(), as_of="2026-02-01", n_components=3)
    with pytest.raises(ModelError, match="set model_version=2") as caught:
        pca_ops.run(**{**job, "n_components": 3}, as_of="2026-01-15")
    assert "refit" not in str(caught.value)
    assert pca_ops.run(**{**job, "n_components": 3}, as_of="2026-01-15", model_version=2).n_components == 3


def test_a_refit_with_the_same_means_and_variances_on_other_axes_is_a_new_version(job):
    frame = features()
    mirrored = frame.assign(f_0=2 * frame["f_0"].mean() - frame["f_0"])
    assert [fit(job, rows, as_of="2026-01-01").model_version for rows in (frame, mirrored, mirrored)] == [1, 2, 2]


def test_float32_scores_that_are_small_differences_of_large_terms():
    random = np.random.default_rng(0)
    common = 1000 * random.standard_normal((500, 1))
    values = (common + random.standard_normal((500, 3)) * [0.1, 0.2, 0.3]).astype("float32")
    model = pca_ops.fit(values, n_components=3)
    expected = (values.astype(float) - model.mean) @ model.components.T
    errors = np.abs(model.transform(values) - expected).max(axis=0)
    assert (errors < 1e-5 * expected.std(axis=0)).all()


def test_a_kept_scale_outlasts_a_refit_in_which_its_feature_is_constant(job):
    scales = []
    for frame in (features(), features(seed=1).assign(f_2=1.0), features(seed=2) * 5):
        fit(job, frame, scale="keep")
        scales.append(pca_ops.load_model(job["model"]).scale[2])
    assert scales == pytest.approx([features()["f_2"].std()] * 3)


@pytest.mark.parametrize(("missing", "rows"), [("mean", 200), ("drop", 199)])
def test_a_transform_follows_the_models_rule_for_gaps(job, missing, rows):
    frame = features()
    frame.loc[5, "f_1"] = np.nan
    fit(job, frame, missing=missing)
    assert pca_ops.run(**job, mode="transform").rows_written == rows
    expected = pca_ops.load_model(job["model"]).transform(frame).dropna()
    np.testing.assert_allclose(scores_of(pd.read_parquet(job["target"])), expected)
    with pytest.raises(DataError, match="NULL or NaN in 'f_1'"):
        pca_ops.run(**job, mode="transform", missing="error")


def test_an_option_that_a_stored_model_lacks_takes_its_default(job):
    pca_ops.run(**job)
    edit_header(f"{job['model']}/versions/000001.npz", lambda header: header["options"].pop("ddof"))
    assert pca_ops.run(**job, ddof=1).rows_written == 200
    assert pca_ops.load_model(job["model"]).options["ddof"] == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda header: header["options"].update(novel=1),
        lambda header: header["steps"].insert(0, {"step": "novel"}),
        lambda header: header["schema"].append({"kind": "novel"}),
    ],
)
def test_what_a_later_release_added_is_never_ignored(job, change):
    pca_ops.run(**job)
    edit_header(f"{job['model']}/versions/000001.npz", change)
    with pytest.raises(ModelError, match=r"'novel'.*Upgrade"):
        pca_ops.run(**job)


@pytest.mark.parametrize("count", [2, 4])
def test_the_exported_estimator_gives_scikit_learns_likelihood(count):
    iris = load_iris().data
    assert pca_ops.fit(iris, n_components=count).to_sklearn().score(iris) == pytest.approx(
        PCA(count).fit(iris).score(iris)
    )


def test_restored_rows_have_the_frames_own_labels():
    frame = pd.DataFrame(features().filter(like="f_").to_numpy(), columns=[0, 1, 2.5, "3", (4, "a"), 7])
    model = pca_ops.fit(frame, n_components=6)
    assert (frame - model.inverse_transform(model.transform(frame))).abs().max(axis=None, skipna=False) < 1e-12


@pytest.mark.parametrize("degree", [2, 3])
def test_a_poly_kernel_on_unscaled_wine(degree):
    wine = load_wine().data
    found = pca_ops.fit(wine, n_components=6, kernel={"type": "poly", "degree": degree}).transform(wine)
    expected = KernelPCA(6, kernel="poly", degree=degree, eigen_solver="dense").fit_transform(wine)
    assert_same_up_to_sign(found / expected.std(axis=0), expected / expected.std(axis=0), atol=1e-6)


def test_a_bug_is_an_internal_error_with_its_traceback_and_no_secret(job, monkeypatch):
    def faulty_step(*_):
        raise KeyError("hunter22")

    monkeypatch.setattr("pca_ops.pipeline.stages.fit_rows", faulty_step)
    with pytest.raises(InternalError, match=r"(?s)KeyError: '\*\*\*'.*Traceback.*in faulty_step") as caught:
        pca_ops.run(**{**job, "source": {"path": job["source"], "storage_options": {"secret": "hunter22"}}})
    assert not caught.value.retryable
    assert "hunter22" not in str(caught.value)


def test_messages_about_columns(job, caplog):
    odd = {"f_a": "x", "f_b": "y", "f_c": pd.Timestamp(0).date(), "f_d": "z", "f_e": pd.Timestamp(0).date()}
    with pytest.raises(DataError, match=r"'f_a', 'f_b', 'f_d' \(\w*string\); 'f_c', 'f_e' \(date32"):
        fit(job, features().assign(**odd))
    fit(job, features())
    with pytest.raises(DataError, match="Is 'f_2' now 'f_2_eur'"):
        fit(job, features().rename(columns={"f_2": "f_2_eur"}), mode="auto")
    for given in (["f_*"], None):
        caplog.clear()
        fit(job, features().assign(f_new=1.0), mode="auto", features=given)
        assert "Left out: 'f_new', which 'features' matches" in caplog.text


@pytest.mark.parametrize("login", ["", "u@", "u:p%40ss@"])
def test_an_at_sign_in_a_urls_query(login):
    from sqlalchemy import make_url

    from pca_ops.spec.locations import parse_location

    location = parse_location(
        {"url": f"postgresql://{login}h:5432/db?application_name=etl@prod&sslpassword=S3", "table": "t"}
    )
    shown = make_url(location.public()["url"])
    assert (shown.host, shown.password, dict(shown.query)) == ("h", None, {"application_name": "etl@prod"})
    assert (make_url(location.url).host, "S3" in location.secrets()) == ("h", True)
