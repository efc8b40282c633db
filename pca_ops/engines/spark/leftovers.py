"""Names for staged output that say whose it is and how old, so that a later run can remove what a killed one left."""

from __future__ import annotations

import hashlib
import re
import time
import uuid

from pca_ops.connectors.files.disk import STAGED_FOR_SECONDS


def staging_name(target: str) -> str:
    """A new name for one run's staged output to the target of this name."""
    return f"{_prefix(target)}{int(time.time())}_{uuid.uuid4().hex[:12]}"


def is_abandoned(name: str, target: str) -> bool:
    """Whether this is a staging name of the target's, and too old to be a live run's."""
    made = re.fullmatch(rf"\.?{_prefix(target)}(\d+)_[0-9a-f]{{12}}", name)
    return made is not None and time.time() - int(made[1]) > STAGED_FOR_SECONDS


def _prefix(target: str) -> str:
    return f"pca_staged_{hashlib.sha256(target.encode()).hexdigest()[:12]}_"
