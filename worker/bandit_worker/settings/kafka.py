"""The topics, and how to reach them."""

import re
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from bandit_worker.errors import BanditError
from bandit_worker.settings.base import ClientProperties, Section

Role = Literal["impressions", "clicks", "conversions"]
TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]

_PROPERTIES_WITH_A_SETTING = {"group.id": "group", "auto.offset.reset": "start"}
_PROPERTIES_THAT_COUNTS_REST_ON = {
    "acks": ("all", "-1"),
    "enable.auto.commit": ("false",),
    "enable.auto.offset.store": ("false",),
    "enable.idempotence": ("true",),
    "enable.partition.eof": ("true",),
    "isolation.level": ("read_committed",),
    "queue.buffering.max.messages": ("0",),
    "transactional.id": (),
}
# Besides these, every name that ends in "_cb" is a callback.
_PROPERTIES_THAT_TAKE_AN_OBJECT = re.compile(
    r".*_cb|logger|on_delivery|on_commit|default_topic_conf(ig)?(_.*)?|opaque|interceptors"
    r"|msg_order_cmp|ssl_(key|certificate|ca|engine_callback_data)"
)
_INSTEAD_OF_AN_OBJECT = {
    r"oauth_cb|oauthbearer_token_refresh_cb": (
        'set kafka.msk_iam_region, or sasl.oauthbearer.method = "oidc"'
    ),
    r"logger|log_cb|error_cb": "errors go to the log, which log.level and log.format set",
    r"stats_cb|throttle_cb": "the worker's metrics are at metrics.listen",
    r"default_topic_conf.*": "put its properties in [kafka.client] itself",
    r"ssl_(key|certificate|ca)": "set the property that ends in .location or .pem",
}


class KafkaSettings(Section):
    bootstrap: str = "localhost:9092"
    group: str = "bandit-worker"
    impressions: TopicName = "impressions"
    clicks: TopicName = "clicks"
    conversions: TopicName | None = None
    rankings: TopicName = "rankings"
    dead_letters: TopicName = "bandit-dead-letters"
    start: Literal["earliest", "latest"] | datetime = "earliest"
    msk_iam_region: str | None = None
    client: ClientProperties = Field(default={}, repr=False)

    @field_validator("conversions", mode="before")
    @classmethod
    def _empty_is_none(cls, topic: object) -> object:
        return topic or None

    @field_validator("msk_iam_region")
    @classmethod
    def _is_a_region(cls, region: str | None) -> str | None:
        """An empty variable turns off what the file turns on."""
        if region and not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", region):
            raise ValueError('must be an AWS region, such as "eu-west-1"')
        return region or None

    @field_validator("client")
    @classmethod
    def _takes_no_objects(cls, client: ClientProperties) -> ClientProperties:
        for name in client:
            spelling = name.replace(".", "_")  # a variable's underscores have become dots
            if _PROPERTIES_THAT_TAKE_AN_OBJECT.fullmatch(spelling):
                known = _INSTEAD_OF_AN_OBJECT.items()
                ways = (way for names, way in known if re.fullmatch(names, spelling))
                instead = next(ways, "leave it out")
                raise ValueError(f"{name} takes an object, which settings cannot hold; {instead}")
        return client

    @field_validator("client")
    @classmethod
    def _leaves_our_properties_alone(cls, client: ClientProperties) -> ClientProperties:
        for name, setting in _PROPERTIES_WITH_A_SETTING.items():
            if name in client:
                raise ValueError(f"set kafka.{setting} in place of {name}")
        for name, ours in _PROPERTIES_THAT_COUNTS_REST_ON.items():
            if name in client and str(client[name]).lower() not in ours:
                raise ValueError(f"{name} cannot be changed: exact counts rest on it")
        return client

    @model_validator(mode="after")
    def _outputs_are_apart(self) -> Self:
        inputs = set(self.inputs.values())
        if len(inputs | {self.rankings, self.dead_letters}) < len(inputs) + 2:
            raise ValueError("rankings and dead_letters must each be a topic of its own")
        return self

    @model_validator(mode="after")
    def _tokens_have_one_source(self) -> Self:
        """Or a client would wait for a token, and say nothing."""
        protocol = self._choice("security.protocol")
        mechanisms = {self._choice("sasl.mechanism"), self._choice("sasl.mechanisms")} - {""}
        if self.msk_iam_region:
            if self.uses_oidc or mechanisms - {"oauthbearer"} or protocol in ("plaintext", "ssl"):
                raise ValueError(
                    "msk_iam_region is a login of its own; leave security.protocol, "
                    "sasl.mechanism and sasl.oauthbearer.method out of [kafka.client]"
                )
        elif protocol.startswith("sasl") and "oauthbearer" in mechanisms:
            unsigned = self._choice("enable.sasl.oauthbearer.unsecure.jwt") in ("true", "t", "1")
            if not (self.uses_oidc or unsigned or "plugin.library.paths" in self.client):
                raise ValueError(
                    "OAUTHBEARER needs tokens; set kafka.msk_iam_region, or "
                    'sasl.oauthbearer.method = "oidc"'
                )
        return self

    def _choice(self, name: str) -> str:
        return str(self.client.get(name, "")).lower()

    @property
    def uses_oidc(self) -> bool:
        return self._choice("sasl.oauthbearer.method") == "oidc"

    @property
    def inputs(self) -> dict[Role, str]:
        """The topic of each kind of event that is read."""
        topics: dict[Role, str] = {"impressions": self.impressions, "clicks": self.clicks}
        return topics | ({"conversions": self.conversions} if self.conversions else {})

    def roles_in(self, topic: str) -> list[Role]:
        return [role for role, own in self.inputs.items() if own == topic]

    @property
    def mixed(self) -> bool:
        """Whether impressions and clicks share a topic."""
        return self.impressions == self.clicks


def refused_by_client(error: Exception) -> BanditError:
    """For what a client's constructor raises. It may quote a value, which may be a secret."""
    reason = error.args[0]
    text = reason if isinstance(reason, str) else reason.str()
    text = re.sub(r'(?s)(?<=value) ".*"(?= for )|(?<=SASL mechanism): .*', "", text)
    return BanditError(f"setting kafka.client: {text}")
