"""The messages of the ranking topic. schemas/ranking.schema.json is generated from these."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from bandit_worker.policies import AnyPolicy

FORMAT = 1

Shape = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
UsualRank = Annotated[
    Annotated[float, Meta(ge=0)] | None,
    Meta(description="The place in the caller's order that the draws allow for; by default 0."),
]
UsualRelevance = Annotated[
    Shape | None, Meta(description="The relevance that the draws allow for; by default 1.")
]
TasteFactors = Annotated[
    tuple[Shape, ...],
    Meta(description="A factor on the draws for each of the policy's `values`; none means 1."),
]
SpreadFactors = Annotated[
    tuple[Shape, ...], Meta(description="Likewise, on the draws' deviation over their mean.")
]


class RankedArm(Struct, omit_defaults=True, gc=False):
    """One arm's score, and what it was worked out from."""

    arm: Annotated[str, Meta(description="The arm's id, as text.")]
    score: Annotated[
        float,
        Meta(description="Sort by this, highest first. Under a random policy it is one draw."),
    ]
    alpha: Annotated[Shape, Meta(description="The click rate's posterior is Beta(alpha, beta).")]
    beta: Annotated[Shape, Meta(description="See `alpha`.")]
    draw_alpha: Annotated[
        Shape, Meta(description="Thompson sampling draws from Beta(draw_alpha, draw_beta).")
    ]
    draw_beta: Annotated[Shape, Meta(description="See `draw_alpha`.")]
    impressions: Annotated[Count, Meta(description="The exact count, over all segments.")]
    clicks: Annotated[Count, Meta(description="The exact count, over all segments.")]
    theta: Annotated[
        tuple[float, ...], Meta(description="Under linucb: a coefficient for each of `features`.")
    ] = ()
    inverse: Annotated[
        tuple[float, ...],
        Meta(description="Under linucb: the upper triangle of inverse(A), row by row."),
    ] = ()
    usual_rank: UsualRank = None
    usual_relevance: UsualRelevance = None
    tastes: TasteFactors = ()
    taste_spreads: SpreadFactors = ()
    earned: Annotated[
        Annotated[float, Meta(ge=0)] | None,
        Meta(description="Under a goal other than clicks: its total so far, in the goal's unit."),
    ] = None
    worth: Annotated[
        Annotated[float, Meta(ge=0)] | None,
        Meta(description="Under such a goal: what a click on it is expected to earn."),
    ] = None


class UnseenArm(Struct, frozen=True):
    """What is believed about an arm that is not listed. The fields are those of a listed arm."""

    alpha: Shape = 1.0
    beta: Shape = 1.0
    draw_alpha: Shape = 1.0
    draw_beta: Shape = 1.0
    usual_rank: UsualRank = None
    usual_relevance: UsualRelevance = None
    tastes: TasteFactors = ()
    taste_spreads: SpreadFactors = ()


class RankingMessage(Struct, kw_only=True):
    """One part of one version of an experiment's ranking, overall or for one segment."""

    format: Annotated[
        int, Meta(description="1. It changes only if a field's meaning does; fields may be added.")
    ]
    experiment: Annotated[str, Meta(description="The experiment's name.")]
    segment: Annotated[str | None, Meta(description="Null for the overall ranking.")]
    version: Annotated[
        int, Meta(description="Only grows. All messages of one publication share it.")
    ]
    published_ms: Annotated[Count, Meta(description="When it was published, in epoch ms.")]
    part: Annotated[Count, Meta(description="From 0. The best arms are in the first parts.")]
    parts: Annotated[Count, Meta(description="How many parts this segment has in this version.")]
    segments: Annotated[
        Count, Meta(description="How many segments this version has besides the overall one.")
    ] = 0
    gone: Annotated[
        bool, Meta(description="This key's experiment, segment or part no longer exists.")
    ] = False
    policy: Annotated[
        AnyPolicy | None, Meta(description="The policy and its parameters; null if `gone`.")
    ] = None
    goal: Annotated[str, Meta(description='"clicks", "conversions" or "value".')] = "clicks"
    scale: Annotated[
        Shape, Meta(description="A draw times this is a reward per trial, in the goal's unit.")
    ] = 1.0
    paused: Annotated[bool, Meta(description="Serve your own order, without blocked arms.")] = False
    holdout: Annotated[
        float, Meta(ge=0, le=1, description="The share of viewers who get your own order.")
    ] = 0.0
    sticky: Annotated[bool, Meta(description="A user keeps an arm as far as shares allow.")] = False
    winner: Annotated[
        str | None, Meta(description="Once the experiment is finished: the arm to serve first.")
    ] = None
    floors: Annotated[
        list[tuple[str, Annotated[float, Meta(ge=0, le=1)]]],
        Meta(description="Arms with their least share of first slots, spread like `blocked`."),
    ] = []
    unseen: Annotated[UnseenArm, Meta(description="The belief in an unlisted arm.")] = UnseenArm()
    blocked: Annotated[
        list[str],
        Meta(description="Arms never to be served, spread over the overall ranking's parts."),
    ] = []
    features: Annotated[
        list[str],
        Meta(description="Under linucb: the features' names, spread over the parts in order."),
    ] = []
    arms: Annotated[list[RankedArm], Meta(description="Best score first. None is blocked.")]


class Heading(Struct):
    """Enough of a message to tell whether the rest is worth reading."""

    format: int
    experiment: str
    version: int


def encode_key(experiment: str, segment: str | None, part: int) -> bytes:
    return msgspec.json.encode([experiment, segment, part])


def decode_key(key: bytes) -> tuple[str, str | None, int]:
    """The experiment, segment and part. Raises `msgspec.DecodeError` for a key of another kind."""
    return msgspec.json.decode(key, type=tuple[str, str | None, int])
