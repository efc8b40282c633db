"""Seeded random histories of runs, against a small reference that keeps every row."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import pca_ops
from pca_ops.cli import commands
from tests.support.oracles import assert_same_up_to_sign, features, lapack, scores_of

START = datetime(2025, 12, 31, 19, tzinfo=UTC)
PERIODS, WINDOW = 12, 3


def daily(period):
    when = START.replace(hour=0) + timedelta(days=period)
    return {"ds": f"{when:%Y-%m-%d}"}, when


def hourly(period):
    when = START + timedelta(hours=period)
    return {"ds": f"{when:%Y-%m-%d}", "hour": when.hour}, when


def monthly(period):
    when = datetime(2025 + (period + 7) // 12, (period + 7) % 12 + 1, 1, tzinfo=UTC)
    return {"year": when.year, "month": when.month}, when


def rows_of(seed):
    return features(120, seed=seed).assign(id=seed)


def values_of(seeds):
    return pd.concat(map(rows_of, seeds)).filter(like="f_").to_numpy()


@dataclass
class Fitted:
    number: int
    period: int
    window: list  # of (period, seed)
    retired: bool = False


class Reference:
    def __init__(self):
        self.versions, self.summaries, self.target = [], {}, {}

    def in_force(self, period):
        live = [version for version in self.versions if not version.retired]
        limit = max(period, min((version.period for version in live), default=0))
        return max((v for v in live if v.period <= limit), key=lambda v: (v.period, v.number), default=None)

    def run(self, period, seed, refit):
        self.summaries[period] = seed
        version = self.in_force(period)
        if refit or not version:
            window = sorted(item for item in self.summaries.items() if item[0] <= period)[-WINDOW:]
            same = [v for v in self.versions if (v.period, v.retired) == (period, False)]
            same = [v for v in same if [own for own, _ in v.window] == [own for own, _ in window]]
            if same and same[-1].window == window:
                version = same[-1]
            else:
                self.versions.append(version := Fitted(len(self.versions) + 1, period, window))
        self.target[period] = seed, version
        return version

    def clear(self, period):
        self.summaries.pop(period, None)
        self.target.pop(period, None)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("grain", [daily, hourly, monthly])
def test_a_history_of_runs(job, tmp_path, grain, seed):
    chance, reference = random.Random(f"{grain.__name__}{seed}"), Reference()
    job |= {"target": str(tmp_path / "scores"), "window": WINDOW, "monitor": {"on_drift": "fail", "max_fraction": 0.5}}

    def run(period, frame, refit, **options):
        frame.to_parquet(job["source"])
        partition, when = grain(period)
        return pca_ops.run(**job, partition=partition, as_of=when, mode="fit_transform" if refit else "auto", **options)

    for step in range(45):
        period, refit = chance.randrange(PERIODS), chance.random() < 0.7
        action = chance.choice(["new rows"] * 4 + ["same rows"] * 3 + ["bad rows", "skip", "clear", "retire"])
        if action == "bad rows" and reference.in_force(period):
            with pytest.raises(pca_ops.DriftError):
                run(period, rows_of(step) * 1000, refit)
        elif action == "skip":
            assert run(period, rows_of(step)[:0], refit).skipped
        elif action == "clear":
            run(period, rows_of(step)[:0], refit, on_empty="clear")
            reference.clear(period)
        elif action == "retire" and reference.versions:
            version = chance.choice(reference.versions)
            assert not CliRunner().invoke(commands, ["models", "retire", job["model"], str(version.number)]).exit_code
            version.retired = True
        else:
            rows = reference.summaries.get(period, step) if action == "same rows" else step
            result, expected = run(period, rows_of(rows), refit), reference.run(period, rows, refit)
            assert result.model_version == expected.number
            singular_values = lapack(values_of(seed for _, seed in expected.window))[0][:2]
            assert sorted(result.singular_values, reverse=True) == pytest.approx(singular_values, rel=1e-9)

    written = pd.read_parquet(job["target"])
    assert len(written) == 120 * len(reference.target)
    for period, (rows, version) in reference.target.items():
        found = written[written["id"] == rows]
        assert {name: set(found[name]) for name in grain(period)[0]} == {n: {v} for n, v in grain(period)[0].items()}
        assert set(found["model_version"]) == {version.number}
        training = values_of(seed for _, seed in version.window)
        expected = (values_of([rows]) - training.mean(axis=0)) @ lapack(training)[1][:2].T
        order = np.argsort(-pca_ops.load_model(job["model"], version.number).explained_variance)
        assert_same_up_to_sign(scores_of(found)[:, order], expected)
