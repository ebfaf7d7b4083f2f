"""What a simulated audience is like: one of the built-in scenarios, or a TOML file."""

import math
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from bandit_worker.errors import BanditError
from bandit_worker.settings.base import Duration, Positive, PositiveDuration, Section, Share
from bandit_worker.settings.experiment import Goal
from bandit_worker.settings.loading import first_fault, read_toml

_MOST_RATES = 10_000_000  # arms that ever live x segments x interests
_MOST_REFRESHES = 100_000
_MOST_TRIALS_A_REFRESH = 1_000_000
_NEEDS = {
    **dict.fromkeys(["conversion_spread", "conversion_delay", "price"], "conversion_rate"),
    **dict.fromkeys(["price_spread", "amount_spread"], "price"),
}

Spread = Annotated[float, Field(ge=0, le=5)]  # the standard deviation of a logarithm


class Scenario(Section):
    """A click's chance is the arm's rate x the viewer's taste for it x the slot's being seen."""

    arms: int = Field(default=20, ge=1, le=100_000)  # on offer at any one time
    click_rate: float = Field(default=0.03, gt=0, le=1)  # the median arm's
    spread: Spread = 0.5
    rates: tuple[Share, ...] = ()  # to draw from, in place of the two above
    slots: tuple[Share, ...] = Field(default=(1.0,), min_length=1, max_length=1000)
    arm_lifetime: PositiveDuration | None = None
    change_every: PositiveDuration | None = None  # the arms swap rates at random
    click_delay: Duration = timedelta(0)  # the median
    segments: int = Field(default=1, ge=1, le=1000)
    segment_spread: Spread = 0.3
    interests: int = Field(default=1, ge=1, le=1000)  # kinds of viewer, told only by the context
    interest_spread: Spread = 0.8
    daily_swing: float = Field(default=1, ge=1, le=1000)  # the peak click rate over the trough's
    halves_in: PositiveDuration | None = None  # the median arm's click rate, as it ages
    personal_spread: Spread = 0  # of each viewer's own taste for each arm
    recommender_knows: Share | None = None  # of the variance of that. It orders the candidates
    gives_relevance: bool = False  # and passes its scores
    conversion_rate: Share = 0  # of the median arm's clicks
    conversion_spread: Spread = 0.4
    conversion_delay: Duration = timedelta(hours=3)  # the median
    price: Positive | None = None  # the median arm's mean order. Without one, all are worth 1
    price_spread: Spread = 0.4
    amount_spread: Spread = 1.0  # between the orders of one arm
    requests: int = Field(default=40_000, ge=1, le=100_000_000)
    duration: PositiveDuration = Field(default=timedelta(hours=2), le=timedelta(days=3650))
    refreshes: int = Field(default=200, ge=1, le=_MOST_REFRESHES)

    @property
    def goal(self) -> Goal:
        return "value" if self.price else "conversions" if self.conversion_rate else "clicks"

    @property
    def arms_ever(self) -> int:
        lifetimes = self.duration / self.arm_lifetime if self.arm_lifetime else 0
        return self.arms + math.ceil(self.arms * lifetimes)

    @model_validator(mode="before")
    @classmethod
    def _count_listed_rates(cls, values: dict[str, Any]) -> dict[str, Any]:
        rates = values.get("rates")
        return (
            {"arms": len(rates)} | values if rates and isinstance(rates, list | tuple) else values
        )

    @model_validator(mode="after")
    def _refuse_what_cannot_be_played(self) -> Self:
        if self.rates and self.model_fields_set & {"click_rate", "spread"}:
            raise ValueError("give either rates, or click_rate and spread")
        for kind in ("segment", "interest"):
            if f"{kind}_spread" in self.model_fields_set and getattr(self, f"{kind}s") == 1:
                raise ValueError(f"{kind}_spread needs {kind}s of 2 or more")
        for key, needed in _NEEDS.items():
            if key in self.model_fields_set and not getattr(self, needed):
                raise ValueError(f"{key} needs a {needed} above 0")
        if len(self.slots) > self.arms:
            raise ValueError(f"{self.arms} arms cannot fill {len(self.slots)} slots")
        if self.requests < self.refreshes:
            raise ValueError(f"{self.requests} requests are too few for {self.refreshes} refreshes")
        if self.requests * len(self.slots) > self.refreshes * _MOST_TRIALS_A_REFRESH:
            raise ValueError(f"over {_MOST_TRIALS_A_REFRESH:,} trials a refresh: raise refreshes")
        if self.gives_relevance and self.recommender_knows is None:
            raise ValueError("gives_relevance needs recommender_knows")
        if self.recommender_knows is not None and not self.personal_spread:
            raise ValueError("recommender_knows needs a personal_spread above 0")
        if self.personal_spread and self.requests * self.arms > self.refreshes * _MOST_RATES:
            raise ValueError(f"over {_MOST_RATES:,} personal tastes a refresh: raise refreshes")
        if self.arms_ever * self.segments * self.interests > _MOST_RATES:
            raise ValueError(f"arms in all x segments x interests is over {_MOST_RATES:,}")
        return self


_CAROUSEL = [1.0, 0.7, 0.45, 0.3]
BUILT_IN: dict[str, dict[str, Any]] = {
    "headlines": {"arms": 8, "click_rate": 0.05, "spread": 0.35},
    "catalogue": {"arms": 200, "click_rate": 0.02, "spread": 0.6},
    "news": {
        "arms": 60,
        "slots": _CAROUSEL,
        "arm_lifetime": "1h",
        "click_delay": "90s",
        "segments": 4,
        "duration": "3h",
    },
    "slow-clicks": {"arms": 30, "click_rate": 0.05, "arm_lifetime": "1h", "click_delay": "5m"},
    "segments": {"arms": 20, "click_rate": 0.05, "segments": 8, "segment_spread": 0.5},
    "drift": {"arms": 10, "click_rate": 0.05, "duration": "180d", "change_every": "45d"},
    "contextual": {"arms": 8, "click_rate": 0.1, "spread": 0.2, "interests": 4},
    "stories": {
        "click_rate": 0.08,
        "slots": _CAROUSEL,
        "arm_lifetime": "1d",
        "halves_in": "4h",
        "daily_swing": 3,
        "duration": "2d",
    },
    "recommended": {
        "arms": 30,
        "spread": 0.3,
        "slots": _CAROUSEL,
        "personal_spread": 0.7,
        "recommender_knows": 0.7,
        "gives_relevance": True,
    },
    "shop": {
        "click_rate": 0.1,
        "slots": _CAROUSEL,
        "conversion_rate": 0.08,
        "price": 40,
        "price_spread": 0.7,
        "duration": "4d",
    },
}


def load_scenario(name: str) -> Scenario:
    """A built-in scenario, or the one in the file of that name."""
    if name not in BUILT_IN and not Path(name).exists():
        raise BanditError(f"{name} is neither a file nor one of {', '.join(BUILT_IN)}")
    if not (values := BUILT_IN.get(name) or read_toml(Path(name))):
        raise BanditError(f"{name} is empty: give at least one key, such as arms = 20")
    try:
        return Scenario.model_validate(values)
    except ValidationError as error:
        key, cause = first_fault(error)
        cause = cause or f"unknown key; choose from {', '.join(Scenario.model_fields)}"
        raise BanditError(": ".join(filter(None, [name, key.partition(".")[0], cause]))) from None
