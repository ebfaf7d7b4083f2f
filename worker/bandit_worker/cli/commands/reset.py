from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from bandit_worker.cli import options
from bandit_worker.cli.confirmation import Yes, confirm
from bandit_worker.cli.output import print_result
from bandit_worker.errors import BanditError
from bandit_worker.events.records import Role
from bandit_worker.settings import Settings

if TYPE_CHECKING:
    from bandit_worker.store.database import Database


def reset(
    experiment: Annotated[str | None, typer.Argument(metavar="[EXPERIMENT]")] = None,
    topic: Annotated[
        Role | None, typer.Option(help="Instead, read a topic that was replaced from its start.")
    ] = None,
    yes: Yes = False,
    config: options.Config = None,
    database: options.Database = None,
    json: options.Json = False,
) -> None:
    """Forget all that was learned about an experiment."""
    with options.opening(config, database) as (target, settings):
        if (experiment is None) == (topic is None):
            raise BanditError("name either an experiment or a --topic")
        target.require_schema()
        if topic == "conversions" and not settings.kafka.conversions:
            result, said = _stop_conversions(target, yes)
        elif topic:
            result, said = _reset_topic(target, settings, topic, yes)
        else:
            result, said = _reset_experiment(target, settings, experiment or "", yes)
    print_result(json, result, said)


def _reset_experiment(
    database: Database, settings: Settings, experiment: str, yes: bool
) -> tuple[object, str]:
    from bandit_worker.store.reset import counts_of, reset_experiment

    with database.reading() as connection:
        counts = counts_of(connection, experiment)
    if not counts.arms:
        raise BanditError(f"{database} holds no counts of experiment {experiment!r}")
    consequences = [
        f"This forgets {experiment!r} in {database}: {counts}, and all that they taught.",
        "Blocked arms, priors, the holdout and a pause stay.",
    ]
    confirm(consequences, yes)
    forgotten = reset_experiment(database, settings, experiment)
    return {"experiment": experiment, "forgotten": forgotten}, f"{experiment}: forgot {forgotten}."


def _stop_conversions(database: Database, yes: bool) -> tuple[object, str]:
    from bandit_worker.store.topics import stop_conversions

    consequences = [
        f"kafka.conversions is not set, so this stops the counting of conversions in {database}.",
        "The remembered clicks are deleted. The totals, and what they taught, stay.",
    ]
    confirm(consequences, yes)
    with database.writing(patience_s=30) as connection:
        stop_conversions(connection)
    return {"topic": None}, "Conversions are no longer counted."


def _reset_topic(
    database: Database, settings: Settings, role: Role, yes: bool
) -> tuple[object, str]:
    from bandit_worker.kafka.cluster import Cluster
    from bandit_worker.store.topics import restart_topic

    topics = Cluster(settings.kafka).inputs()
    topic = topics[role]
    roles = [each for each in topics if topics[each] == topic]  # several, if it is a mixed topic
    consequences = [
        f"This makes the workers of {database} read {topic.name} from its start.",
        "What was learned stays, and nothing that they remember is counted twice.",
    ]
    consequences += [
        f"{each.capitalize()} older than they remember become dead letters."
        for each in roles
        if each != "clicks"
    ]
    confirm(consequences, yes)
    with database.writing(patience_s=30) as connection:
        for each in roles:
            restart_topic(connection, each, topic)
    return {"topic": topic.name}, f"Workers will read {topic.name} from its start."
