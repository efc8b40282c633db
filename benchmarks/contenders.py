"""One contender, once, in this fresh process: `python -m benchmarks.contenders NAME JOB_JSON`.

Each makes its imports, yields, does the job, and yields the variances that it found.
"""

import json
import pickle
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Job = dict[str, Any]
Steps = Iterator[Any]


def api(job: Job) -> Steps:
    from pca_ops import run

    yield
    yield run(**job).explained_variance


def command(job: Job) -> Steps:
    import contextlib
    import io

    from pca_ops.cli import commands

    yield
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in job.items()]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        commands(["run", "--json", *flags], standalone_mode=False)
    yield json.loads(output.getvalue())["explained_variance"]


def operator(job: Job) -> Steps:
    from pca_ops import PCAOperator

    yield
    yield PCAOperator(task_id="reduce", **job).execute({})["explained_variance"]


def python_operator(job: Job) -> Steps:
    from airflow.providers.standard.operators.python import PythonOperator

    yield
    yield PythonOperator(task_id="reduce", python_callable=lambda: list(pandas(job))[-1]).execute({})


def pandas(job: Job) -> Steps:
    import pandas as pd

    estimator = _estimator(job)
    yield
    source, target = job["source"], job.get("target")
    if isinstance(source, dict) and "table" in source:
        frame = pd.read_sql_query(f"SELECT * FROM {source['table']}", source["url"])
    else:
        frame = pd.read_parquet(**source) if isinstance(source, dict) else pd.read_parquet(source)
    names = [name for name in frame.columns if name.startswith("f_")]
    if names == ["f_all"]:
        import numpy as np

        values = np.stack(frame["f_all"].to_numpy())
    else:
        values = frame[names].to_numpy()
    if job.get("weight"):  # scikit-learn's PCA takes no weights.
        estimator.fit(values.repeat(frame[job["weight"]], axis=0))
    columns, variances = _reduce(job, estimator, values, names)
    output = pd.DataFrame({"id": frame["id"], **columns}, copy=False)
    if isinstance(target, dict) and "table" in target:
        output.to_sql(target["table"], target["url"], if_exists="replace", index=False, chunksize=50_000)
    elif target:
        output.to_parquet(**target) if isinstance(target, dict) else output.to_parquet(target)
    yield variances


def polars(job: Job) -> Steps:
    import polars as pl

    estimator = _estimator(job)
    yield
    frame = pl.read_parquet(job["source"])
    names = [name for name in frame.columns if name.startswith("f_")]
    if names == ["f_all"]:
        values = frame["f_all"].list.to_array(len(frame["f_all"][0])).to_numpy()
    else:
        values = frame.select(names).to_numpy()
    keys = frame["id"]
    del frame
    columns, variances = _reduce(job, estimator, values, names)
    if job.get("target"):
        pl.DataFrame({"id": keys, **columns}).write_parquet(job["target"], compression="uncompressed", statistics=False)
    yield variances


def tuned(job: Job) -> Steps:
    """Polars and scikit-learn as an expert would use them: no needless copy or check, and the cheaper solver."""
    import numpy as np
    import polars as pl
    import sklearn
    from sklearn.decomposition import PCA

    yield
    sklearn.set_config(assume_finite=True)
    frame = pl.read_parquet(job["source"])
    if job.get("missing") == "drop":
        frame = frame.drop_nulls()
    texts = job.get("categorical", [])
    keys, categories, features = frame.select(job["keys"]), frame.select(texts), frame.drop(*job["keys"], *texts)
    del frame
    if features.columns == ["f_all"]:
        lists = features["f_all"]
        values = lists.list.to_array(lists.list.len().max()).to_numpy()
        if lists.has_nulls():
            absent = lists.is_null().to_numpy()
            values = np.require(values, requirements="W")
            values[absent] = 0
            values[absent] = values.sum(axis=0, dtype=float) / (len(values) - absent.sum())
        deviations = values.std(axis=0, ddof=1) if job.get("scale") else None
        del lists
    else:
        if features.dtypes[0].is_integer():
            features = features.cast(pl.Float64)
        if job.get("missing") == "mean":
            features = features.fill_null(strategy="mean")
        deviations = features.std().to_numpy()[0] if job.get("scale") else None
        if texts:
            indicators = categories.to_dummies()
            features = features.hstack(indicators)
            if job.get("scale"):
                deviations = np.concatenate([deviations, indicators.mean().to_numpy()[0] ** 0.5])
        values = features.to_numpy(writable=True)
    del features
    if job.get("scale"):
        values = np.require(values, requirements="W")
        values /= deviations

    solver = _cheaper_solver(*values.shape, job["n_components"])
    pca = PCA(job["n_components"], svd_solver=solver, copy=False, random_state=0)
    scores = pl.DataFrame(_score_columns(pca.fit_transform(values)))
    Path(f"{job['model']}.pickle").write_bytes(pickle.dumps((pca, deviations)))
    scores.with_columns(keys).write_parquet(job["target"], compression="uncompressed", statistics=False)
    yield pca.explained_variance_.tolist()


def loop(job: Job) -> Steps:
    """A scikit-learn PCA for each group, on its rows from one sort, and the pooled one that new groups need."""
    import numpy as np
    import polars as pl
    import sklearn
    from sklearn.decomposition import PCA
    from threadpoolctl import threadpool_limits

    yield
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    frame = pl.read_parquet(job["source"])
    keys = frame.select(*job["keys"], job["group_by"])
    values, labels = frame.drop(keys.columns).to_numpy(order="c"), keys[job["group_by"]].to_numpy()
    del frame
    order = np.argsort(labels, kind="stable")
    models, scores = {}, np.empty((len(values), job["n_components"]))
    groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    with threadpool_limits(1 if len(groups) > 100 else None, "blas"):  # Threads slow small products down.
        for rows in groups:
            models[labels[rows[0]]] = pca = PCA(job["n_components"], svd_solver="covariance_eigh", copy=False)
            scores[rows] = pca.fit_transform(values[rows])
    pooled = PCA(job["n_components"], svd_solver="covariance_eigh").fit(values)
    Path(f"{job['model']}.pickle").write_bytes(pickle.dumps((pooled, models)))
    output = pl.DataFrame(_score_columns(scores)).with_columns(keys)
    output.write_parquet(job["target"], compression="uncompressed", statistics=False)
    yield pooled.explained_variance_.tolist()


def arpack(job: Job) -> Steps:
    from sklearn.decomposition import PCA

    yield from _on_a_sparse_matrix(job, PCA(job["n_components"], svd_solver="arpack", random_state=0))


def truncated_svd(job: Job) -> Steps:
    """It does not centre, and stops after 5 steps whatever the error."""
    from sklearn.decomposition import TruncatedSVD

    yield from _on_a_sparse_matrix(job, TruncatedSVD(job["n_components"], random_state=0))


def _on_a_sparse_matrix(job: Job, estimator: Any) -> Steps:
    """A long table as a SciPy matrix, whose rows and columns Arrow's hash tables number."""
    import polars as pl
    import pyarrow.parquet as pq
    from scipy.sparse import csr_array

    yield
    table, pivot = pq.read_table(job["source"]), job["pivot"]
    rows, columns = (table[name].combine_chunks().dictionary_encode() for name in (*job["keys"], pivot["columns"]))
    matrix = csr_array((table[pivot["values"]].to_numpy(), (rows.indices.to_numpy(), columns.indices.to_numpy())))
    keys, items = rows.dictionary, columns.dictionary
    del table, rows, columns
    scores = pl.DataFrame({job["keys"][0]: keys, **_score_columns(estimator.fit_transform(matrix))})
    Path(f"{job['model']}.pickle").write_bytes(pickle.dumps((estimator, items)))
    scores.write_parquet(job["target"], compression="uncompressed", statistics=False)
    yield estimator.explained_variance_.tolist()


def _cheaper_solver(rows: int, width: int, wanted: float) -> str:
    """By their counts of operations. The default goes by the shape alone, and can take a full SVD for a fraction."""
    if wanted < 1:
        return "covariance_eigh"
    steps = 7 if wanted < 0.1 * min(rows, width) else 4
    # Products with a few vectors wait for memory, and take as long as those with about 32 would.
    randomized = 2 * rows * width * max(wanted + 10, 32) * (2 * steps + 2)
    return "covariance_eigh" if rows * width**2 + 10 * width**3 < randomized else "randomized"


def adbc(job: Job) -> Steps:
    import pandas as pd
    from adbc_driver_postgresql import dbapi

    estimator = _estimator(job)
    yield
    with dbapi.connect(job["source"]["url"].replace("+psycopg", "").replace(" ", "%20")) as connection:
        frame = pd.read_sql_query(f"SELECT * FROM {job['source']['table']}", connection)
        columns, variances = _reduce(job, estimator, frame.drop(columns="id").to_numpy(), [])
        output = pd.DataFrame({"id": frame["id"], **columns}, copy=False)
        output.to_sql(job["target"]["table"], connection, if_exists="replace", index=False)
    yield variances


def duckdb(job: Job) -> Steps:
    import numpy as np
    import pyarrow as pa
    from duckdb import connect

    estimator = _estimator(job)
    yield
    source, target = (job[role]["url"].removeprefix("duckdb:///") for role in ("source", "target"))
    with connect(source, read_only=True) as connection:
        features = connection.table(job["source"]["table"]).fetchnumpy()
    keys = features.pop("id")
    values = np.array(list(features.values())).T
    del features
    columns, variances = _reduce(job, estimator, values, [])
    with connect(target) as connection:
        connection.from_arrow(pa.table({"id": keys, **columns})).create(job["target"]["table"])
    yield variances


def delta(job: Job) -> Steps:
    import deltalake
    import numpy as np
    import pyarrow as pa

    estimator = _estimator(job)
    yield
    rows = pa.table(deltalake.DeltaTable(job["source"]["path"]).scan())
    keys, values = rows["id"], np.empty((len(rows), rows.num_columns - 1), order="F")
    for index, column in enumerate(rows.drop_columns("id").columns):
        np.concatenate([chunk.to_numpy() for chunk in column.chunks], out=values[:, index])
    del rows
    columns, variances = _reduce(job, estimator, values, [])
    deltalake.write_deltalake(job["target"]["path"], pa.table({"id": keys, **columns}), mode="overwrite")
    yield variances


def incremental(job: Job) -> Steps:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from sklearn.decomposition import IncrementalPCA

    yield
    file, pca = pq.ParquetFile(job["source"], pre_buffer=False, buffer_size=65536), IncrementalPCA(job["n_components"])
    for batch in file.iter_batches(20_000):
        pca.partial_fit(np.asarray(batch.drop_columns("id").to_tensor(row_major=False)))
    writer = None
    for batch in file.iter_batches(20_000):
        scores = pca.transform(np.asarray(batch.drop_columns("id").to_tensor(row_major=False)))
        output = pa.table({"id": batch["id"], **_score_columns(scores)})
        writer = writer or pq.ParquetWriter(job["target"], output.schema, compression="none", use_dictionary=False)
        writer.write_table(output)
    writer.close()
    yield pca.explained_variance_.tolist()


def kernel_pca(job: Job) -> Steps:
    yield from polars({**job, "exact": True})


def _estimator(job: Job) -> Any:
    from sklearn.decomposition import PCA, KernelPCA
    from sklearn.pipeline import make_pipeline

    if job.get("mode") == "transform":
        return pickle.loads(Path(f"{job['model']}.pickle").read_bytes())
    steps = []
    if job.get("missing") == "mean":
        from sklearn.impute import SimpleImputer

        steps.append(SimpleImputer())
    if job.get("scale"):
        from sklearn.preprocessing import StandardScaler

        steps.append(StandardScaler())
    if job.get("exact"):
        options = {"kernel": "rbf", "gamma": job["kernel"]["gamma"], "eigen_solver": "arpack"}  # Its default is dense.
        return make_pipeline(KernelPCA(job["n_components"], **options))
    if kernel := job.get("kernel"):
        from sklearn.kernel_approximation import Nystroem

        steps.append(Nystroem(gamma=kernel["gamma"], n_components=kernel["landmarks"], random_state=0))
    return make_pipeline(*steps, PCA(job["n_components"], random_state=0))


def _reduce(job: Job, estimator: Any, values: Any, names: list[str]) -> tuple[dict[str, Any], list[float]]:
    pca = estimator[-1]
    if job.get("mode") == "transform" or job.get("weight"):
        scores = estimator.transform(values)
    elif job.get("target"):
        scores = estimator.fit_transform(values)
    else:
        return {}, estimator.fit(values)[-1].explained_variance_.tolist()
    if job.get("mode") != "transform":
        Path(f"{job['model']}.pickle").write_bytes(pickle.dumps(estimator))
    variances = pca.eigenvalues_ / (len(values) - 1) if job.get("exact") else pca.explained_variance_
    columns = {"pc": scores} if job.get("emit") == "vector" else _score_columns(scores)
    if job.get("emit") == "reconstruction":
        columns = dict(zip(names, pca.inverse_transform(scores).T, strict=True))
    if "monitor" in job:
        import numpy as np

        squares = (values - pca.inverse_transform(scores)) ** 2
        t2, spe = (scores**2 / variances).sum(axis=1), squares.sum(axis=1)
        outlier = (t2 > np.quantile(t2, 0.99)) | (spe > np.quantile(spe, 0.99))
        columns |= {"t2": t2, "spe": spe, "is_outlier": outlier, "top_feature": squares.argmax(axis=1)}
    return columns, variances.tolist()


def _score_columns(scores: Any) -> dict[str, Any]:
    return {f"pc_{index + 1}": column for index, column in enumerate(scores.T)}


if __name__ == "__main__":
    steps = globals()[sys.argv[1]](json.loads(sys.argv[2]))
    next(steps)
    began = time.perf_counter()
    variances = next(steps)
    seconds = time.perf_counter() - began
    peak_kb = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(json.dumps({"work": seconds, "peak_mb": peak_kb * 1024 / 1e6, "variances": variances}))
