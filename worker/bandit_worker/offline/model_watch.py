"""Keeps a Ranker on the latest contents of its model files."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from bandit_worker.errors import BanditError
from bandit_worker.offline.listwise import ListPolicy
from bandit_worker.offline.recommenders.recommender import Recommender
from bandit_worker.serving.ranker import Ranker

log = logging.getLogger(__name__)

_LOADERS: dict[str, Callable[[Path], Any]] = {
    "recommender": Recommender.load,
    "list_policy": ListPolicy.load,
}


class ModelWatch:
    def __init__(
        self,
        ranker: Ranker,
        *,
        recommender: str | Path | None = None,
        list_policy: str | Path | None = None,
    ) -> None:
        """Loads the files now. Only here does a missing or damaged one raise `BanditError`."""
        given = {"recommender": recommender, "list_policy": list_policy}
        self._ranker = ranker
        self._paths = {role: Path(path) for role, path in given.items() if path}
        self._seen: dict[str, object] = {}
        for role in self._paths:
            self._load(role)

    def refresh(self) -> bool:
        """Whether a changed file was taken. One that cannot be is logged, and the model stays."""
        taken = False
        for role, path in self._paths.items():
            if _signature(path) != self._seen[role]:
                try:
                    log.info("now serving %s", self._load(role))
                    taken = True
                except BanditError as error:
                    log.warning("%s; the model in use stays", error)
        return taken

    def _load(self, role: str) -> object:
        # Before the file is read, so that a change meanwhile is not missed.
        self._seen[role] = _signature(self._paths[role])
        model = _LOADERS[role](self._paths[role])
        self._ranker.use(**{role: model})
        return model.stamp.id


def _signature(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
