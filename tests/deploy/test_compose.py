"""What can be known about the compose stack without a Docker engine."""

import os
import re
import subprocess
from urllib.parse import urlsplit

import pytest
import yaml

from bandit_worker.settings import load_settings
from scripts.local_services.system import CLONE
from tests.support.services import program


def read_yaml(path):
    return yaml.safe_load((CLONE / path).read_text())


# The file as written: each release of Compose prints it in a different form.
COMPOSE = read_yaml("docker-compose.yml")
SERVICES = COMPOSE["services"]
DOCKERFILE = (CLONE / "Dockerfile").read_text()


def mounts(service):
    """Path in the container to its volume or host folder."""
    return {mount.split(":")[1]: mount.split(":")[0] for mount in SERVICES[service]["volumes"]}


@pytest.mark.parametrize("profile", [[], ["--profile", "demo"]])
def test_compose_accepts_the_file_with_no_variable_set(profile, tmp_path):
    no_variables = tmp_path / "empty.env"  # in place of a developer's own .env
    no_variables.touch()
    done = subprocess.run(
        [program("docker-compose"), "--env-file", no_variables, *profile, "config"],
        cwd=CLONE,
        env={"PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "worker" in yaml.safe_load(done.stdout)["services"]


def test_every_host_port_is_on_loopback():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}


def test_only_the_worker_can_reach_postgres():
    assert "ports" not in SERVICES["postgres"]
    assert COMPOSE["networks"]["database"]["internal"]
    members = {name for name in SERVICES if "database" in SERVICES[name].get("networks", [])}
    assert members == {"postgres", "worker"}


def test_every_image_is_pinned_to_a_release():
    pulled = [service["image"] for service in SERVICES.values() if "build" not in service]
    for image in [*pulled, *re.findall(r"^FROM (\S+)", DOCKERFILE, re.MULTILINE)]:
        assert re.search(r":v?\d+\.\d+", image), image


def test_worker_image_does_not_run_as_root():
    final_stage = DOCKERFILE.rpartition("\nFROM ")[2]
    assert int(re.findall(r"^USER (\S+)", final_stage, re.MULTILINE)[-1]) > 0


def test_kafka_and_postgres_keep_their_data_on_volumes():
    assert mounts("kafka")[SERVICES["kafka"]["environment"]["KAFKA_LOG_DIRS"]] in COMPOSE["volumes"]
    assert mounts("postgres")["/var/lib/postgresql"] in COMPOSE["volumes"]


def test_worker_settings_agree_with_the_services_around_it(monkeypatch):
    for name, value in (
        SERVICES["worker"]["environment"] | SERVICES["serve"]["environment"]
    ).items():
        monkeypatch.setenv(name, value)
    settings = load_settings()

    advertised = SERVICES["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].split(",")
    assert f"CONTAINERS://{settings.kafka.bootstrap}" in advertised
    inputs = f"{settings.kafka.impressions} {settings.kafka.clicks}"
    assert f"for topic in {inputs};" in SERVICES["topics"]["command"][-1]

    database = urlsplit(settings.database_url)
    account = SERVICES[database.hostname]["environment"]
    assert database.username == account["POSTGRES_USER"]
    assert os.environ["PGPASSWORD"] == account["POSTGRES_PASSWORD"]

    jobs = read_yaml("deploy/prometheus/prometheus.yml")["scrape_configs"]
    listens = {"worker": settings.metrics.listen, "serve": settings.serve.listen}
    scraped = [[{"targets": [own.replace("0.0.0.0", name)]}] for name, own in listens.items()]
    assert [job["static_configs"] for job in jobs] == scraped


def test_promtool_accepts_the_scrape_configuration():
    configuration = CLONE / mounts("prometheus")["/etc/prometheus"] / "prometheus.yml"
    command = [program("promtool"), "check", "config", "--syntax-only", configuration]
    assert subprocess.run(command).returncode == 0


def test_grafana_is_provisioned_from_the_folders_that_are_mounted():
    provisioning = CLONE / mounts("grafana")["/etc/grafana/provisioning"]
    [source] = read_yaml(provisioning / "datasources/prometheus.yml")["datasources"]
    [provider] = read_yaml(provisioning / "dashboards/bandit-worker.yml")["providers"]

    assert (source["uid"], source["url"]) == ("prometheus", "http://prometheus:9090")
    assert mounts("grafana")[provider["options"]["path"]] == "./deploy/grafana/dashboards"
