"""Registers the report's tab where `pca_ops` can be imported but is not installed, as when it is copied in.

An installed package registers the tab through its entry point, and Airflow counts a second time as an import error.
"""

from importlib.metadata import entry_points

if not entry_points(group="airflow.plugins", name="pca_ops"):
    from pca_ops.airflow.plugin import PCAPlugin  # noqa: F401
