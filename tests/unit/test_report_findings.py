"""What a report says of real runs: names, refits, drift, the components left out, and a version's standing."""

import json
from types import NoneType

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from pca_ops import DriftError
from pca_ops.cli import commands
from tests.support.oracles import features, lapack
from tests.support.pages import Page


@pytest.fixture
def run(job, tmp_path):
    """Run the job on a frame through the command line, and return its report."""

    def run(frame, raises=NoneType, **changes):
        frame.to_parquet(job["source"])
        (tmp_path / "job.yaml").write_text(json.dumps({**job, **changes}))
        assert isinstance(command("run", tmp_path / "job.yaml", "--report", tmp_path / "r.html").exception, raises)
        return Page((tmp_path / "r.html").read_text())

    return run


def command(*arguments):
    return CliRunner().invoke(commands, [str(argument) for argument in arguments])


def named(names):
    return features(width=len(names)).set_axis(["id", *names], axis=1)


@pytest.mark.parametrize(
    "names",
    [
        [f"{'customer_' * 4}value_rolling_{days}_days{'_by_region' * 3}" for days in (7, 30)],
        ["x" * 249 + middle + "x" * 250 for middle in "ab"],
        ["می\u200cروم", "売上\u3000合計", "net\xa0sales", "👩\u200d🔬", "a\u202eb", "soft\xadhyphen", "a  b", "a b"],
    ],
)
def test_names_are_shown_whole_and_as_they_are(run, names):
    run(named(names), features="*", n_components=1, monitor={})
    shifted = named(names)
    shifted[names[0]] += 1000
    shown = run(shifted, features="*", n_components=1, monitor={})
    assert sorted(name for name, _ in shown.rows("bars")) == sorted(names)
    assert shown.rows("causes")[0][0] in names


def test_names_that_cannot_be_shown_as_they_are_can_still_be_told_apart(run):
    names = ["a\tb", "a\nb", *("x" * 400 + middle + "x" * 400 for middle in "ab")]
    shown = {name for name, _ in run(named(names), features="*").rows("bars")}
    assert len(shown) == 4
    assert {r"a\tb", r"a\nb"} < shown


def test_the_scree_plot_shows_the_components_that_were_left_out(run):
    frame = features(width=12)
    variances = lapack(frame.filter(like="f_"))[0] ** 2
    shown = run(frame)
    heights = np.concatenate([shown.numbers("scree", kind, "height") for kind in ("main", "left-out")])
    np.testing.assert_allclose(heights / heights[0], variances[:10] / variances[0], atol=1e-3)
    assert f"the first of them would add {variances[2] / variances.sum():.1%}" in shown.text


def test_a_model_that_keeps_everything_has_nothing_left_out(run):
    assert "left out" not in run(features(), n_components=6).text


def test_a_refit_names_the_changed_components_however_far_down_they_are(run):
    generator = np.random.default_rng(0)
    noise = generator.standard_normal((400, 100))
    values = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.geomspace(1000, 10, 100)
    frame = pd.DataFrame(values).add_prefix("f_").assign(id=range(400))
    run(frame, n_components=96)
    frame.iloc[:, 80:96] = values[:, 80:96] @ np.linalg.qr(generator.standard_normal((16, 16)))[0]
    shown = run(frame, n_components=96, mode="fit")
    assert "16 components changed" in shown.text
    assert "16 of 96 components changed meaning: pc_81 to pc_96." in shown.text
    assert len(shown.numbers("similarity", "alarm", "height")) == 8
    assert len(shown.numbers("cut", "main", "height")) == 8
    assert len(shown.numbers("cut", "left-out", "height")) == 4


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        (6, 3, ["3 components dropped", "drops 3 of 6 components: pc_4 to pc_6."]),
        (2, 3, ["adds 1 component: pc_3."]),
    ],
)
def test_a_refit_names_the_components_that_went_or_came(run, before, after, said):
    run(features(), n_components=before, mode="fit")
    shown = run(features(), n_components=after, mode="fit").text
    assert [text for text in said if text not in shown] == []


def test_a_refit_that_cannot_be_compared_gets_a_badge(run):
    run(features(), mode="fit")
    shown = run(named(["f_a", "f_b", "f_c"]), mode="fit").text
    assert "No feature shared with version 1" in shown
    assert "no component means what it did" in shown
    assert "Not comparable with version 2" in run(named(["f_a", "f_b"]), mode="fit", kernel={"type": "rbf"}).text


@pytest.mark.parametrize(
    ("on_drift", "raises", "verdict"),
    [("fail", DriftError, "The gate stopped this run"), ("warn", NoneType, "published all the same")],
)
def test_drift_has_counts_and_a_verdict(run, on_drift, raises, verdict):
    monitor = {"alpha": 1e-6, "on_drift": on_drift}
    calm = run(features(2000, 10), monitor=monitor).text
    assert "No drift" in calm
    assert "published" not in calm
    frame = features(1000, 10)
    frame.iloc[:, 1:] = frame.iloc[:, 1:] / 10 + 0.9 * np.arange(10)  # Near the mean, so that no other row stands out.
    frame.loc[:905, "f_7"] += 500
    frame.loc[991:, "f_8"] += 500
    shown = run(frame, raises, monitor=monitor)
    assert shown.rows("causes") == [["f_7", "906"], ["f_8", "9"]]
    assert "91.5% of the rows (915 rows), over the limit of 20.0%. Version 1 judged the rows" in shown.text
    assert verdict in shown.text


def test_drift_that_is_due_to_gaps_says_so(run):
    run(features(), missing="mean", monitor={})
    frame = features()
    frame.loc[:149, "f_2"] = np.nan
    shown = run(frame, missing="mean", monitor={"max_fraction": 0.6})
    assert "within the limit" in shown.text
    assert "No drift" not in shown.text
    assert shown.rows("gaps") == [["f_2", "75.0%"]]
    assert "150 missing values: 150 in f_2" in shown.text


def test_a_refit_that_the_gate_stopped_is_not_called_a_stored_version(run):
    gate = {"mode": "fit_transform", "monitor": {"on_drift": "fail"}}
    run(features(), **gate)
    shown = run(features().eval("f_3 = f_3 + 100"), DriftError, **gate).text
    assert "Stopped by drift" in shown
    assert "Version 1 reused" in shown


def test_a_stored_version_says_whether_it_is_in_force(run, job, tmp_path):
    for seed in range(3):
        run(features(seed=seed), mode="fit")
    assert command("models", "retire", job["model"], 3).exit_code == 0
    for version, standing in enumerate(["not in force", "in force", "retired"], start=1):
        assert command("report", job["model"], "--version", version, "-o", tmp_path / "r.html").exit_code == 0
        shown = Page((tmp_path / "r.html").read_text()).text
        assert f"Version {version} {standing}" in shown
    assert "in force" not in shown.lower()
