"""The command, as a user's shell runs it."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pandas as pd
import pytest

from tests.support.oracles import features

JOB = "source: in.parquet\ntarget: out.parquet\nmodel: model\nfeatures: f_*\nkeys: [id]\nn_components: 2\n"


@pytest.fixture
def cli(job, tmp_path):
    (tmp_path / "job.yaml").write_text(JOB)

    def call(line, code=0):
        arguments = line.split() if isinstance(line, str) else line
        done = subprocess.run(
            [sys.executable, "-m", "pca_ops", *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return call


def test_flags_override_the_job_file(cli, job):
    done = cli(
        "run job.yaml --n-components 3 --scale --no-whiten --exclude f_0,f_1 --partition ds=007 --partition n=7 --json"
    )
    result = json.loads(done.stdout)
    assert (result["n_components"], result["total_variance"]) == (3, pytest.approx(4))
    assert pd.read_parquet(job["target"]).loc[0, ["ds", "n"]].tolist() == ["007", 7]


def test_a_flag_adds_to_a_short_form_in_the_file(cli, tmp_path):
    (tmp_path / "job.yaml").write_text(f"{JOB}kernel: rbf")
    cli("run job.yaml --kernel landmarks=20")
    assert "holds 20 sampled rows" in cli("models show model").stdout


def test_a_table_by_flags_alone(cli, sqlite):
    source = json.dumps(sqlite.write("features", features()))
    flags = "--target out --model m --features f_* --features id --n-components 90% --kernel rbf --kernel landmarks=20"
    assert "Fitted model version 1: 7 features" in cli(["run", "--source", source, *flags.split()]).stdout
    assert "holds 20 sampled rows" in cli("models show m").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run job.yaml --source typo.parquet", "typo.parquet does not exist"),
        ("run typo.yaml", "typo.yaml: No such file"),
        ("run job.yaml --partition ds=2026-01-31 --partition today", "NAME=VALUE"),
        ("models list typo", "No model is stored"),
    ],
)
def test_a_mistake_prints_one_message(cli, line, message):
    done = cli(line, code=1)
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)
    assert message in done.stderr


def test_drift_fails_and_still_prints_its_figures(cli, job):
    cli("run job.yaml --monitor")
    features().assign(f_4=40.0).to_parquet(job["source"])
    assert json.loads(cli("run job.yaml --monitor on_drift=fail --json", code=1).stdout)["drift"]["drifted"]


def test_list_show_diff_and_retire(cli, job):
    cli("run job.yaml --as-of 2026-01-01")
    features(seed=1).to_parquet(job["source"])
    refit = json.loads(cli("run job.yaml --mode fit --as-of 2026-02-01 --whiten --json").stdout)
    assert json.loads(cli("models show model --json").stdout)["explained_variance"] == refit["explained_variance"]
    assert "Version 1, as of 2026-01-01" in cli("models show model 1").stdout
    assert json.loads(cli("models diff model 1 2 --json").stdout)["similarity"] == refit["alignment"]["similarity"]
    assert "Option whiten: False to True" in cli("models diff model 1").stdout
    assert "Version 1 is in force" in cli("models retire model 2").stdout
    assert [line.split()[-1] for line in cli("models list model").stdout.splitlines()[1:]] == ["force", "retired"]


def test_a_terminal_gets_a_progress_bar(cli, tmp_path):
    screen, terminal = pty.openpty()
    command, shown = [sys.executable, "-m", "pca_ops", "run", "job.yaml", "--json"], b""
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        with suppress(OSError):
            while data := os.read(screen, 4096):
                shown += data
        assert json.load(process.stdout)["rows_written"] == 200
    os.close(screen)
    assert b"Transforming" in shown
    assert b"200 rows" in shown


def test_the_demo(cli, tmp_path):
    done = cli("demo --folder demo")
    assert "64 features to 13 components" in done.stdout
    assert "recognised 97.7%" in done.stdout
    assert len((done.stdout + done.stderr).splitlines()) < 30
    assert "Traceback" not in (tmp_path / "demo/airflow.log").read_text()
    assert len(pd.read_parquet(tmp_path / "demo/digit_scores.parquet")) == 1797
