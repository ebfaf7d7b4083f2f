import re
from collections import Counter
from dataclasses import replace

import numpy as np
from prometheus_client import generate_latest

from bandit_worker.arrays import Labels
from bandit_worker.events.evidence import Converted
from bandit_worker.events.records import Reason
from bandit_worker.join.changes import Changes, Outcome, Totals
from bandit_worker.monitoring import seats
from bandit_worker.monitoring.health import Health
from bandit_worker.monitoring.metrics import Metrics, PublisherStatus
from bandit_worker.settings import Settings
from scripts.local_services.system import CLONE
from tests.learning.evidence import trials

MANUAL = (CLONE / "docs/monitoring.md").read_text()


def one_trial_in(experiment):
    one = np.ones(1, np.int64)
    totals = Totals(Labels.of([experiment]), Labels.of(["a"]), one, one, one, one)
    return Changes(None, None, None, None, None, totals, Counter(), 0)


def test_manual_lists_every_metric_with_its_type():
    metrics = Metrics(Settings(), Health())
    metrics.show_publisher(PublisherStatus([], 0))
    exported = re.findall(r"^# TYPE (\S+) (\S+)", generate_latest(metrics.registry).decode(), re.M)
    listed = re.findall(r"^\| `(bandit_\w+)` \| (\w+) \|", MANUAL, re.M)
    assert sorted(listed) == sorted(m for m in exported if not m[0].startswith("bandit_process_"))


def test_manual_explains_every_outcome_and_reason():
    assert [value for value in (*Outcome, *Reason) if f"`{value}`" not in MANUAL] == []


def test_experiments_past_the_limit_share_a_series_until_another_falls_silent(monkeypatch):
    metrics = Metrics(Settings(metrics={"experiments": 2}), Health())
    for step, experiment in enumerate(["steady", "old", "new", "steady", "new"]):
        monkeypatch.setattr(seats, "_IDLE_S", 0 if step == 4 else 300)
        metrics.count(one_trial_in(experiment), {}, {}, commit_s=0.1)
    samples = [sample for family in metrics.registry.collect() for sample in family.samples]
    for name in ("bandit_trials_total", "bandit_clicks_total"):
        counts = {s.labels["experiment"]: s.value for s in samples if s.name == name}
        assert counts == {"steady": 2, "": 1, "new": 1}


def test_lost_records_start_at_zero_and_add_up():
    metrics = Metrics(Settings(), Health())
    for lost in (3, 4):
        metrics.count(one_trial_in("home"), {}, {"clicks": lost}, commit_s=0.1)
    value = metrics.registry.get_sample_value
    assert value("bandit_lost_records_total", {"topic": "clicks"}) == 7
    assert value("bandit_lost_records_total", {"topic": "impressions"}) == 0


def test_credit_that_moves_away_is_set_against_the_next_ones():
    metrics, found = Metrics(Settings(), Health()), []
    for count, value in [(1, 5.0), (-1, -5.0), (3, 7.0)]:
        converted = replace(
            Converted.at_once(trials(["a"]), np.ones(1), np.array([value])), count=np.array([count])
        )
        metrics.count(replace(one_trial_in("home"), converted=converted), {}, {}, commit_s=0.1)
        names = ("bandit_conversions_total", "bandit_conversion_value_total")
        found.append(
            [metrics.registry.get_sample_value(name, {"experiment": "home"}) for name in names]
        )
    assert found == [[1, 5], [1, 5], [3, 7]]
