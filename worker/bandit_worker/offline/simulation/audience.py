"""Viewers with known tastes, who come, see a list, and sometimes click and order."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bandit_worker.arrays import Floats, Ints
from bandit_worker.offline.simulation.scenario import Scenario

_HIGHEST_DRAWN_RATE = 0.95
_DELAY_SPREAD = 0.8
_AGEING_SPREAD = 0.4
_DAY_S = 86_400


class Viewer(NamedTuple):
    segment: str | None
    context: dict[str, str] | None
    relevance: list[float] | None = None  # of the candidates


class Visits(NamedTuple):
    """Some viewers. The tables are viewers x arms on offer, or None if the scenario has none."""

    kind: Ints  # into `Audience.kinds`
    taste: Floats | None
    relevance: Floats | None  # what the recommender knows of it


class Orders(NamedTuple):
    click: Ints  # into a reaction's clicks
    delay_s: Floats  # after the click
    value: Floats


@dataclass(frozen=True)
class Reaction:
    """What some viewers made of their lists."""

    viewer: Ints  # for each click
    slot: Ints
    delay_s: Floats
    expected_clicks: float
    regret: float  # in the goal's unit, against showing each viewer the best list for them
    orders: Orders
    on_offer: list[str]
    rates: Floats  # kinds of viewer x those arms, in a slot that is always seen


class Audience:
    """One seed gives the same rates and the same viewers, whatever they are shown."""

    def __init__(
        self, scenario: Scenario, seed: int | None, named: Mapping[str, float] = {}
    ) -> None:
        """`named` arms, with their rates, take the place of drawn ones."""
        self._scenario = scenario
        self._world, self._arrivals, self._luck = np.random.default_rng(seed).spawn(3)
        self.kinds = [
            Viewer(
                f"segment-{segment}" if scenario.segments > 1 else None,
                {"interest": f"topic-{interest}"} if scenario.interests > 1 else None,
            )
            for segment in range(scenario.segments)
            for interest in range(scenario.interests)
        ]
        # Kinds of viewer x arms.
        self._rates = np.array([list(named.values())]) if named else self._draw_rates()
        self._names = list(named) or [f"arm-{number}" for number in range(scenario.arms_ever)]
        self._column = {name: column for column, name in enumerate(self._names)}
        self._on_offer = slice(scenario.arms)
        self._changes = 0
        self._now: Floats | float = 1.0  # what the hour and their age do to the arms on offer
        if scenario.halves_in:
            speeds = self._world.lognormal(0, _AGEING_SPREAD, len(self._names))
            self._half_life_s = scenario.halves_in.total_seconds() * speeds
        self._conversion_rates, self._prices = np.ones((2, len(self._names)))
        if scenario.conversion_rate:
            factors = self._world.lognormal(0, scenario.conversion_spread, len(self._names))
            self._conversion_rates = np.minimum(scenario.conversion_rate * factors, 1)
        if scenario.price:
            self._prices *= scenario.price * self._world.lognormal(
                0, scenario.price_spread, len(self._names)
            )

    def move_to(self, elapsed_s: float) -> None:
        scenario = self._scenario
        if scenario.arm_lifetime:
            oldest = int(scenario.arms * elapsed_s / scenario.arm_lifetime.total_seconds())
            self._on_offer = slice(oldest, oldest + scenario.arms)
        if scenario.change_every:
            changes = int(elapsed_s / scenario.change_every.total_seconds())
            if changes > self._changes:
                self._rates, self._changes = self._world.permutation(self._rates, axis=1), changes
        self._now = scenario.daily_swing ** (np.sin(2 * np.pi * elapsed_s / _DAY_S) / 2)
        if scenario.halves_in:
            life_s = scenario.arm_lifetime.total_seconds() if scenario.arm_lifetime else 0
            born_s = (np.arange(len(self._names)) + 1 - scenario.arms) * life_s / scenario.arms
            self._now *= 0.5 ** ((elapsed_s - born_s) / self._half_life_s)[self._on_offer]

    def arrive(self, count: int) -> Visits:
        scenario, kind = self._scenario, self._arrivals.integers(len(self.kinds), size=count)
        if not (spread := scenario.personal_spread):
            return Visits(kind, None, None)
        share = scenario.recommender_knows or 0
        known, hidden = self._arrivals.normal(0, spread, (2, count, scenario.arms))
        taste = np.exp(share**0.5 * known + (1 - share) ** 0.5 * hidden - spread**2 / 2)
        has_recommender = scenario.recommender_knows is not None
        return Visits(kind, taste, np.exp(share**0.5 * known) if has_recommender else None)

    def requests(self, visits: Visits) -> Iterator[tuple[list[str], Viewer]]:
        """Each viewer's candidates: in the recommender's order, or else oldest first."""
        names = self._names[self._on_offer]
        for row, viewer in enumerate(map(self.kinds.__getitem__, visits.kind.tolist())):
            if visits.relevance is None:
                yield names, viewer
                continue
            order = np.argsort(-visits.relevance[row])
            if self._scenario.gives_relevance:
                viewer = viewer._replace(relevance=visits.relevance[row, order].tolist())
            yield [names[column] for column in order.tolist()], viewer

    def react(self, visits: Visits, lists: list[list[str]]) -> Reaction:
        seen, first = np.array(self._scenario.slots), self._on_offer.start or 0
        columns = np.array([[self._column[arm] - first for arm in arms] for arms in lists])
        usual = rates = np.minimum(self._rates[:, self._on_offer] * self._now, 1)
        row = visits.kind
        if visits.taste is not None:
            rates, row = np.minimum(rates[row] * visits.taste, 1), np.arange(len(row))
        chance = rates[row[:, None], columns] * seen
        worth = (self._conversion_rates * self._prices)[self._on_offer]
        best = np.sort(rates * worth)[:, -len(seen) :] @ np.sort(seen)
        viewer, slot = np.nonzero(self._luck.random(chance.shape) < chance)
        delay_s = self._scenario.click_delay.total_seconds() * self._luck.lognormal(
            0, _DELAY_SPREAD, chance.shape
        )
        regret = float(best[row].sum() - (chance * worth[columns]).sum())
        orders = self._order(first + columns[viewer, slot])
        names = self._names[self._on_offer]
        return Reaction(
            viewer, slot, delay_s[viewer, slot], float(chance.sum()), regret, orders, names, usual
        )

    def _order(self, clicked: Ints) -> Orders:
        scenario, luck = self._scenario, self._luck
        click = clicked[:0]
        if scenario.conversion_rate:
            click = np.flatnonzero(luck.random(len(clicked)) < self._conversion_rates[clicked])
        delay_s = scenario.conversion_delay.total_seconds() * luck.lognormal(0, 1, len(click))
        spread = scenario.amount_spread if scenario.price else 0
        amounts = luck.lognormal(-(spread**2) / 2, spread, len(click))
        return Orders(click, delay_s, self._prices[clicked[click]] * amounts)

    def _draw_rates(self) -> Floats:
        scenario, rng, arms = self._scenario, self._world, self._scenario.arms_ever
        if scenario.rates:
            rates = rng.choice(scenario.rates, arms, replace=len(scenario.rates) < arms)
        else:
            rates = scenario.click_rate * rng.lognormal(0, scenario.spread, arms)
        segment, interest = (
            rng.lognormal(0, spread if kinds > 1 else 0, (kinds, arms))
            for kinds, spread in [
                (scenario.segments, scenario.segment_spread),
                (scenario.interests, scenario.interest_spread),
            ]
        )
        tastes = (segment[:, None] * interest).reshape(-1, arms)
        capped: Floats = np.minimum(rates * tastes, max([_HIGHEST_DRAWN_RATE, *scenario.rates]))
        return capped
