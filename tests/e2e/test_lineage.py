"""Lineage, as the OpenLineage provider extracts it from the operator."""

import json

import pytest
from airflow.providers.openlineage.extractors.base import DefaultExtractor
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from openlineage.client.serde import Serde

from pca_ops import PCAOperator
from tests.support.oracles import features, mixed


def lineage(raises=(), **options):
    task = PCAOperator(task_id="reduce", **options)
    if raises:
        with pytest.raises(raises):
            task.execute({})
    else:
        task.execute({})
    return Serde.to_dict(DefaultExtractor(task).extract_on_complete(None))


def names(datasets):
    return [(dataset["namespace"], dataset["name"]) for dataset in datasets]


def column_lineage(dataset):
    fields = dataset["facets"]["columnLineage"]["fields"]
    return {name: [(part["name"], part["field"]) for part in entry["inputFields"]] for name, entry in fields.items()}


def test_a_fit_writes_the_model_and_a_reuse_reads_it(job):
    source, target, model = (("file", job[role]) for role in ("source", "target", "model"))
    fit, reuse = lineage(**job), lineage(**job)
    assert (names(fit["inputs"]), names(fit["outputs"])) == ([source], [target, model])
    assert (names(reuse["inputs"]), names(reuse["outputs"])) == ([source, model], [target])
    every_feature = [(job["source"], f"f_{index}") for index in range(6)]
    expected = {"id": [(job["source"], "id")], "pc_1": every_feature, "pc_2": every_feature}
    assert column_lineage(reuse["outputs"][0]) == expected
    assert reuse["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] == 200


def test_wide_data_is_capped_and_says_so(job):
    features(rows=150, width=300).to_parquet(job["source"])
    target = lineage(**job | {"n_components": 100})["outputs"][0]
    assert [len(inputs) for name, inputs in column_lineage(target).items() if name != "id"] == [50] * 50
    assert "first 50 of 300 features" in json.dumps(target)


def test_skipped_and_failed_runs_report_no_output(job):
    assert lineage(AirflowFailException, **job | {"features": "typo"})["outputs"] == []
    features()[:0].to_parquet(job["source"])
    assert lineage(AirflowSkipException, **job)["outputs"] == []


@pytest.mark.parametrize("through", ["url", "conn_id"])
def test_postgres_tables_have_their_standard_names(job, postgres, connection, through):
    postgres.write("features", features())
    url = postgres.engine.url
    database = {through: postgres.url if through == "url" else connection("postgres", url)}
    sql = "select id, f_0 + f_1 as f_sum, f_2, f_3 as f_other from features where id < :most"
    locations = {"source": {"sql": sql, "parameters": {"most": 99}}, "target": {"table": "pcs"}, "model": {"name": "m"}}
    found = lineage(**job | {role: database | location for role, location in locations.items()})
    server, schema = f"postgres://127.0.0.1:{url.port}", f"{url.database}.public"
    assert names(found["inputs"]) == [(server, f"{schema}.features")]
    tables = ("pcs", "pcs_variance", "pcs_loadings", "pca_model:m")
    assert names(found["outputs"]) == [(server, f"{schema}.{table}") for table in tables]
    assert sorted(column_lineage(found["outputs"][0])["pc_1"]) == [(f"{schema}.features", f"f_{n}") for n in range(4)]
    assert "s3cr3t" not in json.dumps(found)


def test_a_star_passes_one_tables_columns_and_guesses_none_in_a_join(job, sqlite, connection):
    sqlite.write("features", features())
    sqlite.write("chosen", features()[["id"]])
    conn_id = connection("sqlite", host=sqlite.engine.url.database)
    one = lineage(**job | {"source": {"conn_id": conn_id, "sql": "select * from features"}})
    assert names(one["inputs"]) == [(f"sqlite://{sqlite.engine.url.database}", "features")]
    assert column_lineage(one["outputs"][0])["id"] == [("features", "id")]
    joined = lineage(**job | {"source": sqlite.query("select * from features join chosen using (id)")})
    assert {"features", "chosen"} <= {name for _, name in names(joined["inputs"])}
    assert column_lineage(joined["outputs"][0]) == {}


def test_scores_come_from_the_source_columns_of_categories_and_renamed_features(job):
    mixed().to_parquet(job["source"])
    options = {"features": ["f_0", "x"], "categorical": ["plan"], "prepare": {"x": {"from": "f_5"}}}
    target = lineage(**job | options, output={"prefix": "z"})["outputs"][0]
    assert [column for _, column in column_lineage(target)["z1"]] == ["f_0", "f_5", "plan"]
