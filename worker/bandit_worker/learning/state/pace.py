"""How fast an experiment decides and how long its arms last, which set how much to explore."""

from dataclasses import dataclass, field

import numpy as np

from bandit_worker.arrays import Floats, Ints
from bandit_worker.clock import LONG_AGO_US, SECOND_US
from bandit_worker.learning.state.cells import SLOTS, Places, per_position
from bandit_worker.learning.state.clocks import Present
from bandit_worker.learning.state.keys import no_ints, padded

_SHORTEST_RUN_US = 7200 * SECOND_US  # a new experiment is expected to last at least this long
_FIRST_MINUTE_US = 60 * SECOND_US
_STRAY_SHARE = 0.1


@dataclass
class Pace:
    """Time here is counted in decisions: the lists that the experiment has served."""

    slot_trials: Ints = field(default_factory=lambda: np.zeros(SLOTS, np.int64))
    debut: Ints = field(default_factory=no_ints)  # of each arm
    shown_age: float = 0.0  # the mean age of the arms in recent trials
    started_us: int = LONG_AGO_US
    last_ranking: int = 0
    batch: int = 0  # between the last two rankings

    @property
    def first_slot(self) -> int:
        """Where lists start. A few trials before it were logged from 0 among lists from 1."""
        return int(np.argmax(per_position(self.slot_trials) >= _STRAY_SHARE * self.decisions))

    @property
    def decisions(self) -> int:
        """A list fills a position at most once, and nearly every list fills the busiest one."""
        return int(np.ceil(per_position(self.slot_trials).max()))

    @property
    def list_length(self) -> float:
        return float(self.slot_trials.sum() / max(self.decisions, 1))

    def enrol(self, arms: int) -> None:
        self.debut = padded(self.debut, arms, self.decisions)

    def note_trials(self, places: Places, now: Present) -> None:
        if self.started_us == LONG_AGO_US:
            self.started_us = now.watermark_us
        before = self.decisions
        self.slot_trials += np.bincount(places.slot, minlength=SLOTS)
        made = max(self.decisions - before, 0)
        age = max(self.decisions - float(self.debut[places.arm].mean()), 0)
        self.shown_age += (age - self.shown_age) * made / (made + self.shown_age / 4 + 1)

    def note_ranking(self) -> bool:
        """Returns whether any list was served since the last."""
        if served := self.decisions - self.last_ranking:
            self.batch, self.last_ranking = max(served, 0), self.last_ranking + served
        return bool(served)

    def horizons(self, arms: int, remembered: float, now: Present) -> Floats:
        """The decisions left in each arm's life. Arms past those enrolled have all of it.

        An arm on show is on average halfway through its life. Where arms never change, that makes
        the future as long as the past, so exploration never ends. But what is learned now
        will fade, so the future is no longer than the `remembered` past allows.
        """
        life = 2 * self.shown_age
        age = self.decisions - padded(self.debut, arms, self.decisions)
        run_us = max(now.watermark_us - self.started_us, 0) + _FIRST_MINUTE_US
        left: Floats = np.minimum(np.clip(life - age, life / 8, life), 2 * remembered)
        return left * (1 + _SHORTEST_RUN_US / run_us)
