"""Dataclasses of arrays to bytes and back, as MessagePack. Nothing is pickled."""

from dataclasses import is_dataclass
from typing import Any, TypeVar

import msgspec
import numpy as np

from bandit_worker.errors import BanditError

T = TypeVar("T")
Fields = dict[str, Any]  # a dataclass as it was packed

# Each extension starts with the array's dtype and shape, and ends with data in C order.
_ARRAY = 1
_NARROWED_ARRAY = 2  # integers, less their least, in a smaller dtype; only one where all are equal
_WORTH_NARROWING = 16
_array_decoder = msgspec.msgpack.Decoder(tuple[str, tuple[int, ...], bytearray])
_narrowed_decoder = msgspec.msgpack.Decoder(tuple[str, tuple[int, ...], int, str, bytearray])


def pack(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_pack_array)


def unpack(data: bytes, kind: type[T]) -> T:
    """Every field must be there, and no other: a default must not stand in for what was stored."""
    fields = unpack_fields(data)
    try:
        value = msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise unreadable(f"{kind.__name__}: {error}") from None
    _require_same_fields(fields, value)
    return value


def unpack_fields(data: bytes) -> Fields:
    try:
        return msgspec.msgpack.decode(data, type=Fields, ext_hook=_unpack_array)
    except (TypeError, ValueError) as error:
        raise unreadable(str(error)) from None


def _require_same_fields(stored: Any, value: object) -> None:
    if is_dataclass(value):
        if odd := stored.keys() ^ value.__dataclass_fields__.keys():
            names = ", ".join(sorted(odd))
            raise unreadable(f"{type(value).__name__} has missing or unknown fields: {names}")
        for name, part in stored.items():
            _require_same_fields(part, getattr(value, name))
    elif isinstance(value, list) and value and is_dataclass(value[0]):
        for part, item in zip(stored, value, strict=True):
            _require_same_fields(part, item)


def unreadable(cause: str) -> BanditError:
    return BanditError(f"stored data is damaged, or does not match its format's number ({cause})")


def _pack_array(array: np.ndarray | np.generic) -> object:
    if isinstance(array, np.generic):
        return array.item()
    if array.dtype.hasobject:
        raise TypeError("an array of objects cannot be packed")
    if array.dtype.kind in "iu" and array.size >= _WORTH_NARROWING:
        least, most = int(array.min()), int(array.max())
        if (narrow := np.min_scalar_type(most - least)).itemsize < array.itemsize or least == most:
            steps = np.zeros(1, narrow) if least == most else (array - least).astype(narrow)
            return _extension(_NARROWED_ARRAY, array, least, steps.dtype.str, steps.tobytes())
    return _extension(_ARRAY, array, array.tobytes())


def _extension(code: int, array: np.ndarray, *parts: object) -> msgspec.msgpack.Ext:
    return msgspec.msgpack.Ext(code, msgspec.msgpack.encode((array.dtype.str, array.shape, *parts)))


def _unpack_array(extension: int, data: memoryview) -> object:
    if extension == _ARRAY:
        dtype, shape, values = _array_decoder.decode(data)
        return np.frombuffer(values, dtype).reshape(shape)
    dtype, shape, least, narrow, values = _narrowed_decoder.decode(data)
    array = np.full(shape, least, dtype)
    np.add(
        array.ravel(), np.frombuffer(values, narrow), array.ravel(), dtype=dtype, casting="unsafe"
    )
    return array
