"""Conversion events to their lines."""

import numpy as np

from bandit_worker.arrays import Floats, Ints, Mask, distinct, sum_by
from bandit_worker.events.batch import EventBatch
from bandit_worker.events.columns import Conversions, Decoded
from bandit_worker.events.keys import hash_texts
from bandit_worker.events.records import Reason
from bandit_worker.settings import Settings


def wanted_of_conversions(settings: Settings) -> list[str]:
    """A plural stands for its singular too. Only these two singulars mean something else."""
    mapped, singular_of = settings.fields.conversion, {"values": "value", "quantities": "quantity"}
    singulars = [one for plural, one in singular_of.items() if plural not in mapped]
    return ["conversion_id", "user", "impression_id", "arms", *singular_of, "ts", *singulars]


def decode_conversions(batch: EventBatch, most_lines: int) -> Decoded[Conversions]:
    batch.require("conversion_id")
    batch.require("user", unless=batch.has("impression_id"), why=", and so is `impression_id`")
    arm, arms = batch.arms(), batch.parsed.sizes("arms")
    batch.check_labels("arms", arm, arms)
    # One that names no arm may still list its lines' values.
    sizes = np.where(arms > 0, arms, np.maximum(batch.parsed.sizes("values"), 1))
    detail = f"more than {most_lines} lines (limits.arms_per_impression)"
    batch.refuse(sizes > most_lines, Reason.OVER_LIMIT, detail)

    event, has_arms = np.arange(len(batch)).repeat(sizes), (arms > 0).repeat(sizes)
    code, is_used = np.zeros(len(event), np.int64), np.ones(len(event), bool)
    code[has_arms], is_used[has_arms] = arm.codes + 1, ~arm.equals("")
    lines, line = distinct((event * (len(arm.names) + 1) + code)[is_used])
    value = sum_by(line, _values(batch, sizes, is_used)[is_used], len(lines))
    event, code = np.divmod(lines, len(arm.names) + 1)
    batch.refuse(event[np.isinf(value)], Reason.INVALID, f"{batch.label('values')} is infinite")

    ts_us, dated = batch.times()
    partition, offset = batch.origin()
    conversions = Conversions(
        conversion=batch.hashes("conversion_id")[event],
        user=batch.hashes("user", checked=False)[event],
        impression=batch.hashes("impression_id")[event],
        arm=np.append(np.uint64(0), hash_texts(arm.names))[code],
        value=value,
        ts_us=ts_us[event],
        partition=partition[event],
        offset=offset[event],
        dated=dated[event],
    )
    return batch.decoded(conversions, event)


def _values(batch: EventBatch, sizes: Ints, is_used: Mask) -> Floats:
    """Of each listed item. A whole order's value is shared evenly, whatever the quantities."""
    is_price = (sizes == 1) & batch.has("quantity")
    is_total = (batch.parsed.sizes("values") == 1) & batch.has("value") & ~is_price
    values = _amounts(batch, "values", np.where(is_total, 1, sizes))
    values = values.repeat(np.where(is_total, sizes, 1).repeat(np.where(is_total, 1, sizes)))
    quantities, event = _amounts(batch, "quantities", sizes), np.arange(len(batch)).repeat(sizes)
    sharing = np.maximum(sum_by(event, 1.0 * is_used), 1)[event]
    with np.errstate(over="ignore"):
        return np.where(is_total[event], values / sharing, values * quantities)


def _amounts(batch: EventBatch, field: str, sizes: Ints) -> Floats:
    """So many of each event, with 1 for any that is absent."""
    stated = batch.parsed.sizes(field)
    detail = f"{batch.label(field)} and {batch.label('arms')} differ in length"
    batch.refuse((stated > 0) & (stated != sizes), Reason.INVALID, detail)
    is_absent = np.isnan(amounts := batch.numbers(field, sizes))
    batch.require_finite(field, np.arange(len(batch)).repeat(sizes)[is_absent])
    return np.where(is_absent, 1.0, amounts)
