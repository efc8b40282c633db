# Airflow and PostgreSQL on one machine, to try the operator. See docs/docker.md.
name: pca-ops

x-airflow: &airflow
  build: .
  init: true
  environment:
    AIRFLOW_HOME: /airflow
    AIRFLOW__CORE__EXECUTOR: LocalExecutor
    AIRFLOW__CORE__PARALLELISM: "2"
    AIRFLOW__CORE__LOAD_EXAMPLES: "False"
    AIRFLOW__CORE__DAGS_FOLDER: /project/dags
    AIRFLOW__CORE__PLUGINS_FOLDER: /project/plugins
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    # A name and a role. Airflow makes up the password, and keeps it in the file.
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /airflow/passwords.json
    AIRFLOW__DAG_PROCESSOR__DAG_IMPORTER_CONFIGS: '["airflow.sdk.importers.yaml_importer.YamlDagImporter"]'
    PCA_DATA_DIR: /airflow/data
    POSTGRES_ADDRESS: postgres:5432
    POSTGRES_PASSWORD_FILE: /secrets/postgres-password
  volumes:
    - airflow:/airflow
    - secrets:/secrets
    - ./dags:/project/dags:ro

x-after-init: &after-init
  init: {condition: service_completed_successfully}

x-patience: &patience
  interval: 30s
  timeout: 30s
  retries: 5
  start_period: 120s

services:
  secrets:
    <<: *airflow
    command: [python, /project/docker/make_secrets.py]

  postgres:
    image: postgres:15.13-bookworm
    environment:
      POSTGRES_USER: airflow
      POSTGRES_DB: airflow
      POSTGRES_PASSWORD_FILE: /secrets/postgres-password
    volumes:
      - postgres:/var/lib/postgresql/data
      - secrets:/secrets:ro
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      # Over TCP, which the temporary server of the first start does not offer.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, airflow]
      interval: 5s
      retries: 24

  init:
    <<: *airflow
    command: [sh, -c, airflow db migrate && python /project/docker/seed_warehouse.py]
    depends_on:
      postgres: {condition: service_healthy}

  api-server:
    <<: *airflow
    command: [airflow, api-server, --port, "8080"]
    ports:
      - 127.0.0.1:${PCA_PORT:-8080}:8080
    depends_on: *after-init
    healthcheck:
      <<: *patience
      # The first request to the tasks' API is slow. Made here, it cannot time out a task.
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/execution/health')"]
      interval: 10s

  scheduler:
    <<: *airflow
    # The API server reads the tasks' logs from the shared volume.
    command: [airflow, scheduler, --skip-serve-logs]
    depends_on:
      api-server: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    depends_on: *after-init
    healthcheck:
      <<: *patience
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

volumes:
  airflow:
  postgres:
  secrets:
