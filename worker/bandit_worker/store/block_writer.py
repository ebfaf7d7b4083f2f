"""Writes each commit's blocks, and those of small commits again, as few large ones.

Live traffic would otherwise leave so many that loading them took twice as long.
"""

import sqlalchemy as sa

from bandit_worker.join.blocks import Block, blocks_of
from bandit_worker.join.changes import Changes
from bandit_worker.store import blocks

_MERGED_COMMITS = 60
_MERGED_TRIALS = 100_000


class BlockWriter:
    """Its three steps make one commit. After one that fails, it is of no more use."""

    def __init__(self, holding: blocks.Holding) -> None:
        self._holding = holding
        self._small: list[Changes] = []  # the latest commits, if they were small
        self._small_ids: list[int] = []  # of their blocks
        self._new: list[Block] = []
        self._merged_ids: list[int] = []

    def prepare(self, changes: Changes) -> None:
        """Does the slow part, before the transaction."""
        commits = [changes]
        if len(changes.shown.arm) >= _MERGED_TRIALS // 4:
            self._small, self._small_ids = [], []
        elif changes:
            self._small.append(changes)
        trials = sum(len(small.shown.arm) for small in self._small)
        if len(self._small) >= _MERGED_COMMITS or trials >= _MERGED_TRIALS:
            commits, self._merged_ids = self._small, self._small_ids
            self._small, self._small_ids = [], []
        self._new = blocks_of(*commits)

    def add(self, connection: sa.Connection) -> None:
        ids, self._new = blocks.add_blocks(connection, self._new, self._holding), []
        if self._small:
            self._small_ids += ids

    def delete_merged(self, connection: sa.Connection) -> None:
        if self._merged_ids:
            blocks.delete_blocks(connection, self._merged_ids)
            self._merged_ids = []
