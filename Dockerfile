FROM python:3.14.8-slim-trixie

RUN useradd --create-home --uid 50000 airflow \
    && install --directory --owner airflow /airflow /project /secrets
WORKDIR /project

COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY pca_ops pca_ops
COPY dags/pca_digits.py dags/
RUN pip install --no-cache-dir --constraint constraints.txt ".[postgres]"

COPY dags dags
COPY plugins plugins
COPY docker docker
USER airflow
