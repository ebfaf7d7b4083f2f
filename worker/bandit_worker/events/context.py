"""An impression's context, read the same way for learning and for serving."""

import math
import sys
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np

from bandit_worker.arrays import Floats, Labels

Context = Mapping[str, float | str | bool | None]

INTERCEPT = "(intercept)"

_LONGEST_CATEGORY = 100
_EXACT_WHOLE_NUMBERS = 32  # hours, weekdays and small codes
_ENCODER = msgspec.json.Encoder()


def features(context: Context) -> dict[str, float]:
    """A number keeps its name, and a category becomes the feature `name=value`, worth 1."""
    values = {INTERCEPT: 1.0}
    for name, value in _usable(context).items():
        if isinstance(value, str):
            values[f"{name}={value}"] = 1.0
        else:
            values[name] = value
    return values


def category(value: object) -> str | None:
    """A value as the default policy tells it apart. A number stands for its range.

    Ranges are two to a doubling, so they need no scale, and no outlier can move them.
    """
    if isinstance(value, str):
        return value[:_LONGEST_CATEGORY]
    if not _is_number(value):
        return None
    number = float(value)  # type: ignore[arg-type]
    if number.is_integer() and abs(number) < _EXACT_WHOLE_NUMBERS:
        return str(int(number))
    fraction, exponent = math.frexp(number)
    start = math.floor(4 * abs(fraction)) / 4
    ends = (math.ldexp(math.copysign(end, number), exponent - 1) for end in (start, start + 0.25))
    return "{:g} to {:g}".format(*sorted(2 * end for end in ends))


def range_marks(numbers: Floats) -> Floats:
    """One number for all those of a category, and itself of that category."""
    fraction, exponent = np.frexp(numbers)
    is_exact = (numbers == np.rint(numbers)) & (np.abs(numbers) < _EXACT_WHOLE_NUMBERS)
    # Within the range, and never a small whole number.
    marks = np.ldexp((np.trunc(4 * fraction) + np.sign(fraction) / 3) / 4, exponent)
    return np.where(is_exact, numbers, marks)


def context_labels(contexts: Sequence[Mapping[str, Any] | None], most_bytes: int) -> Labels:
    """Each context as `context_text` would keep it, but for the spelling of a plain one."""
    found = Labels.of(_ENCODER.encode_lines(contexts).decode().split("\n")[:-1])

    def is_plain(text: str) -> bool:
        size = len(text) if text.isascii() else len(text.encode())
        return len("{}") < size <= most_bytes and text.rfind("{") == 0 and "[" not in text

    kept = [
        text if is_plain(text) else context_text(msgspec.json.decode(text), most_bytes)
        for text in found.names
    ]
    return found if kept == found.names else Labels.of(kept)[found.codes]


def context_text(context: Mapping[str, Any] | None, most_bytes: int) -> str:
    """What a trial keeps of its context: the numbers and categories, the shortest if not all fit.

    Nothing is refused, because whether a trial counts must not depend on the policy.
    """
    usable = _usable(context or {})
    if len(text := msgspec.json.encode(usable)) > most_bytes:
        sizes = {name: len(msgspec.json.encode({name: usable[name]})) - 1 for name in usable}
        names = sorted(sizes, key=sizes.__getitem__)
        totals = zip(names, accumulate(map(sizes.__getitem__, names)), strict=True)
        usable = {name: usable[name] for name, total in totals if total < most_bytes}
        text = msgspec.json.encode(usable)
    return text.decode() if usable else ""


def _usable(context: Mapping[str, Any]) -> dict[str, str | float]:
    return {
        name: value if isinstance(value, str) else float(value)
        for name, value in context.items()
        if isinstance(value, str) or _is_number(value)
    }


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max
