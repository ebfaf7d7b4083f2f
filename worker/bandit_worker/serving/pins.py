"""Arms that the caller fixes in their slots. The policy fills the others, so its chances hold."""

from collections.abc import Collection, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np

from bandit_worker.errors import BanditError
from bandit_worker.serving.ids import required_id
from bandit_worker.serving.ranking import ArmId

T = TypeVar("T")


class Pins(Generic[ArmId]):
    def __init__(
        self, pinned: Mapping[int, ArmId], k: int | None, blocked: Collection[str]
    ) -> None:
        if not isinstance(pinned, Mapping):
            raise BanditError('pinned must map slots to arms, such as {0: "promo"}')
        for slot in pinned:
            if type(slot) is bool or not isinstance(slot, int | np.integer) or slot < 0:
                raise BanditError(f"pinned: slots are whole numbers from 0, not {slot!r:.80}")
            if k is not None and slot >= k:
                raise BanditError(
                    f"pinned: slots count from 0, so a list of {k} has no slot {slot}"
                )
        slot_of = {str(required_id(pinned[slot], "pinned")): slot for slot in sorted(pinned)}
        if len(slot_of) < len(pinned):
            raise BanditError("pinned: an arm can have only one slot")
        self.names = [name for name in slot_of if name not in blocked]
        self.slots = [slot_of[name] for name in self.names]
        self.arms = [pinned[slot] for slot in self.slots]

    def among(self, free: Sequence[T], own: Sequence[T]) -> list[T]:
        """What goes with each slot. A pin moves up if too few arms are left to go before it."""
        merged = list(free)
        for slot, value in zip(self.slots, own, strict=True):
            merged.insert(min(slot, len(merged)), value)
        return merged
