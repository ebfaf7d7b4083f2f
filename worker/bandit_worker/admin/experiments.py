"""Each experiment in one line: its state, its traffic and its leader."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from bandit_worker.clock import duration_us, to_datetime
from bandit_worker.controls import Controls, controls_in_force
from bandit_worker.settings import Settings
from bandit_worker.settings.patterns import name_pattern
from bandit_worker.store.controls import read_controls, read_verdicts
from bandit_worker.store.database import Database
from bandit_worker.store.model import StoredModel
from bandit_worker.store.totals import read_experiment_totals

State = Literal["live", "reopened", "paused", "finished", "retired"]


@dataclass(frozen=True)
class ExperimentLine:
    """The figures from `leader` on are those of the finish, where there was one."""

    experiment: str
    state: State
    arms: int
    impressions: int
    clicks: int
    last_shown: datetime
    finished: datetime | None
    leader: str | None
    chance_best: float | None
    lead: float | None
    lift: float | None


def read_lines(
    database: Database, settings: Settings, pattern: str, most: int | None
) -> tuple[list[ExperimentLine], int]:
    """The latest shown first, and how many more match."""
    database.require_schema()
    with database.reading() as connection:
        totals, verdicts = read_experiment_totals(connection), read_verdicts(connection)
        matching = [*filter(name_pattern(pattern).match, sorted(totals))]
        names = sorted(matching, key=lambda name: -totals[name].last_seen_us)[:most]
        all_controls = read_controls(connection)
        model = StoredModel(connection, settings, [n for n in names if n not in verdicts]).model
    lines = []
    for name in names:
        controls = controls_in_force(name, all_controls, settings)
        last_seen_us = totals[name].last_seen_us
        retires_us = last_seen_us + duration_us(settings.experiment(name).retire_after)
        standing = verdicts.get(name) or model.standing(name, controls)
        lines.append(
            ExperimentLine(
                name,
                _state(controls, is_retired=retires_us < model.watermark_us),
                *totals[name][:3],
                to_datetime(last_seen_us),
                to_datetime(controls.finished_us) if controls.finished_us else None,
                *(standing or (None, None, None, None)),
            )
        )
    return lines, len(matching) - len(names)


def _state(controls: Controls, is_retired: bool) -> State:
    if controls.paused:
        return "paused"
    if controls.winner is not None:
        return "finished"
    return "retired" if is_retired else "reopened" if controls.reopened else "live"
