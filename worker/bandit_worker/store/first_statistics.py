"""Statistics of format 1, in which trials lost their time after one window, as format 2.

It builds plain fields and no dataclass, so that it stays true when those change.
"""

import numpy as np

from bandit_worker.arrays import Floats
from bandit_worker.clock import LONG_AGO_US, SECOND_US
from bandit_worker.packing import Fields


def with_histories(fields: Fields) -> Fields:
    cells, pace = dict(fields["cells"]), fields["pace"]
    trials = [_part(young, is_clicks=False) for young in _dated(cells.pop("trials"))]
    clicks = [_part(young, is_clicks=True) for young in _dated(cells.pop("clicks"))]
    _in_one_period([part["buckets"] for part in trials + clicks])
    delays = [_part(young, is_clicks=True) for young in _dated(fields["delays"])]

    # When an arm first came was not kept, but how many lists had been served by then was.
    started_us = pace["started_us"] if pace["started_us"] > LONG_AGO_US else fields["last_shown_us"]
    run = pace["debut"] / max(pace["slot_trials"].max(), 1)
    born_us = started_us + (run * max(fields["last_shown_us"] - started_us, 0)).astype(np.int64)
    no_keys = {"keys": np.zeros(0, np.uint32), "counts": np.zeros(0), "faded_to_us": LONG_AGO_US}
    return fields | {
        "weighed_impressions": fields["impressions"].astype(float),
        "first_shown_us": np.minimum(born_us, fields["arms"]["last_shown_us"]),
        "cells": cells | {"history": _history(trials + clicks)},
        "delays": _history(delays),
        "contexts": {
            "features": [],
            "values": [],
            "together": np.zeros((0, 0)),
            "history": _history([]),
            "newcomers": no_keys,
        },
        "users": no_keys,
        "relevance": {"recent": np.zeros(0), "centre": 0.0},
        "fitted": {
            "clock_us": LONG_AGO_US,
            "slot_weights": np.ones(1),
            "advice_weights": np.zeros(2),
        },
        "unfitted_trials": 0,
    }


def _dated(tally: Fields) -> list[Fields]:
    """Its young parts, and its mature counts as one more, dated when they were last faded."""
    cell = np.flatnonzero(tally["mature"])
    mature = {
        "cell": cell,
        "count": tally["mature"][cell],
        "bucket": np.zeros_like(cell),
        "bucket_us": np.array([tally["faded_to_us"]]),
        "settled": True,
    }
    return [part for part in [mature, *tally["parts"]] if len(part["cell"])]


def _part(young: Fields, is_clicks: bool) -> Fields:
    count, bucket, ts_us = young["count"], young["bucket"], young["bucket_us"]
    total: Floats = np.bincount(bucket, count, len(ts_us)).astype(float)
    buckets = {
        "start_us": ts_us,
        "end_us": ts_us + 1,
        "mean_us": ts_us,
        "settled": np.full(len(ts_us), young.get("settled", False)),
        "trials": total * (not is_clicks),
        "clicks": total * is_clicks,
    }
    kinds = [count] if is_clicks else [0 * count, count, count, count * ts_us[bucket] / SECOND_US]
    return {"buckets": buckets, "bucket": bucket, "cell": young["cell"], "values": np.array(kinds)}


def _in_one_period(all_buckets: list[Fields]) -> None:
    """Trials and their clicks matured at different times, and can only be fitted as a whole.

    So every bucket is stretched back to a start of its own, before the first of them.
    """
    start_us = min((int(buckets["start_us"].min()) for buckets in all_buckets), default=0)
    for buckets in all_buckets:
        buckets["start_us"] = start_us - 1 - np.arange(len(buckets["start_us"]))
        start_us -= len(buckets["start_us"])


def _history(parts: list[Fields]) -> Fields:
    return {"parts": parts, "rows_until_merge": 0}
