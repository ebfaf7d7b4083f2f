"""Loading open trials that an hour of live traffic has stored, a little at each commit."""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from bandit_worker.arrays import Labels
from bandit_worker.clock import SECOND_US, SYSTEM_CLOCK, now_us
from bandit_worker.events.advice import no_advice
from bandit_worker.events.columns import KeyedSlates
from bandit_worker.join.changes import Changes
from bandit_worker.join.horizons import Horizons
from bandit_worker.join.join import Join
from bandit_worker.join.watermarks import Watermarks
from bandit_worker.kafka.topics import Topic
from bandit_worker.settings import Settings
from bandit_worker.store.block_writer import BlockWriter
from bandit_worker.store.blocks import EVERY_SHARD
from bandit_worker.store.database import Database
from bandit_worker.store.partitions import PartitionStore
from bandit_worker.store.topics import register
from benchmarks.stream.rig import CLICK_RATE, PARTITIONS, scratch

_COMMITS = 7200
_ARMS = [f"item-{n}" for n in range(1000)]


def commits(trials: int) -> Iterator[Changes]:
    rng, size, start_us = np.random.default_rng(1), trials // _COMMITS, now_us()
    nothing = Join(Settings(), Horizons(1)).settle(Watermarks(start_us))
    for number in range(_COMMITS):
        shown = KeyedSlates(
            size=np.ones(size, np.int16),
            experiment=Labels.of(["home"] * size),
            arm=Labels(_ARMS, rng.integers(len(_ARMS), size=size)),
            segment=Labels.blank(size),
            context=Labels.blank(size),
            position=np.zeros(size, np.int16),
            ts_us=np.full(size, start_us + number * SECOND_US // 2),
            cohort=np.zeros(size, np.uint8),
            viewer=np.zeros(size, np.uint32),
            rank=no_advice(size),
            relevance=no_advice(size),
            impression=rng.integers(2**64, size=size, dtype=np.uint64),
            partition=rng.integers(PARTITIONS, size=size, dtype=np.uint16),
            user=np.zeros(size, np.uint64),
        )
        clicked = shown[rng.random(size) < CLICK_RATE]
        yield replace(nothing, shown=shown, clicked=clicked, click_keys=clicked.keys())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000_000)
    args = parser.parse_args()
    topic = Topic("any", "any", PARTITIONS)
    with scratch() as deployment, closing(Database(deployment.database_url)) as database:
        database.migrate()
        with database.writing() as connection:
            register(
                connection, {"impressions": topic, "clicks": topic}, lambda _: [0] * PARTITIONS
            )
        writer = BlockWriter(EVERY_SHARD)
        for changes in commits(args.trials):
            writer.prepare(changes)
            with database.writing() as connection:
                writer.add(connection)
                writer.delete_merged(connection)
        store, began = PartitionStore(database, Settings(), "benchmark"), time.perf_counter()
        store.take(range(PARTITIONS))
        trials = store.load(SYSTEM_CLOCK).join.trials.trials
        print(f"{len(trials):,} trials in {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main()
