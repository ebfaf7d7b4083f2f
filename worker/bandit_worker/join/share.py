"""One worker's share of the counting: the partitions it reads, and the shards it joins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bandit_worker.clock import LONG_AGO_US, Clock, duration_us
from bandit_worker.events.columns import Conversions, Decoded
from bandit_worker.events.records import EndOffsets, Reason, Records, Refusal, Refusals, Role
from bandit_worker.join.backpressure import Backpressure
from bandit_worker.join.changes import Changes, Outcome, Refused
from bandit_worker.join.checkpoint import Checkpoint, Pressure
from bandit_worker.join.conversions.attribution import Attribution
from bandit_worker.join.conversions.memory import Memory
from bandit_worker.join.conversions.rows import Attributed, MatchedClicks
from bandit_worker.join.exchange import ALL_SHARDS, ATTRIBUTING_SHARD, Assignment, Inbox, Mail
from bandit_worker.join.forgetting import Forgetting
from bandit_worker.join.join import Join, ReplayedSpan
from bandit_worker.join.places import Census
from bandit_worker.join.topic_cursor import TopicCursor
from bandit_worker.join.waiting_clicks import CaughtUp, WaitingUpdate
from bandit_worker.join.watermarks import Watermarks
from bandit_worker.settings import Settings

_TRIALS_PER_CONVERSION = 20
_LONGEST_SILENCE_S = 3600.0  # so that a backfill may write its conversions last
_TOO_LATE = Refusal(
    Reason.TOO_LATE,
    "older than the conversions remembered, so it may be a repeat; a `ts` without zone is UTC",
)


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
        memory: Memory | None = None,
    ) -> None:
        """Without an `assignment`, it is the only worker. `memory` is for attribution."""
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
        self._all_horizons = checkpoint.horizons  # in every shard, as far as this worker knows
        self.attribution: Attribution | None = None
        if "conversions" in self.topics and self.shards & ATTRIBUTING_SHARD:
            self.attribution = Attribution(settings.join, memory or Memory())
        self.longest_silence_s = _LONGEST_SILENCE_S

    @property
    def unsettled(self) -> int:
        """What was read since the last `settle`, in trials or as much work."""
        events = self.backpressure.unsettled_trials + self.backpressure.unsettled_clicks
        return events + _TRIALS_PER_CONVERSION * sum(map(len, self._read.conversions))

    def add(self, role: Role, records: Records, decoded: Decoded[Any]) -> Refusals:
        """Leaves out what it has had before: after a pause, or for one role of a mixed topic."""
        topic, events, outcomes = self.topics[role], decoded.events, self.join.outcomes
        if not (is_new := topic.is_unread(records.partition, records.offset)).all():
            events = events[topic.is_unread(events.partition, events.offset)]
        topic.note(records, events)
        if role == "impressions":
            self._read.impressions.append(events)
            self.backpressure.unsettled_trials += len(events.arm)
        elif role == "clicks":
            self._read.clicks.append(events)
            self.backpressure.unsettled_clicks += len(events)
            outcomes[Outcome.CLICK_READ] += len(events)
        else:
            self._read.conversions.append(events)
            outcomes[Outcome.CONVERSION_READ] += len(events)
        outcomes[Outcome.MESSAGE_SKIPPED] += int(np.count_nonzero(is_new[decoded.skipped]))
        return Refusals({n: why for n, why in decoded.refusals.items() if is_new[n]})

    def receive(self, inbox: Inbox) -> None:
        self._received += inbox.mail
        self.join.refused += inbox.refused
        self.backpressure.note_others(inbox)
        self._all_horizons = inbox.horizons or self._all_horizons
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
        (own, mail), marks = self._exchange(), self._watermarks()
        self._clicks_us = max(self._clicks_us, marks.clicks_us)
        if (slowest_us := self.impressions.slowest_us()) > LONG_AGO_US:
            self._impressions_us = min(slowest_us, marks.wall_us)
        changes = self.join.settle(marks, self._caught_up(marks))
        if (matched := changes.matched) is not None:
            changes = replace(changes, converted=Attributed.empty())
            (own if self.attribution else mail).matched.append(matched)
        if self.attribution:
            changes = replace(changes, converted=self._attribute(self.attribution, own, changes))
        self._forgetting.advance(marks)
        changes.outcomes[Outcome.TRIAL_FORGOTTEN_EARLY] += self.backpressure.forget_surplus(marks)
        return Settlement(changes, mail, self.join.waiting.update(), self._checkpoint())

    def _exchange(self) -> tuple[Mail, Mail]:
        """Gives the join the events of its shards. Returns those, and the others."""
        read, received = Mail.merged([self._read]), self._received
        self._read, self._received = Mail(), []
        self.backpressure.unsettled_trials = self.backpressure.unsettled_clicks = 0
        own = Mail.merged([*received, read.to(self.shards)])
        for impressions in own.impressions:
            self.join.add_impressions(impressions)
        for clicks in own.clicks:
            self.join.waiting.add(clicks)
            self.join.outcomes[Outcome.CLICK_TOO_LATE] += self._forgetting.count_too_late(clicks)
        return own, read.to(ALL_SHARDS & ~self.shards)

    def _attribute(self, attribution: Attribution, own: Mail, changes: Changes) -> Attributed:
        sent = Conversions.concatenate([Conversions.empty(), *own.conversions])
        if (late := sent.ts_us < attribution.memory.horizon_us).any():
            messages = np.unique([sent.partition[late], sent.offset[late]], axis=1)
            changes.refused.append(Refused("conversions", _TOO_LATE, *messages))
        matched, lines = MatchedClicks.concatenate(own.matched), attribution.lines_of(sent[~late])
        converted = attribution.step(attribution.to_remember(matched), lines, changes.outcomes)
        topic, horizon_us = self.topics["conversions"], self._all_horizons.by_partition()
        trials_us = int(changes.marks.corrected(horizon_us, np.arange(len(horizon_us))).min())
        attribution.advance(trials_us, topic.advance(), topic.is_silent(self.longest_silence_s))
        return converted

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
