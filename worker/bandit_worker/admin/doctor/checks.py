"""Checks all that a worker needs, and changes nothing."""

from collections.abc import Callable
from contextlib import closing

from bandit_worker.admin.doctor import conversions, decoding, findings, matches
from bandit_worker.admin.doctor.findings import Finding
from bandit_worker.admin.doctor.login import Login
from bandit_worker.admin.doctor.sample import Meeting, TopicSampler
from bandit_worker.admin.offsets import workers_checkpoint
from bandit_worker.errors import BanditError
from bandit_worker.events.records import Role
from bandit_worker.kafka.cluster import Cluster
from bandit_worker.kafka.topics import Topic
from bandit_worker.settings import Settings
from bandit_worker.store.database import Database


def examine(read_settings: Callable[[], Settings], sample_size: int) -> dict[str, Finding]:
    try:
        (settings := read_settings()).require_conversions_for_goals()
        doctor = _Doctor(settings, sample_size)
    except (BanditError, OSError) as error:
        return {"settings": Finding("failed", str(error))}
    found = {"settings": Finding("ok", "valid")}
    checks = [
        ("broker", doctor.broker, []),
        ("topics", doctor.inputs, ["broker"]),
        ("rights", doctor.rights, ["broker"]),
        ("rankings", doctor.rankings, ["rights"]),
        ("database", doctor.database, []),
        ("offsets", doctor.offsets, ["topics", "database"]),
        ("sample", doctor.sample, ["topics"]),
        ("format", doctor.format, ["sample"]),
        ("where", doctor.where, ["sample"]),
        ("impressions", doctor.impressions, ["sample"]),
        ("times", doctor.times, ["impressions"]),
        ("clicks", doctor.clicks, ["sample"]),
        ("matches", doctor.matches, ["impressions", "clicks"]),
        ("ctr", doctor.click_rate, ["matches"]),
        ("experiments", doctor.experiments, ["impressions"]),
    ]
    if settings.kafka.conversions:
        checks[-1:-1] = [
            ("conversions", doctor.conversions, ["sample"]),
            ("attribution", doctor.attribution, ["conversions", "matches"]),
        ]
    for name, check, needs in checks:
        if unmet := [need for need in needs if found[need].status in ("failed", "skipped")]:
            found[name] = Finding("skipped", f"needs {' and '.join(unmet)}")
            continue
        try:
            found[name] = check()
        except BanditError as error:
            found[name] = Finding("failed", str(error))
    return found


class _Doctor:
    """Each check may use what those that it needs have found."""

    _topics: dict[Role, Topic]
    _sampler: TopicSampler
    _meeting: Meeting

    def __init__(self, settings: Settings, sample_size: int) -> None:
        self._settings, self._kafka, self._sample_size = settings, settings.kafka, sample_size
        self._cluster = Cluster(settings.kafka)
        self._topic_names: set[str] = set()

    def broker(self) -> Finding:
        self._topic_names = self._cluster.topic_names()
        return Finding("ok", f"{self._kafka.bootstrap} answers")

    def inputs(self) -> Finding:
        wanted = self._kafka.inputs
        absent = [f"{n} (kafka.{r})" for r, n in wanted.items() if n not in self._topic_names]
        if absent:
            return Finding("failed", f"the broker shows no topic {' or '.join(absent)}")
        self._topics = self._cluster.inputs()
        sizes = [
            f"{t.name} (partitions: {t.partitions})" for t in dict.fromkeys(self._topics.values())
        ]
        return Finding("ok", " and ".join(sizes))

    def rights(self) -> Finding:
        login = Login(self._kafka, self._cluster.admin)
        if lacking := login.lacking_rights():
            return Finding("failed", f"this login may not {', nor '.join(lacking)}")
        absent = sorted({self._kafka.rankings, self._kafka.dead_letters} - self._topic_names)
        for name in absent:
            self._cluster.create_output(name, dry_run=True)
        if absent and login.is_limited():
            summary = f"Kafka tells who may write to {' and '.join(absent)} only once created"
            return Finding("warning", summary, ["run doctor again after the worker has started"])
        return Finding("ok", "this login may read the inputs, and write the outputs")

    def rankings(self) -> Finding:
        name = self._kafka.rankings
        if name not in self._topic_names:
            if refused := self._cluster.create_output(name, dry_run=True):
                summary = f"the worker will create {name} without {', '.join(refused)}"
                return Finding("warning", summary, ["Kafka refuses that, so may compact it late"])
            return Finding("ok", f"the worker will create {name}")
        try:
            return findings.judge_compaction(name, self._cluster.topic_settings(name))
        except BanditError as error:  # a worker needs no right to read this
            return Finding("warning", str(error))

    def database(self) -> Finding:
        with closing(Database(self._settings.database_url)) as database:
            database.require_fitness()
            if not database.is_set_up():
                database.require_right_to_create()
                return Finding("ok", f"{database} is empty, and the worker will set it up")
            if database.pending_migrations():
                return Finding("ok", f"{database} answers, and the worker will migrate it")
            return Finding("ok", f"{database} answers, and is migrated")

    def offsets(self) -> Finding:
        checkpoint = None
        with closing(Database(self._settings.database_url)) as database:
            if database.is_set_up():
                if database.pending_migrations():
                    return Finding("skipped", "needs the database to be migrated")
                with database.reading() as connection:
                    checkpoint = workers_checkpoint(connection, self._cluster, self._topics)
        if not checkpoint:
            return Finding("ok", f"none yet: the worker will start at {self._kafka.start}")
        unread, lost = 0, []
        for role, offsets in checkpoint.offsets().items():
            topic = self._topics[role]
            if role != self._kafka.roles_in(topic.name)[0]:
                continue
            offsets += [0] * (topic.partitions - len(offsets))
            unread += sum(self._cluster.offsets_at(topic, "latest")) - sum(offsets)
            firsts = self._cluster.offsets_at(topic, "earliest")
            if count := sum(map(max, firsts, offsets)) - sum(offsets):
                lost.append(f"retention has removed {count:,} unread records of {topic.name}")
        summary = f"they belong to these topics, and {unread:,} records are unread"
        return Finding("warning" if lost else "ok", summary, lost, {"unread": unread})

    def sample(self) -> Finding:
        self._sampler = TopicSampler(self._settings, self._cluster, self._topics, self._sample_size)
        return Finding("ok", "the topics can be read")

    def format(self) -> Finding:
        samples = self._sampler.samples.items()
        return decoding.describe_formats({self._kafka.inputs[r]: s.messages for r, s in samples})

    def where(self) -> Finding:
        return decoding.judge_where(self._sampler, self._settings)

    def impressions(self) -> Finding:
        mapped = self._settings.fields.impression
        return decoding.judge_parsing(self._sampler.impressions, "impression", mapped)

    def times(self) -> Finding:
        return findings.judge_times(self._sampler.impressions, self._settings)

    def clicks(self) -> Finding:
        return decoding.judge_parsing(self._sampler.clicks, "click", self._settings.fields.click)

    def matches(self) -> Finding:
        if not (self._sampler.impressions.usable and self._sampler.clicks.usable):
            return Finding("skipped", "needs both impressions and clicks")
        self._meeting = self._sampler.meet()
        return matches.judge_matches(self._meeting, self._sampler, self._settings)

    def click_rate(self) -> Finding:
        return matches.judge_click_rate(self._meeting)

    def conversions(self) -> Finding:
        mapped, sample = self._settings.fields.conversion, self._sampler.samples["conversions"]
        return decoding.judge_parsing(sample, "conversion", mapped)

    def attribution(self) -> Finding:
        return conversions.judge_attribution(self._meeting, self._sampler, self._settings)

    def experiments(self) -> Finding:
        return findings.describe_experiments(self._sampler.impressions, self._settings)
