"""A trained list policy: its file, and the scores that `Ranker` asks of it. Needs only NumPy."""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from bandit_worker.arrays import Floats, Ints
from bandit_worker.errors import BanditError
from bandit_worker.files.model_files import Arrays, ModelFormat
from bandit_worker.offline.listwise.actor import Planner
from bandit_worker.offline.listwise.network import Network
from bandit_worker.offline.listwise.scorecard import Scorecard
from bandit_worker.offline.listwise.state import CLICKS_REMEMBERED, NO_ARM, VIEWS_REMEMBERED, State
from bandit_worker.serving.ids import candidate_names, known_names
from bandit_worker.serving.personal import Crowding, fill_slots
from bandit_worker.serving.stamps import Stamp

_FORMAT = ModelFormat("bandit_worker_list_policy", 2, "a list policy", "train")


@dataclass(frozen=True, eq=False)
class ListPolicy:
    """Give one to `Ranker(list_policy=...)`. Its scores are those of its two parts, added up."""

    arms: list[str]  # code 1 onwards
    leaders: Ints  # the codes of a typical shortlist in training
    card: Scorecard | None = None
    planner: Planner | None = None
    stamp: Stamp = field(default_factory=lambda: Stamp.new("list-policy"))

    @property
    def shortlist(self) -> int:
        """How many of the bandit's leading candidates the policy chooses among."""
        return len(self.leaders)

    def state(self, history: Sequence[str], shown: Sequence[str]) -> State:
        return State(
            self._window(history, CLICKS_REMEMBERED), self._window(shown, VIEWS_REMEMBERED)
        )

    def slot_scores(
        self, history: Sequence[str], shown: Sequence[str], candidates: Sequence[str], k: int
    ) -> Floats:
        """[k, candidates]. Slots past those that were trained score like the last of them.

        An arm that training never saw is scored just above one of the leaders, a different one
        for different histories. So it is shown about as often as an average leader, for as long
        as the bandit shortlists it. Nothing is drawn here, which keeps propensities true.
        """
        history, shown = known_names(history, "history"), known_names(shown, "shown")
        codes, new = self._with_stand_ins(candidate_names(candidates), history, shown)
        scores = self._scores(self.state(history, shown), codes)
        scores[:, new] += 1e-3
        return scores.take(np.arange(k), axis=0, mode="clip")

    def crowding(
        self, history: Sequence[str], shown: Sequence[str], candidates: Sequence[str]
    ) -> Crowding | None:
        return self._crowding(self._with_stand_ins(candidates, history, shown)[0])

    def best_lists(self, states: State, shortlists: Ints) -> Ints:
        """The codes that would be served in a batch of visits, each from its own shortlist."""
        scores, codes = self._scores(states, shortlists).swapaxes(0, 1), shortlists.ravel()
        places = np.arange(len(codes)).reshape(shortlists.shape)
        by_slot = scores.reshape(len(scores), -1)
        filled = fill_slots(places, by_slot, self.shortlist, self._crowding(codes))
        return codes[filled[:, : len(scores)]]

    def save(self, path: str | Path) -> None:
        arms = np.frombuffer(json.dumps(self.arms).encode(), np.uint8)
        arrays = {"arms": arms, "leaders": self.leaders}
        if self.card:
            arrays |= self.card._asdict()
        if self.planner:
            arrays |= {"embeddings": self.planner.embeddings, **self.planner.actor._asdict()}
        _FORMAT.write(path, arrays, self.stamp)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        arrays, stamp = _FORMAT.read(path)
        try:
            arms = json.loads(arrays["arms"].tobytes())
            policy = cls(arms, arrays["leaders"], *_parts(arrays), stamp)
            if policy._is_whole():
                return policy
        except (LookupError, TypeError, ValueError):
            pass
        raise BanditError(f"{path} is damaged: its arrays do not make a list policy")

    def _is_whole(self) -> bool:
        """Arrays that do not fit together should fail here, and not in a request."""
        numbers = [*(self.card or ())]
        if self.planner:
            numbers += [self.planner.embeddings, *self.planner.actor]
        return bool(
            (self.card or self.planner)
            and all(isinstance(arm, str) for arm in self.arms)
            and (self.leaders.ndim, self.leaders.dtype.kind) == (1, "i")
            and 1 <= self.leaders.min() <= self.leaders.max() <= len(self.arms)
            and all(np.isfinite(array).all() for array in numbers)
            and (self.card is None or self.card.crowding.ndim == 0)
            and (self.planner is None or len(self.planner.embeddings) == len(self.arms) + 1)
            and np.isfinite(self.slot_scores(self.arms, self.arms, self.arms, 1)).all()
        )

    def _scores(self, state: State, codes: Ints) -> Floats:
        scores: Floats = sum(  # type: ignore[assignment]
            part.slot_scores(state, codes) / unit
            for part, unit in ((self.card, self.unit), (self.planner, 1))
            if part
        )
        return scores

    def _crowding(self, codes: Ints) -> Crowding | None:
        if self.card is None or self.card.crowding == 0:
            return None
        return Crowding(self.card.topics[codes], float(self.card.crowding) / self.unit)

    @cached_property
    def unit(self) -> float:
        """A leader's usual clicks. In this unit a scorecard's scores move like log weights."""
        card = self.card
        return float(card.attention.mean() * card.appeal[self.leaders].mean()) if card else 1.0

    @cached_property
    def _code_of(self) -> dict[str, int]:
        return {arm: code for code, arm in enumerate(self.arms, start=1)}

    def _codes(self, arms: Sequence[str]) -> Ints:
        code_of = self._code_of
        return np.array([code_of.get(arm, NO_ARM) for arm in arms], np.int32)

    def _window(self, arms: Sequence[str], places: int) -> Ints:
        latest = self._codes(arms[-places:])
        return np.concatenate([np.full(places - len(latest), NO_ARM, np.int32), latest])

    def _with_stand_ins(
        self, arms: Sequence[str], history: Sequence[str], shown: Sequence[str]
    ) -> tuple[Ints, list[int]]:
        """The arms' codes, and the rows of those that borrow a leader's."""
        codes = self._codes(arms)
        if new := np.flatnonzero(codes == NO_ARM).tolist():
            visit = _checksum(ascii([*history, *shown]))
            picks = [_checksum(f"{visit} {arms[row]!a}") % self.shortlist for row in new]
            codes[new] = self.leaders[picks]
        return codes, new


def _parts(arrays: Arrays) -> tuple[Scorecard | None, Planner | None]:
    card = planner = None
    if "topics" in arrays:
        card = Scorecard(*(arrays[name] for name in Scorecard._fields))
    if "embeddings" in arrays:
        actor = Network(*(arrays[name] for name in Network._fields))
        planner = Planner(arrays["embeddings"], actor)
    return card, planner


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode())
