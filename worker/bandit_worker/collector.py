"""The garbage collector, as a worker wants it."""

import gc

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


def collect_seldom() -> None:
    """A batch is thousands of short-lived objects without cycles.

    Each would otherwise set off a search through everything that was imported.
    """
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
