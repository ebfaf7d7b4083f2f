"""The schema as the code sees it. `migrations/` creates it, and a test holds the two together."""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()

# Ids sort by their bytes, which is quick and the same on every server.
_Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _key(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, _Id, primary_key=True) for name in names]


def _lease() -> list[sa.Column[Any]]:
    return [
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("holder", sa.Text),
        sa.Column("lease_until_s", sa.Double, nullable=False),
    ]


def _packed() -> list[sa.Column[Any]]:
    return [*_required(sa.SmallInteger, "format"), *_required(sa.LargeBinary, "data")]


def _number(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, primary_key=True, autoincrement=False)


def _of_shards(name: str, *own: sa.Column[Any] | sa.Index) -> sa.Table:
    """Its `shards` are a set, as bits."""
    columns = [sa.Column("id", _Serial, primary_key=True), *_required(sa.BigInteger, "shards")]
    return sa.Table(name, metadata, *columns, *own, *_packed(), sqlite_autoincrement=True)


# What workers count. The view `arm_totals` reads the first of these.
arms = sa.Table(
    "bandit_arms",
    metadata,
    *_key("experiment", "arm"),
    *_required(sa.BigInteger, "impressions", "clicks", "first_streamed_us", "last_seen_us"),
)
history = sa.Table(  # behind the view `arm_history`
    "bandit_history",
    metadata,
    sa.Column("hour_us", sa.BigInteger, primary_key=True),
    *_key("experiment", "arm"),
    *_required(sa.BigInteger, "impressions", "clicks"),
    sa.Index("bandit_history_by_experiment", "experiment"),
)
topics = sa.Table("bandit_topics", metadata, *_key("role"), *_required(sa.Text, "name", "id"))
partitions = sa.Table(  # of the impression topic; a lease on one stands for a share of all work
    "bandit_partitions",
    metadata,
    _number("partition"),
    *_lease(),
    *_required(sa.BigInteger, "watermark_us", "click_watermark_us"),
    *_required(sa.Boolean, "clicks_behind"),
    *_required(sa.SmallInteger, "pressure"),
)
positions = sa.Table(
    "bandit_positions",
    metadata,
    *_key("role"),
    _number("partition"),
    sa.Column("next_offset", sa.BigInteger, key="offset", nullable=False),
    *_required(sa.BigInteger, "events"),
    *_required(sa.JSON, "latest_us"),
    *_required(sa.Boolean, "live"),
    *_required(sa.BigInteger, "median_us", "slow_by_us"),
)
horizons = sa.Table(
    "bandit_horizons",
    metadata,
    _number("shard"),
    *_required(sa.BigInteger, "horizon_us"),
    *_required(sa.JSON, "earlier_us"),  # by partition, where it differs
)
exchange = _of_shards("bandit_exchange", *_required(sa.Integer, "size"))
waiting_clicks = _of_shards("bandit_waiting_clicks")
blocks = _of_shards(
    "bandit_blocks",
    *_required(sa.Text, "kind"),
    *_required(sa.Integer, "size"),
    *_required(sa.BigInteger, "partitions", "newest_us"),
    *_required(sa.Boolean, "by_user"),
    sa.Index("bandit_blocks_by_age", "newest_us"),
)
# The second tier of the join. The view `arm_conversions` reads the first of these.
conversions = sa.Table(
    "bandit_conversions",
    metadata,
    sa.Column("id", _Serial, primary_key=True),
    *_required(_Id, "experiment", "arm"),
    *_required(sa.BigInteger, "conversions"),
    *_required(sa.Numeric().with_variant(sa.Double(), "sqlite"), "value"),
    sa.Index("bandit_conversions_by_arm", "experiment", "arm", unique=True),
    sqlite_autoincrement=True,
)
archive = sa.Table(
    "bandit_archive",
    metadata,
    sa.Column("id", _Serial, primary_key=True),
    *_required(sa.Text, "kind", "sorted_by"),
    *_required(sa.BigInteger, "newest_us"),
    *_required(sa.LargeBinary, "fingerprints"),
    *_packed(),
    sqlite_autoincrement=True,
)
attribution = sa.Table(
    "bandit_attribution", metadata, _number("id"), *_required(sa.BigInteger, "horizon_us")
)
replays = sa.Table(
    "bandit_replays",
    metadata,
    *_key("experiment", "fingerprint"),
    *_required(sa.BigInteger, "trials", "first_us", "last_us"),
    *_required(sa.Boolean, "may_overlap"),
)

# What the publisher learns: the model is its snapshot plus the journal of later commits.
journal = sa.Table(
    "bandit_journal",
    metadata,
    sa.Column("id", _Serial, primary_key=True),
    *_packed(),
    sqlite_autoincrement=True,
)
snapshots = sa.Table("bandit_snapshots", metadata, *_key("experiment"), *_packed())
posteriors = sa.Table(
    "arm_posteriors", metadata, *_key("experiment", "arm"), *_required(sa.Double, "alpha", "beta")
)
publisher = sa.Table(
    "bandit_publisher",
    metadata,
    _number("id"),
    *_lease(),
    *_required(sa.BigInteger, "version", "controls_version"),
)
ranking_keys = sa.Table(
    "bandit_ranking_keys", metadata, *_key("experiment"), *_required(sa.JSON, "message_keys")
)

# What operators set.
controls = sa.Table(
    "bandit_controls",
    metadata,
    *_key("experiment"),
    sa.Column("paused", sa.Boolean),
    sa.Column("holdout", sa.Double),
)
blocked_arms = sa.Table("bandit_blocked_arms", metadata, *_key("experiment", "arm"))
priors = sa.Table(
    "bandit_priors",
    metadata,
    *_key("experiment", "arm"),
    *_required(sa.Double, "mean", "strength"),
    sa.Column("leanings", sa.Text, nullable=False, server_default="{}"),  # JSON
)
floors = sa.Table(
    "bandit_floors", metadata, *_key("experiment", "arm"), *_required(sa.Double, "share")
)
verdicts = sa.Table(  # the publisher writes these too
    "bandit_verdicts",
    metadata,
    *_key("experiment"),
    *_required(sa.BigInteger, "decided_us"),
    sa.Column("winner", _Id),  # null once it is reopened
    *(sa.Column(name, sa.Double) for name in ("chance_best", "lead", "lift")),
)
