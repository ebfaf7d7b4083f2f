"""Counts one experiment again from the topics, while the workers run.

The recount reads up to the workers' own offsets, and follows them until it is close. Only the last
stretch is read with the workers held, so that they carry on from exactly where it stops.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from operator import lt

import numpy as np
import sqlalchemy as sa

from bandit_worker.admin.offsets import workers_checkpoint
from bandit_worker.admin.rereading import Rereading, ShowProgress
from bandit_worker.arrays import Ints, Mask, Part, run_starts
from bandit_worker.errors import BanditError
from bandit_worker.events.columns import KeyedSlates
from bandit_worker.events.evidence import Converted, Evidence
from bandit_worker.events.records import Role
from bandit_worker.join.blocks import Block, credit_blocks, trial_blocks
from bandit_worker.join.changes import Changes, Outcome, Totals
from bandit_worker.join.checkpoint import Checkpoint
from bandit_worker.join.exchange import ALL_SHARDS
from bandit_worker.join.hourly import Hourly
from bandit_worker.join.waiting_clicks import WaitingUpdate
from bandit_worker.kafka.cluster import Cluster
from bandit_worker.kafka.registry import open_registry
from bandit_worker.learning.model import Model
from bandit_worker.settings import Settings
from bandit_worker.store.conversions import read_conversion_horizon
from bandit_worker.store.database import Database
from bandit_worker.store.model import editing_model
from bandit_worker.store.replays import replayed_spans
from bandit_worker.store.reset import Counts, counts_of, replace_conversions, replace_counts
from bandit_worker.store.waiting_clicks import add_update

_CLOSE_ENOUGH_S = 1.0
_MOST_ROUNDS = 10


@dataclass(frozen=True)
class Rebuilt:
    before: Counts
    after: Counts
    closed_early: int  # trials that limits.open_trials closed, and that may lack clicks


class Rebuild:
    def __init__(self, database: Database, settings: Settings, experiment: str) -> None:
        database.require_schema()
        self._database, self._settings, self._experiment = database, settings, experiment
        self._cluster = Cluster(settings.kafka)
        self._topics = self._cluster.inputs()
        with database.reading() as connection:
            self._checkpoint(connection)
            self.counts = counts_of(connection, experiment)
            self._replayed = [s for s in replayed_spans(connection) if s.experiment != experiment]

    def removed_by_retention(self) -> dict[str, int]:
        """How many records each topic no longer holds."""
        return {self._topics[role].name: sum(firsts) for role, firsts in self._starts().items()}

    def run(self, advance: ShowProgress) -> Rebuilt:
        settings, experiment = self._settings, self._experiment
        schemas, starts = open_registry(settings), self._starts()
        rereading = Rereading(
            settings, self._cluster, self._topics, starts, schemas, self._replayed
        )
        with closing(rereading):
            latest = partial(self._cluster.offsets_at, self._topics["impressions"], "latest")
            recount = _Recount(rereading, settings, experiment, latest)
            for round_ in range(_MOST_ROUNDS):
                began = time.monotonic()
                with self._database.reading() as connection:
                    checkpoint = self._checkpoint(connection)
                    recount.hold_conversions_from(read_conversion_horizon(connection))
                recount.read_to(checkpoint, _unseen if round_ else advance)
                if time.monotonic() - began < _CLOSE_ENOUGH_S:
                    break
            with editing_model(self._database, settings) as (connection, model):
                recount.read_to(self._checkpoint(connection), _unseen)
                before = counts_of(connection, experiment)
                replace_counts(
                    connection, experiment, recount.totals(), recount.hourly(), recount.blocks
                )
                # Under other settings, the workers may have let these go.
                waiting = rereading.share.join.waiting.clicks()
                update = WaitingUpdate(waiting, met=np.empty(0, np.uint64), replaces_all=False)
                add_update(connection, update, ALL_SHARDS)
                model.replace(experiment, recount.model)
                if attribution := rereading.share.attribution:
                    moved = replace_conversions(
                        connection, settings, experiment, attribution, recount.converted
                    )
                    model.absorb(Evidence.of_conversions(moved))
                after = counts_of(connection, experiment)
        return Rebuilt(before, after, rereading.outcomes[Outcome.TRIAL_FORGOTTEN_EARLY])

    def _starts(self) -> dict[Role, list[int]]:
        return {r: self._cluster.offsets_at(topic, "earliest") for r, topic in self._topics.items()}

    def _checkpoint(self, connection: sa.Connection) -> Checkpoint:
        if self._cluster.inputs() != self._topics:
            raise BanditError("the topics changed during the rebuild, so nothing was: run it again")
        checkpoint = workers_checkpoint(connection, self._cluster, self._topics)
        if not checkpoint or any(
            len(checkpoint.positions.get(role, ())) != topic.partitions
            for role, topic in self._topics.items()
        ):
            raise BanditError("no worker has read all of these partitions yet: start one first")
        return checkpoint


class _Recount:
    """All experiments go through the join, since they share its clocks and ids. One is kept."""

    def __init__(
        self,
        rereading: Rereading,
        settings: Settings,
        experiment: str,
        latest: Callable[[], list[int]],
    ) -> None:
        """`latest` gives the impression topic's end offsets."""
        self._rereading, self._experiment, self._latest = rereading, experiment, latest
        self.model = Model(settings)
        self.blocks: list[Block] = []  # of the trials that the workers hold open
        self.converted: list[Converted] = [Converted.empty()]
        self._totals: list[Totals] = []
        self._hourly: list[Hourly] = []
        self._ends: Mapping[Role, list[int]] = {}

    def hold_conversions_from(self, horizon_us: int) -> None:
        """It must remember all that the workers do."""
        if attribution := self._rereading.share.attribution:
            attribution.furthest_horizon_us = horizon_us

    def read_to(self, checkpoint: Checkpoint, advance: ShowProgress) -> None:
        rereading, ends = self._rereading, checkpoint.offsets()
        if any(any(map(lt, ends[role], before)) for role, before in self._ends.items()):
            raise BanditError(
                "the workers' offsets went back, so nothing was changed: run it again"
            )
        self._ends = ends
        # More will follow, so a partition at its end is no further than the workers have found.
        reached_us: Mapping[Role, int] = {
            "impressions": checkpoint.watermark_us,
            "clicks": checkpoint.click_watermark_us,
            "conversions": checkpoint.watermark_us,
        }
        horizon_us = checkpoint.horizons.by_partition()
        rereading.scans["impressions"].more_follows = ends["impressions"] != self._latest()
        for step in rereading.read_to(ends, reached_us, advance):
            own = self._own(step.changes)
            self.model.clicks_read_until_us = rereading.share.clicks.backlog_us()
            self.model.absorb(own.evidence())
            if len(own.totals):
                _add(self._totals, own.totals, _summed)
                if self.model.settings.history.keep:
                    _add(self._hourly, own.hourly(), Hourly.summed)
            if own.converted:
                self.converted.append(own.converted.part(Converted))
            self.blocks += trial_blocks(own.shown[_still_open(own.shown, horizon_us)])
            is_open = _still_open(own.clicked, horizon_us)
            self.blocks += credit_blocks(own.clicked[is_open], own.click_keys[is_open])
        if any(scan.withheld for scan in rereading.scans.values()):
            raise BanditError("Kafka gave less than the workers have read, so nothing was changed")

    def totals(self) -> Totals:
        if not self._totals:
            name = self._experiment
            raise BanditError(f"the topics hold no trial of {name!r}, so nothing was changed")
        return _summed(self._totals)

    def hourly(self) -> Hourly | None:
        return Hourly.summed(self._hourly) if self._hourly else None

    def _own(self, changes: Changes) -> Changes:
        shown, clicked, totals = changes.shown, changes.clicked, changes.totals
        converted = changes.converted
        own_clicks = clicked.experiment.equals(self._experiment)
        return replace(
            changes,
            shown=shown[shown.experiment.equals(self._experiment)].trimmed(),
            clicked=clicked[own_clicks].trimmed(),
            delay_us=changes.delay_us[own_clicks],
            click_keys=changes.click_keys[own_clicks],
            totals=totals[totals.experiment.equals(self._experiment)].trimmed(),
            converted=converted and converted[converted.experiment.equals(self._experiment)],
        )


def _add(parts: list[Part], new: Part, summed: Callable[[Sequence[Part]], Part]) -> None:
    """Sums them each time that they have doubled."""
    parts.append(new)
    if sum(map(len, parts)) > 2 * len(parts[0]):
        parts[:] = [summed(parts)]


def _still_open(trials: KeyedSlates, horizon_us: Ints) -> Mask:
    return trials.ts_us >= horizon_us[trials.partition]


def _summed(parts: Sequence[Totals]) -> Totals:
    """One row an arm."""
    totals = Totals.concatenate(parts)
    totals = totals[np.argsort(totals.arm.codes)]
    starts = np.flatnonzero(run_starts(totals.arm.codes))
    return replace(
        totals[starts],
        impressions=np.add.reduceat(totals.impressions, starts),
        clicks=np.add.reduceat(totals.clicks, starts),
        first_seen_us=np.minimum.reduceat(totals.first_seen_us, starts),
        last_seen_us=np.maximum.reduceat(totals.last_seen_us, starts),
    )


def _unseen(_share: float) -> None:
    """The later rounds are short, and the bar is already full."""
