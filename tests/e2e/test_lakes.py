"""Delta and Iceberg through the operator: connections, lineage, assets and secrets."""

import json
import uuid

import pytest
from airflow.providers.openlineage.extractors.base import DefaultExtractor
from airflow.sdk.exceptions import AirflowFailException
from openlineage.client.serde import Serde

import pca_ops
from pca_ops import PCAOperator
from pca_ops.airflow.assets import asset_of
from tests.support.airflow import execute, states
from tests.support.dag_runs import rendered_fields, run_dag
from tests.support.oracles import features


def test_an_iceberg_connection(job, iceberg_on_s3, monkeypatch):
    extra = {"type": "sql", **iceberg_on_s3.settings}
    conn_id = extra.pop("name")
    monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps({"conn_type": "iceberg", "extra": extra}))
    iceberg_on_s3.write("rows", features())
    source = {"conn_id": conn_id, "table": "ml.rows", "filters": [["id", "<", "50"]]}
    result = execute(**job | {"source": source, "target": {"conn_id": conn_id, "table": "ml.scores"}})
    assert result["target"] == {"conn_id": conn_id, "table": "ml.scores"}
    assert len(iceberg_on_s3.read("scores")) == pca_ops.read(result["target"]).num_rows == 50
    assert pca_ops.read(result["target"] | {"version": result["target_version"]}).num_rows == 50
    assert pca_ops.read(result["variance"]).num_rows == 2
    with pytest.raises(AirflowFailException, match="overlaps the source"):
        execute(**job | {"source": source, "target": {"conn_id": conn_id, "table": "ml.rows"}})


def test_delta_through_an_aws_connection(job, delta_on_s3, monkeypatch):
    options = delta_on_s3.options
    login = {"login": options["key"], "password": options["secret"], "extra": {"endpoint_url": options["endpoint_url"]}}
    monkeypatch.setenv("AIRFLOW_CONN_DELTA_LAKE", json.dumps({"conn_type": "aws", **login}))
    source = {"conn_id": "delta_lake", "path": delta_on_s3.write("rows", features())["path"]}
    target = {"conn_id": "delta_lake", "path": delta_on_s3.uri("scores"), "format": "delta"}
    assert execute(**job | {"source": source, "target": target})["target"] == target
    assert len(delta_on_s3.read("scores")) == 200


def test_lineage_names_each_tables_folder_and_version(job, delta, iceberg, tmp_path):
    job |= {"source": delta.write("rows", features()), "target": iceberg.location("scores")}
    task = PCAOperator(task_id="reduce", **job)
    task.execute({})
    lineage = Serde.to_dict(DefaultExtractor(task).extract_on_complete(None))
    tables = [lineage["inputs"][0], lineage["outputs"][0]]
    assert [(table["name"], table["facets"]["version"]["datasetVersion"]) for table in tables] == [
        (f"{tmp_path}/rows", "0"),
        (f"{tmp_path}/warehouse/ml/scores", str(iceberg.version("scores"))),
    ]


def test_an_iceberg_tables_asset_has_no_password():
    catalog = {"uri": "postgresql+psycopg://me:s3cr3t@db:5432/lake"}
    assert asset_of({"catalog": catalog, "table": "ml.scores"}).uri == "table://db:5432/lake/ml.scores"


def test_a_catalogs_secrets_are_masked(load_dags, job, capfd, caplog):
    secrets = [uuid.uuid4().hex for _ in range(4)]
    catalog = {
        "type": "sql",
        "uri": f"nosuchdatabase://me:{secrets[0]}@/lake",
        "credential": f"client:{secrets[1]}",
        "header.X-Own": f"Bearer {secrets[2]}",
        "adls.connection-string": f"AccountKey={secrets[3]}",
    }
    job["source"] = {"catalog": catalog, "table": "ml.customers"}
    run = run_dag(load_dags, f"PCAOperator(task_id='reduce', **{job!r})")
    assert states(run) == {"reduce": "failed"}
    shown = json.dumps(rendered_fields(run)) + "".join(capfd.readouterr()) + caplog.text
    assert "Cannot open the catalog of Iceberg table ml.customers" in shown
    assert [secret for secret in secrets if secret in shown] == []
