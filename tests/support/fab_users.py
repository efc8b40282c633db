"""A script that creates FAB's tables and users: fab_users.py '{"name": ["resource to read"]}' PASSWORD"""

import json
import sys

from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder
from airflow.providers.fab.auth_manager.models.db import FABDBManager
from airflow.utils.session import create_session

with create_session() as session:
    FABDBManager(session).upgradedb()
with get_application_builder() as builder:
    for name, resources in json.loads(sys.argv[1]).items():
        role = builder.sm.add_role(name)
        for resource in resources:
            builder.sm.add_permission_to_role(role, builder.sm.create_permission("can_read", resource))
        assert builder.sm.add_user(name, name, name, f"{name}@example.invalid", role, password=sys.argv[2])
