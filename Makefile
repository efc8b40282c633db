PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt
COMPILE := $(BIN)/uv pip compile --quiet --no-header --no-annotate --all-extras --group dev pyproject.toml
EXTRAS := postgres,mysql,duckdb,snowflake,delta,iceberg,s3,azure,gcs,sklearn,onnx
OLDEST := .venv-oldest
LOWEST := .venv-lowest
OLDEST_PYTHON ?= 3.12
OPERATOR_TESTS := $(addprefix tests/e2e/test_,$(addsuffix .py,operator assets lineage masking job_dags templates next_task plugin tab))

.DEFAULT_GOAL := help
.PHONY: help demo test test-oldest test-lowest schema lint bench faults spark-faults bench-random bench-spark pins pins-oldest install-all

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/.base ## Run an example DAG through Airflow
	@$(BIN)/pca-ops demo

test: $(VENV)/.dev ## Run the tests; those whose server is not installed skip, and say how to install it
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

# The older libraries' fakesnow is too old, so their connector talks to the newer one.
test-oldest test-lowest: export PCA_OPS_FAKESNOW_PYTHON := $(abspath $(BIN)/python)
test-oldest: $(OLDEST)/.ready $(VENV)/.dev ## Run the unit, contract and operator tests on the oldest Airflow and its libraries
	$(OLDEST)/bin/pytest -n 2 --dist loadgroup tests/unit tests/contract $(OPERATOR_TESTS) $(ARGS)

test-lowest: $(LOWEST)/.ready $(VENV)/.dev ## Run the unit and contract tests on the lowest versions that pyproject.toml allows
	$(LOWEST)/bin/pytest -n 2 --dist loadgroup tests/unit tests/contract $(ARGS)

schema: $(VENV)/.dev ## Write the spec's options into the signatures and the JSON Schema of job files
	$(BIN)/python scripts/write_signatures.py
	$(BIN)/ruff format --quiet pca_ops/airflow/operator.py pca_ops/api/functions.py
	$(BIN)/pca-ops schema > docs/job.schema.json

lint: $(VENV)/.dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev ## Time the workloads beside their peers; ARGS names some of them
	$(BIN)/python -m benchmarks $(ARGS)

bench-random: $(VENV)/.dev ## Time 20 workloads drawn from SEED beside Polars and scikit-learn
	$(BIN)/python -m benchmarks.drawn $(or $(SEED),1) $(ARGS)

faults: $(VENV)/.dev ## Kill 200 runs on each back end
	PCA_OPS_KILLS=200 $(BIN)/pytest -n 2 -rP tests/faults/test_kills.py

spark-faults: install-all ## Kill an executor of a local Spark cluster during a job
	PCA_OPS_SLOW=1 $(BIN)/pytest tests/spark/test_cluster.py

bench-spark: install-all ## Time the Spark engine beside Spark ML
	$(BIN)/python -m benchmarks.spark $(ARGS)

install-all: $(VENV)/.dev ## Add Spark and more of Airflow's providers, which need Java and a C compiler
	$(INSTALL) --editable ".[spark]" --group system

pins: $(BIN)/uv ## Pin the newest versions that pyproject.toml allows
	$(COMPILE) --upgrade --universal --python-version $(shell cat .python-version) --group system -o constraints.txt

# uv keeps each version that the output file already has, wherever that version fits.
pins-oldest: $(BIN)/uv ## Pin the versions of Airflow's official constraints, in the file that FROM names
	$(if $(FROM),cat $(FROM) > .ci/constraints-oldest.txt)
	$(COMPILE) --python-version 3.12 --group oldest -o .ci/constraints-oldest.txt

$(BIN)/uv:
	@echo "Setting up $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --disable-pip-version-check uv==0.14.1

# Managed services force Airflow's official constraints, which are older than constraints.txt, and for Python 3.12.
$(OLDEST)/.ready: $(BIN)/uv pyproject.toml .ci/constraints-oldest.txt
	@$(BIN)/uv venv --quiet --clear --python $(OLDEST_PYTHON) $(OLDEST)
	@$(BIN)/uv pip install --quiet --compile-bytecode --python $(OLDEST)/bin/python \
		--constraints .ci/constraints-oldest.txt --editable ".[$(EXTRAS)]" --group dev --group oldest
	@touch $@

$(LOWEST)/.ready: $(BIN)/uv pyproject.toml
	@$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	@$(BIN)/uv pip compile --quiet --python $(LOWEST)/bin/python --resolution lowest-direct --all-extras \
		pyproject.toml -o $(LOWEST)/pins.txt
	@$(BIN)/uv pip install --quiet --compile-bytecode --python $(LOWEST)/bin/python \
		--constraints $(LOWEST)/pins.txt --editable ".[$(EXTRAS)]" --group dev
	@touch $@

$(VENV)/.base: $(BIN)/uv pyproject.toml constraints.txt
	@$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: $(BIN)/uv pyproject.toml constraints.txt
	@$(INSTALL) --editable ".[$(EXTRAS)]" --group dev
	@touch $@
