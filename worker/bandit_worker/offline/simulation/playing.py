"""The closed loop: rank, show, click, learn."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Protocol

import msgspec
import numpy as np

from bandit_worker.controls import Controls
from bandit_worker.learner import Learner
from bandit_worker.offline.simulation.audience import Audience, Reaction, Viewer
from bandit_worker.offline.simulation.scenario import Scenario
from bandit_worker.serving.ranker import Ranker
from bandit_worker.settings import Settings

EXPERIMENT = "simulation"
_START_S = 1_262_304_000.0  # 2010, since events dated in the future are taken for wrong clocks

Event = dict[str, Any]


class Agent(Protocol):
    def rank(self, candidates: list[str], k: int, viewer: Viewer) -> list[str]: ...

    def learn(
        self, impressions: list[Event], clicks: list[Event], conversions: list[Event]
    ) -> None: ...


class Bandit:
    """The real Learner and Ranker, joined by the messages that would go through Kafka."""

    def __init__(self, settings: Settings, seed: int) -> None:
        # Seeds of their own, or their draws would echo each other's and the audience's.
        learner_seed, ranker_seed = np.random.SeedSequence([seed, 1]).generate_state(2).tolist()
        self.learner, self.ranker = Learner(settings, learner_seed), Ranker(ranker_seed)
        self.learner.control(EXPERIMENT, Controls())  # so that the policy holds from the start
        self.ranker.apply(self.learner.publish())

    def rank(self, candidates: list[str], k: int, viewer: Viewer) -> list[str]:
        return self.ranker.rank(EXPERIMENT, candidates, k, **viewer._asdict()).arms

    def learn(
        self, impressions: list[Event], clicks: list[Event], conversions: list[Event]
    ) -> None:
        encode = msgspec.json.encode
        self.learner.observe(
            *(map(encode, events) for events in (impressions, clicks, conversions))
        )
        self.ranker.apply(self.learner.publish())


class OwnOrder:
    """What the caller would show without a bandit."""

    def rank(self, candidates: list[str], k: int, viewer: Viewer) -> list[str]:
        return candidates[:k]

    def learn(
        self, impressions: list[Event], clicks: list[Event], conversions: list[Event]
    ) -> None:
        pass


def play(scenario: Scenario, agent: Agent, seed: int) -> Iterator[Reaction]:
    """Yields once for each refresh, after the agent has learned from it."""
    audience, slots = Audience(scenario, seed), len(scenario.slots)
    request_s = scenario.duration.total_seconds() / scenario.requests
    ends = refresh_ends(scenario)
    clicks, conversions = _Due(ends, request_s), _Due(ends, request_s)
    for refresh, (first, end) in enumerate(zip([0, *ends[:-1]], ends, strict=True)):
        audience.move_to(first * request_s)
        visits = audience.arrive(end - first)
        impressions: list[Event] = [
            _impression(agent.rank(candidates, slots, viewer), candidates, viewer)
            | {"impression_id": request, "ts": _START_S + request * request_s}
            for request, (candidates, viewer) in enumerate(audience.requests(visits), first)
        ]
        reaction = audience.react(visits, [impression["arms"] for impression in impressions])
        clicked = [
            {"impression_id": first + row, "arm": impressions[row]["arms"][slot]}
            for row, slot in zip(reaction.viewer.tolist(), reaction.slot.tolist(), strict=True)
        ]
        for trial, delay_s in zip(clicked, reaction.delay_s.tolist(), strict=True):
            clicks.add(trial, delay_s)
        for click, delay_s, value in zip(*(own.tolist() for own in reaction.orders), strict=True):
            order = clicked[click] | {"conversion_id": f"{refresh}-{click}", "value": value}
            conversions.add(order, float(reaction.delay_s[click]) + delay_s)
        agent.learn(impressions, clicks.take(refresh), conversions.take(refresh))
        yield reaction


class _Due:
    """Events by the refresh before which they arrive."""

    def __init__(self, ends: list[int], request_s: float) -> None:
        self._ends, self._request_s = ends, request_s
        self._events: defaultdict[int, list[Event]] = defaultdict(list)

    def add(self, event: Event, delay_s: float) -> None:
        """The delay runs from its impression, whose id is the request's number."""
        request = event["impression_id"]
        refresh = bisect_right(self._ends, request + delay_s / self._request_s)
        self._events[refresh].append(event | {"ts": _START_S + request * self._request_s + delay_s})

    def take(self, refresh: int) -> list[Event]:
        return sorted(self._events.pop(refresh, []), key=lambda event: event["ts"])


def _impression(arms: list[str], candidates: list[str], viewer: Viewer) -> Event:
    ranks, relevance = list(map(candidates.index, arms)), viewer.relevance
    return {
        "experiment": EXPERIMENT,
        "arms": arms,
        "candidate_ranks": ranks,
        "relevances": relevance and [relevance[rank] for rank in ranks],
        "segment": viewer.segment,
        "context": viewer.context,
    }


def refresh_ends(scenario: Scenario) -> list[int]:
    """How many requests have been served at each refresh."""
    return [scenario.requests * n // scenario.refreshes for n in range(1, scenario.refreshes + 1)]
