"""Readers of a front page, who are served through a Ranker and send their events to Kafka."""

import heapq
import random
import time
from collections import Counter, deque
from datetime import timedelta
from statistics import fmean

import msgspec
from confluent_kafka import Producer

from bandit_worker.errors import Unavailable
from bandit_worker.kafka.clients import connect
from bandit_worker.offline.simulation.audience import Audience
from bandit_worker.offline.simulation.scenario import Scenario
from bandit_worker.serving.ranker import Ranker
from bandit_worker.settings.kafka import KafkaSettings

EXPERIMENT = "demo"
# Only the readers know these.
CLICK_RATES = {
    "council-budget": 0.015,
    "rail-timetable": 0.025,
    "weekend-weather": 0.03,
    "sourdough-tips": 0.04,
    "cup-final": 0.05,
    "comet-tonight": 0.06,
    "otter-rescue": 0.09,
    "market-report": 0.02,
}
RANDOM_CTR = fmean(CLICK_RATES.values())
BEST_CTR = max(CLICK_RATES.values())

_VISITS_PER_S = 500
_SCENARIO = Scenario(arms=len(CLICK_RATES), click_delay=timedelta(seconds=0.25))
_READERS = 50_000
_RECENT = 1000
_DELIVERY_S = 10


class Readers:
    def __init__(self, kafka: KafkaSettings, ranker: Ranker) -> None:
        self._kafka, self._ranker = kafka, ranker
        self._producer = connect(Producer, kafka, {"enable.idempotence": True}, {})
        self._audience = Audience(_SCENARIO, seed=None, named=CLICK_RATES)
        self._clicks_due: list[tuple[float, bytes]] = []
        self._visited_at = time.monotonic()
        self.recent: deque[str] = deque(maxlen=_RECENT)
        self.shown: Counter[str] = Counter()
        self.clicked: Counter[str] = Counter()
        self.regret = 0.0  # the expected clicks lost against always showing the best story

    def catch_up(self) -> None:
        """Makes the visits and clicks that have come due since the last call."""
        now = time.monotonic()
        elapsed_s, self._visited_at = min(now - self._visited_at, 1.0), now
        try:
            self._visit(round(elapsed_s * _VISITS_PER_S))
            self._click(until=time.time())
        except BufferError:
            raise self._undelivered() from None

    def leave(self) -> None:
        self._click(until=float("inf"))
        if self._producer.flush(_DELIVERY_S):
            raise self._undelivered()

    def _visit(self, count: int) -> None:
        readers = random.choices(range(_READERS), k=count)
        rankings = [self._ranker.rank(EXPERIMENT, CLICK_RATES, k=1, user=n) for n in readers]
        if not (rankings := [r for r in rankings if r.arms]):  # every story may be blocked
            return
        for ranking in rankings:
            event = msgspec.json.encode(ranking.impression())
            self._producer.produce(self._kafka.impressions, event, str(ranking.impression_id))
            self.shown.update(ranking.arms)
            self.recent.extend(ranking.arms)
        viewers = self._audience.arrive(len(rankings))
        reaction = self._audience.react(viewers, [ranking.arms for ranking in rankings])
        self.regret += reaction.regret
        for row, delay_s in zip(reaction.viewer, reaction.delay_s.tolist(), strict=True):
            (story,), at = rankings[row].arms, time.time() + delay_s
            self.clicked[story] += 1
            click = msgspec.json.encode(rankings[row].click(story, at))
            heapq.heappush(self._clicks_due, (at, click))

    def _click(self, until: float) -> None:
        while self._clicks_due and self._clicks_due[0][0] <= until:
            self._producer.produce(self._kafka.clicks, heapq.heappop(self._clicks_due)[1])
        self._producer.poll(0)

    def _undelivered(self) -> Unavailable:
        self._producer.purge()
        return Unavailable(f"Kafka: cannot write to {self._kafka.bootstrap}")
