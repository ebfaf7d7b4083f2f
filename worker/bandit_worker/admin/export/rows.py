"""The rows of a log: made when their trials count, and held until no click can come."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from bandit_worker.events.advice import LAST_RANK
from bandit_worker.events.batch import EventBatch, spelled
from bandit_worker.events.columns import Impressions, KeyedSlates
from bandit_worker.events.decoder import Decoder
from bandit_worker.events.fields import LISTED
from bandit_worker.events.keys import hash_labels, trial_keys
from bandit_worker.events.messages import DEFAULT_EXPERIMENT
from bandit_worker.events.records import Records

_TEXT_FIELDS = ("impression_id", "segment", "user", "session", "policy", "version", "model")
_NUMBER_FIELDS = ("propensities", "candidate_ranks", "relevances")
TRIAL = ["key", "ts"]  # a key may count again, once its first trial is forgotten
_LISTING = ["key", "partition", "offset"]  # a trial in one message
_FEWEST_WORTH_RELEASING = 20_000


def rows_of(shown: Impressions, batches: Sequence[Records], decoder: Decoder) -> pl.DataFrame:
    """The trials that counted, one a row, with the fields that the join does not keep."""
    details = [_details(*decoder.parse(records, "impression")) for records in batches]
    counted = _identities(shown).with_columns(
        experiment=pl.Series(shown.experiment.tolist()),
        arm=pl.Series(shown.arm.tolist()),
        position=shown.position,
        partition=shown.partition,
        offset=shown.offset,
    )
    firsts = pl.concat(details).unique(_LISTING, keep="first")
    return counted.join(firsts, on=_LISTING, maintain_order="left").drop("partition", "offset")


class OpenRows:
    def __init__(self) -> None:
        self._rows: list[pl.DataFrame] = []
        self._clicked: list[pl.DataFrame] = []
        self._held, self._release_at = 0, _FEWEST_WORTH_RELEASING

    @property
    def worth_releasing(self) -> bool:
        """A release goes through all that is held, so it waits until that has grown by a share."""
        return self._held >= self._release_at

    def add(self, rows: pl.DataFrame) -> None:
        self._rows.append(rows)
        self._held += len(rows)

    def credit(self, clicked: KeyedSlates) -> None:
        if len(clicked):
            self._clicked.append(_identities(clicked))

    def release(self, before_us: int) -> pl.DataFrame:
        """Takes out the rows before a time, in time order, and says which were clicked."""
        if not self._rows:
            return pl.DataFrame()
        rows, self._rows = _split(self._rows, before_us)
        clicked, self._clicked = _split([rows.select(TRIAL).clear(), *self._clicked], before_us)
        self._held -= len(rows)
        self._release_at = self._held + max(self._held // 4, _FEWEST_WORTH_RELEASING)
        rows = rows.join(clicked.with_columns(click=True), TRIAL, "left", maintain_order="left")
        return rows.with_columns(pl.col("click").fill_null(False)).sort("ts", maintain_order=True)


def _split(parts: list[pl.DataFrame], before_us: int) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """The later rows stay in their parts, because merged text would share buffers for ever."""
    due, later = [parts[0].clear()], []
    for part in parts:
        is_due = part["ts"] < before_us
        if is_due.any():
            due.append(part.filter(is_due))
            part = part.filter(~is_due)
        if len(part):
            later.append(part)
    return pl.concat(due), later


def _identities(trials: KeyedSlates) -> pl.DataFrame:
    return pl.DataFrame({"key": trials.keys(), "ts": trials.ts_us})


def _details(batch: EventBatch) -> pl.DataFrame:
    """One row for each listed item of each event."""
    columns, event = batch.columns, np.repeat(np.arange(len(batch)), batch.parsed.sizes("arms"))
    numbers = {
        LISTED[name]: pl.Series(batch.numbers(name), nan_to_null=True) for name in _NUMBER_FIELDS
    }
    rank = numbers["candidate_rank"].clip(upper_bound=LAST_RANK)  # as the worker takes it
    numbers["candidate_rank"] = rank.set((rank < 0).fill_null(False), None).floor()
    key = trial_keys(
        hash_labels(spelled(columns["impression_id"]))[event],
        hash_labels(batch.arms()),
        hash_labels(spelled(columns["experiment"], DEFAULT_EXPERIMENT))[event],
    )
    texts = {name: _texts(columns[name]) for name in _TEXT_FIELDS}
    contexts = [None if c is None else msgspec.json.encode(c) for c in columns["context"]]
    context = pl.Series(contexts, dtype=pl.Binary).cast(pl.String)
    origin = dict(zip(("partition", "offset"), batch.origin(), strict=True))
    return pl.DataFrame({**texts, "context": context, **origin})[event].with_columns(
        key=key, **numbers
    )


def _texts(values: list[Any]) -> pl.Series:
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
