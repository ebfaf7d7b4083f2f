"""All that the database knows about each arm, as of one moment."""

from collections import defaultdict
from dataclasses import dataclass
from heapq import nlargest
from typing import NamedTuple

from bandit_worker.controls import Controls, controls_in_force
from bandit_worker.errors import BanditError
from bandit_worker.join.hourly import Hourly
from bandit_worker.learning.reports.report import ArmReport
from bandit_worker.learning.state.lift import Lift
from bandit_worker.settings import Settings
from bandit_worker.settings.experiment import Goal
from bandit_worker.store.controls import read_controls
from bandit_worker.store.conversions import read_conversions
from bandit_worker.store.database import Database
from bandit_worker.store.history import read_history
from bandit_worker.store.model import StoredModel
from bandit_worker.store.totals import read_totals


class ArmStatus(NamedTuple):
    impressions: int
    clicks: int
    belief: ArmReport | None  # None once a retired arm's evidence has faded away
    conversions: int = 0
    value: float = 0.0


@dataclass(frozen=True)
class ExperimentStatus:
    experiment: str
    policy: str
    goal: Goal
    controls: Controls
    lift: Lift | None
    order_weight: float | None
    relevance_weight: float | None
    arms: dict[str, ArmStatus]  # best first


def read_statuses(
    database: Database, settings: Settings, only: str | None
) -> list[ExperimentStatus]:
    database.require_schema()
    with database.reading() as connection:
        model = StoredModel(connection, settings, None if only is None else [only]).model
        all_controls, totals = read_controls(connection), read_totals(connection, only)
        converted = read_conversions(connection, only)
    counted: defaultdict[str, dict[str, ArmStatus]] = defaultdict(dict)
    for (experiment, arm), counts in sorted(totals.items()):
        counted[experiment][arm] = ArmStatus(*counts, None, *converted.get((experiment, arm), ()))

    statuses = []
    for name in sorted({*counted, *(name for name in all_controls if only in (None, name))}):
        controls = controls_in_force(name, all_controls, settings)
        arms, report = {}, model.report(name, controls.priors, controls.blocked)
        for belief in report.arms:
            own = counted[name].pop(belief.arm, ArmStatus(0, 0, None))
            arms[belief.arm] = own._replace(belief=belief)
        lift = model.summary(name, controls.priors).lift if report.arms else None
        section = settings.experiment(name)
        weights, arms = (report.order_weight, report.relevance_weight), arms | counted[name]
        statuses.append(
            ExperimentStatus(name, section.policy, section.goal, controls, lift, *weights, arms)
        )
    return statuses


def read_busiest_history(database: Database, experiment: str, arms: int) -> Hourly:
    """Of that many arms, with all others together under the name ""."""
    with database.reading() as connection:
        totals = read_totals(connection, experiment)
        busiest = [arm for _, arm in nlargest(arms, totals, totals.__getitem__)]
        hourly = read_history(connection, experiment, busiest)
    if not len(hourly):
        raise BanditError(f"there is no history of {experiment!r} within history.keep to plot")
    return hourly
