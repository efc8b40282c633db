"""Options as people type them and templates render them."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import pandas as pd
import pytest

import pca_ops
from pca_ops import DataError, ModelError, OptionError
from pca_ops.spec import locations, mappings
from pca_ops.spec.job import Job, Monitor
from pca_ops.spec.jobfile import read_job_file
from pca_ops.spec.locations import parse_location
from pca_ops.spec.model_options import Kernel
from tests.support.oracles import features

BASE = {"source": "in.parquet", "target": "out.parquet", "model": "m"}


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("n_components", "0.95", 0.95),
        ("n_components", "95%", 0.95),
        ("n_components", " 8 ", 8),
        ("n_components", 8.0, 8),
        ("scale", "False", False),
        ("scale", "keep", "keep"),
        ("whiten", "True", True),
        ("features", "['a', 'b']", ["a", "b"]),
        ("features", "[ab]", ["[ab]"]),
        ("features", pd.Index(["a", 2]), ["a", "2"]),
        ("weight", "None", None),
        ("model_version", "3", 3),
        ("memory", "2 GiB", 2**31),
        ("partition", "{'ds': '007'}", {"ds": "007"}),
        ("as_of", "2026-01-31", datetime(2026, 1, 31, tzinfo=UTC)),
        ("as_of", "2026-01-31 01:00:00+01:00", datetime(2026, 1, 31, tzinfo=UTC)),
    ],
)
def test_rendered_text(name, text, value):
    assert getattr(Job.parse({**BASE, name: text}), name) == value


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_component": 2}, "Did you mean 'n_components'"),
        ({"monitor": {"alfa": 0.1}}, "'monitor'.*Did you mean 'alpha'"),
        ({"source": {"url": "sqlite:///x", "tabel": "t"}}, "Did you mean 'table'"),
        *(({"n_components": bad}, "n_components") for bad in (0, -1, 1.0, 2.5, True, "1.000", "0,95", "nan", "inf")),
        ({"missing": "zero"}, "'error', 'drop' or 'mean', not 'zero'"),
        ({"memory": 512}, "at least 16MB"),
        ({"as_of": "01/02/2026"}, "2026-01-31"),
        ({"partition": {"{{ name }}": "x"}}, "only values are rendered"),
        ({"partition": {"ds": ""}}, "column 'ds' needs"),
        ({"partition": {"ds": "{{ ds }}"}}, "only the Airflow operator renders"),
        ({"source": "postgresql://u:p@h/db"}, "not as a path"),
        ({"model": '{"url": "postgresql://u:p@h/db", "name": "m"'}, "^Option 'model': it starts like a mapping[^@]*$"),
        ({"target": "{url: postgresql://u:p@h/db, table: t}"}, "^Option 'target': it starts like a mapping[^@]*$"),
        ({"source": {"url:postgresql://u:p@h/db": None}}, "^Option 'source': a value stands where[^@]*$"),
        *(
            ({"source": {"url": "sqlite:///x", "sql": f"select * from t where ds <= {template}"}}, "only the Airflow")
            for template in ("'{{ ds }}'", "'{{ds}}'", "{{params.n|int}}", "{% if a %}1{% endif %}")
        ),
        ({"as_of": "0001-01-01T00:00:00+05:00"}, "within the years"),
        ({"source": {"table": "t"}}, "Give the database"),
        ({"source": {"conn_id": "c", "table": "t"}}, "no Airflow connection 'c'"),
        ({"target": {"url": "sqlite:///x", "sql": "select 1"}}, "'target' takes"),
        ({"target": None}, "'target' is required"),
        ({"model": None}, "'model' is required"),
        ({"mode": "fit", "model_version": 1}, "fits a new one"),
        ({"kernel": {"type": "rbf", "degree": 2}}, "'degree' has no meaning"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(OptionError, match=message):
        pca_ops.run(**{**BASE, **options})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": None}, "'features' is required to fit. The columns of .* are 'id', 'f_0'"),
        ({"n_components": None}, "'n_components' is required"),
        ({"features": ["f_1", "F_2"]}, "no column 'F_2'. Did you mean 'f_2'"),
        ({"features": ["g_*"]}, "'g_\\*' matches nothing"),
        ({"exclude": ["f_22"]}, "'exclude': there is no column 'f_22'"),
        ({"keys": ["ID"]}, "Did you mean 'id'"),
        ({"features": ["i*"]}, "No feature is left"),
        ({"features": ["f_*", "id"]}, "'features' names 'id', and so does 'keys'"),
        ({"features": ["f_1", "f_2", "f_3"], "weight": "f_3"}, "'features' names 'f_3', and so does"),
        ({"partition": {"pc_1": "x"}}, "two columns called 'pc_1'"),
        ({"partition": {"id": 0}}, "Column 'id' .* holds '1', but the run's partition is '0'"),
        ({"target": "scores.csv"}, "CSV"),
    ],
)
def test_options_that_do_not_suit_the_source(job, options, message):
    with pytest.raises((OptionError, DataError), match=message):
        pca_ops.run(**{**job, **options})


def test_an_exact_name_wins_over_a_glob(job):
    features().rename(columns={"f_0": "f[12]", "f_1": "f1", "f_2": "a,b"}).to_parquet(job["source"])
    pca_ops.run(**{**job, "features": ["f[12]", "a,b", "f_3, f_[45]", "i?"], "exclude": ["*5"]})
    assert pca_ops.load_model(job["model"]).features == ["f[12]", "a,b", "f_3", "f_4"]


@pytest.mark.parametrize(
    "change",
    [
        {"n_components": 3},
        {"scale": True},
        {"whiten": True},
        {"ddof": 0},
        {"features": ["f_1", "f_2"]},
        {"exclude": ["f_1"]},
    ],
)
@pytest.mark.parametrize("mode", ["auto", "transform"])
def test_a_fit_option_is_never_ignored(job, change, mode):
    pca_ops.run(**job)
    with pytest.raises(ModelError, match=r"disagrees with model version 1.*mode='fit_transform'"):
        pca_ops.run(**{**job, **change}, mode=mode)


def test_columns_that_change_after_the_fit(job):
    pca_ops.run(**job, scale=True)
    before = pd.read_parquet(job["target"])
    features().iloc[:, ::-1].assign(f_new=1.0).to_parquet(job["source"])
    for changes in ({}, {"features": None, "n_components": None}, {"features": [f"f_{n}" for n in range(6)]}):
        assert not pca_ops.run(**{**job, **changes}).fitted
        pd.testing.assert_frame_equal(pd.read_parquet(job["target"]), before)
    features().drop(columns="f_2").to_parquet(job["source"])
    with pytest.raises(DataError, match="needs the features 'f_2'"):
        pca_ops.run(**job)


def test_the_result_is_plain_json(job):
    result = pca_ops.run(**job, partition={"ds": datetime(2026, 1, 1).date()}, monitor={})
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == result.to_dict()


@pytest.mark.parametrize(
    ("location", "public"),
    [
        (
            {"url": "postgresql://u:p%40ss@h/db?sslmode=require&password=x", "table": "t"},
            "postgresql://u@h/db?sslmode=require",
        ),
        ({"url": "mysql+pymysql://u:a/b:c?d@h/db", "table": "t"}, "mysql+pymysql://u@h/db"),
        ({"path": "abfss://box@account.example/x"}, "abfss://box@account.example/x"),
    ],
)
def test_public_locations_drop_secrets_alone(location, public):
    shown = parse_location(location).public()
    assert (shown if isinstance(shown, str) else shown["url"]) == public


def test_braces_in_a_querys_own_text_are_no_template():
    sql = "select '{{1,2},{3,4}}'::int[], '{{a,b}}'::text[] from t where note like '{%'"
    assert parse_location({"url": "sqlite:///x", "sql": sql}).sql == sql


def test_the_typed_mappings_follow_the_spec():
    forms = (mappings.PathMapping, mappings.TableMapping, mappings.QueryMapping, mappings.StoreMapping)
    types = (locations.PathLocation, locations.TableLocation, locations.QueryLocation, locations.StoreLocation)
    assert [set(form.__annotations__) for form in forms] == [set(kind.model_fields) for kind in types]
    assert set(mappings.KernelMapping.__annotations__) == set(Kernel.model_fields)
    assert set(mappings.MonitorMapping.__annotations__) == set(Monitor.model_fields)


def test_a_job_file_keeps_values_as_typed(tmp_path):
    path = tmp_path / "job.yaml"
    text = """
        features: [no, on, 007, 1e3, 12:30]
        partition: {country: NO, zip: 01234, shard: 7, ds: 2026-01-31}
        source: {parameters: {low: 0.50, n: 5, code: '5', yes: true}}
        weight:
    """
    path.write_text(text.replace("\n", "\r\n"), encoding="utf-16")
    assert read_job_file(path) == {
        "features": ["no", "on", "007", "1e3", "12:30"],
        "partition": {"country": "NO", "zip": "01234", "shard": 7, "ds": "2026-01-31"},
        "source": {"parameters": {"low": 0.5, "n": 5, "code": "5", "yes": True}},
        "weight": None,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scale: true\nscale: false", "line 2: 'scale' is given twice"),
        ("partition:\n  ds: {{ ds }}", "line 2: put quotes"),
        ("keys:\n\t- id", "line 2.*spaces"),
        ("", "one 'option: value' a line"),
        ("#" * 1_000_001, "larger than 1 MB"),
        ("a: &a [*a]", "nests too deeply"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "more than 200,000"),
        ("password: *hunter22", "line 1: found undefined alias\\. "),
    ],
    ids=range(8),
)
def test_a_bad_job_file(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(OptionError, match=message):
        read_job_file(tmp_path / "job.yaml")


def test_a_parquet_job_imports_no_heavy_library_that_it_does_not_need(job):
    script = f"import sys, pca_ops; pca_ops.run(**{job}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pandas", "scipy", "sqlalchemy", "airflow", "sklearn", "pyarrow.compute"} & set(loaded)
