"""What a run will do, worked out from its job and the stored version, with no I/O."""

from __future__ import annotations

from dataclasses import dataclass

from pca_ops.data.columns import Columns
from pca_ops.data.selection import Selection
from pca_ops.fitting.fitter import wanted_components
from pca_ops.model.projection import Projection
from pca_ops.model.version import Version
from pca_ops.pipeline.agreement import check_features
from pca_ops.spec.job import Job
from pca_ops.spec.prepare import Rule, rules_for


@dataclass(frozen=True)
class Plan:
    """A run either fits, or reuses a version, or only summarises."""

    job: Job  # with what it takes over from a version that it reuses
    in_force: Version | None  # before the run
    reused: Version | None
    fits: bool

    @property
    def previous(self) -> Projection | None:
        return self.in_force.projection if self.in_force else None

    @property
    def is_gated(self) -> bool:
        """Whether drift stops the run. With mode="fit", the user accepts the rows."""
        return self.job.monitor is not None and self.job.monitor.on_drift == "fail" and self.job.mode != "fit"

    @property
    def reads_again(self) -> bool:
        """Whether it may pass over the source more than once."""
        return self.fits or self.job.summarizes

    @property
    def n_components(self) -> int | None:
        """The output's width, unless only the fit can tell."""
        if self.reused:
            return self.reused.projection.n_components
        wanted = wanted_components(self.job, self.previous)
        return wanted if isinstance(wanted, int) else None

    def select(self, columns: Columns) -> Selection:
        """The source's columns that the run reads."""
        job = self.job
        if not self.reused:
            return columns.select(job, None, job.keys, job.partition)
        prepare = columns.less_old_renames(job.prepare, self.reused.projection.options.prepare)
        job = job.model_copy(update={"prepare": prepare})
        check_features(job, self.reused, columns)
        return columns.select(job, self.reused.projection.schema, job.keys, job.partition)


def make_plan(job: Job, in_force: Version | None) -> Plan:
    """The plan for a job, given the version that is in force or pinned."""
    if job.mode == "summarize":
        return Plan(job, in_force, reused=None, fits=False)
    if job.refits or not in_force:
        return Plan(job, in_force, reused=None, fits=True)
    stored = in_force.projection.options
    taken_over: dict[str, object] = {
        "weight": stored.weight if job.summarizes else None,
        "pivot": stored.pivot,
        "prepare": rules_to_read_by(job.prepare, in_force.projection),
    }
    if "missing" not in job.model_fields_set:
        taken_over["missing"] = stored.missing
    if not job.group_by or "otherwise" not in job.group_by.model_fields_set:
        taken_over["group_by"] = stored.group_by
    return Plan(job.model_copy(update=taken_over), in_force, reused=in_force, fits=False)


def rules_to_read_by(given: dict[str, Rule], model: Projection) -> dict[str, Rule]:
    """The model's rule for each column, with what the job says of where the column is and of its gaps."""
    columns = model.schema.all_columns
    rules = rules_for(model.options.prepare, columns)
    for column, rule in rules_for(given, columns).items():
        changes = {key: getattr(rule, key) for key in ("source", "missing") if getattr(rule, key) is not None}
        rules[column] = rules.get(column, rule).model_copy(update=changes)
    return rules
