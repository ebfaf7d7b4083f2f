"""What operators change while the worker runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bandit_worker.clock import DAY_US
from bandit_worker.errors import BanditError
from bandit_worker.settings import Settings

_NAMED = 10
_WINNER_PUBLISHED_US = 90 * DAY_US  # or every Ranker would load every test that ever ran


class ArmPrior(NamedTuple):
    """A belief about one arm's click rate from outside its own traffic."""

    mean: float
    strength: float  # how many trials it is worth
    leanings: Mapping[str, float] = {}  # by segment: a factor on the mean, besides its own level


class Standing(NamedTuple):
    """How one arm stands in its experiment. A finished one keeps its winner's."""

    arm: str
    chance_best: float | None = None
    lead: float | None = None  # 0.1 is a tenth more per trial than the best other arm
    lift: float | None = None  # of the whole experiment, over its holdout


@dataclass(frozen=True)
class Controls:
    """One experiment's controls."""

    blocked: frozenset[str] = frozenset()
    paused: bool = False
    holdout: float | None = None  # None leaves it to the settings
    priors: Mapping[str, ArmPrior] = field(default_factory=dict)
    floors: Mapping[str, float] = field(default_factory=dict)  # least shares of the first slot
    winner: str | None = None
    # None keeps the winner published for ever.
    finished_us: int | None = field(default=None, compare=False)
    reopened: bool = False  # `winner_at` no longer finishes it

    def __post_init__(self) -> None:
        if not all(0 <= share <= 1 for share in self.floors.values()):
            raise BanditError("a floor must be from 0 to 1")
        require_room_for(self.floors, holdout=0)
        for prior in self.priors.values():
            if not all(type(s) is str and 0 < x < math.inf for s, x in prior.leanings.items()):
                raise BanditError("leanings must map segments, as text, to finite factors above 0")

    def must_be_published(self, now_us: int) -> bool:
        """Whether Rankers need them though the experiment has no traffic."""
        if self.blocked or self.paused or self.priors or self.floors or self.holdout is not None:
            return True
        is_recent = self.finished_us is None or now_us < self.finished_us + _WINNER_PUBLISHED_US
        return self.winner is not None and is_recent

    def describe(self) -> str:
        arms = f"blocked: {_some_of(sorted(self.blocked))}" if self.blocked else "nothing blocked"
        holdout = f"holdout {(self.holdout or 0) * 100:g}%"
        parts = ["paused" if self.paused else "not paused", holdout, arms]
        if self.floors:
            floors = [f"{arm} {share * 100:g}%" for arm, share in sorted(self.floors.items())]
            parts.append(f"floors: {_some_of(floors)}")
        if self.winner is not None:
            parts.append(f"finished, won by {self.winner}")
        return "; ".join(parts + ["reopened"] * self.reopened)


def require_room_for(floors: Mapping[str, float], holdout: float) -> None:
    if (total := math.fsum(floors.values())) > 1 - holdout + 1e-9:
        room = f"the holdout leaves {1 - holdout:g}" if holdout else "may be at most 1"
        raise BanditError(f"the floors cannot all hold: they add up to {total:g}, and {room}")


def _some_of(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def controls_in_force(
    experiment: str, set_: Mapping[str, Controls], settings: Settings
) -> Controls:
    """What an operator has set for the experiment, and for the rest what its settings say."""
    controls = set_.get(experiment, Controls())
    if controls.holdout is None:
        return replace(controls, holdout=settings.experiment(experiment).holdout)
    return controls
