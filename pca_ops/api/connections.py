"""The connections of a call from Python, which may stand inside an Airflow task."""

from __future__ import annotations

from importlib import import_module

from pca_ops.connectors.connections import Connections
from pca_ops.control import Control
from pca_ops.spec.engine import EngineOptions
from pca_ops.spec.locations import Location


def connections_for(control: Control, *places: Location | EngineOptions) -> Connections:
    """Airflow's connections if a place names one. Otherwise Airflow, which is slow to import, stays unloaded."""
    conn_ids = [conn_id for place in places if (conn_id := getattr(place, "conn_id", None))]
    if not conn_ids:
        return Connections(control)
    connections: Connections = import_module("pca_ops.airflow.connections").AirflowConnections(control, conn_ids)
    return connections
