"""JSON values for what JSON itself cannot hold."""

import math
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

_MOST_DECIMAL_BYTES = 64
_LARGEST_SCALE = 150  # with these two, a decimal fits a float and is quick to work out


_not_finite: ContextVar[str | None] = ContextVar("not_finite", default=None)


def finite(number: float) -> float | str | None:
    return number if math.isfinite(number) else _not_finite.get()


@contextmanager
def not_finite_as(text: str) -> Iterator[None]:
    """NaN and infinity are otherwise decoded as null, which passes for a field that is absent."""
    token = _not_finite.set(text)
    try:
        yield
    finally:
        _not_finite.reset(token)


def single(number: float) -> float | str | None:
    """A 32-bit float in its shortest digits: 0.1, and not 0.10000000149011612."""
    return number if number.is_integer() else finite(float(str(np.float32(number))))


def base64(data: bytes) -> str:
    return b64encode(data).decode()


def decimal(unscaled: bytes, scale: int) -> int | float | None:
    """A whole one stays exact, since it may be an id."""
    if len(unscaled) > _MOST_DECIMAL_BYTES or abs(scale) > _LARGEST_SCALE:
        return None
    number: int = int.from_bytes(unscaled, signed=True) * 10 ** max(-scale, 0)
    divisor: int = 10 ** max(scale, 0)
    return number / divisor if number % divisor else number // divisor
