"""The latest events of the topics, put through the worker's decoder and join."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic

import numpy as np

from bandit_worker.admin.doctor.messages import Messages
from bandit_worker.arrays import groups
from bandit_worker.clock import CLOCK_SKEW_US, FAR_AHEAD_US, LONG_AGO_US, duration_us, to_datetime
from bandit_worker.events.columns import Clicks, Decoded, Events, Impressions
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.records import Records, Refusal, Role
from bandit_worker.join.changes import Outcome
from bandit_worker.join.conversions.rows import MatchedClicks
from bandit_worker.join.horizons import Horizons
from bandit_worker.join.index import MISSING
from bandit_worker.join.join import Join
from bandit_worker.join.watermarks import Watermarks
from bandit_worker.kafka.cluster import Cluster
from bandit_worker.kafka.registry import open_registry
from bandit_worker.kafka.scan import batches
from bandit_worker.kafka.topics import Topic
from bandit_worker.settings import Settings

_EARLIEST_EVENTS = 9  # their median says when a partition's sample starts, despite a wrong clock


@dataclass
class TopicSample(Generic[Events]):
    events: Events
    messages: Messages
    usable: int = 0
    refused: Counter[Refusal] = field(default_factory=Counter)
    whole_from_us: int = LONG_AGO_US  # earlier events are missing, from some partition at least

    @property
    def chosen(self) -> int:
        return self.usable + self.refused.total()

    @property
    def oldest_us(self) -> int:
        return max(int(self.events.ts_us.min(initial=FAR_AHEAD_US)), self.whole_from_us)

    @property
    def newest_us(self) -> int:
        return int(self.events.ts_us.max(initial=LONG_AGO_US))


@dataclass(frozen=True)
class Meeting:
    """What became of the clicks from the time that the impressions cover."""

    outcomes: Counter[Outcome]
    strays: int  # clicks whose impression should be in the sample, and is not
    ambiguous: int
    trials: int  # of the time that both samples cover
    clicked: int
    reach_us: int  # how long after its impression each of those clicks could have been found
    matched: MatchedClicks | None  # where conversions are read


class TopicSampler:
    def __init__(
        self, settings: Settings, cluster: Cluster, topics: Mapping[Role, Topic], size: int
    ) -> None:
        self._settings, self._cluster, self._topics, self._size = settings, cluster, topics, size
        self._schemas = open_registry(settings)
        self._decoder = Decoder(settings, schemas=self._schemas)
        self._window_us = duration_us(settings.join.window)
        # Effects first, so that their causes have been written by the time that we look.
        later: dict[Role, TopicSample[Any]] = {}
        if "conversions" in topics:
            later["conversions"] = self._sample("conversions", self._decoder.conversions)
        self.clicks = self._sample("clicks", self._decoder.clicks)
        self.impressions, self._join = self._sample_impressions()
        self.samples: dict[Role, TopicSample[Any]] = {
            "impressions": self.impressions,
            "clicks": self.clicks,
            **later,
        }

    def meet(self) -> Meeting:
        """Where one topic has run ahead of the other, its sample is taken again from earlier."""
        impressions, clicks, join = self.impressions, self.clicks, self._join
        if impressions.whole_from_us + self._reach_us(impressions) > clicks.newest_us:
            # Clicks that only seem to be behind, because of their clock, still find their trials.
            if (join.matching.rows_of(self._triable(clicks, impressions)) == MISSING).all():
                impressions, join = self._sample_impressions(until_us=clicks.newest_us)
        elif clicks.whole_from_us > impressions.newest_us:
            clicks = self._sample("clicks", self._decoder.clicks, impressions.newest_us)

        tried = self._triable(clicks, impressions)
        join.waiting.add(tried)
        changes, reach_us = join.settle(Watermarks()), self._reach_us(impressions)
        covered = tried.ts_us >= impressions.oldest_us - CLOCK_SKEW_US
        covered &= tried.ts_us <= impressions.newest_us + self._window_us
        strays = np.count_nonzero(covered & (join.matching.rows_of(tried) == MISSING))
        from_us = max(impressions.whole_from_us + reach_us, clicks.whole_from_us)
        trials, clicked = (
            int(t.size[t.ts_us >= from_us].sum()) for t in (changes.shown, changes.clicked)
        )
        ambiguous = sum(len(refused.offset) for refused in changes.refused)
        return Meeting(
            changes.outcomes, int(strays), ambiguous, trials, clicked, reach_us, changes.matched
        )

    def _triable(
        self, clicks: TopicSample[Clicks], impressions: TopicSample[Impressions]
    ) -> Clicks:
        """Without those at the sample's start, which may belong to impressions from before it."""
        after_us = clicks.events.ts_us - impressions.whole_from_us
        return clicks.events[
            (after_us < -CLOCK_SKEW_US) | (after_us >= self._reach_us(impressions))
        ]

    def _reach_us(self, impressions: TopicSample[Impressions]) -> int:
        return min(max(impressions.newest_us - impressions.whole_from_us, 0) // 2, self._window_us)

    def _sample_impressions(
        self, until_us: int | None = None
    ) -> tuple[TopicSample[Impressions], Join]:
        sample = self._sample("impressions", self._decoder.impressions, until_us)
        partitions = self._topics["impressions"].partitions
        join = Join(self._settings, Horizons(partitions))
        join.add_impressions(sample.events)
        for refused in join.refused:
            events = sample.events
            gone = refused.offset * partitions + refused.partition
            sample.events = events[~np.isin(events.offset * partitions + events.partition, gone)]
            sample.usable -= len(refused.offset)
            sample.refused[refused.refusal] += len(refused.offset)
        join.refused.clear()
        return sample, join

    def _sample(
        self,
        role: Role,
        decode: Callable[[Records], Decoded[Events]],
        until_us: int | None = None,
    ) -> TopicSample[Events]:
        cluster, topic = self._cluster, self._topics[role]
        ends = cluster.offsets_at(topic, "latest" if until_us is None else to_datetime(until_us))
        firsts, each = cluster.offsets_at(topic, "earliest"), max(self._size // topic.partitions, 1)
        starts = [max(first, end - each) for first, end in zip(firsts, ends, strict=True)]
        sample = TopicSample(
            decode(Records.of([], 0, 0)).events, Messages(self._settings.where, self._schemas)
        )
        parts = [sample.events]
        for batch in batches(self._settings.kafka, cluster, topic, starts, ends):
            decoded: Decoded[Events] = decode(batch)
            parts.append(decoded.events)
            chosen = sorted({*decoded.chosen.tolist(), *decoded.refusals})
            sample.usable += len(chosen) - len(decoded.refusals)
            sample.refused.update(decoded.refusals.values())
            sample.messages.add(batch, chosen)
        sample.events = sample.events.concatenate(parts)
        for partition, rows in groups(sample.events.partition):
            if starts[partition] > 0:
                start_us = int(np.median(sample.events.ts_us[rows[:_EARLIEST_EVENTS]]))
                sample.whole_from_us = max(sample.whole_from_us, start_us)
        return sample
