"""Which model served a request, and how old it is."""

import secrets
from typing import NamedTuple, Self

from bandit_worker.clock import SECOND_US, now_us, to_datetime


class Stamp(NamedTuple):
    id: str
    fitted_us: int

    @classmethod
    def new(cls, method: str) -> Self:
        now = now_us()
        return cls(f"{method}@{to_datetime(now):%Y%m%dT%H%M%SZ}-{secrets.token_hex(2)}", now)

    @classmethod
    def of(cls, model: object) -> Self:
        """A model of the caller's own goes by its class, and is as old as its use here."""
        stamp = getattr(model, "stamp", None)
        return stamp if isinstance(stamp, cls) else cls(type(model).__name__, now_us())

    def age(self) -> float:
        """Seconds since the model was fitted."""
        return max(0, now_us() - self.fitted_us) / SECOND_US
