"""A deployment for one test: its own topics, database and worker processes."""

import json
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic
from prometheus_client.parser import text_string_to_metric_families

from tests.support.services import free_ports

COMMAND = [str(Path(sys.executable).with_name("bandit-worker"))]
ROLES = ("impressions", "clicks", "rankings", "dead_letters")


def eventually(probe, expected=True, seconds=60):
    """Waits until `probe()` equals `expected`, or is truthy if nothing is expected."""
    deadline = time.monotonic() + seconds
    while True:
        found = probe()
        if bool(found) if expected is True else found == expected:
            return found
        if time.monotonic() > deadline:
            assert found == expected, found
        time.sleep(0.2)


def family(pid):
    """A process and its children, by id."""
    found = [pid]
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has just ended
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


def toml(sections):
    """Top-level values first, then one table for each dict, nested by inline tables."""

    def spell(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(k)} = {spell(v)}" for k, v in value.items()) + "}"
        return json.dumps(value)

    return "".join(f"{key} = {spell(value)}\n" for key, value in sections.items())


def merged(base, changes):
    both = {k: merged(base[k], v) for k, v in changes.items() if isinstance(base.get(k), dict)}
    return base | changes | both


class WorkerProcess(subprocess.Popen):
    def __init__(self, command, config, port):
        self.config, self.port, self._log = config, port, config.with_suffix(".log")
        with self._log.open("wb") as log:
            super().__init__([*command, "run", "--config", config], stdout=log, stderr=log)

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path):
        """The status and body, or (None, "") while nothing listens."""
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=5) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def metric(self, name, **labels):
        """The sum of the matching series, or None if there is none."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def stop(self):
        self.send_signal(signal.SIGTERM)
        return self.wait(30)


class Deployment:
    def __init__(self, bootstrap, database_url, folder):
        self.bootstrap, self.database_url, self.folder = bootstrap, database_url, folder
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.workers, self._roles = [], ROLES
        self.admin = AdminClient(self.client())
        self._producer = self.producer()
        self._engine = sa.create_engine(database_url, poolclass=sa.NullPool)
        self._configs, self._sent = 0, Counter()

    def client(self, **properties):
        return {"bootstrap.servers": self.bootstrap, "log_level": 0, **properties}

    def topic(self, role):
        return f"{self.name}-{role}"

    def create_topic(self, role, partitions, **config):
        topic = NewTopic(self.topic(role), partitions, 1, config=config)
        self.admin.create_topics([topic])[topic.topic].result()
        self._await_partitions(role, partitions)

    def with_conversions(self):
        """From now on, its settings name a topic of conversions."""
        self.create_topic("conversions", 2)
        self._roles = (*ROLES, "conversions")
        return self

    def add_partitions(self, role, total):
        name = self.topic(role)
        self.admin.create_partitions([NewPartitions(name, total)])[name].result()
        self._await_partitions(role, total)

    def delete_topic(self, role):
        self.admin.delete_topics([self.topic(role)])[self.topic(role)].result()
        self._await_partitions(role, 0)

    def partitions(self, role):
        found = self.admin.list_topics(timeout=10).topics.get(self.topic(role))
        return len(found.partitions) if found else 0

    def config(self, **changes):
        """A settings file for this deployment. `changes` are merged in, section by section."""
        settings = {
            "database_url": self.database_url,
            "kafka": {
                "bootstrap": self.bootstrap,
                "group": self.name,
                **{role: self.topic(role) for role in self._roles},
                "client": {"session.timeout.ms": 4000, "heartbeat.interval.ms": 500},
            },
        }
        self._configs += 1
        path = self.folder / f"settings-{self._configs}.toml"
        path.write_text(toml(merged(settings, changes)))
        return path

    def start(self, command=COMMAND, **changes):
        (port,) = free_ports(1)
        config = self.config(**merged({"metrics": {"listen": f"127.0.0.1:{port}"}}, changes))
        self.workers.append(WorkerProcess(command, config, port))
        return self.workers[-1]

    def cli(self, *arguments, stdin="", **changes):
        """Runs a command with this deployment's settings."""
        command = [*COMMAND, *map(str, arguments), "--config", self.config(**changes)]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)

    def producer(self, **properties):
        return Producer(self.client(**{"enable.idempotence": True, **properties}))

    def produce(self, producer, role, events, **options):
        """Events are dicts or bytes. An impression that is sent again has another key."""
        for event in events:
            is_dict, key = isinstance(event, dict), None
            if is_dict and role == "impressions":
                id_ = str(event.get("impression_id"))
                key, self._sent[id_] = id_ + "+" * self._sent[id_], self._sent[id_] + 1
            value = json.dumps(event).encode() if is_dict else event
            producer.produce(self.topic(role), value, key, **options)
        assert producer.flush(30) == 0

    def send(self, impressions=(), clicks=(), conversions=(), **options):
        self.produce(self._producer, "impressions", impressions, **options)
        self.produce(self._producer, "clicks", clicks, **options)
        self.produce(self._producer, "conversions", conversions, **options)

    def read(self, role):
        """Every committed message of a topic."""
        properties = {"group.id": "reader", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
        consumer = Consumer(self.client(**properties, **{"enable.auto.commit": False}))
        unread, messages = set(range(self.partitions(role))), []
        consumer.assign([TopicPartition(self.topic(role), number, -2) for number in unread])
        while unread:
            message = consumer.poll(30)
            assert message is not None
            if not message.error():
                messages.append(message)
            elif message.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(message.partition())
        consumer.close()
        return messages

    def rankings(self):
        """Each key's last message, as compaction would leave them."""
        last = {message.key(): message.value() for message in self.read("rankings")}
        return [json.loads(value) for value in last.values() if value]

    def query(self, sql):
        with self._engine.begin() as connection:
            result = connection.execute(sa.text(sql))
            return [tuple(row) for row in result] if result.returns_rows else []

    @contextmanager
    def locking(self, table):
        """Every statement on the table waits until the block ends."""
        with self._engine.begin() as connection:
            connection.exec_driver_sql(f"LOCK TABLE {table}")
            yield

    def waits_for_a_lock(self):
        waiting = "datname = current_database() AND wait_event_type = 'Lock'"
        return bool(self.query(f"SELECT pid FROM pg_stat_activity WHERE {waiting}"))

    def totals(self):
        try:
            rows = self.query("SELECT experiment, arm, impressions, clicks FROM arm_totals")
        except sa.exc.ProgrammingError:  # not migrated yet
            return {}
        return {(experiment, arm): (shown, clicks) for experiment, arm, shown, clicks in rows}

    def converted(self):
        try:
            rows = self.query("SELECT experiment, arm, conversions, value FROM arm_conversions")
        except sa.exc.ProgrammingError:
            return {}
        return {(experiment, arm): (count, value) for experiment, arm, count, value in rows}

    def close(self):
        for worker in self.workers:
            worker.kill()
            worker.wait()
            print(f"--- {worker.config.name}\n{worker.log}")

    def delete_topics(self):
        if names := [self.topic(role) for role in self._roles if self.partitions(role)]:
            for deletion in self.admin.delete_topics(names).values():
                deletion.result()

    def _await_partitions(self, role, count):
        eventually(lambda: self.partitions(role), count)
        # A producer would take minutes to notice that the topic has changed.
        self._producer = self.producer()
