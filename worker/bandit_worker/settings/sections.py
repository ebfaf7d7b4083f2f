"""Every setting and its default."""

from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PositiveInt, ValidationInfo, field_validator

from bandit_worker.errors import BanditError
from bandit_worker.settings.base import ClientProperties, Duration, PositiveDuration, Section
from bandit_worker.settings.events import FieldSettings, WhereSettings
from bandit_worker.settings.experiment import ExperimentSettings
from bandit_worker.settings.kafka import KafkaSettings
from bandit_worker.settings.patterns import closest_pattern
from bandit_worker.settings.secrets import TextOrFile


def _is_host_and_port(listen: str) -> str:
    host, _, port = listen.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise ValueError('must be a host and a port, such as "127.0.0.1:9464"')
    return listen


Address = Annotated[str, AfterValidator(_is_host_and_port)]


class MetricsSettings(Section):
    listen: Address = "127.0.0.1:9464"
    top_arms: int = Field(default=5, ge=0, le=100)
    experiments: PositiveInt = 1000


class ServeSettings(Section):
    listen: Address = "127.0.0.1:9465"
    token: TextOrFile = Field(default="", repr=False)
    processes: int = Field(default=1, ge=1, le=256)


class HistorySettings(Section):
    keep: Duration = timedelta(days=90)


class LogSettings(Section):
    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning", "error"] = "info"


class JoinSettings(Section):
    by: Literal["impression_id", "user"] = "impression_id"
    window: PositiveDuration = timedelta(minutes=30)
    lateness: Duration = timedelta(minutes=30)
    conversion_window: PositiveDuration = timedelta(days=7)


class LimitSettings(Section):
    id_bytes: int = Field(default=256, ge=1, le=1024)  # two must fit one Postgres index entry
    arms_per_impression: int = Field(default=1000, ge=1, le=30_000)
    context_bytes: PositiveInt = 4096
    experiments: PositiveInt = 20_000
    segments_per_experiment: PositiveInt = 1000
    arms_per_experiment: PositiveInt = 1_000_000
    open_trials: int = Field(default=50_000_000, ge=1, le=1_000_000_000)
    waiting_clicks: PositiveInt = 10_000_000


class Settings(Section):
    database_url: TextOrFile = Field(
        default="postgresql+psycopg://bandit@localhost/bandit", repr=False
    )
    kafka: KafkaSettings = KafkaSettings()
    schema_registry: ClientProperties = Field(default={}, repr=False)
    metrics: MetricsSettings = MetricsSettings()
    serve: ServeSettings = ServeSettings()
    history: HistorySettings = HistorySettings()
    log: LogSettings = LogSettings()
    join: JoinSettings = JoinSettings()
    limits: LimitSettings = LimitSettings()
    where: WhereSettings = Field(default=WhereSettings(), validate_default=True)
    fields: FieldSettings = FieldSettings()
    defaults: ExperimentSettings = ExperimentSettings()
    experiments: dict[str, ExperimentSettings] = {}

    @field_validator("experiments", mode="before")
    @classmethod
    def _inherit_the_defaults(cls, experiments: Any, info: ValidationInfo) -> Any:
        if not (isinstance(experiments, dict) and "defaults" in info.data):
            return experiments
        return {
            name: info.data["defaults"].under(own) if isinstance(own, dict) else own
            for name, own in experiments.items()
        }

    @field_validator("where")
    @classmethod
    def _tells_the_kinds_apart(cls, where: WhereSettings, info: ValidationInfo) -> WhereSettings:
        kafka = info.data.get("kafka", KafkaSettings())
        for topic in kafka.inputs.values():
            kinds = [role.removesuffix("s") for role in kafka.roles_in(topic)]
            if len(kinds) > 1 and not all(getattr(where, kind) for kind in kinds):
                needed = " and ".join(f"`{kind}`" for kind in kinds)
                raise ValueError(f"needs {needed}, since they share one topic")
        return where

    @property
    def sections(self) -> list[ExperimentSettings]:
        return [self.defaults, *self.experiments.values()]

    @property
    def has_conversions(self) -> bool:
        """Whether they are read, or are some experiment's goal."""
        return bool(self.kafka.conversions) or any(s.goal != "clicks" for s in self.sections)

    def require_conversions_for_goals(self) -> None:
        """For a worker. A `Learner` is handed its conversions, and a log holds them."""
        if self.has_conversions and not self.kafka.conversions:
            goal = next(section.goal for section in self.sections if section.goal != "clicks")
            raise BanditError(f'goal = "{goal}" needs kafka.conversions, the topic that has them')

    def experiment(self, name: str) -> ExperimentSettings:
        """An experiment's own section, else that of a pattern, else `[defaults]`."""
        if (own := self.experiments.get(name)) is not None:
            return own
        pattern = closest_pattern(name, tuple(self.experiments))
        return self.defaults if pattern is None else self.experiments[pattern]
