"""A log's visits: the impressions that share a session, in time order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from bandit_worker.arrays import Ints, Mask, run_starts
from bandit_worker.errors import BanditError
from bandit_worker.logs.positions import positions_of
from bandit_worker.offline.listwise.network import Array
from bandit_worker.offline.listwise.state import CLICKS_REMEMBERED, NO_ARM, VIEWS_REMEMBERED, State

MAX_ARMS = 5000  # the most shown get embeddings; the rest are treated like new arms
MAX_SLOTS = 20
MAX_HORIZON = 40  # lists in a visit that is played out
MIN_VISITS = 200
_SHORTLIST_DRAWS = 256


class Steps(NamedTuple):
    """Impressions, with what came before and after each."""

    state: State
    arms: Array  # [impressions, slots]; NO_ARM where the list was shorter
    clicks: Array
    next_state: State
    left: Array
    could_stay: Array  # False at the log's longest length, which may be a limit and not a choice


@dataclass(frozen=True)
class Episodes:
    """Every trial: by visit, the earliest first; then by time and position."""

    arms: list[str]  # code 1 onwards, the most shown first
    slots: int
    codes: Ints
    clicked: Mask
    list_bounds: Ints  # impression `i` is the trials from `list_bounds[i]` to `list_bounds[i + 1]`
    visit_bounds: Ints  # likewise, a visit's impressions

    @classmethod
    def of(cls, log: pl.DataFrame, slots: int | None = None) -> Episodes:
        """From one experiment's rows of `read_log`. Slots default to the commonest list length."""
        _refuse_a_log_without_visits(log)
        trials = _in_order(log)
        by_views = trials.group_by("arm").len().sort("len", "arm", descending=[True, False])
        arms = by_views["arm"].head(MAX_ARMS).to_list()
        codes = trials["arm"].replace_strict(arms, range(1, len(arms) + 1), default=NO_ARM)
        list_bounds = _bounds(trials["list"].to_numpy())
        visit_bounds = _bounds(trials["visit"].to_numpy()[list_bounds[:-1]])
        slots = slots or min(int(np.bincount(np.diff(list_bounds)).argmax()), MAX_SLOTS)
        most_slots = min(int(np.diff(list_bounds).max()), MAX_SLOTS)
        if not 1 <= slots <= most_slots:
            raise BanditError(f"this log can teach lists of 1 to {most_slots} slots, not {slots}")
        clicked = trials["click"].to_numpy()
        return cls(arms, slots, codes.cast(pl.Int32).to_numpy(), clicked, list_bounds, visit_bounds)

    @property
    def visits(self) -> int:
        return len(self.visit_bounds) - 1

    @property
    def clicks_a_visit(self) -> float:
        return float(self.clicked.sum() / self.visits)

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.visit_bounds)

    @cached_property
    def visit_of(self) -> Ints:
        """Each impression's visit."""
        return np.repeat(np.arange(self.visits), self.lengths)

    @cached_property
    def depth(self) -> Ints:
        """For each impression, how many came before it in its visit."""
        return np.arange(len(self.visit_of)) - self.visit_bounds[self.visit_of]

    @cached_property
    def by_depth(self) -> Ints:
        """Every impression: the visits' first lists in order of time, then their second."""
        return np.argsort(self.depth, kind="stable")

    @cached_property
    def list_clicks(self) -> Ints:
        return np.diff(self._clicks_before[self.list_bounds])

    @cached_property
    def earlier_clicks(self) -> Ints:
        """For each impression, its visit's clicks before it."""
        before = self._clicks_before[self.list_bounds]
        return before[:-1] - before[self.visit_bounds[self.visit_of]]

    @cached_property
    def clicks_to_go(self) -> Ints:
        """For each impression, its visit's clicks from it on."""
        before = self._clicks_before[self.list_bounds]
        return before[self.visit_bounds[self.visit_of + 1]] - before[:-1]

    def refuse_what_cannot_teach(self, shortlist: int) -> None:
        if self.visits < MIN_VISITS:
            raise BanditError(f"training needs {MIN_VISITS} visits, and the log has {self.visits}")
        if self.lengths.max() == 1:
            raise BanditError("every session has one impression, so there is no visit to plan for")
        if shortlist < self.slots:
            raise BanditError(f"a shortlist of {shortlist} cannot fill {self.slots} slots")

    def shortlists(self, length: int, rng: np.random.Generator) -> Ints:
        """Thompson draws from the counts, so that training meets the arms that serving will."""
        shown = np.bincount(self.codes)[1:]
        clicked = np.bincount(self.codes, self.clicked)[1:]
        misses = 1 / self.clicked.mean() + shown - clicked
        draws = rng.beta(1 + clicked, misses, (_SHORTLIST_DRAWS, len(shown)))
        return (1 + np.argsort(-draws)[:, :length]).astype(np.int32)

    def steps(self, impressions: Ints) -> Steps:
        """Built on demand, since a state is many times the size of a trial."""
        visit = self.visit_of[impressions]
        visit_start = self.list_bounds[self.visit_bounds[visit]]
        start, end = self.list_bounds[impressions], self.list_bounds[impressions + 1]
        trials, filled = self._slots_of(impressions)
        lists_seen = self.depth[impressions] + 1
        return Steps(
            state=self._state(visit_start, start),
            arms=self.lists(impressions),
            clicks=filled & self.clicked.take(trials, mode="clip"),
            next_state=self._state(visit_start, end),
            left=lists_seen == self.lengths[visit],
            could_stay=lists_seen < self.lengths.max(),
        )

    def lists(self, impressions: Ints) -> Ints:
        trials, filled = self._slots_of(impressions)
        return np.where(filled, self.codes.take(trials, mode="clip"), NO_ARM)

    def _slots_of(self, impressions: Ints) -> tuple[Ints, Mask]:
        """Each slot's trial, and whether the list is that long."""
        trials = self.list_bounds[impressions][..., None] + np.arange(self.slots)
        return trials, trials < self.list_bounds[impressions + 1][..., None]

    def _state(self, start: Ints, end: Ints) -> State:
        """The state after the trials from `start` to `end`."""
        before = self._clicks_before
        return State(
            _last(self._clicked_codes, before[start], before[end], CLICKS_REMEMBERED),
            _last(self.codes, start, end, VIEWS_REMEMBERED),
        )

    @cached_property
    def _clicks_before(self) -> Ints:
        return np.cumulative_sum(self.clicked, include_initial=True)

    @cached_property
    def _clicked_codes(self) -> Ints:
        return self.codes[self.clicked]


def _in_order(log: pl.DataFrame) -> pl.DataFrame:
    """The distinct trials that belong to visits, sorted, with their `visit` and `list` numbered."""
    same_list = pl.col("ts").cast(pl.Int64).cast(pl.String)
    if "impression_id" in log:
        same_list = pl.coalesce("impression_id", same_list)
    trials = (
        log.drop_nulls("session")
        .with_row_index("row")
        .with_columns(
            visit=pl.col("session").rank("dense"),
            list=pl.col("row").min().over("session", same_list),
        )
    )
    return (
        trials.with_columns(position=positions_of(trials.with_columns(impression_id="list")))
        .with_columns(pl.col("ts").min().over("list"), pl.col("click").any().over("list", "arm"))
        .unique(["list", "arm"], keep="first")
        .sort(pl.col("ts").min().over("visit"), "visit", "ts", "list", "position", "row")
        .select("visit", "list", "arm", "click")
    )


def _refuse_a_log_without_visits(log: pl.DataFrame) -> None:
    if log.is_empty():
        raise BanditError("the log has no trials")
    for column, purpose in (("session", "grouped into visits"), ("ts", "put in order")):
        if column not in log or log[column].is_null().all():
            raise BanditError(
                f"the log has no {column}, so its impressions cannot be {purpose};"
                f" if it goes by another name, give --column {column}=THEIRS"
            )
    if len(experiments := log["experiment"].unique().sort()) > 1:
        names = ", ".join(map(repr, experiments.head(10)))
        raise BanditError(f"a policy is for one experiment; choose with --experiment: {names}")
    if not log.drop_nulls("session")["click"].any():
        raise BanditError("no visit has a click, so there is nothing to learn")


def _bounds(runs: Ints) -> Ints:
    return np.append(np.flatnonzero(run_starts(runs)), len(runs))


def _last(codes: Ints, start: Ints, end: Ints, count: int) -> Ints:
    places = end[..., None] + np.arange(-count, 0)
    return np.where(places >= start[..., None], codes.take(places, mode="clip"), NO_ARM)
