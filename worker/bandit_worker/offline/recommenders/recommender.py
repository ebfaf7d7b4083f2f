"""A fitted model as a service holds it: loaded from a file, and handed to a `Ranker`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from scipy.sparse import csr_array, eye_array

from bandit_worker.arrays import Floats, Ints, Mask
from bandit_worker.errors import BanditError
from bandit_worker.files.model_files import ModelFormat
from bandit_worker.offline.recommenders.archive import flatten, rebuild
from bandit_worker.offline.recommenders.calibration import (
    HISTORY,
    MultiplierCurve,
    Norms,
    as_served,
    outcomes_of,
)
from bandit_worker.offline.recommenders.dataset import Dataset, Feedback
from bandit_worker.offline.recommenders.interface import Scorer
from bandit_worker.offline.recommenders.models import NEED_TEXT, model_named
from bandit_worker.offline.recommenders.models.clusters import Clusters
from bandit_worker.offline.recommenders.validation import hold_out_viewers
from bandit_worker.serving.ids import candidate_names, known_names
from bandit_worker.serving.stamps import Stamp

_FORMAT = ModelFormat("bandit_worker_recommender", 1, "a model", "fit")
_VIEWERS_FOR_NORMS = 1000


class Recommender:
    """Scores items from a viewer's history. It never changes, so threads may share it."""

    def __init__(
        self,
        name: str,
        items: list[str],
        model: Scorer,
        norms: Norms,
        lift: MultiplierCurve,
        stamp: Stamp,
        judged: Mask,
    ) -> None:
        self.name = name
        self.items = items
        self.model = model
        self.norms = norms
        self.lift = lift
        self.stamp = stamp
        self._judged = judged  # the items that the model knows anything of
        self._row_of = {item: row for row, item in enumerate(items)}

    @classmethod
    def fit(cls, name: str, data: Dataset, seed: int = 0, previous: Self | None = None) -> Self:
        """Measures the multipliers on viewers that a first fit never saw, then fits on all.

        Clusters keep the names that they have in the `previous` model.
        """
        kind, random = model_named(name), np.random.default_rng(seed)
        rest, episodes = hold_out_viewers(data, random)
        viewers = [as_served(episode.before.likes) for episode in episodes]
        viewers = [viewers[i] for i in random.permutation(len(viewers))[:_VIEWERS_FOR_NORMS]]

        model = kind.fit(rest)
        norms = Norms.of(model, viewers, len(data.items))
        lift = MultiplierCurve.fit(outcomes_of(model, norms, episodes, data, random))
        model = kind.fit(data)
        if isinstance(model, Clusters) and previous and isinstance(previous.model, Clusters):
            model = model.named_after(previous.model, data.clicks, previous._likes_in(data))
        norms = Norms.of(model, viewers, len(data.items))
        reads_text = data.text is not None and name in {*NEED_TEXT, "hybrid"}
        judged = np.isin(np.arange(len(data.items)), data.rows.item) | reads_text
        return cls(name, data.items, model, norms, lift, Stamp.new(name), judged)

    def affinity(self, history: Iterable[str | int], candidates: Sequence[str | int]) -> Floats:
        """How many times likelier than others this viewer is to click each candidate.

        `history` is what they clicked, oldest first. Where the model knows nothing, it says 1.
        """
        return self.multipliers(
            self._liked(history), self._rows(candidate_names(tuple(candidates)))
        )

    def segment(self, history: Iterable[str | int]) -> str | None:
        """The viewer's cluster; None if it is in doubt, or the model is not `clusters`."""
        if isinstance(self.model, Clusters) and len(liked := self._liked(history)):
            return self.model.segment(Feedback.of_likes(liked[-HISTORY:]))
        return None

    def multipliers(self, liked: Ints, rows: Ints) -> Floats:
        """`affinity` by the items' rows, with -1 for an unknown candidate."""
        multipliers, known = np.ones(len(rows)), (rows >= 0) & self._judged[rows]
        if len(liked) and known.any():
            viewer, rows = as_served(liked), rows[known]
            appeal = self.norms.appeal(self.model.scores(viewer), rows)
            multipliers[known] = self.lift(appeal, np.isin(rows, viewer.item))
        return multipliers

    def save(self, path: str | Path) -> None:
        arrays = {
            "name": self.name,
            "judged": self._judged,
            "items": np.frombuffer(msgspec.json.encode(self.items), np.uint8),
            **dict(flatten(self.model, "model")),
            **dict(flatten(self.norms, "norms")),
            **dict(flatten(self.lift, "lift")),
        }
        _FORMAT.write(path, arrays, self.stamp)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        arrays, stamp = _FORMAT.read(path)
        try:
            name = str(arrays["name"])
            items = msgspec.json.decode(arrays["items"].tobytes(), type=list[str])
            loaded = cls(
                name,
                items,
                rebuild(model_named(name), arrays, "model"),
                rebuild(Norms, arrays, "norms"),
                rebuild(MultiplierCurve, arrays, "lift"),
                stamp,
                arrays.get("judged", np.ones(len(items), bool)),
            )
            # Arrays that do not fit together should fail here, and not in a request.
            if not np.isfinite(loaded.affinity(loaded.items[-1:], loaded.items)).all():
                raise ValueError("its scores are not numbers")
        except (LookupError, TypeError, ValueError, msgspec.DecodeError) as error:
            raise BanditError(f"{path} is damaged: {error}") from None
        return loaded

    def _liked(self, history: Iterable[str | int]) -> Ints:
        rows = self._rows(known_names(tuple(history), "history"))
        return rows[rows >= 0]

    def _likes_in(self, data: Dataset) -> csr_array:
        """Its users x this model's items."""
        rows = self._rows(data.items)
        known = np.flatnonzero(rows >= 0)
        return data.clicks[:, known] @ eye_array(len(self.items), format="csr")[rows[known]]

    def _rows(self, items: list[str]) -> Ints:
        return np.array([self._row_of.get(item, -1) for item in items], np.int64)
