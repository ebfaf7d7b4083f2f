"""A one-node Apache Kafka cluster, run from the jars that Maven fetches."""

from __future__ import annotations

import hashlib
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from .programs import program
from .server import Server
from .system import HOST, STATE, exclusively, run, say

_HERE = Path(__file__).parent
_CLUSTER_ID = "bandit-worker-local-AA"
SUPER_USER = "bandit"
LIMITED_USER = "limited"  # may do only what an ACL allows
_JVM_OPTIONS = (
    "-Xms256m",
    "-Xmx1g",
    "-XX:+UseSerialGC",  # no collector threads to compete with the worker for a core
    "-XX:TieredStopAtLevel=1",  # the optimising compiler costs more than a short life repays
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    f"-Dlog4j2.configurationFile={(_HERE / 'log4j2.properties').as_uri()}",
)


class Kafka(Server):
    name = "kafka"
    listeners: ClassVar[tuple[str, ...]] = ("PLAINTEXT", "SASL_PLAINTEXT", "SASL_SSL", "CONTROLLER")
    ready_message = "Kafka Server started"
    stop_signal = signal.SIGTERM

    @property
    def bootstrap(self) -> str:
        return self._address("PLAINTEXT")

    @property
    def controller(self) -> str:
        return self._address("CONTROLLER")

    def sasl_client(self, *, tls: bool, user: str = SUPER_USER) -> dict[str, str]:
        """librdkafka's properties for a listener that asks for a password."""
        protocol = "SASL_SSL" if tls else "SASL_PLAINTEXT"
        trust = {"ssl.ca.location": str(self.folder / "certificate.pem")} if tls else {}
        return {
            "bootstrap.servers": self._address(protocol),
            "security.protocol": protocol,
            "sasl.mechanism": "PLAIN",
            "sasl.username": user,
            "sasl.password": self.password,
            **trust,
        }

    def token_client(self) -> dict[str, str]:
        """librdkafka's properties for the listener that takes tokens, but for their source."""
        return {
            "bootstrap.servers": self._address("SASL_SSL"),
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "OAUTHBEARER",
            "ssl.ca.location": str(self.folder / "certificate.pem"),
        }

    def _initialise(self) -> None:
        self._make_certificate()
        self._write_properties({})
        run(
            *_java("kafka.tools.StorageTool"),
            "format",
            *self._format_options(),
            "--config=server.properties",
            cwd=self.folder,
        )

    def _write_properties(self, changes: dict[str, int]) -> None:
        lines = [f"{key}={value}\n" for key, value in (self._properties() | changes).items()]
        (self.folder / "server.properties").write_text("".join(lines))

    def _format_options(self) -> list[str]:
        return ["--standalone", f"--cluster-id={_CLUSTER_ID}"]

    def _command(self) -> list[str | Path]:
        return [*_java("kafka.Kafka"), "server.properties"]

    def _address(self, listener: str) -> str:
        return f"{HOST}:{self.ports[listener]}"

    def _make_certificate(self) -> None:
        key, certificate = self.folder / "key.pem", self.folder / "certificate.pem"
        run(
            program("openssl"),
            *("req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "3650"),
            *("-subj", f"/CN={HOST}", "-addext", f"subjectAltName=IP:{HOST}"),
            *("-keyout", key, "-out", certificate),
        )
        (self.folder / "keystore.pem").write_text(key.read_text() + certificate.read_text())

    def _properties(self) -> dict[str, str | int | Path]:
        listeners = ",".join(f"{name}://{self._address(name)}" for name in self.listeners)
        login = (
            "org.apache.kafka.common.security.plain.PlainLoginModule required "
            f'user_{SUPER_USER}="{self.password}" user_{LIMITED_USER}="{self.password}";'
        )
        return {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": self.folder / "data",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL,"
                "CONTROLLER:PLAINTEXT"
            ),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.bootstrap.servers": self.controller,
            "auto.create.topics.enable": "false",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
            "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
            # Kafka's own validator takes an unsigned JWT, and ends the session when that expires.
            "listener.name.sasl_ssl.sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;"
            ),
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 3_600_000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{SUPER_USER}",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "keystore.pem",
            # One node holds the only copy of the internal topics.
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            # Small and prompt, so that the first group or transaction does not wait.
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "num.network.threads": 2,
            "num.io.threads": 4,
            "log.cleaner.dedupe.buffer.size": 16 * 2**20,
            # Replayed events can be years old, and would otherwise expire at once.
            "log.retention.ms": -1,
        }


class Controller(Kafka):
    """A node 1 that is no broker, for a `SecondBroker` to join."""

    listeners = ("CONTROLLER",)

    @contextmanager
    def fencing(self) -> Iterator[None]:
        """No heartbeat comes soon enough, so brokers answer that the cluster has none."""
        self._restart({"broker.session.timeout.ms": 50})
        yield
        self._restart({})

    def _restart(self, changes: dict[str, int]) -> None:
        self.kill()
        self._write_properties(changes)
        self.start()

    def _properties(self) -> dict[str, str | int | Path]:
        return super()._properties() | {"process.roles": "controller"}


class SecondBroker(Kafka):
    """Node 2 of the cluster that is named in `create(controller=...)`."""

    listeners = ("PLAINTEXT", "SASL_PLAINTEXT", "SASL_SSL")

    @property
    def controller(self) -> str:
        return str(self._identity["controller"])

    def _format_options(self) -> list[str]:
        return [f"--cluster-id={_CLUSTER_ID}"]

    def _properties(self) -> dict[str, str | int | Path]:
        return super()._properties() | {"process.roles": "broker", "node.id": 2}


def _java(main_class: str) -> list[str | Path]:
    return [program("java"), *_JVM_OPTIONS, "-cp", _jars() / "*", main_class]


def _jars() -> Path:
    pom = _HERE / "pom.xml"
    jars = STATE / f"kafka-jars-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    with exclusively("jars"):
        if not jars.exists():
            say("fetching Apache Kafka with Maven")
            unfinished = jars.with_suffix(".unfinished")
            run(
                program("mvn"),
                *("--quiet", "--batch-mode", "--file", pom),
                "dependency:copy-dependencies",
                "-DincludeScope=runtime",
                f"-DoutputDirectory={unfinished}",
            )
            unfinished.rename(jars)
    return jars
