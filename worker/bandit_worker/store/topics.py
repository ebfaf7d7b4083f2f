"""Which topics the offsets belong to, and a row for each of their partitions."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import sqlalchemy as sa

from bandit_worker.clock import LONG_AGO_US
from bandit_worker.errors import BanditError
from bandit_worker.events.records import Role
from bandit_worker.join.checkpoint import Checkpoint, Pressure, ReadPosition
from bandit_worker.kafka.topics import Topic, TopicReplaced
from bandit_worker.store import tables
from bandit_worker.store.checkpoints import read_checkpoint, write_positions
from bandit_worker.store.leases import fence_everyone, lock_publisher_row
from bandit_worker.store.statements import insert


def register(
    connection: sa.Connection,
    topics: Mapping[Role, Topic],
    start_offsets: Callable[[Topic], list[int]],
) -> bool:
    """Checks that the topics are those read before, and adds any missing partition.

    Returns whether the database had offsets already.
    """
    lock_publisher_row(connection)
    check_identities(connection, topics)
    for role, topic in topics.items():
        row = insert(connection, tables.topics).values(role=role, name=topic.name, id=topic.id)
        connection.execute(row.on_conflict_do_nothing())

    if not (known := read_checkpoint(connection)):
        starts = {topic: start_offsets(topic) for topic in set(topics.values())}
        write_positions(
            connection, Checkpoint.at({r: starts[t] for r, t in topics.items()}).positions
        )
        _add_leases(connection, range(topics["impressions"].partitions), LONG_AGO_US, LONG_AGO_US)
        return False
    if "conversions" in topics.keys() - known.positions.keys():
        fence_everyone(connection)
        known = _start_conversions(connection, topics, known, start_offsets)
    for role, topic in topics.items():
        if added := range(len(known.positions[role]), topic.partitions):
            fence_everyone(connection)  # time goes by every partition, and shards by their number
            _add_partitions(connection, role, added, known)
    return True


def check_identities(connection: sa.Connection, topics: Mapping[Role, Topic]) -> None:
    """Raises TopicReplaced if the stored offsets belong to other topics."""
    for role, name, topic_id in connection.execute(sa.select(tables.topics)).all():
        if role not in topics:
            raise BanditError(
                f"the database counts conversions from {name}, and kafka.conversions is not set. "
                "Set it, or stop counting them with: bandit-worker reset --topic conversions"
            )
        if name != topics[role].name:
            raise TopicReplaced(role, f"kafka.{role} was {name} and is {topics[role].name}")
        if topic_id != topics[role].id:
            raise TopicReplaced(role, f"topic {name} was made anew")


def restart_topic(connection: sa.Connection, role: Role, topic: Topic) -> None:
    """Points the workers at a topic's start. Open trials stay, so repeats are still known."""
    fence_everyone(connection)
    identity = {"name": topic.name, "id": topic.id}
    row = insert(connection, tables.topics).values(role=role, **identity)
    connection.execute(row.on_conflict_do_update(index_elements=["role"], set_=identity))
    if not (known := read_checkpoint(connection)):
        return
    connection.execute(tables.positions.delete().filter_by(role=role))
    if role == "impressions":
        # A trial that one partition has forgotten may now come again in any other.
        connection.execute(tables.horizons.update().values(earlier_us={}))
        connection.execute(tables.partitions.delete())
    _add_partitions(connection, role, range(topic.partitions), known)


def stop_conversions(connection: sa.Connection) -> None:
    """The remembered clicks go. The totals, and what they taught, stay."""
    fence_everyone(connection)
    for table in (tables.topics, tables.positions):
        connection.execute(table.delete().filter_by(role="conversions"))
    connection.execute(tables.archive.delete())


def _start_conversions(
    connection: sa.Connection,
    topics: Mapping[Role, Topic],
    known: Checkpoint,
    start_offsets: Callable[[Topic], list[int]],
) -> Checkpoint:
    """A topic that is being read already is not read again, since its clicks are not remembered."""
    topic = topics["conversions"]
    read = [offsets for role, offsets in known.offsets().items() if topics[role] == topic]
    positions = dict(enumerate(map(ReadPosition, read[0] if read else start_offsets(topic))))
    write_positions(connection, {"conversions": positions})
    return replace(known, positions={**known.positions, "conversions": positions})


def _add_partitions(connection: sa.Connection, role: Role, added: range, known: Checkpoint) -> None:
    write_positions(connection, {role: dict.fromkeys(added, ReadPosition(0))})
    if role == "impressions":
        _add_leases(connection, added, known.watermark_us, known.click_watermark_us)


def _add_leases(
    connection: sa.Connection, added: range, watermark_us: int, click_watermark_us: int
) -> None:
    row = tables.partitions.insert().values(
        epoch=0,
        lease_until_s=0,
        watermark_us=watermark_us,
        click_watermark_us=click_watermark_us,
        clicks_behind=False,
        pressure=Pressure.NONE,
    )
    connection.execute(row, [{"partition": partition} for partition in added])
