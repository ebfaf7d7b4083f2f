"""The answer to one request, and the events that report what became of it."""

import json
import math
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Generic, TypeVar

import numpy as np

from bandit_worker.errors import BanditError
from bandit_worker.events.context import Context
from bandit_worker.events.messages import MARK
from bandit_worker.serving.ids import Id, optional_id, required_id, segment_id

ArmId = TypeVar("ArmId", bound=Id)
Time = datetime | float | str


@dataclass(slots=True)
class Ranking(Generic[ArmId]):
    arms: list[ArmId]  # the caller's own objects, in display order
    _propensities: list[float]  # of `_drawn`
    experiment: str
    policy: str
    version: int | None  # None until a ranking of this experiment has arrived
    segment: Id | None = None
    user: Id | None = None
    session: Id | None = None
    context: Context | None = None
    model: str | None = None  # the recommender and list policy that served it
    _impression_id: Id | None = field(default=None, repr=False, compare=False)
    # Of `_drawn`, with None for a pinned arm.
    _ranks: Sequence[int | None] | None = field(default=None, repr=False, compare=False)
    _relevances: Sequence[float | None] | None = field(default=None, repr=False, compare=False)
    _drawn: list[ArmId] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._drawn = self.arms.copy()

    @property
    def propensities(self) -> Sequence[float | None]:
        """The chance of each arm being in its slot; None for all once `arms` has been edited.

        The caller's rule changes the chances of the arms that it left in place too. Only cutting
        the list short changes none.
        """
        shown = len(self.arms)
        if list(self.arms) == self._drawn[:shown]:
            return self._propensities[:shown]
        return [None] * shown

    @property
    def impression_id(self) -> Id:
        """Made on first use and then kept, so that logging a ranking twice counts it once."""
        if self._impression_id is None:
            self._impression_id = uuid.uuid4().hex
        return self._impression_id

    def impression(self, impression_id: Id | None = None, ts: Time | None = None) -> dict[str, Any]:
        """The event to send to the impression topic, as JSON, once the arms are shown."""
        if impression_id is not None:
            self._impression_id = required_id(impression_id, "impression_id")
        event = {
            MARK: "impression",
            "impression_id": self.impression_id,
            "experiment": self.experiment,
            "ts": _time(ts),
            "arms": [required_id(arm, "arms") for arm in self.arms],
            "propensities": self.propensities,
            "candidate_ranks": self._of_shown(self._ranks),
            "relevances": self._of_shown(
                self._relevances and [r and _short(r) for r in self._relevances]
            ),
            "policy": self.policy,
            "version": self.version,
            "model": self.model,
            "segment": segment_id(self.segment),
            "user": optional_id(self.user, "user"),
            "session": optional_id(self.session, "session"),
            "context": self.context and as_logged(self.context),
        }
        return {name: value for name, value in event.items() if value is not None}

    def click(self, arm: Id, ts: Time | None = None) -> dict[str, Any]:
        """The event to send to the click topic, as JSON, when one of the arms is clicked."""
        event = {
            MARK: "click",
            "impression_id": self.impression_id,
            "experiment": self.experiment,
            "arm": required_id(arm, "arm"),
            "ts": _time(ts),
            "user": optional_id(self.user, "user"),
        }
        return {name: value for name, value in event.items() if value is not None}

    def conversion(
        self,
        conversion_id: Id,
        arm: Id | None = None,
        value: float | None = None,
        ts: Time | None = None,
    ) -> dict[str, Any]:
        """The event to send to the conversion topic, as JSON, when a click has led to one."""
        event = {
            MARK: "conversion",
            "conversion_id": required_id(conversion_id, "conversion_id"),
            "impression_id": self.impression_id,
            "arm": optional_id(arm, "arm"),
            "value": None if value is None else _amount(value),
            "ts": _time(ts),
            "user": optional_id(self.user, "user"),
        }
        return {name: value for name, value in event.items() if value is not None}

    def _of_shown(self, of_drawn: Sequence[float | None] | None) -> list[float | None] | None:
        """It follows an edit of `arms`, and has None for an arm that the caller put in."""
        if of_drawn is None:
            return None
        if list(self.arms) == self._drawn:
            return list(of_drawn)
        names = (str(required_id(arm, "arms")) for arm in self._drawn)
        by_name = dict(zip(names, of_drawn, strict=True))
        return [by_name.get(str(required_id(arm, "arms"))) for arm in self.arms]


def as_logged(context: Context) -> Context:
    """As the impression's JSON has it, and so as learning will know it."""
    try:
        values = dict(context)
    except (TypeError, ValueError):
        raise BanditError("context must map each feature's name to its value") from None
    is_plain = all(
        type(name) is str and type(value) in (str, int, bool) for name, value in values.items()
    )
    return values if is_plain else _plain(values)


def _amount(value: float) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= float(value) < math.inf:
            return float(value)
    raise BanditError(f"value must be a finite number that is not negative, not {value!r:.80}")


def _short(number: float) -> float:
    return float(f"{number:.4g}")


def _plain(value: object) -> Any:
    """As JSON holds it. NaN and infinity become null, or the whole event would be unreadable."""
    return json.loads(json.dumps(value, default=_builtin), parse_constant=lambda _: None)


def _builtin(value: object) -> object:
    if isinstance(value, np.datetime64):
        return str(value.astype("datetime64[us]"))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return float(value) if isinstance(value, Decimal) else str(value)


def _time(ts: Time | None) -> object:
    if ts is None:
        return round(time.time(), 3)
    return ts.isoformat() if isinstance(ts, datetime) else _plain(ts)
