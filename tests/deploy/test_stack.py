"""The compose file's worker, serve and Prometheus, as local processes. Only addresses differ."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from itertools import count, dropwhile
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import sqlalchemy as sa
import yaml

from scripts.local_services.system import CLONE
from tests.deploy.observability import RULES, VARIABLE, panel_queries, rule_selectors
from tests.support.deployment import ROLES, eventually
from tests.support.serve import start_serve
from tests.support.services import free_ports, program
from tests.support.traffic import click, conversion, impression

SERVICES = yaml.safe_load((CLONE / "docker-compose.yml").read_text())["services"]

# The second would match the first if it were taken as a pattern.
OFFERED = ["home", "h.me", 'it\'s "new"} \\n\\\n(a|b)/ü\r', "{{arm}} <b>"]
ONLY_UNDER_ALL = ["`} or up{job=`", "$__rate_interval"]
EXPERIMENTS = OFFERED + ONLY_UNDER_ALL
ARMS = ["plain", 'a"} 1\nbandit_forged{b="\\']


class Prometheus:
    def __init__(self, port):
        self._api = f"http://127.0.0.1:{port}/api/v1"

    def get(self, path, **parameters):
        try:
            with urlopen(f"{self._api}/{path}?{urlencode(parameters)}", timeout=30) as answer:
                return json.load(answer)["data"]
        except HTTPError as error:
            pytest.fail(f"{parameters}: {error.read().decode()}")

    def is_ready(self):
        try:
            with urlopen(f"{self._api}/labels", timeout=5):
                return True
        except OSError:
            return False

    def series(self, query):
        """The labels of each result that is a number."""
        results = self.get("query", query=query)["result"]
        return [found["metric"] for found in results if math.isfinite(float(found["value"][1]))]

    def label(self, name, query):
        return {labels[name] for labels in self.series(query)}

    def rules(self):
        return [rule for group in self.get("rules")["groups"] for rule in group["rules"]]


def worker_launch(deployment, port):
    service = SERVICES["worker"]
    settings, database = service["environment"], sa.make_url(deployment.database_url)
    address = {part: getattr(database, part) for part in ("username", "host", "port", "database")}
    addresses = {
        "BANDIT_KAFKA__BOOTSTRAP": deployment.bootstrap,
        "BANDIT_DATABASE_URL": str(sa.make_url(settings["BANDIT_DATABASE_URL"]).set(**address)),
        "BANDIT_METRICS__LISTEN": f"127.0.0.1:{port}",
        "PGPASSWORD": database.password,
    }
    assert addresses.keys() <= settings.keys()
    # Other tests share the broker.
    names = {f"BANDIT_KAFKA__{role.upper()}": deployment.topic(role) for role in (*ROLES, "group")}
    deployment.with_conversions()
    names |= {
        "BANDIT_KAFKA__CONVERSIONS": deployment.topic("conversions"),
        "BANDIT_DEFAULTS__GOAL": "value",
    }
    name, *arguments = service["command"]
    return [Path(sys.executable).with_name(name), *arguments], settings | addresses | names


def prometheus_command(folder, port, worker_port, serve_port):
    service = SERVICES["prometheus"]
    sources = {mount.split(":")[1]: mount.split(":")[0] for mount in service["volumes"]}
    etc = shutil.copytree(CLONE / sources["/etc/prometheus"], folder / "etc/prometheus")
    config = etc / "prometheus.yml"
    text = config.read_text().replace("worker:9464", f"127.0.0.1:{worker_port}")
    config.write_text(text.replace("serve:9465", f"127.0.0.1:{serve_port}"))
    flags = [flag.replace("=/", f"={folder}/") for flag in service["command"]]
    return [program("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"]


@pytest.fixture
def served(deployment):
    options = ["--list-policy", CLONE / "tests/formats/samples/list-policy.1.npz"]
    with start_serve(deployment.config, {"options": options}) as served:
        yield served


@pytest.fixture
def prometheus(deployment, served, tmp_path):
    port, worker_port = free_ports(2)
    with ExitStack() as running:
        for command, environment in [
            worker_launch(deployment, worker_port),
            (prometheus_command(tmp_path, port, worker_port, served.port), {}),
        ]:
            process = subprocess.Popen(command, env=os.environ | environment)
            running.enter_context(process)
            running.callback(process.kill)
        prometheus = Prometheus(port)
        eventually(prometheus.is_ready)
        yield prometheus


def send_traffic(deployment, second):
    """Ranked and held-out viewers in every experiment, a stray click and a dead letter."""
    impressions, clicks, conversions = [b"not JSON"], [click("stray", ts=second)], []
    for experiment in EXPERIMENTS:
        for user in range(12):
            id_, policy = f"{second}-{experiment}-{user}", "holdout" if user % 2 else "thompson"
            fields = {"experiment": experiment, "user": user, "policy": policy}
            impressions.append(impression(id_, ARMS, second, **fields))
            if user % 3 == 0:
                clicks.append(click(id_, ARMS[0], second))
                conversions.append(conversion(id_, second, impression_id=id_, value=9))
    deployment.send(impressions, clicks, conversions)


def test_every_panel_and_rule_gets_data_whatever_the_names(deployment, served, prometheus):
    seconds = count()

    def queries_without_data():
        send_traffic(deployment, next(seconds))
        served.rank(candidates=ARMS)
        # Stops at the first, so that waiting costs one query a turn.
        waiting[:] = dropwhile(prometheus.series, waiting)
        return waiting

    waiting = [*sorted(rule_selectors()), *panel_queries().values()]
    eventually(queries_without_data, [], seconds=120)

    check_names_stay_text(prometheus)
    check_choosing_an_experiment_shows_it_alone(prometheus)
    for rule in RULES:
        prometheus.series(rule["expr"])  # fails if labels clash, which only real series can show
    assert len(prometheus.rules()) == len(RULES)
    assert [rule for rule in prometheus.rules() if rule["health"] == "err"] == []
    assert prometheus.series('ALERTS{alertstate="firing"}') == []


def check_names_stay_text(prometheus):
    busiest = panel_queries()["Click rate of the busiest arms", "A"]
    eventually(lambda: prometheus.label("experiment", busiest), set(EXPERIMENTS))
    assert prometheus.label("arm", busiest) == set(ARMS)
    assert prometheus.series("bandit_forged") == []


def check_choosing_an_experiment_shows_it_alone(prometheus):
    metric, label = re.fullmatch(r"label_values\((.+), (\w+)\)", VARIABLE["query"]).groups()
    listed = prometheus.get(f"label/{label}/values", **{"match[]": metric})
    offered = [name for name in listed if re.search(VARIABLE["regex"].strip("/"), name)]
    assert sorted(offered) == sorted(OFFERED)
    for name in offered:
        for query in set(panel_queries(name).values()) - set(panel_queries().values()):
            assert prometheus.label("experiment", query) == {name}, query
