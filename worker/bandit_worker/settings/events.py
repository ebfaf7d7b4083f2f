"""Which messages are events, and where their fields are."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Discriminator, Field, Tag

from bandit_worker.queries.language import parse
from bandit_worker.settings.base import Section

ImpressionField = Literal[
    "impression_id", "arms", "arm", "experiment", "ts", "positions", "position", "propensities",
    "propensity", "candidate_ranks", "candidate_rank", "relevances", "relevance", "segment",
    "user", "session", "context", "policy", "version", "model",
]  # fmt: skip
ClickField = Literal["impression_id", "arm", "position", "user", "experiment", "ts"]
ConversionField = Literal[
    "conversion_id", "user", "impression_id", "arms", "arm", "values", "value", "quantities",
    "quantity", "ts",
]  # fmt: skip


def _checked(query: str) -> str:
    parse(query)
    return query


JMESPath = Annotated[str, AfterValidator(_checked)]


class Query(Section):
    query: JMESPath

    def __str__(self) -> str:
        return self.query


# Tags in brackets are left out of the key that an error names.
Source = Annotated[
    Annotated[str, Field(min_length=1), Tag("[path]")] | Annotated[Query, Tag("[query]")],
    Discriminator(lambda source: "[query]" if isinstance(source, dict | Query) else "[path]"),
]


class WhereSettings(Section):
    all: JMESPath | None = None
    impression: JMESPath | None = None
    click: JMESPath | None = None
    conversion: JMESPath | None = None


class FieldSettings(Section):
    """Our name = a path or a query into their event."""

    impression: dict[ImpressionField, Source] = {}
    click: dict[ClickField, Source] = {}
    conversion: dict[ConversionField, Source] = {}
