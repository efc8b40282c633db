"""Adding a version outside a run: a copy from another store, or a model that was fitted in memory."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime
from functools import partial

import numpy as np

from pca_ops.control import log
from pca_ops.errors import OptionError
from pca_ops.fitting.align import align
from pca_ops.fitting.findings import log_alignment
from pca_ops.fitting.groups.align import align_with_groups, same_fit_with_groups
from pca_ops.model.groups import GroupedProjection
from pca_ops.model.projection import Projection
from pca_ops.model.version import Fit, Version
from pca_ops.spec.job import Saving
from pca_ops.store.versions import ModelStore


def save(store: ModelStore, fit: Fit, saving: Saving) -> tuple[Version, bool]:
    """The version in the store, and whether it is new there."""
    if fit.projection.kernel and saving.align == "procrustes":
        raise OptionError("Option align='procrustes' has no meaning with this model, which has a kernel.")
    if not isinstance(fit, Version):
        version, is_new = store.commit(partial(_to_store, fit, saving), saving.as_of)
        if is_new and version.alignment:
            log_alignment(version.alignment, version.projection.n_components)
    elif saving.align == "none":
        version, is_new = _copy(store, fit, saving.as_of)
    else:
        raise OptionError("Option 'align' would change the scores, and a stored version is copied as it is.")
    store.complete(version)
    if saving.tag:
        store.tag(saving.tag, version.number)
    return version, is_new


def _copy(store: ModelStore, original: Version, as_of: datetime | None) -> tuple[Version, bool]:
    family = store.family()
    copy, is_new = store.add_copy(replace(original, as_of=as_of or original.as_of))
    if family not in (None, copy.family):
        log.warning("The copy is unrelated to the newest version in %s, so the two cannot share a target.", store.blobs)
    if as_of not in (None, copy.as_of):
        log.warning("Version %d was there already, and keeps its date, %s.", copy.number, copy.as_of.isoformat())
    return copy, is_new


def _to_store(fit: Fit, saving: Saving, current: Version | None) -> Fit:
    """The fit, compared with the version in force; or that version, if an earlier try stored it."""
    if not current:
        return fit
    follow = align if saving.align == "none" else align_with_groups
    fit = follow(fit, current, saving.align)
    is_repeat = saving.as_of in (None, current.as_of) and _same_scores(current.projection, fit.projection)
    return current if is_repeat else fit


def _same_scores(stored: Projection, new: Projection) -> bool:
    if not same_fit_with_groups(stored, new):
        return False
    if isinstance(stored, GroupedProjection) and isinstance(new, GroupedProjection):
        return np.allclose(stored.all_components, new.all_components, rtol=0, atol=1e-12)
    return np.allclose(stored.components, new.components, rtol=0, atol=1e-12)
