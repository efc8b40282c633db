"""Names for staged output that say whose it is and how old, so that a later run can remove what a killed one left."""

from __future__ import annotations

import hashlib
import re
import time
import uuid

_ABANDONED_AFTER_SECONDS = 7 * 24 * 3600  # No lock spans a cluster, so only its age tells that a run is dead.


def staging_name(target: str) -> str:
    return f"{_prefix(target)}{int(time.time())}_{uuid.uuid4().hex[:12]}"


def is_abandoned(name: str, target: str) -> bool:
    made = re.fullmatch(rf"\.?{_prefix(target)}(\d+)_[0-9a-f]{{12}}", name)
    return made is not None and time.time() - int(made[1]) > _ABANDONED_AFTER_SECONDS


def _prefix(target: str) -> str:
    return f"pca_staged_{hashlib.sha256(target.encode()).hexdigest()[:12]}_"
