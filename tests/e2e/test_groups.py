"""`group_by` through the operator, the command line and the report."""

import json

import pandas as pd
import pytest
from click.testing import CliRunner

from pca_ops.cli import commands
from tests.support.airflow import states, xcom
from tests.support.groups import assert_separate_fits, stores
from tests.support.oracles import lapack
from tests.support.pages import Page


def command(*arguments, code=0):
    done = CliRunner().invoke(commands, [str(argument) for argument in arguments])
    assert done.exit_code == code, (done.output, done.exception)
    return done


@pytest.mark.parametrize("template", ["{{ ['store'] }}", {"columns": "{{ 'store' }}", "min_rows": "{{ 40 }}"}], ids=str)
def test_the_operator_takes_rendered_text(load_dags, job, template):
    stores().to_parquet(job["source"])
    text = f"""
        from airflow.sdk import DAG
        from pca_ops import PCAOperator

        with DAG("grouped") as dag:
            PCAOperator(task_id="reduce", group_by={template!r}, **{job!r})
    """
    run = load_dags(text)["grouped"].test()
    assert states(run) == {"reduce": "success"}
    assert xcom(run, "reduce", "groups")["with_model"] == xcom(run, "reduce", "pca_report")["groups"]["with_model"] == 4
    assert_separate_fits(pd.read_parquet(job["target"]), stores(), 2)


def test_the_command_line_fits_shows_a_group_and_reports(job, tmp_path):
    def table(seed):
        frame = stores([200, 200, 200, 5], seed=seed)
        return frame.assign(shop=frame["store"].map({0: "<b>a</b>", 1: None, 2: "c", 3: "d"}))

    (path := tmp_path / "job.yaml").write_text(json.dumps({**job, "monitor": {}}))
    frame, later = table(0), table(1)
    frame.to_parquet(job["source"])
    assert "3 groups have their own" in command("run", path, "--group-by", "shop", "--group-by", "store").output
    shown = json.loads(command("models", "show", job["model"], "--group", "NULL", "--group", 1, "--json").stdout)
    squares = lapack(frame[frame["store"] == 1].filter(like="f_"))[0] ** 2
    assert shown["explained_variance"] == pytest.approx(squares[:2] / 199)
    assert "add --group VALUE" in command("models", "show", job["model"]).stdout
    refused = command("models", "show", job["model"], "--group", "c", code=1)
    assert "once for each of 'shop'" in refused.output + str(refused.exception)

    later.loc[later["store"] == 0, "f_2"] += 50
    later.to_parquet(job["source"])
    flags = ["--group-by", "columns=shop,store", "--group-by", "otherwise=drop", "--report", tmp_path / "r.html"]
    assert json.loads(command("run", path, *flags, "--json").stdout)["rows_written"] == 600
    page = Page((tmp_path / "r.html").read_text())
    assert "3 groups with a model, 1 too small." in page.text
    assert dict(page.rows("worst-groups"))["shop is null, store=1"] == f"{squares[:2].sum() / squares.sum():.1%}"
    assert [name for name, _ in page.rows("drifted-groups")] == ["shop=<b>a</b>, store=0"]
    assert len(page.numbers("spread", "main", "x")) >= 1
