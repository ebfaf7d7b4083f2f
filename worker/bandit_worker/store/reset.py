"""Takes one experiment's counts out of the database, or puts others in their place."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import sqlalchemy as sa

from bandit_worker.events.evidence import Converted
from bandit_worker.events.keys import hash_labels
from bandit_worker.join.blocks import (
    Block,
    Kind,
    credit_blocks,
    keys_without_click,
    trial_blocks,
    unpack_trials,
    without_credits,
)
from bandit_worker.join.changes import Totals
from bandit_worker.join.conversions.attribution import Attribution
from bandit_worker.join.hourly import Hourly
from bandit_worker.settings import Settings
from bandit_worker.store import tables
from bandit_worker.store.blocks import add_blocks, block_row, pages, read_blocks
from bandit_worker.store.conversions import StoredMemory, add_conversions, read_conversions
from bandit_worker.store.database import Database
from bandit_worker.store.history import add_history
from bandit_worker.store.model import editing_model
from bandit_worker.store.replays import read_replays
from bandit_worker.store.totals import COUNTED, add_totals


@dataclass(frozen=True)
class Counts:
    arms: int
    impressions: int
    clicks: int
    replayed: int  # how many rows of log files went into them
    conversions: int
    value: float

    def __str__(self) -> str:
        counts = (
            f"{self.impressions:,} impressions and {self.clicks:,} clicks of {self.arms:,} arms"
        )
        earned = f", with {self.conversions:,} conversions worth {self.value:,.2f}"
        return counts + earned if self.conversions else counts


def counts_of(connection: sa.Connection, experiment: str) -> Counts:
    arms = tables.arms.c
    query = sa.select(sa.func.count(), sa.func.sum(arms.impressions), sa.func.sum(arms.clicks))
    count, impressions, clicks = connection.execute(
        query.where(arms.experiment == experiment, COUNTED)
    ).one()
    replayed = sum(r.trials for r in read_replays(connection) if r.experiment == experiment)
    earned = read_conversions(connection, experiment).values()
    conversions, value = sum(n for n, _ in earned), sum(own for _, own in earned)
    return Counts(count, int(impressions or 0), int(clicks or 0), replayed, conversions, value)


def reset_experiment(database: Database, settings: Settings, experiment: str) -> Counts:
    """Returns what was forgotten. Its trials stay open, so that their repeats are still known."""
    with editing_model(database, settings) as (connection, model):
        forgotten = counts_of(connection, experiment)
        _delete_counts(connection, experiment)
        model.forget(experiment)
        connection.execute(tables.verdicts.delete().filter_by(experiment=experiment))
        for _, block in _stored_blocks(connection, "trials"):
            trials = unpack_trials(block)
            own = trials[trials.experiment.equals(experiment)].singly()
            # A trial earns one click at most, so one that is marked as clicked earns no more.
            add_blocks(connection, credit_blocks(own, np.zeros(len(own), np.uint64)))
    return forgotten


def replace_counts(
    connection: sa.Connection,
    experiment: str,
    totals: Totals,
    hourly: Hourly | None,
    blocks: Sequence[Block],
) -> None:
    """Replaces totals, history, open trials and credits. The workers must be fenced."""
    _delete_counts(connection, experiment)
    _delete_open_trials(connection, experiment)
    add_totals(connection, totals)
    if hourly:
        add_history(connection, hourly)
    add_blocks(connection, blocks)


def replace_conversions(
    connection: sa.Connection,
    settings: Settings,
    experiment: str,
    recount: Attribution,
    recounted: Sequence[Converted],
) -> Converted:
    """Follows `replace_counts`. Returns what other experiments gain or lose by it.

    What is final is taken from the recount. The rest is attributed as a worker would, so that a
    click which is yet to come finds the credits where the rule has them.
    """

    def same() -> nullcontext[sa.Connection]:
        return nullcontext(connection)

    stored = Attribution(settings.join, memory := StoredMemory(settings.join, same, same))
    (own, rivals), lines = recount.clicks_of(experiment), recount.memory.lines.rows
    # A rival that the workers remember keeps its own tally, and any other earns nothing.
    rivals = replace(rivals, tally=np.zeros_like(rivals.tally))
    clicks = rivals.concatenate([rivals, stored.to_remember(own)])
    from_us = stored.remembered_from_us
    clicks, lines = clicks[clicks.ts_us >= from_us], lines[lines.ts_us >= from_us]
    withdrawn = stored.withdraw_all_but(lines)
    memory.write(connection)
    open_ = withdrawn.concatenate([withdrawn, stored.step(clicks, lines, Counter())]).part(
        Converted
    )
    memory.write(connection)
    final = Converted.concatenate(recounted)
    add_conversions(
        connection, Converted.concatenate([final[final.ts_us < memory.horizon_us], open_])
    )
    return open_[~open_.experiment.equals(experiment)]


def _delete_counts(connection: sa.Connection, experiment: str) -> None:
    for table in (tables.arms, tables.history, tables.conversions, tables.replays):
        connection.execute(table.delete().where(table.c.experiment == experiment))


def _delete_open_trials(connection: sa.Connection, experiment: str) -> None:
    """Blocks keep their ids, and so their order."""
    keys = [np.empty(0, np.uint64)]
    credits = (keys_without_click(block) for _, block in _stored_blocks(connection, "credits"))
    unowned = set(np.concatenate([*keys, *credits]).tolist())
    for block_id, block in _stored_blocks(connection, "trials"):
        slates = unpack_trials(block)
        own = slates.experiment.equals(experiment)
        if unowned:  # a credit that names no experiment belongs to the first trial that fits it
            trials = slates.singly()
            unnamed = trials.keys() - hash_labels(trials.experiment)
            first_fit = unowned.intersection(unnamed.tolist())
            keys.append(
                unnamed[
                    own.repeat(slates.size) & np.isin(unnamed, np.array(list(first_fit), np.uint64))
                ]
            )
            unowned -= first_fit
        if own.any():
            keys.append(slates[own].keys())
            _rewrite(connection, block_id, next(trial_blocks(slates[~own]), None))
    sorted_keys = np.sort(np.concatenate(keys))
    for block_id, block in _stored_blocks(connection, "credits"):
        if (rest := without_credits(block, sorted_keys)).size < block.size:
            _rewrite(connection, block_id, rest)


def _rewrite(connection: sa.Connection, block_id: int, block: Block | None) -> None:
    if block and block.size:
        connection.execute(tables.blocks.update().filter_by(id=block_id).values(block_row(block)))
    else:
        connection.execute(tables.blocks.delete().filter_by(id=block_id))


def _stored_blocks(connection: sa.Connection, kind: Kind) -> Iterator[tuple[int, Block]]:
    for ids in pages(connection):
        page = list(zip(ids, read_blocks(connection, ids), strict=True))
        yield from ((block_id, block) for block_id, block in page if block.kind == kind)
