"""The hidden environments of benchmarks/listwise.py. Learners see only the logs that they leave."""

from __future__ import annotations

import math
import random
from typing import Protocol

import gymnasium
import numpy as np


class World(Protocol):
    arms: int
    slots: int
    visits_logged: int

    def arrive(self, seed: int) -> None:
        """Starts a visit. A seed fixes the viewer and their luck, whatever they are shown."""

    def show(self, arms: list[int]) -> tuple[list[bool], bool]:
        """Which of the arms were clicked, and whether the viewer then left."""


class Topics:
    """Viewers with a private taste in topics, who may tire of one that they see and click a lot.

    A tired viewer clicks less on that topic and is likelier to leave. Without fatigue, the list
    with the best chance of clicks now is also the one that keeps the viewer longest.
    """

    arms = 40
    slots = 3
    visits_logged = 10_000
    topics = 5
    longest_visit = 20
    attention = (1.0, 0.8, 0.6)  # by slot

    def __init__(self, seed: int, fatigue: bool) -> None:
        luck = random.Random(seed)
        popularity = [luck.gauss(0, 0.4) for _ in range(self.topics)]
        self._topic = [arm % self.topics for arm in range(self.arms)]
        self._appeal = [luck.gauss(-1.6 + popularity[topic], 0.5) for topic in self._topic]
        self._wear_of_a_view = 0.25 if fatigue else 0.0
        self._wear_of_a_click = 0.5 if fatigue else 0.0

    def arrive(self, seed: int) -> None:
        self._luck = random.Random(seed)
        self._taste = [self._luck.gauss(0, 0.9) for _ in range(self.topics)]
        self._fatigue = [0.0] * self.topics
        self._lists_seen = 0

    def show(self, arms: list[int]) -> tuple[list[bool], bool]:
        clicks = [
            self._luck.random() < attention * _sigmoid(self._interest(arm))
            for arm, attention in zip(arms, self.attention, strict=True)
        ]
        self._fatigue = [0.7 * fatigue for fatigue in self._fatigue]
        for arm, click in zip(arms, clicks, strict=True):
            self._fatigue[self._topic[arm]] += self._wear_of_a_view + self._wear_of_a_click * click
        self._lists_seen += 1
        restlessness = -2.6 - 0.4 * any(clicks) + 0.3 * max(self._fatigue) ** 2
        leaves = self._luck.random() < _sigmoid(restlessness)
        return clicks, leaves or self._lists_seen == self.longest_visit

    def _interest(self, arm: int) -> float:
        topic = self._topic[arm]
        return self._appeal[arm] + self._taste[topic] - 0.4 * self._fatigue[topic]


class ManyTopics(Topics):
    """With too few clicks per arm for the topics to show clearly."""

    arms = 1000
    slots = 8
    visits_logged = 20_000
    topics = 20
    longest_visit = 60
    attention = tuple(0.9**slot for slot in range(slots))


class Sardine:
    """A task from SARDINE (Deffayet et al. 2024), with its registered settings."""

    visits_logged = 3000

    def __init__(self, task: str = "SlateRerank-Bored-v0") -> None:
        self._env = gymnasium.make(f"sardine:sardine/{task}", disable_env_checker=True).unwrapped
        self.arms, self.slots = self._env.num_items, self._env.slate_size

    def arrive(self, seed: int) -> None:
        self._env.reset(seed=seed)

    def show(self, arms: list[int]) -> tuple[list[bool], bool]:
        seen, _, left, _, _ = self._env.step(np.array(arms))
        return seen["clicks"].astype(bool).tolist(), left


def _sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-logit))
