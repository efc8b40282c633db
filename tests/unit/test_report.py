import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from pca_ops import OptionError
from pca_ops.cli import commands
from pca_ops.connectors.connections import Connections
from pca_ops.control import Control
from pca_ops.model.features import FeatureSchema
from pca_ops.model.steps import Project
from pca_ops.pipeline.run import run_job
from pca_ops.report import build, page
from pca_ops.report.content import Report
from pca_ops.spec.job import Job
from tests.support.oracles import assert_same_up_to_sign, features, lapack, sklearn_scores
from tests.support.pages import Page


def finished(job, **changes):
    return run_job(Job.parse({**job, **changes}), Connections(Control()))


def report_of(run):
    """As it comes back from XCom."""
    report = build.of_run(run.job, run.result, run.version, run.sample_scores)
    return Report.read(json.loads(json.dumps(report.model_dump(mode="json"), allow_nan=False)))


def page_of(run):
    return Page(page.render(report_of(run)))


def test_the_report_holds_the_fits_own_figures(job):
    report, frame = report_of(finished(job)), features()
    singular_values, axes = lapack(frame.filter(like="f_"))
    shares = (singular_values**2 / (singular_values**2).sum())[:2]
    np.testing.assert_allclose([step.share for step in report.scree], shares, rtol=1e-5)
    np.testing.assert_allclose([step.cumulative for step in report.scree], shares.cumsum(), rtol=1e-5)
    for component, axis in zip(report.components, axes, strict=False):
        order = np.argsort(-abs(axis))
        assert [loading.feature for loading in component.loadings] == [f"f_{index}" for index in order]
        assert_same_up_to_sign([loading.value for loading in component.loadings], axis[order], atol=1e-4)
    found, expected = np.abs(report.scores).T, np.abs(sklearn_scores(frame, 2))
    assert np.abs(found[:, None] - expected).max(axis=2).min(axis=1).max() < 0.006


def test_marks_lie_where_their_values_say(job):
    run = finished(job, n_components=4)
    shown, shares = page_of(run), run.version.projection.explained_variance_ratio
    heights = shown.numbers("scree", "main", "height")[:4]
    np.testing.assert_allclose(heights / heights[0], shares / shares[0], atol=2e-3)
    assert np.corrcoef(shown.numbers("scores", "point", "cx"), run.sample_scores[:, 0])[0, 1] > 0.9999
    assert np.corrcoef(shown.numbers("scores", "point", "cy"), run.sample_scores[:, 1])[0, 1] < -0.9999
    assert f"{shares.sum():.1%} of the variance kept" in shown.text


@pytest.mark.parametrize("prefix", ["f_", "long_" * 100, "売上" * 40], ids=["short", "long", "kanji"])
def test_the_report_stays_small_at_any_width(job, prefix):
    features(600).to_parquet(job["source"])
    finished(job, monitor={})
    features(600, seed=1).to_parquet(job["source"])
    run, count, width = finished(job, mode="fit_transform", monitor={}), 3000, 20_000
    model, variances = run.version.projection, 1 / np.arange(1, count + 1)
    names = [f"{prefix}{index}" for index in range(width)]
    components = np.broadcast_to(np.linspace(0, 0.01, width), (count, width))
    model = replace(
        model.with_step(replace(model.step(Project), components=components, explained_variance=variances)),
        schema=FeatureSchema.of_numbers(names),
        training=replace(model.training, total_variance=2 * variances.sum()),
    )
    run = replace(run, version=replace(run.version, projection=model)).with_figures(
        values_filled=dict.fromkeys(names, 1),
        drift={**run.result.drift, "outliers_by_feature": dict.fromkeys(names, 1), "gaps": dict.fromkeys(names, 0.5)},
        alignment={
            **run.result.alignment,
            "similarity": [0.12345] * count,
            "changed": [f"pc_{number}" for number in range(1, count + 1)],
        },
    )
    report = report_of(run)
    assert len(json.dumps(report.model_dump())) < 64_000
    assert (report.scree[-1].number, report.scree[-1].cumulative) == (count, 0.5)
    assert report.components[0].loadings[0].feature.endswith(f"{prefix[-2:]}19999")
    assert "20,000 features to 3,000 components" in page_of(run).text
    assert "3,000 of 3,000 components changed meaning, among them pc_1 to pc_" in page_of(run).text


def test_names_stay_text_and_nothing_is_fetched(job, tmp_path):
    names = ["<script>alert(1)</script>", '"><img src=x>', "{{ 7 * 7 }}", "&amp;"]
    features(width=4).set_axis(["id", *names], axis=1).to_parquet(job["source"])
    shown = page_of(finished(job, features="*", partition={"<b>": "<i>"}, target=str(tmp_path / "<u>"), monitor={}))
    assert set(names) <= set(shown.texts)
    assert "<b> = <i>" in shown.texts
    assert not {"script", "img", "link", "i", "u"} & {tag for tag, _ in shown.elements}
    assert not {"src", "href", "style"} & {name for _, attributes in shown.elements for name in attributes}


def test_the_report_holds_no_key_no_secret_and_no_nul(job):
    frame = features().rename(columns={"f_0": "f_\0"}).assign(id=lambda rows: "person-" + rows.id.astype(str))
    frame.to_parquet(job["source"])
    run = finished(job)
    source = {"url": "postgresql://me:hunter22@127.0.0.1/db", "table": "t"}
    run = replace(run, job=Job.parse({**job, "source": source}))
    text = report_of(run).model_dump_json()
    assert "table t in postgresql://me@127.0.0.1/db" in text
    assert [part for part in ("person-", "hunter22", "\\u0000") if part in text] == []


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"n_components": 1}, "Share of rows"),
        ({"kernel": {"type": "rbf", "landmarks": 50}}, "weigh sampled rows, not features"),
        ({"mode": "fit", "target": None}, "0 rows written"),
        ({"window": 2, "partition": {"ds": "2026-01-01"}}, "1 of 2 partitions"),
        ({"n_components": 6, "whiten": True}, "whitened"),
    ],
)
def test_every_kind_of_run_has_a_page(job, changes, expected):
    assert expected in page_of(finished(job, **changes)).text


@pytest.mark.parametrize(
    "scores",
    [[], [[1.0, 2.0]], [[0.0, 0.0]] * 3, [[np.inf, 1], [1, np.nan], [1e300, 1], [2, 3]], [[1e-320, 1e140], [0, 0]]],
)
def test_odd_samples_still_draw(job, scores):
    run = replace(finished(job), sample_scores=np.reshape(scores, (-1, 2)))
    assert ("scores" in page_of(run).ids) == bool(scores)


def test_a_large_offset_does_not_collapse_the_scatter(job):
    (features() + 1e9).to_parquet(job["source"])
    assert len(set(page_of(finished(job, center_output=False)).numbers("scores", "point", "cx"))) > 150


def test_alignment_and_drift_show_only_where_the_run_has_them(job):
    assert not {"similarity", "outliers"} & page_of(finished(job)).ids
    features(seed=1).to_parquet(job["source"])
    refit = page_of(finished(job, mode="fit_transform", monitor={}))
    assert {"similarity", "outliers"} <= refit.ids
    assert "keeps its meaning" in refit.text
    assert "No drift" in refit.text
    assert "similarity" not in page_of(finished(job)).ids


def test_rendering_and_the_command_line_load_no_more_than_they_need(job):
    script = """
import sys
import pca_ops.cli
assert not {"numpy", "jinja2"} & set(sys.modules)
from pca_ops.report import content, page
print(page.render(content.Report.model_validate_json(sys.stdin.read())))
assert "numpy" not in sys.modules
"""
    given = report_of(finished(job)).model_dump_json()
    assert 'id="scree"' in subprocess.check_output([sys.executable, "-c", script], input=given, text=True)


def command(*arguments):
    return CliRunner().invoke(commands, [str(argument) for argument in arguments])


def test_the_command_reports_the_chosen_version(job, tmp_path):
    finished(job)
    finished(job, mode="fit", n_components=3)
    output = tmp_path / "new" / "report.html"
    for flags, expected in [([], "to 3 components"), (["--version", 1], "to 2 components")]:
        assert command("report", job["model"], "-o", output, *flags).exit_code == 0
        shown = Page(output.read_text())
        assert expected in shown.text
        assert {"scree", "scores", "loadings"} <= shown.ids
    error = command("report", job["model"], "-o", output / "below-a-file.html").exception
    assert isinstance(error, OptionError)
    assert "Cannot write the report" in str(error)
