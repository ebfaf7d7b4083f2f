"""The policies to judge, as the user names them."""

from __future__ import annotations

import csv
import re
from dataclasses import dataclass
from typing import get_args

from bandit_worker.errors import BanditError
from bandit_worker.settings import Settings
from bandit_worker.settings.experiment import Goal, PolicyName
from bandit_worker.settings.loading import validate_settings

_FIXED = "fixed"
_READ_BY_EVERY_POLICY = {"half_life", "retire_after"}


@dataclass(frozen=True)
class Contender:
    name: str  # as given: "thompson", "epsilon-greedy:epsilon=0.2" or "fixed:a,b,c"
    policy: str
    order: list[str]  # the arms of a fixed order
    parameters: dict[str, object]

    @classmethod
    def named(cls, name: str) -> Contender:
        policy, _, details = name.partition(":")
        if policy == _FIXED:
            order = read_arms(details)
            if not order or len(set(order)) < len(order):
                raise BanditError(f"--policy {name}: name each arm once, as in fixed:a,b,c")
            return cls(name, policy, order, {})
        if policy not in get_args(PolicyName):
            known = ", ".join(get_args(PolicyName))
            raise BanditError(f"unknown policy {name!r}: choose from {known} and fixed:ARM,ARM,...")
        contender = cls(name, policy, [], _parameters(name, details))
        contender.settings(Settings(), "")  # so that a mistake shows before the log is read
        return contender

    @property
    def learns(self) -> bool:
        return self.policy not in (_FIXED, "random")

    def settings(self, configured: Settings, experiment: str, goal: Goal = "clicks") -> Settings:
        """This policy in place of the experiment's, keeping the configured values that it reads.

        It aims for `goal`, unless it names one of its own.
        """
        own = configured.experiment(experiment)
        kept = own.model_fields_set if own.policy == self.policy else _READ_BY_EVERY_POLICY
        values = own.model_dump(include=kept) | {"goal": goal} | self.parameters
        try:
            chosen = validate_settings({"defaults": values | {"policy": self.policy, "holdout": 0}})
        except BanditError as error:
            cause = re.sub(r" defaults\.?", " ", str(error), count=1).replace(" :", ":")
            raise BanditError(f"--policy {self.name}: {cause}") from None
        # Offline work reads no framed messages, so it needs no registry, login or extra.
        changes = {"defaults": chosen.defaults, "experiments": {}, "schema_registry": {}}
        return configured.model_copy(update=changes)


def read_arms(text: str) -> list[str]:
    """Ids between commas. As in CSV, one that holds a comma goes in double quotes."""
    rows = csv.reader(text.splitlines(keepends=True), skipinitialspace=True)
    return [arm for row in rows for arm in row if arm]


def _parameters(name: str, details: str) -> dict[str, object]:
    parameters: dict[str, object] = {}
    for pair in re.findall(r"(?:\[.*?\]|[^,])+", details):
        key, _, value = (part.strip() for part in pair.partition("="))
        if not value or key in ("policy", "holdout"):
            raise BanditError(
                f"--policy {name}: give the policy's own settings, as in epsilon-greedy:epsilon=0.2"
            )
        parameters[key] = value.strip("[]").split(",") if value.startswith("[") else value
    return parameters
