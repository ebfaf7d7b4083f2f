"""Counts logs through the worker's own join, in one transaction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import sqlalchemy as sa

from bandit_worker.admin.replay.overlap import ReplayHistory
from bandit_worker.admin.replay.rows import Log, LoggedTrials, logged_trials
from bandit_worker.arrays import groups
from bandit_worker.clock import CLOCK_SKEW_US, FAR_AHEAD_US, now_us
from bandit_worker.errors import BanditError
from bandit_worker.events.columns import Impressions
from bandit_worker.join.changes import Changes
from bandit_worker.join.horizons import Horizons
from bandit_worker.join.join import Join
from bandit_worker.join.recent_times import RecentTimes
from bandit_worker.join.watermarks import Watermarks
from bandit_worker.logs.positions import positions_of
from bandit_worker.logs.trials import read_log
from bandit_worker.settings import Settings
from bandit_worker.settings.sections import JoinSettings
from bandit_worker.store.census import take_census
from bandit_worker.store.conversions import add_conversions
from bandit_worker.store.database import Database
from bandit_worker.store.history import add_history
from bandit_worker.store.model import editing_model
from bandit_worker.store.replays import add_replay, read_replays, streamed_span
from bandit_worker.store.totals import add_totals

_CHUNK = 100_000
_ANY_DELAY = JoinSettings(window=timedelta(days=36_500))  # the file has settled what was clicked


@dataclass
class Replayed:
    rows: int
    already_replayed: int = 0
    repeats: int = 0
    impressions: int = 0
    clicks: int = 0
    conversions: int = 0


def read_logs(paths: Sequence[Path], renames: Mapping[str, str], settings: Settings) -> list[Log]:
    frames = []
    latest_us = now_us() + CLOCK_SKEW_US
    for path in paths:
        frame = read_log(
            path,
            renames,
            settings.limits,
            uses_context=lambda name: settings.experiment(name).reads_context,
            needs_context=lambda name: settings.experiment(name).is_linear,
            with_value=settings.has_conversions,
        )
        if "ts" in frame and len(frame) and frame["ts"].cast(int).to_numpy().min() > latest_us:
            raise BanditError(f"{path}: every `ts` is in the future. One without a zone is UTC")
        frames.append(frame)
    # Over all the files, since one may show how the lists of another are numbered.
    positions = positions_of(pl.concat(frames, how="diagonal")).to_numpy()
    logs, start = [], 0
    for path, frame in zip(paths, frames, strict=True):
        position = positions[start : start + len(frame)]
        logs.append(Log(path, logged_trials(frame, position, settings, start, now_us())))
        start += len(frame)
    return logs


def replay_logs(
    logs: Sequence[Log],
    database: Database,
    settings: Settings,
    distinct: bool,
    advance: Callable[[float], None],
) -> Replayed:
    result = Replayed(rows=sum(len(log.trials) for log in logs))
    if not database.is_set_up():
        database.migrate()
    database.require_schema()
    with editing_model(database, settings) as (connection, model):
        new = _claim_new_rows(connection, logs, distinct)
        result.already_replayed = result.rows - sum(map(len, new))
        any_delay = settings.model_copy(update={"join": _ANY_DELAY})
        join = Join(any_delay, Horizons(1), census=partial(take_census, connection))
        if new:
            trials = LoggedTrials.concatenate(new)
            join.names.watermark_us = int(trials.ts_us.min())
            for chunk, changes in _count(join, trials):
                not_streamed = np.full(len(changes.totals), FAR_AHEAD_US)
                add_totals(connection, replace(changes.totals, first_seen_us=not_streamed))
                if settings.history.keep:
                    add_history(connection, changes.hourly())
                converted = None
                if not np.isnan(chunk.conversions[0]):
                    add_conversions(connection, converted := chunk.converted(changes.clicked))
                    result.conversions += int(converted.count.sum())
                model.absorb(replace(changes.evidence(), settled=True, converted=converted))
                result.impressions += len(changes.shown)
                result.clicks += len(changes.clicked)
                advance(len(chunk))
    result.repeats = result.rows - result.already_replayed - result.impressions
    return result


def _claim_new_rows(
    connection: sa.Connection, logs: Sequence[Log], distinct: bool
) -> list[LoggedTrials]:
    earlier = read_replays(connection)
    histories: dict[str, ReplayHistory] = {}
    for log in logs:
        for code, rows in groups(log.trials.experiment.codes):
            name = log.trials.experiment.names[code]
            if name not in histories:
                own = [replay for replay in earlier if replay.experiment == name]
                histories[name] = ReplayHistory(
                    name, own, streamed_span(connection, name), distinct
                )
            histories[name].add(Log(log.path, log.trials[rows].trimmed()))
    for history in histories.values():
        for replay in history.added:
            add_replay(connection, replay)
    return [log.trials for history in histories.values() for log in history.new]


def _count(join: Join, trials: LoggedTrials) -> Iterator[tuple[LoggedTrials, Changes]]:
    """In time order, as it was lived. Nothing is forgotten, so every repeat is known."""
    clock = RecentTimes()
    for chunk in _chunks(trials):
        join.add_impressions(chunk.part(Impressions))
        for refused in join.refused:
            row = int(np.flatnonzero(chunk.offset == refused.offset[0])[0])
            arm, experiment = chunk.arm.tolist()[row], chunk.experiment.tolist()[row]
            raise BanditError(f"arm {arm!r} of experiment {experiment!r}: {refused.refusal.detail}")
        join.waiting.add(chunk.clicks())
        clock.note(chunk.ts_us)
        yield chunk, join.settle(Watermarks(clock.median_us, lead_us=clock.newest_us))


def _chunks(trials: LoggedTrials) -> Iterator[LoggedTrials]:
    """In each, either all rows say what they converted, or none does."""
    order = np.argsort(trials.ts_us, kind="stable")
    for start in range(0, len(order), _CHUNK):
        rows = order[start : start + _CHUNK]
        for _, own in groups(np.isnan(trials.conversions[rows]).astype(np.int8)):
            yield trials[rows[own]].trimmed()
