"""Storage options on top of an Airflow connection."""

import pytest
from airflow.sdk.exceptions import AirflowFailException
from s3fs import S3FileSystem

from tests.support.airflow import execute


@pytest.fixture
def target(s3, connection):
    login = {"login": s3.options["key"], "password": s3.options["secret"]}
    conn_id = connection("aws", **login, extra={"endpoint_url": s3.options["endpoint_url"]})
    return {"path": f"{s3.root}/scores", "conn_id": conn_id}


def test_options_of_s3fs_and_of_botocore_both_apply(job, s3, target, monkeypatch):
    requests, build = [], S3FileSystem._get_s3_method_kwargs

    def record(fs, *arguments, **options):
        requests.append((fs.config_kwargs.get("read_timeout"), request := build(fs, *arguments, **options)))
        return request

    kms = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "dummy"}
    options = {"s3_additional_kwargs": kms, "requester_pays": True, "read_timeout": 77}
    with monkeypatch.context() as patch:
        patch.setattr(S3FileSystem, "_get_s3_method_kwargs", record)
        execute(**job | {"target": {**target, "storage_options": options}})
    writes = {(timeout, request["RequestPayer"]) for timeout, request in requests if "Body" in request}
    assert writes == {(77, "requester")}
    stored = s3.fs.call_s3("head_object", Bucket=s3.base, Key="scores/part-00000.parquet")
    assert {name: stored[name] for name in kms} == kms


def test_an_unknown_option_fails_without_a_retry(job, target):
    with pytest.raises(AirflowFailException, match="Did you mean 'requester_pays'"):
        execute(**job | {"target": {**target, "storage_options": {"requester_pay": True}}})
