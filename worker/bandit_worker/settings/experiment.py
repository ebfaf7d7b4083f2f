"""How one experiment learns and chooses."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from bandit_worker.settings.base import Positive, PositiveDuration, Section, Share

PolicyName = Literal[
    "thompson", "random", "explore-first", "epsilon-greedy", "ucb1", "ucb2", "linucb"
]
Goal = Literal["clicks", "conversions", "value"]

# The others' bounds and priors hold only for a reward of 0 or 1 that comes at once.
_POLICIES_FOR_ANY_GOAL = ("thompson", "random", "explore-first", "epsilon-greedy")
_POLICIES_THAT_READ = {
    "prior": ("thompson",),
    "explore_trials": ("explore-first",),
    "epsilon": ("epsilon-greedy",),
    "explore_among": ("epsilon-greedy",),
    "alpha": ("ucb2", "linucb"),
    "max_features": ("linucb",),
}


class ExperimentSettings(Section):
    policy: PolicyName = "thompson"
    goal: Goal = "clicks"
    half_life: PositiveDuration = timedelta(days=7)
    retire_after: PositiveDuration = timedelta(days=7)
    holdout: Share = 0.0
    winner_at: float = 0.0
    sticky: bool = False

    prior: tuple[Positive, Positive] | None = None
    explore_trials: PositiveInt = 10_000
    epsilon: Share | Literal["decaying"] = 0.1
    explore_among: PositiveInt | None = None
    alpha: Annotated[Positive, Field(le=100)] | None = None
    max_features: int = Field(default=32, ge=1, le=128)  # one arm's matrix must fit one message

    @field_validator("winner_at", mode="before")
    @classmethod
    def _false_is_never(cls, chance: object) -> object:
        return 0 if str(chance).lower() == "false" else chance

    @field_validator("winner_at")
    @classmethod
    def _is_a_high_chance(cls, chance: float) -> float:
        if chance and not 0.6 <= chance < 1:
            raise ValueError("must be a chance from 0.6 to below 1, such as 0.95, or false")
        return chance

    @property
    def is_linear(self) -> bool:
        return self.policy == "linucb"

    @property
    def is_default_policy(self) -> bool:
        return self.policy == "thompson" and self.prior is None

    @property
    def reads_context(self) -> bool:
        return self.is_linear or self.is_default_policy

    def under(self, own: dict[str, Any]) -> dict[str, Any]:
        """`own` over these defaults. A policy's parameters do not carry over to another policy."""
        same_policy = own.get("policy", self.policy) == self.policy
        left_out = set() if same_policy else set(_POLICIES_THAT_READ)
        return self.model_dump(exclude_unset=True, exclude=left_out) | own

    @model_validator(mode="after")
    def _refuse_what_the_policy_would_ignore(self) -> Self:
        for key, policies in _POLICIES_THAT_READ.items():
            if key in self.model_fields_set and self.policy not in policies:
                raise ValueError(
                    f"{key} is a setting of {' and '.join(policies)}, not {self.policy}"
                )
        return self

    @model_validator(mode="after")
    def _refuse_a_goal_that_the_policy_cannot_serve(self) -> Self:
        if self.goal != "clicks" and (self.prior or self.policy not in _POLICIES_FOR_ANY_GOAL):
            policy = "thompson with a fixed prior" if self.prior else self.policy
            raise ValueError(
                f'{policy} learns only from clicks, so it cannot serve goal = "{self.goal}"; '
                f"these can: {', '.join(_POLICIES_FOR_ANY_GOAL)}"
            )
        return self
