"""What each kind of field may hold, and how its less usual spellings are read.

A reader raises TypeError for another kind of value, and ValueError for a bad one of its own kind.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from bandit_worker.events.ids import EXACT_FLOATS_BELOW
from bandit_worker.events.messages import LAST_POSITION, Amount, Id, Position
from bandit_worker.events.times import TIME_FORMS, read_time


class ValueKind(NamedTuple):
    usual: Any  # a type for msgspec, which checks a whole column of such values or items at once
    read: Callable[[Any], object]  # for any one value but null
    is_list: bool = False


def _id(value: object) -> str | int | None:
    if type(value) is str:
        return value or None
    if type(value) is int:
        return value
    if type(value) is float and value.is_integer():
        if abs(value) >= EXACT_FLOATS_BELOW:
            raise ValueError("is too large to be exact: send it as text or as an integer")
        return int(value)
    raise TypeError("is neither text nor a whole number")


def _number(value: object) -> float | None:
    if value == "":
        return None
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            return number if math.isfinite(number := float(value)) else None
    raise TypeError("is not a number")


def _amount(value: object) -> float | None:
    if value == "":
        return None
    if not isinstance(value, str | int | float) or isinstance(value, bool):
        raise TypeError("is not a number")
    try:
        number = _number(value)
    except TypeError:
        number = None
    if number is None:
        raise ValueError("is not a finite number")
    if number < 0:
        raise ValueError("is negative")
    return number


def _position(value: object) -> int | None:
    if (number := _number(value)) is None:
        return None
    if not number.is_integer():
        raise TypeError("is not a whole number")
    if not 0 <= number <= LAST_POSITION:
        raise ValueError(f"is not between 0 and {LAST_POSITION}")
    return int(number)


def _time(value: object) -> float | datetime | None:
    if not isinstance(value, str):
        return _number(value)
    if (stamp := read_time(value)) is None and value:
        raise ValueError(f"is not a time{TIME_FORMS}")
    return stamp


def _exactly(kind: type, name: str, value: object) -> object:
    if not isinstance(value, kind):
        raise TypeError(f"is not {name}")
    return value


def _one(read: Callable[[Any], object], value: object) -> object:
    while isinstance(value, list):
        value = [item for item in value if item is not None]
        if value and value.count(value[0]) < len(value):
            raise TypeError("holds several values, where one is wanted")
        value = value[0] if value else None
    return None if value is None else read(value)


def _several(read: Callable[[Any], object], values: object) -> list[object] | None:
    if not isinstance(values, list):
        raise TypeError("is not a list")
    try:
        return [_one(read, value) for value in values] or None
    except (TypeError, ValueError) as error:
        raise type(error)(f"has an item that {error}") from None


def _ids(values: object) -> list[object] | None:
    ids = _several(_id, values)
    return ids if ids and ids.count(None) < len(ids) else None


ID = ValueKind(Id | None, partial(_one, _id))
IDS = ValueKind(Id, _ids, is_list=True)
POSITION = ValueKind(Position | None, partial(_one, _position))
POSITIONS = ValueKind(Position | None, partial(_several, _position), is_list=True)
# Proto3 cannot tell 0 from unset, and no arm that was shown had a chance of 0.
CHANCE = ValueKind(Annotated[float, Meta(gt=0)] | None, partial(_one, lambda v: _number(v) or None))
NUMBER = ValueKind(float | None, partial(_one, _number))
NUMBERS = ValueKind(float | None, partial(_several, _number), is_list=True)
AMOUNT = ValueKind(Amount | None, partial(_one, _amount))
AMOUNTS = ValueKind(Amount | None, partial(_several, _amount), is_list=True)
TIME = ValueKind(float | datetime | None, partial(_one, _time))
TEXT = ValueKind(str | None, partial(_one, partial(_exactly, str, "text")))
OBJECT = ValueKind(dict | None, partial(_one, partial(_exactly, dict, "an object")))
