"""What requests and answers hold. The OpenAPI description is generated from these."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from bandit_worker.events.messages import Id

MOST_BODY_BYTES = 1_000_000
MOST_CANDIDATES = 10_000

Ids = Annotated[list[Id], Meta(max_length=MOST_CANDIDATES)]
Factors = Annotated[list[Annotated[float, Meta(ge=0)]], Meta(max_length=MOST_CANDIDATES)]
Plain = str | int | float | bool | None


class RankRequest(Struct, forbid_unknown_fields=True, gc=False):
    """The arguments of `Ranker.rank`, and what to do with the impression."""

    experiment: Id
    candidates: Annotated[Ids, Meta(description="In your own order, best first.")]
    k: Annotated[
        Annotated[int, Meta(ge=0, le=2**31)] | None, Meta(description="How many; by default all.")
    ] = None
    segment: str | int | bool | None = None
    user: str | int | None = None
    session: str | int | None = None
    context: Annotated[dict[str, Plain] | None, Meta(description="Feature name to its value.")] = (
        None
    )
    scores: Annotated[Factors | None, Meta(description="An exact multiplier for each.")] = None
    relevance: Annotated[
        Factors | None, Meta(description="Your own score for each, above 0. Its worth is learned.")
    ] = None
    history: Annotated[Ids | None, Meta(description="The viewer's clicks, oldest first.")] = None
    shown: Annotated[Ids | None, Meta(description="What the viewer was shown, likewise.")] = None
    pinned: Annotated[
        dict[str, Id] | None, Meta(description='Slot to arm, such as {"0": "promo"}.')
    ] = None
    categories: Annotated[
        list[Id | None] | None, Meta(description="One for each candidate, for `at_most`.")
    ] = None
    at_most: Annotated[
        int | dict[str, int] | None,
        Meta(description="Arms of each category, or of those named; by default 1."),
    ] = None
    impression_id: Annotated[Id | None, Meta(description="By default a random one.")] = None
    log: Annotated[bool, Meta(description="Write the impression to Kafka now.")] = False
    with_impression: Annotated[
        bool, Meta(description="Return the impression, to post to /impression once it is seen.")
    ] = False


class Ranked(Struct, omit_defaults=True, gc=False):
    impression_id: Id
    arms: Annotated[list[Id], Meta(description="In display order.")]
    propensities: Annotated[list[float], Meta(description="Each arm's chance of its slot.")]
    policy: str
    version: Annotated[int | None, Meta(description="Null until a ranking has been published.")]
    model: Annotated[str | None, Meta(description="The models that served it.")] = None
    logged: Annotated[
        bool | None, Meta(description="With `log`: whether the impression was queued for Kafka.")
    ] = None
    error: Annotated[str | None, Meta(description="Why it was not.")] = None
    impression: dict[str, Any] | None = None


class Queued(Struct):
    queued: bool = True


class Problem(Struct):
    error: Annotated[str, Meta(description="One line that names the cause.")]
