"""Job files with extreme values, in Airflow's own DAG processor. PostgreSQL refuses what SQLite would store."""

import os
import shutil
import subprocess
import sys

from tests.support.airflow import DAGS

JOB = "source: in.parquet\ntarget: out.parquet\nmodel: model\n"
QUERY = "mode: fit\nmodel: model\nsource:\n  conn_id: db\n  sql: select :v\n  parameters:\n    v: "
LONG = "x" * 3000
MONTHS = ",".join(["9", "2"] * 35)
SOUND = {
    "good": JOB + "dag: {schedule: '@daily'}",
    "largest": JOB + "dag: {schedule: '@daily', max_active_runs: 1000000, retries: 1000000, start_date: 2200-12-31}",
    "earliest": JOB + "dag: {schedule: '@daily', catchup: true, start_date: 1900-01-01, tags: [a, A, a]}",
    "wordy": JOB + f"dag: {{schedule: '0 0 * {MONTHS} *', owner: {'o' * 250}, tags: [{'t' * 100}]}}",
    "numbers": QUERY + f"[{2**64 - 1}, {-(2**63)}, 1e308]",
    "private_keys": QUERY + "{__type: dag, __var: 1}",
}
BROKEN = {
    "runs": JOB + "dag: {schedule: '@daily', max_active_runs: 99999999999}",
    "retries": JOB + "dag: {retries: 99999999999}",
    "delay": JOB + "dag: {retry_delay: 99999999999999999999}",
    "never": JOB + "dag: {schedule: '0 0 30 2 *'}",
    "late": JOB + "dag: {schedule: '@yearly', start_date: 9999-12-31}",
    "early": JOB + "dag: {schedule: '@daily', catchup: true, start_date: 0001-01-01}",
    **{name: JOB + f"dag: {{{name}: {LONG}}}" for name in ("id", "owner", "pool", "queue")},
    **{name: JOB + f"dag: {{{name}: [{LONG}]}}" for name in ("tags", "assets")},
    "nul": JOB + 'dag: {description: "a\\0b"}',
    "nul_tag": JOB + 'dag: {tags: ["a\0b"]}',
    "nul_option": JOB + 'weight: "a\\0b"',
    "surrogate": JOB + 'weight: "\\ud800"',
    "infinite": QUERY + "1e999",
    "huge": QUERY + "9" * 30,
    "deep": QUERY + "[" * 150 + "]" * 150,
    "aliases": JOB + f"weight: &w {'w' * 100_000}\nkeys: [{'*w, ' * 10_000}]",
    "empty": "",
}


def test_no_job_file_stops_the_processor_or_unschedules_another(postgres, tmp_path):
    jobs = tmp_path / "dags" / "jobs"
    jobs.mkdir(parents=True)
    shutil.copy(DAGS / "pca_jobs.py", jobs.parent)
    for name, text in (SOUND | BROKEN).items():
        (jobs / f"{name}.yaml").write_text(text)
    os.mkfifo(jobs / "pipe.yaml")
    url = postgres.engine.url.set(drivername="postgresql+psycopg2").render_as_string(hide_password=False)
    env = {**os.environ, "AIRFLOW_HOME": str(tmp_path), "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": url}

    for command in (["db", "migrate"], ["dag-processor", "--num-runs", "1"]):
        done = subprocess.run([sys.executable, "-m", "airflow", *command], env=env, capture_output=True, timeout=300)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()[-3000:]

    assert postgres.sql("select stacktrace from import_error") == []
    assert {name for (name,) in postgres.sql("select dag_id from serialized_dag")} == {*SOUND, *BROKEN}
    assert {name for (name,) in postgres.sql("select dag_id from dag_tag where name = 'broken'")} == set(BROKEN)
    scheduled = {name for (name,) in postgres.sql("select dag_id from dag where next_dagrun is not null")}
    assert scheduled == {"good", "largest", "earliest", "wordy", "runs", "never", "late", "early", "assets"}
