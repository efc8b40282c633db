import os
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.support import servers, stores
from tests.support.backends import Database, Files
from tests.support.duck import DuckFile
from tests.support.snowflake import FakeSnowflake, snowflake_server

# Set before Airflow is imported, and inherited by every process that a test starts.
_home = tempfile.TemporaryDirectory(prefix="pca-airflow-")
for name in [name for name in os.environ if name.startswith(("AIRFLOW", "AWS_", "AZURE_", "GOOGLE_"))]:
    del os.environ[name]
os.environ.update(
    AIRFLOW_HOME=_home.name,
    AIRFLOW__CORE__LOAD_EXAMPLES="False",
    AWS_EC2_METADATA_DISABLED="true",
    ORT_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true",
    AWS_DEFAULT_REGION="us-east-1",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",  # It asks for a bucket's layout by gRPC, which the emulator lacks.
)

pytest_plugins = ["tests.support.airflow", "tests.support.databases"]
OBJECT_STORES = ["s3", "azure", "gcs"]
LAKES = ["delta", "iceberg"]
BACKENDS = ["local", *OBJECT_STORES, *LAKES, "sqlite", "postgres", "mariadb", "duckdb", "snowflake"]


@pytest.fixture(scope="session")
def public_data():
    if not (folder := os.environ.get("PCA_OPS_TEST_DATA")):
        pytest.skip("PCA_OPS_TEST_DATA does not name a folder of the public test data")
    return Path(folder)


@pytest.fixture(scope="session")
def postgres_url():
    with servers.postgres_server() as url:
        yield url


@pytest.fixture(scope="session")
def mariadb_url():
    with servers.mariadb_server() as url:
        yield url


@pytest.fixture(scope="session")
def s3_options():
    with servers.s3_server() as options:
        yield options


@pytest.fixture(scope="session")
def azure_options():
    with stores.azure_server() as options:
        yield options


@pytest.fixture(scope="session")
def gcs_options():
    with stores.gcs_server() as options:
        yield options


@pytest.fixture
def local(tmp_path):
    return Files(tmp_path)


@pytest.fixture
def s3(s3_options):
    return stores.Bucket(f"s3://test-{uuid.uuid4().hex[:12]}", s3_options)


@pytest.fixture
def azure(azure_options):
    return stores.Bucket(f"abfs://test-{uuid.uuid4().hex[:12]}", azure_options)


@pytest.fixture
def gcs(gcs_options):
    return stores.Bucket(f"gs://test-{uuid.uuid4().hex[:12]}", gcs_options)


@pytest.fixture(params=OBJECT_STORES)
def bucket(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["local", *OBJECT_STORES])
def files(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def delta(local):
    from tests.support.lakes import Delta

    return Delta(local)


@pytest.fixture
def iceberg(local, tmp_path):
    from tests.support.lakes import Iceberg

    lake = Iceberg(local, tmp_path)
    with lake.catalog:
        yield lake


@pytest.fixture
def delta_on_s3(s3):
    from tests.support.lakes import Delta

    return Delta(s3)


@pytest.fixture
def iceberg_on_s3(s3, tmp_path):
    from tests.support.lakes import Iceberg

    lake = Iceberg(s3, tmp_path)
    with lake.catalog:
        yield lake


@pytest.fixture(params=LAKES)
def lake(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def sqlite(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/test.db")
    database.sql("VACUUM")
    return database


@pytest.fixture
def duckdb(tmp_path):
    database = DuckFile(tmp_path / "test.duckdb")
    database.sql("SELECT 1")
    return database


@pytest.fixture(scope="session")
def snowflake_port(tmp_path_factory):
    with snowflake_server(tmp_path_factory.mktemp("snowflake")) as port:
        yield port


@pytest.fixture
def snowflake(snowflake_port, tmp_path):
    database = FakeSnowflake(snowflake_port, tmp_path)
    yield database
    database.drop()


@pytest.fixture
def postgres(postgres_url):
    return Database.on(postgres_url)


@pytest.fixture
def mariadb(mariadb_url):
    return Database.on(mariadb_url)


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgres", "mariadb", "mysql", "warehouse", "duckdb"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def job(tmp_path):
    """Options for a small Parquet-to-Parquet job, with its source written."""
    from tests.support.oracles import features

    features().to_parquet(tmp_path / "in.parquet")
    paths = {"source": "in.parquet", "target": "out.parquet", "model": "model"}
    return {
        **{role: str(tmp_path / name) for role, name in paths.items()},
        "features": ["f_*"],
        "keys": ["id"],
        "n_components": 2,
    }
