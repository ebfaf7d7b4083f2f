"""Where the workers stand in the topics."""

from collections.abc import Mapping

import sqlalchemy as sa

from bandit_worker.events.records import Role
from bandit_worker.join.checkpoint import Checkpoint
from bandit_worker.kafka.cluster import Cluster
from bandit_worker.kafka.topics import Topic
from bandit_worker.store.checkpoints import read_checkpoint
from bandit_worker.store.topics import check_identities


def workers_checkpoint(
    connection: sa.Connection, cluster: Cluster, topics: Mapping[Role, Topic]
) -> Checkpoint | None:
    """Raises TopicReplaced where a worker would."""
    check_identities(connection, topics)
    checkpoint = read_checkpoint(connection)
    for role, offsets in checkpoint.offsets().items() if checkpoint else ():
        cluster.require_offsets(role, topics[role], dict(enumerate(offsets)))
    return checkpoint
