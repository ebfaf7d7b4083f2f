"""JSON, of which only the fields that are read become objects."""

import json
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from bandit_worker.events.codecs.codec import Documents, decode_each, unreadable
from bandit_worker.events.codecs.scalars import finite
from bandit_worker.events.records import Refusals
from bandit_worker.queries.shape import Shape, attribute

_ERRORS = (ValueError, TypeError, RecursionError)
_NO_NAME_FOR_A_STRUCT = re.compile(r'["\\\x00-\x1f]')
_SURROGATE = re.compile("[\ud800-\udfff]")
_TABS_OF_A_ROW = 2


class JsonCodec:
    def __init__(self, shape: Shape) -> None:
        self._decode = msgspec.json.Decoder(_type_of(shape)).decode

    def decode(self, payloads: Sequence[bytes]) -> tuple[Documents, Refusals]:
        """An empty message is null."""
        return decode_each(payloads, self._decode, _ERRORS, self._recover)

    def _recover(self, payload: bytes, error: Exception) -> object:
        if not payload:
            return None
        try:
            return self._decode(_strict(payload))
        except RecursionError:
            return unreadable("the JSON is nested too deeply")
        except ValueError:
            return unreadable(_explain(payload, error))


def _type_of(shape: Shape) -> Any:
    """Any JSON fits it, since one name may have different types in different kinds of event."""
    if not shape.is_partial or any(map(_NO_NAME_FOR_A_STRUCT.search, shape.fields)):
        return Any
    fields = [(attribute(name), _type_of(inner), None) for name, inner in shape.fields.items()]
    names = {attribute(name): name for name in shape.fields}
    part = msgspec.defstruct("Part", fields, rename=names, gc=False)
    one = part | str | int | float | bool | None
    return one | list[one | list[Any]]  # type: ignore[valid-type]


def _strict(payload: bytes) -> bytes:
    """What lax writers make, as JSON: no byte-order mark, and null for NaN and infinity.

    A broken character becomes NUL, which no id may hold. Anywhere else it does no harm.
    """
    text = payload.decode("utf-8-sig", errors="surrogateescape")
    document = json.loads(text, parse_constant=_number, parse_float=_number)
    return _SURROGATE.sub(r"\\u0000", json.dumps(document, ensure_ascii=False)).encode()


def _number(text: str) -> object:
    return finite(float(text))


def _explain(payload: bytes, error: Exception) -> str:
    if payload.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "the message starts with the byte-order mark of UTF-16: send UTF-8"
    if payload.count(b"\t") >= _TABS_OF_A_ROW and not payload.lstrip().startswith((b"{", b"[")):
        return "the message is a line of tab-separated values (TSV): have it sent as JSON"
    return str(error)
