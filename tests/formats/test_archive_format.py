"""Remembered clicks and conversions are rows of one width, whose layout cannot change unnoticed."""

import struct

import pytest

from bandit_worker import BanditError
from bandit_worker.events.keys import hash_texts
from bandit_worker.store import tables
from tests.conversions.shop import TOPIC, visit
from tests.store.holders import execute
from tests.support.counting import World
from tests.support.traffic import T0, conversion

ADA, LIST, ORDER, HOME, ARM = hash_texts(["ada", "1", "o", "home", "a"]).tolist()
SHOWN_US = T0 * 10**6
CLICK = struct.pack(
    "<qQQqB?QQq", SHOWN_US + 10**6, ADA, LIST, SHOWN_US, ADA % 64, True, HOME, ARM, 1
)
LINE = struct.pack(
    "<qQQQQdq", SHOWN_US + 9 * 10**6, ORDER, ADA, 0, ARM, 2.5, SHOWN_US + (9 - 604_800) * 10**6
)


@pytest.fixture
def world():
    world = World(**TOPIC)
    world.worker().feed(
        *visit(1, experiment="home"), [conversion("o", 9, user="ada", arm="a", value=2.5)]
    )
    return world


def test_first_layout(world):
    stored = {(row.kind, row.format): row.data for row in world.rows(tables.archive)}
    assert stored == {("clicks", 1): CLICK, ("conversions", 1): LINE}


@pytest.mark.parametrize("sorted_by", ["", "user"])
def test_layout_from_a_newer_release_is_refused(world, sorted_by):
    execute(world.database, tables.archive.update().values(format=2, sorted_by=sorted_by))
    with pytest.raises(BanditError, match=r"archive in format 2.*upgrade"):
        world.worker()
