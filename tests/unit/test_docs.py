"""The docs' examples run, their links lead somewhere, and the options reference agrees with the spec."""

import json
import re
import subprocess
import sysconfig
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import pca_ops
from pca_ops.spec.base import Options
from pca_ops.spec.engine import EngineOptions
from pca_ops.spec.job import Job, Monitor, Output
from pca_ops.spec.model_options import GroupBy, Kernel, Pivot
from pca_ops.spec.prepare import Rule
from tests.support.airflow import states, xcom
from tests.support.oracles import assert_same_up_to_sign, features, scores_of

ROOT = Path(__file__).parents[2]
PAGES_WITH_EXAMPLES = ["guides", "python", "models", "real-tables", "groups", "slices", "lakes", "sparse", "serving"]
DOCS = ROOT / "docs"


def examples(page, languages):
    return list(re.finditer(rf"```({languages})\n(.*?)```", page.read_text(), re.DOTALL))


def unindented(text):
    return "\n".join(line.strip() for line in text.splitlines())


def test_the_readmes_dags_run(load_dags, sqlite, monkeypatch):
    frame = features(300, width=10).rename(columns={"id": "customer_id"})
    frame["ds"] = np.repeat(["2026-01-30", "2026-01-31", "2026-02-01", "2026-02-02"], 75)
    frame["f_is_weekend"] = np.repeat([0.0, 1.0, 1.0, 0.0], 75)
    sqlite.write("features", frame)
    monkeypatch.setenv(
        "AIRFLOW_CONN_WAREHOUSE", json.dumps({"conn_type": "sqlite", "host": sqlite.engine.url.database})
    )
    dags = load_dags(examples(ROOT / "README.md", "python")[0][2])
    for dag_id, day in [("customer_pcs_fit", 1), ("customer_pcs", 1), ("customer_pcs", 2)]:
        run = dags[dag_id].test(logical_date=datetime(2026, 2, day, tzinfo=UTC))
        assert set(states(run).values()) == {"success"}

    values = frame.filter(like="f_").to_numpy()
    values = values / values[:150].std(axis=0, ddof=1)
    scores = sqlite.read("customer_pcs")
    assert_same_up_to_sign(scores_of(scores), PCA(8).fit(values[:150]).transform(values[150:]))
    assert xcom(run, "train") == pytest.approx(scores["pc_1"][75:].mean())


def test_the_tutorial_ends_in_a_dag_that_scores_the_last_day(load_dags, tmp_path, monkeypatch):
    run_examples("tutorial.md", tmp_path, monkeypatch)
    dag = load_dags(examples(DOCS / "tutorial.md", "python")[-1][2])["customer_scores"]
    assert states(dag.test(logical_date=datetime(2026, 1, 31, tzinfo=UTC))) == {"score": "success"}
    assert pd.read_parquet(tmp_path / "scores")["ds"].value_counts().tolist() == [200] * 31

    model = pca_ops.load_model(tmp_path / "models/customers")
    first, second = (dict(zip(model.features, np.sign(axis), strict=True)) for axis in model.components)
    assert first["spend_web"] == first["spend_app"] == first["spend_shop"] == first["plan=gold"] == 1
    assert second["spend_web"] == second["spend_app"] == -second["spend_shop"]


@pytest.mark.parametrize("page", [f"{name}.md" for name in PAGES_WITH_EXAMPLES])
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    run_examples(page, tmp_path, monkeypatch)
    assert pca_ops.load_model(next((tmp_path / "models").iterdir())).n_components


def run_examples(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=":")
    names = {}
    for _, language, code in (match.group(0, 1, 2) for match in examples(DOCS / page, "python|sh")):
        if language == "python":
            exec(code, names)
        else:
            subprocess.run(["sh", "-ec", code], check=True)


@pytest.mark.parametrize("page", ["airflow.md", "job-files.md", "spark.md"])
def test_each_example_is_an_excerpt_of_the_file_linked_before_it(page):
    found = examples(DOCS / page, "python|yaml")
    assert found
    for example in found:
        source = re.findall(r"\]\((\.\./dags/[^)]+)\)", example.string[: example.start()])[-1]
        assert unindented(example[2]) in unindented((DOCS / source).read_text())


@pytest.mark.parametrize(
    "options", [{"missing": "mean", "scale": True, "whiten": True}, {"center_output": False}, {"features": "embedding"}]
)
def test_the_numpy_reader_gives_the_runs_scores(job, options):
    frame = features()
    frame["embedding"] = list(frame.filter(like="f_").to_numpy())
    if "missing" in options:
        frame.loc[::9, "f_1"] = np.nan
    frame.to_parquet(job["source"])
    pca_ops.run(**job | options)
    exec(examples(DOCS / "format.md", "python")[0][2], names := {})
    found = names["scores"](f"{job['model']}/versions/000001.npz", frame)
    np.testing.assert_allclose(found, scores_of(pd.read_parquet(job["target"])), atol=1e-12)


def test_the_options_reference_has_every_option_with_its_default():
    text = (DOCS / "options.md").read_text().partition("## What a run writes")[0]
    documented = dict(re.findall(r"^\| `([\w.]+)` \| `?(.+?)`? \|", text, re.MULTILINE))
    expected = {}
    groups = {"kernel.": Kernel, "monitor.": Monitor, "engine.": EngineOptions, "output.": Output, "prepare.": Rule}
    for prefix, group in {"": Job, "group_by.": GroupBy, "pivot.": Pivot, **groups}.items():
        for name, field in group.model_fields.items():
            default = getattr(field.default, "type", None) if isinstance(field.default, Options) else field.default
            shown = "required" if field.is_required() else "none" if default in (None, [], {}) else json.dumps(default)
            expected[prefix + (field.alias or name)] = shown
    assert documented == expected


def test_the_reference_has_every_key_of_the_result_and_every_error():
    text = (DOCS / "options.md").read_text().partition("## The result")[2].partition("## Limits")[0]
    first_cells = " ".join(re.findall(r"^\| (`.+?) \|", text, re.MULTILINE))
    errors = {error.__name__ for error in pca_ops.PCAError.__subclasses__()}
    assert set(re.findall(r"`(\w+)`", first_cells)) == {field.name for field in fields(pca_ops.Result)} | errors


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *DOCS.glob("*.md")], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_its_heading(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
