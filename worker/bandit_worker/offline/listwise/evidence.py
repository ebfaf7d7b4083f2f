"""What held-out visits say that a policy would gain over the logged one.

A policy's gain is the sum, over the lists of one of its visits, of each list's advantage: the
clicks that it adds to the rest of a visit which goes on as logged (Kakade and Langford 2002).
Advantages are measured on held-out visits, by regressing their real clicks on a few features of
their lists. A small model of the other visits only says where the policy leads. That matters: a
list that is good once can be bad every time, and the log's own states would not show it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bandit_worker.arrays import Floats, Ints
from bandit_worker.offline.listwise.contrasts import RIVAL_NOISE, Contrasts
from bandit_worker.offline.listwise.guide import Guide
from bandit_worker.offline.listwise.policy import ListPolicy
from bandit_worker.offline.listwise.scorecard import Scorecard
from bandit_worker.offline.listwise.state import ARM_SHOWN, IN_LAST_LIST, NO_ARM, State

_STANDARD_ERRORS = 2.33  # 99% sure on one side, since the best of several is taken
_NEAR_THE_LOG = 4.0


class Gain(NamedTuple):
    """In clicks per visit."""

    mean: float
    margin: float

    @property
    def least(self) -> float:
        return self.mean - self.margin


class HeldOutGain(NamedTuple):
    mean: float
    errors: Floats  # independent parts of its error, so that two estimates can be subtracted
    in_the_guide: float  # the gain as the guide itself counts it
    distance: float  # of the policy's usual list from logged ones, in their standard deviations

    def less(self, other: HeldOutGain) -> HeldOutGain:
        return HeldOutGain(
            self.mean - other.mean,
            self.errors - other.errors,
            self.in_the_guide - other.in_the_guide,
            max(self.distance, other.distance),
        )

    @property
    def gain(self) -> Gain:
        """Far from the log the regression extrapolates, so the guide's count must bear it out.

        It would credit every list for resting the viewer, under a policy that never tires them.
        """
        mean = self.mean if self.distance < _NEAR_THE_LOG else min(self.mean, self.in_the_guide)
        return Gain(round(mean, 9), round(_STANDARD_ERRORS * float(np.linalg.norm(self.errors)), 9))


def estimates(
    policies: Mapping[str, ListPolicy], guide: Guide, held_out: Contrasts, knows_topics: bool
) -> dict[str, HeldOutGain]:
    """Neither the guide nor, in what it is judged for, a policy may have seen these visits."""
    planners = [policy.planner for policy in policies.values() if policy.planner]

    def describe(state: State, lists: Ints) -> Floats:
        columns = [_features(guide.card, state, lists), 10 * guide.leave_chance(state, lists)]
        columns += [p.slot_scores(state, lists).trace(axis1=-2, axis2=-1) for p in planners]
        if not knows_topics:
            columns.append(_sameness(guide.card, state, lists))
        return np.column_stack(columns)

    contrasts = held_out.of(describe)
    clicks = held_out.unforeseen(held_out.episodes.clicks_to_go, guide.card.appeal)
    # Features are scaled to vary by about 1. An imagined list for each keeps this solvable where
    # the log never varies it, and what rests on that list is as doubtful as one list's clicks.
    spread = contrasts.T @ contrasts / RIVAL_NOISE + np.eye(contrasts.shape[1])
    unexplained = clicks - contrasts @ np.linalg.solve(spread, clicks @ contrasts) / RIVAL_NOISE
    found, logged_clicks = {}, guide.play(None, held_out).clicks
    for name, policy in policies.items():
        played = guide.play(policy, held_out)
        difference = played.difference(describe)
        balance = np.linalg.solve(spread, difference)
        weights = contrasts @ balance
        errors = np.append(held_out.by_visit(weights * unexplained), balance * clicks.std())
        distance = float(np.sqrt(len(clicks) * difference @ balance)) / played.lists
        in_the_guide = played.clicks - logged_clicks
        found[name] = HeldOutGain(float(weights @ clicks), errors, in_the_guide, distance)
    return found


def _features(card: Scorecard, state: State, lists: Ints) -> Floats:
    """Each list's expected clicks, now and later; its repeats; and its crowding.

    Clicks on arms that were just shown stand apart. A policy lives on them, and a log of varied
    lists may have too few to tell what they do.
    """
    familiarity = card.familiarity(state, lists)
    chances = card.chances(state, lists, familiarity, card.attention)
    later = card.later(lists, chances, familiarity, card.attention).sum(axis=-1)
    crowds = card.crowds(lists)
    on_arms_seen = (chances * (familiarity[..., ARM_SHOWN] > 0)).sum(axis=-1)
    in_clicks = chances.sum(axis=-1), on_arms_seen, later - card.crowding * crowds
    repeats = familiarity[..., IN_LAST_LIST] @ card.attention
    return np.column_stack([*np.divide([*in_clicks, repeats], card.attention.mean()), crowds])


def _sameness(card: Scorecard, state: State, lists: Ints) -> Floats:
    """Good arms together, and good arms after good arms.

    For all that is known, they are of one topic. A log of varied lists seldom shows what much of
    that does, so a policy that keeps to them gets a wide margin.
    """
    excess = (card.appeal[lists] - 1) * (lists != NO_ARM)
    earlier = ((card.appeal[state.shown] - 1) * (state.shown != NO_ARM)).mean(axis=-1)
    pairs = excess.sum(axis=-1) ** 2 - (excess**2).sum(axis=-1)
    return np.column_stack([pairs, 10 * earlier * excess.sum(axis=-1)])
