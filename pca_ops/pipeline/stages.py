"""The order of a run's stages, once its source is known to have rows."""

from __future__ import annotations

from dataclasses import dataclass

from pca_ops.connectors.target import Target
from pca_ops.control import Control
from pca_ops.data.spool import Spool
from pca_ops.engines.base import SourceRows
from pca_ops.model.version import Version
from pca_ops.pipeline.fit import Choice, commit, fit_rows
from pca_ops.pipeline.gate import Judge, Verdict, can_judge, judge_of
from pca_ops.pipeline.history import before_reruns
from pca_ops.pipeline.outcome import Outcome
from pca_ops.pipeline.plan import Plan
from pca_ops.pipeline.publish import (
    check_before_commit,
    publish,
)
from pca_ops.pipeline.window import OwnSummaries, fit_window, summarize
from pca_ops.store.summaries import SummaryEntry
from pca_ops.store.versions import ModelStore


@dataclass(frozen=True)
class Stages:
    """The stages that a source with rows goes through. None stores anything before the gate has let the rows pass."""

    plan: Plan
    store: ModelStore
    rows: SourceRows
    target: Target | None
    control: Control
    spool: Spool  # for summaries, until they are stored

    def run(self, entries: list[SummaryEntry]) -> Outcome:
        """`entries` are where the partitions' summaries go, if the job stores any."""
        if self.plan.reused:
            return self._reuse(self.plan.reused, entries)
        verdict = self._judge_in_advance()
        if verdict and verdict.refused:
            return self._refused(verdict)
        if self.plan.fits:
            return self._fit(entries, has_passed=verdict is not None)
        assert entries, "a job that neither fits nor reuses only summarises"
        self._store_summary(summarize(self.plan.job, self.rows, entries, self.spool))
        return Outcome.of(self.plan.job).with_rows(self.rows).with_verdict(verdict)

    def _reuse(self, version: Version, entries: list[SummaryEntry]) -> Outcome:
        job = self.plan.job
        judge = judge_of(version, job.monitor, self.rows.selection.schema) if job.monitor else None
        own = summarize(job, self.rows, entries, self.spool) if entries else None
        outcome = self._transform(Choice(version, fitted=False), judge)
        if own and outcome.result.rows_written:
            own.put_in(self.store.summaries)
        return outcome

    def _fit(self, entries: list[SummaryEntry], has_passed: bool) -> Outcome:
        job, read = self.plan.job, self.rows.selection.schema
        own = summarize(job, self.rows, entries, self.spool) if entries else None
        fit = fit_window(self.plan, self.store.summaries, own) if own else fit_rows(self.plan, self.rows)
        if job.monitor and self.plan.is_gated and not has_passed:  # With no limits in force, the fit judges itself.
            verdict = judge_of(fit, job.monitor, read).examine(self.rows)
            if verdict.refused:
                return self._refused(verdict)
        if self.target:
            check_before_commit(self.plan, self.target, self.rows, fit.projection, self.store)
        self.control.check()
        if own:
            self._store_summary(own)
        choice = commit(job, self.store, fit, self.rows)
        if not self.target:
            return self._outcome(choice)
        return self._transform(choice, self._judge_of_refit(choice.version))

    def _judge_in_advance(self) -> Verdict | None:
        """The verdict of the version in force, where the gate could stop the run and that version has limits."""
        job, in_force = self.plan.job, self.plan.in_force
        if not (job.monitor and self.plan.is_gated and in_force and in_force.projection.calibration):
            return None
        read = self.rows.selection.schema
        verdict = judge_of(in_force, job.monitor, read).examine(self.rows)
        # A rerun with mended rows must not be refused by the version that their faulty first run left.
        older = before_reruns(in_force, self.store) if verdict.refused and in_force.as_of == job.as_of else None
        if older and can_judge(older, read):
            second_opinion = judge_of(older, job.monitor, read).examine(self.rows)
            return verdict if second_opinion.refused else second_opinion
        return verdict

    def _judge_of_refit(self, version: Version) -> Judge | None:
        """The version's predecessor, which is the same on every try. A model cannot see a change that it was fit on."""
        if not (monitor := self.plan.job.monitor):
            return None
        read, predecessor = self.rows.selection.schema, before_reruns(version, self.store)
        return judge_of(predecessor if predecessor and can_judge(predecessor, read) else version, monitor, read)

    def _transform(self, choice: Choice, judge: Judge | None) -> Outcome:
        assert self.target, "a job that transforms has a target"
        published = publish(self.plan, self.target, self.rows, choice.version, judge)
        outcome = self._outcome(choice).with_publication(published)
        if published.verdict and published.verdict.refused:
            return outcome
        return outcome.with_figures(rows_written=outcome.result.rows_read - outcome.result.rows_dropped)

    def _store_summary(self, own: OwnSummaries) -> None:
        self.control.check()
        own.put_in(self.store.summaries)

    def _outcome(self, choice: Choice) -> Outcome:
        return Outcome.of(self.plan.job).with_rows(self.rows).with_version(choice, self.store, self.rows)

    def _refused(self, verdict: Verdict) -> Outcome:
        if self.plan.in_force:
            return self._outcome(Choice(self.plan.in_force, fitted=False)).with_verdict(verdict)
        return Outcome.of(self.plan.job).with_rows(self.rows).with_verdict(verdict)
