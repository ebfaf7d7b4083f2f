"""One worker's share of the counting: the partitions it reads, and the shards it joins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bandit_worker.clock import LONG_AGO_US, Clock, duration_us
from bandit_worker.events.columns import Decoded
from bandit_worker.events.records import EndOffsets, Records, Refusals, Role
from bandit_worker.join.backpressure import Backpressure
from bandit_worker.join.changes import Changes, Outcome
from bandit_worker.join.checkpoint import Checkpoint, Pressure
from bandit_worker.join.exchange import ALL_SHARDS, Assignment, Inbox, Mail
from bandit_worker.join.forgetting import Forgetting
from bandit_worker.join.join import Join, ReplayedSpan
from bandit_worker.join.places import Census
from bandit_worker.join.topic_cursor import TopicCursor
from bandit_worker.join.waiting_clicks import CaughtUp, WaitingUpdate
from bandit_worker.join.watermarks import Watermarks
from bandit_worker.settings import Settings


@dataclass(frozen=True)
class Settlement:
    """What must be stored together, or not at all."""

    changes: Changes
    mail: Mail  # for the other workers
    waiting: WaitingUpdate
    checkpoint: Checkpoint  # with the positions of the worker's own partitions


class Share:
    def __init__(
        self,
        settings: Settings,
        checkpoint: Checkpoint,
        clock: Clock,
        replayed: Sequence[ReplayedSpan] = (),
        *,
        assignment: Assignment | None = None,
        census: Census | None = None,
        mixed: bool = False,
    ) -> None:
        """Without an `assignment`, it is the only worker."""
        self._clock, now_s = clock, clock.elapsed_s()
        assignment = assignment or Assignment.whole(len(checkpoint.positions["impressions"]))
        self.shards, self.mixed = assignment.shards, mixed
        self.join = Join(settings, checkpoint.horizons, replayed, census)
        self._impressions_us = self.join.names.watermark_us = checkpoint.watermark_us
        self._clicks_us = checkpoint.click_watermark_us
        self.topics = {
            role: TopicCursor(positions, assignment.of(positions), now_s)
            for role, positions in checkpoint.positions.items()
        }
        self.impressions, self.clicks = self.topics["impressions"], self.topics["clicks"]
        self.backpressure = Backpressure(self.join, self.topics, settings.limits, mixed)
        self._lateness_us = duration_us(settings.join.lateness)
        self._forgetting = Forgetting(self.join, settings.limits)
        self._read = Mail()
        self._received: list[Mail] = []

    @property
    def unsettled(self) -> int:
        """The trials and clicks that were read since the last `settle`."""
        return self.backpressure.unsettled_trials + self.backpressure.unsettled_clicks

    def add(self, role: Role, records: Records, decoded: Decoded[Any]) -> Refusals:
        """Leaves out what it has had before: after a pause, or for one role of a mixed topic."""
        topic, events, outcomes = self.topics[role], decoded.events, self.join.outcomes
        if not (is_new := topic.is_unread(records.partition, records.offset)).all():
            events = events[topic.is_unread(events.partition, events.offset)]
        topic.note(records, events)
        if role == "impressions":
            self._read.impressions.append(events)
            self.backpressure.unsettled_trials += len(events.arm)
        else:
            self._read.clicks.append(events)
            self.backpressure.unsettled_clicks += len(events)
            outcomes[Outcome.CLICK_READ] += len(events)
        outcomes[Outcome.MESSAGE_SKIPPED] += int(np.count_nonzero(is_new[decoded.skipped]))
        return Refusals({n: why for n, why in decoded.refusals.items() if is_new[n]})

    def receive(self, inbox: Inbox) -> None:
        self._received += inbox.mail
        self.join.refused += inbox.refused
        self.backpressure.note_others(inbox)
        for role, topic in self.topics.items():
            topic.follow(inbox.positions[role])

    def note_ends(self, ends: Mapping[Role, EndOffsets]) -> None:
        now_s, wall_us = self._clock.elapsed_s(), self._clock.now_us()
        for role, topic in self.topics.items():
            topic.note_ends(ends[role], now_s, wall_us)

    def settle(self, ends: Mapping[Role, EndOffsets]) -> Settlement:
        """`ends` must be from after the last read, and after the last inbox.

        Otherwise a partition could pass for idle while it holds events that are older.
        """
        self.note_ends(ends)
        mail, marks = self._exchange(), self._watermarks()
        self._clicks_us = max(self._clicks_us, marks.clicks_us)
        if (slowest_us := self.impressions.slowest_us()) > LONG_AGO_US:
            self._impressions_us = min(slowest_us, marks.wall_us)
        changes = self.join.settle(marks, self._caught_up(marks))
        self._forgetting.advance(marks)
        changes.outcomes[Outcome.TRIAL_FORGOTTEN_EARLY] += self.backpressure.forget_surplus(marks)
        return Settlement(changes, mail, self.join.waiting.update(), self._checkpoint())

    def _exchange(self) -> Mail:
        """Gives the join the events of its shards, and returns the others."""
        read, received = Mail.merged([self._read]), self._received
        self._read, self._received = Mail(), []
        self.backpressure.unsettled_trials = self.backpressure.unsettled_clicks = 0
        own = Mail.merged([*received, read.to(self.shards)])
        for impressions in own.impressions:
            self.join.add_impressions(impressions)
        for clicks in own.clicks:
            self.join.waiting.add(clicks)
            self.join.outcomes[Outcome.CLICK_TOO_LATE] += self._forgetting.count_too_late(clicks)
        return read.to(ALL_SHARDS & ~self.shards)

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(
            positions={
                role: {number: cursor.position() for number, cursor in topic.own.items()}
                for role, topic in self.topics.items()
            },
            horizons=self.join.trials.horizons,
            watermark_us=self._impressions_us,
            click_watermark_us=self._clicks_us,
            clicks_behind=any(cursor.behind for cursor in self.clicks.cursors.values()),
            pressure=self.backpressure.own_pressure,
        )

    def _caught_up(self, marks: Watermarks) -> CaughtUp:
        """A click by user waits for all showings before it, unless none is left to read."""
        impressions, passed_us = self.impressions, marks.impressions_us - self._lateness_us
        if self.backpressure.pressure >= Pressure.TOO_MANY_TRIALS:
            # Trials may now go early, so neither late showings nor quiet partitions are waited for.
            passed_us = impressions.reached_us()
        return CaughtUp(passed_us, impressions.answers_behind())

    def _watermarks(self) -> Watermarks:
        impressions, wall_us = self.impressions, self.impressions.wall_us
        impressions_us = impressions.advance()
        if self.backpressure.pressure is Pressure.TOO_MANY_CLICKS:
            # A partition that is read to its end but stuck in the past must not stop all clicks.
            impressions_us = max(impressions_us, impressions.reached_us())
        return Watermarks(
            impressions_us=min(impressions_us, wall_us),
            clicks_us=self.clicks.advance(),
            lead_us=impressions.lead_us(),
            wall_us=wall_us,
            slow_by_us=impressions.slow_by_us(),
        )
