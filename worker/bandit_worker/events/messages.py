"""The events, as they are written to Kafka. Their JSON Schemas are generated from here."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

DEFAULT_EXPERIMENT = "default"
LAST_POSITION = 2**15 - 1
MARK = "bandit_event"

Id = Annotated[str, Meta(min_length=1)] | int
Position = Annotated[int, Meta(ge=0, le=LAST_POSITION)]
Amount = Annotated[float, Meta(ge=0)]
Time = Annotated[
    float | datetime | None,
    Meta(description="RFC 3339, or an epoch in s, ms, µs or ns. Default: the record's time."),
]
_MARKED = Meta(description="Has the event read by these names, under any `where` and `fields`.")


class Impression(Struct, gc=False):
    """One list of arms shown to one viewer, or one arm of that list."""

    impression_id: Id
    arms: Annotated[list[Id] | None, Meta(description="The arms in display order.")] = None
    arm: Annotated[Id | None, Meta(description="One arm, in place of `arms`.")] = None
    experiment: Annotated[Id | None, Meta(description='Default: "default".')] = None
    ts: Time = None
    positions: Annotated[list[Position] | None, Meta(description="Each arm's slot.")] = None
    position: Position | None = None
    propensities: Annotated[
        list[float | None] | None, Meta(description="The chance of each arm in its slot.")
    ] = None
    propensity: float | None = None
    candidate_ranks: Annotated[
        list[Annotated[int, Meta(ge=0)] | None] | None,
        Meta(description="Each arm's place in the caller's own order, from 0."),
    ] = None
    candidate_rank: Annotated[int, Meta(ge=0)] | None = None
    relevances: Annotated[
        list[float | None] | None, Meta(description="The caller's own score for each arm, above 0.")
    ] = None
    relevance: float | None = None
    segment: str | int | None = None
    user: str | int | None = None
    session: str | int | None = None
    context: Annotated[
        dict[str, Any] | None, Meta(description="Feature name to number or category.")
    ] = None
    policy: str | None = None
    version: str | int | None = None
    model: Annotated[str | None, Meta(description="The models that served it.")] = None
    bandit_event: Annotated[Literal["impression"] | None, _MARKED] = None


class Click(Struct, gc=False):
    """A click on one trial, named by its impression and its arm or slot, or by its user and arm."""

    impression_id: Annotated[Id | None, Meta(description='Required, unless join.by is "user".')] = (
        None
    )
    arm: Id | None = None
    position: Annotated[Position | None, Meta(description="The slot, in place of `arm`.")] = None
    user: Annotated[Id | None, Meta(description='Required where join.by is "user".')] = None
    experiment: Annotated[Id | None, Meta(description="Where an id serves several.")] = None
    ts: Time = None
    bandit_event: Annotated[Literal["click"] | None, _MARKED] = None


class Conversion(Struct, gc=False):
    """An order, a subscription or a viewing, which is credited to the click that led to it."""

    conversion_id: Annotated[Id, Meta(description="It counts once for each arm.")]
    user: Annotated[Id | None, Meta(description="This or `impression_id` is required.")] = None
    impression_id: Id | None = None
    arms: Annotated[
        list[Id] | None, Meta(description="Default: the latest click's, in each experiment.")
    ] = None
    arm: Id | None = None
    values: Annotated[list[Amount | None] | None, Meta(description="One for each arm.")] = None
    value: Annotated[Amount | None, Meta(description="Shared among the arms. Default: 1.")] = None
    quantities: Annotated[
        list[Amount | None] | None, Meta(description="Each multiplies its arm's value.")
    ] = None
    quantity: Amount | None = None
    ts: Time = None
    bandit_event: Annotated[Literal["conversion"] | None, _MARKED] = None
