"""Fixtures for the real Kafka and Postgres. A server starts only when a test first asks for it."""

import io
import json
import os
import sys
from contextlib import ExitStack, closing
from typing import NamedTuple

import pytest

from bandit_worker.cli.main import main
from scripts.local_services import shared
from scripts.local_services.kafka import Kafka
from scripts.local_services.postgres import Postgres
from tests.support.deployment import Deployment
from tests.support.logins import LimitedLogin
from tests.support.registry import LoopbackRegistry
from tests.support.services import private, scratch_database


@pytest.fixture(scope="session", autouse=True)
def _no_exported_settings():
    """A developer's shell may point at production. Session scope puts this before all fixtures."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("BANDIT_")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def shared_kafka():
    """The broker of `scripts/services up`. Other tests use it too, so pick unique names."""
    return shared.up(Kafka)


@pytest.fixture(scope="session")
def shared_postgres():
    return shared.up(Postgres)


@pytest.fixture(scope="session")
def bootstrap(shared_kafka):
    return shared_kafka.bootstrap


@pytest.fixture
def sasl_client(shared_kafka):
    """librdkafka's properties, `bootstrap.servers` included, for SASL without TLS."""
    return shared_kafka.sasl_client(tls=False)


@pytest.fixture
def sasl_tls_client(shared_kafka):
    """librdkafka's properties, `bootstrap.servers` included, for SASL over TLS."""
    return shared_kafka.sasl_client(tls=True)


@pytest.fixture
def limited_login(shared_kafka):
    """A login with no rights: `.client` has librdkafka's properties, and `.allow()` grants."""
    with closing(LimitedLogin(shared_kafka)) as login:
        yield login


@pytest.fixture
def database_url(shared_postgres):
    with scratch_database(shared_postgres) as url:
        yield url


@pytest.fixture
def private_kafka():
    """A broker of the test's own: `.bootstrap`, `.stop()`, `.kill()`, `.start()`, `.frozen()`."""
    with private(Kafka) as kafka:
        yield kafka


@pytest.fixture
def private_postgres():
    """A Postgres of the test's own: `.url`, `.stop()`, `.kill()` and `.start()`."""
    with private(Postgres) as postgres:
        yield postgres


@pytest.fixture
def registry():
    """A schema registry of the test's own: `.url`, `.stop()`, `.start()` and its serializers."""
    with closing(LoopbackRegistry()) as registry:
        yield registry


@pytest.fixture
def deploy(request, tmp_path):
    """Makes a deployment on the given servers, with three impression and two click partitions."""
    with ExitStack() as made:

        def deploy(bootstrap, database_url):
            deployment = Deployment(bootstrap, database_url, tmp_path)
            # A private broker takes its topics with it, and its test may leave it unable to answer.
            if "shared_kafka" in request.fixturenames:
                made.callback(deployment.delete_topics)
            made.callback(deployment.close)
            deployment.create_topic("impressions", 3)
            deployment.create_topic("clicks", 2)
            return deployment

        yield deploy


@pytest.fixture
def deployment(bootstrap, database_url, deploy):
    return deploy(bootstrap, database_url)


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def cli(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["bandit-worker", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code or 0, *capsys.readouterr())

    return cli
