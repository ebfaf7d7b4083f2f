"""Reads as much of a log as judging some policies takes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from bandit_worker.files.columns import Form
from bandit_worker.logs.trials import only_experiment, read_log
from bandit_worker.offline.evaluation.contenders import Contender
from bandit_worker.settings import Settings
from bandit_worker.settings.experiment import Goal

_FORMS: dict[str, Form] = {
    "impression_id": "hash",
    "user": "unread",
    "session": "unread",
    "version": "unread",
}


def read_traffic(
    paths: Sequence[str | Path],
    contenders: Sequence[Contender],
    settings: Settings,
    renames: Mapping[str, str] = {},
    experiment: str | None = None,
    goal: Goal | None = None,
) -> pl.DataFrame:
    learners = [each.settings(settings, "").defaults for each in contenders if each.learns]
    is_linear, forms = any(learner.is_linear for learner in learners), dict(_FORMS)
    if not any(learner.reads_context for learner in learners):
        forms["context"] = "unread"
    elif not is_linear:
        forms["context"] = "any_json"
    if any(learner.is_default_policy for learner in learners):
        forms |= {"user": "hash"}
    else:
        forms |= {"candidate_rank": "unread", "relevance": "unread"}
    goals = {goal} if goal else {section.goal for section in settings.sections}
    if not (converts := goals.union(learner.goal for learner in learners) != {"clicks"}):
        forms |= {"conversions": "unread", "value": "unread"}
    log = read_log(
        paths,
        renames,
        settings.limits,
        uses_propensity=lambda name: experiment in (None, name),
        uses_context=lambda name: experiment in (None, name),
        needs_context=lambda name: is_linear and experiment in (None, name),
        forms=forms,
        with_value=converts,
    )
    return log if experiment is None else only_experiment(log, experiment)
