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

LONGEST_NAME = 100  # of a feature or a category, under the default policy
_EXACT_WHOLE_NUMBERS = 8  # flags, weekdays and small counts
_CONTEXTS_GLANCED_AT = 16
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
        return value[:LONGEST_NAME]
    if not _is_number(value):
        return None
    number = float(value)  # type: ignore[arg-type]
    if not _is_ranged(number):
        return str(int(number))
    fraction, exponent = math.frexp(number)
    start = math.floor(4 * abs(fraction)) / 4
    ends = (math.ldexp(math.copysign(end, number), exponent - 1) for end in (start, start + 0.25))
    return "{:g} to {:g}".format(*sorted(2 * end for end in ends))


def coarsen_numbers(contexts: Sequence[dict[str, Any] | None]) -> None:
    """Gives all numbers of one category the same value, or no two contexts would be alike.

    It changes no category, so it need only find the features that the first few contexts have.
    """
    given = list(filter(None, contexts))
    first = (item for context in given[:_CONTEXTS_GLANCED_AT] for item in context.items())
    for name in {name for name, value in first if _is_ranged(value)}:
        owners = [c for c in given if type(v := c.get(name)) is float or _is_ranged(v)]
        marks = _range_marks(np.array([context[name] for context in owners], float))
        for context, mark in zip(owners, marks.tolist(), strict=True):
            context[name] = mark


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


def _is_ranged(value: Any) -> bool:
    return _is_number(value) and not (abs(value) < _EXACT_WHOLE_NUMBERS and value % 1 == 0)


def _range_marks(numbers: Floats) -> Floats:
    fraction, exponent = np.frexp(numbers)
    is_exact = (numbers == np.rint(numbers)) & (np.abs(numbers) < _EXACT_WHOLE_NUMBERS)
    # Just inside the range, where no small whole number is.
    marks = np.ldexp(np.trunc(4 * fraction) / 4 + np.sign(fraction) / 128, exponent)
    return np.where(is_exact, numbers, marks)


def _usable(context: Mapping[str, Any]) -> dict[str, str | float]:
    return {
        name: value if isinstance(value, str) else float(value)
        for name, value in context.items()
        if isinstance(value, str) or _is_number(value)
    }


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max
