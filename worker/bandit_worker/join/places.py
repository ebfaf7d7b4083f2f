"""Which new names get a place, where a scope holds only so many."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import numpy as np

from bandit_worker.arrays import Ints, Labels, Mask, Table, distinct, groups
from bandit_worker.clock import LONG_AGO_US


@dataclass(frozen=True)
class Sightings(Table):
    """Distinct names within their scopes, such as arms within experiments."""

    scope: Labels
    name: Labels
    last_seen_us: Ints


# Is told which of some names are live already, and how many are in the scope of each.
# Answers which of them have a place.
Admission = Callable[[Mask, Ints], Mask]
# Counts the live names for an admission, and returns its answer. It is also given the time since
# which each must have been seen. One that several workers share must let them in one at a time.
Census = Callable[[Sightings, Ints, Admission], Mask]


def sightings(scope: Labels, name: Labels, ts_us: Ints) -> tuple[Sightings, Ints]:
    """Also returns which of them each row is."""
    names, pair = len(name.names) or 1, name.codes
    if len(scope.names) > 1:
        pair = scope.codes.astype(np.int64) * names + pair
    pairs, sighting = distinct(pair)
    last_seen_us = np.full(len(pairs), LONG_AGO_US)
    np.maximum.at(last_seen_us, sighting, ts_us)
    scopes, own_names = Labels(scope.names, pairs // names), Labels(name.names, pairs % names)
    return Sightings(scopes, own_names, last_seen_us), sighting


def admit(scope: Ints, is_live: Mask, room: Ints, sighting: Ints, message: Ints) -> Mask:
    """Which sightings have a place. The last two columns list them by message, in its turn."""
    has_place = is_live | (np.bincount(scope, ~is_live)[scope] <= room)
    rows = np.flatnonzero(~has_place[sighting])
    for _, own in groups(scope[sighting[rows]]):
        wanted = sighting[rows[own]]
        has_place[list(_in_turn(wanted, message[rows[own]], int(room[wanted[0]])))] = True
    return has_place


def _in_turn(sighting: Ints, message: Ints, room: int) -> set[int]:
    """A message that does not fit takes no place from those after it."""
    admitted: set[int] = set()
    for _, rows in groupby(zip(message.tolist(), sighting.tolist(), strict=True), itemgetter(0)):
        if len(admitted) >= room:
            break
        new = {wanted for _, wanted in rows} - admitted
        if len(admitted) + len(new) <= room:
            admitted |= new
    return admitted
