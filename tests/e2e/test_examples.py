"""The example DAGs for models over time, through real Airflow."""

from datetime import UTC, datetime

import pandas as pd
import pytest

from tests.support.airflow import states, xcom
from tests.support.oracles import assert_promise, features


@pytest.fixture
def write_day(tmp_path, monkeypatch):
    monkeypatch.setenv("PCA_DATA_DIR", str(tmp_path))

    def write(ds, frame):
        (tmp_path / f"features/ds={ds}").mkdir(parents=True)
        frame.to_parquet(tmp_path / f"features/ds={ds}/data.parquet")
        return frame

    return write


def on(dag, ds):
    return dag.test(logical_date=datetime.fromisoformat(ds).replace(tzinfo=UTC))


def test_a_daily_transform_beside_a_monthly_refit(load_dags, write_day, tmp_path):
    for seed, ds in enumerate(["2026-01-30", "2026-01-31", "2026-02-10", "2026-03-02"]):
        write_day(ds, features(seed=seed))
    dags = load_dags("pca_refits.py")
    assert xcom(on(dags["pca_monthly_refit"], "2026-02-01"), "refit", "rows_read") == 400
    assert min(xcom(on(dags["pca_monthly_refit"], "2026-03-01"), "refit", "alignment")["similarity"]) > 0.9
    for ds in ("2026-03-02", "2026-02-10"):  # The second is a backfill.
        on(dags["pca_daily_transform"], ds)
    versions = pd.read_parquet(tmp_path / "customer_scores").groupby("ds")["model_version"].agg(["max", "size"])
    assert versions.to_dict("index") == {"2026-02-10": {"max": 1, "size": 200}, "2026-03-02": {"max": 2, "size": 200}}


def test_a_rolling_window_over_mapped_tasks(load_dags, write_day):
    frames = [write_day(f"2026-01-0{day}", features(seed=day)) for day in (1, 2, 3)]
    result = xcom(on(load_dags("pca_window.py")["pca_rolling_window"], "2026-01-03"), "fit")
    assert result["window"]["partitions"] == ["ds=2026-01-01", "ds=2026-01-02", "ds=2026-01-03"]
    assert_promise(result["singular_values"], pd.concat(frames).filter(like="f_"))


def test_a_drift_gate(load_dags, write_day, tmp_path):
    write_day("2026-01-01", features())
    write_day("2026-01-02", features(seed=1).assign(f_4=40.0))
    dag = load_dags("pca_drift.py")["pca_drift_gate"]
    assert states(on(dag, "2026-01-01")) == {"reduce": "success", "consume": "success", "alert": "skipped"}
    run = on(dag, "2026-01-02")
    assert states(run) == {"reduce": "failed", "consume": "upstream_failed", "alert": "success"}
    assert xcom(run, "alert") == "100% of the rows are outliers. Look at f_4 first."
    assert set(pd.read_parquet(tmp_path / "monitored_scores")["ds"]) == {"2026-01-01"}
