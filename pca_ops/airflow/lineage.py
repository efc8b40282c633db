"""A run's OpenLineage inputs, outputs and column lineage. Only the OpenLineage provider leads here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.providers.openlineage.extractors import OperatorLineage
from openlineage.client.event_v2 import InputDataset, OutputDataset
from openlineage.client.facet_v2 import column_lineage_dataset as columns
from openlineage.client.facet_v2 import dataset_version_dataset, output_statistics_output_dataset, schema_dataset

from pca_ops.airflow.datasets import Origins, dataset_name, origins_of
from pca_ops.data.output import VERSION_COLUMN
from pca_ops.spec.locations import PathLocation, TableLocation

if TYPE_CHECKING:
    from pca_ops.connectors.source import TableVersion
    from pca_ops.data.output import Layout
    from pca_ops.model.version import Version
    from pca_ops.pipeline.outcome import Outcome

# Every score depends on every feature, so an event would otherwise grow with their product.
MOST_FEATURES = 50
MOST_COLUMNS = 50


def lineage_of(run: Outcome, succeeded: bool) -> OperatorLineage:  # type: ignore[type-arg]
    job, result = run.job, run.result
    origins = origins_of(_folder_of(run.source_version) or job.source)
    inputs = [InputDataset(*name, facets=_version(run.source_version)) for name in origins.datasets]
    outputs = []
    if succeeded and job.transforms and job.target:
        target = OutputDataset(*dataset_name(_folder_of(run.target_version) or job.target))
        target.facets = _version(run.target_version)
        statistics = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet(rowCount=result.rows_written)
        target.outputFacets = {"outputStatistics": statistics}
        if run.layout and run.version:
            target.facets |= {
                "schema": _schema(run.layout),
                "columnLineage": _columns(run, run.layout, run.version, origins),
            }
        outputs.append(target)
        for table in (result.variance, result.loadings):
            if isinstance(table, dict) and isinstance(job.target, TableLocation) and "table" in table:
                outputs.append(OutputDataset(*dataset_name(job.target.model_copy(update={"table": table["table"]}))))
    if result.fitted or (succeeded and job.summarizes):
        outputs.append(OutputDataset(*dataset_name(job.model)))
    elif run.version:
        inputs.append(InputDataset(*dataset_name(job.model)))
    return OperatorLineage(inputs=inputs, outputs=outputs)


def _folder_of(table: TableVersion | None) -> PathLocation | None:
    """Spark, too, reports a Delta or Iceberg table under its folder."""
    return PathLocation.model_construct(path=table.folder) if table else None


def _version(table: TableVersion | None) -> dict[str, Any]:
    if not table or table.version is None:
        return {}
    return {"version": dataset_version_dataset.DatasetVersionDatasetFacet(str(table.version))}


def _schema(layout: Layout) -> schema_dataset.SchemaDatasetFacet:
    left_out = {field.name for field in layout.values[MOST_COLUMNS:]}
    return schema_dataset.SchemaDatasetFacet(
        fields=[
            schema_dataset.SchemaDatasetFacetFields(field.name, str(field.type))
            for field in layout.schema
            if field.name not in left_out
        ]
    )


def _columns(run: Outcome, layout: Layout, version: Version, origins: Origins) -> columns.ColumnLineageDatasetFacet:
    def fields(names: list[str], subtype: str, description: str | None = None) -> columns.Fields:
        found = dict.fromkeys(origin for name in names for origin in origins.of_column(name))
        how = [columns.Transformation("DIRECT", subtype)]
        return columns.Fields([columns.InputField(*origin, how) for origin in found], description)

    features = run.source_columns
    note = f"PCA model version {version.number}"
    if len(features) > MOST_FEATURES:
        note += f"; only the first {MOST_FEATURES} of {len(features):,} features are listed"
    derived = fields(features[:MOST_FEATURES], "TRANSFORMATION", note)
    lineage = {
        key.name: fields([key.name], "IDENTITY" if origins.is_copy(key.name) else "TRANSFORMATION")
        for key in layout.keys
    }
    not_derived = {
        *lineage,
        *layout.partition_columns,
        VERSION_COLUMN,
        *(field.name for field in layout.values[MOST_COLUMNS:]),
    }
    lineage |= {name: derived for name in layout.schema.names if name not in not_derived}
    return columns.ColumnLineageDatasetFacet({name: entry for name, entry in lineage.items() if entry.inputFields})
