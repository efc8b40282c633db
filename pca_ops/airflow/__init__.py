"""Everything that touches Airflow."""

from typing import Any

from pca_ops import __version__

REPORT_KEY = "pca_report"  # The XCom that the report's tab is drawn from.


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-pca",
        "name": "PCA",
        "description": "Reduces features with a stored, versioned PCA model.",
        "versions": [__version__],
        "operators": [{"integration-name": "PCA", "python-modules": ["pca_ops.airflow.operator"]}],
    }
