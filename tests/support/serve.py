"""`bandit-worker serve` as a process, and a client for it."""

import http.client
import json
import subprocess
from contextlib import closing

from tests.support.deployment import COMMAND, WorkerProcess, eventually, family, merged, toml
from tests.support.services import free_ports


class ServeProcess(WorkerProcess):
    def __init__(self, config, port, command=COMMAND, options=(), token=None, **popen):
        self.config, self.port, self.token = config, port, token
        self._log = config.with_suffix(".log")
        with self._log.open("wb") as log:
            arguments = [*command, "serve", "--config", config, *options]
            subprocess.Popen.__init__(self, arguments, stdout=log, stderr=log, **popen)

    def __exit__(self, *_exception):
        if self.poll() is None:
            subprocess.run(["kill", "-9", *map(str, family(self.pid))], check=False)
        self.wait()
        print(self.log)

    def post(self, path, body, **headers):
        """The status, and the answer's JSON."""
        if self.token:
            headers.setdefault("Authorization", f"Bearer {self.token}")
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)) as client:
            client.request("POST", path, json.dumps(body) if type(body) is dict else body, headers)
            answer = client.getresponse()
            return answer.status, json.loads(answer.read())

    def rank(self, **request):
        status, answer = self.post("/rank", {"experiment": "home", **request})
        assert status == 200, answer
        return answer


def start_serve(config, launch=None, **changes):
    """`config` writes a settings file from `changes`. It returns once `serve` answers."""
    (port,) = free_ports(1)
    settings = merged({"serve": {"listen": f"127.0.0.1:{port}"}}, changes)
    token = settings["serve"].get("token")
    served = ServeProcess(config(**settings), port, token=token, **launch or {})
    eventually(lambda: served.get("/healthz")[0] or served.poll() is not None)
    return served


def without_kafka(folder):
    """A `config` whose broker is a port on which nothing listens."""

    def config(**changes):
        kafka = {"bootstrap": f"127.0.0.1:{free_ports(1)[0]}", "conversions": "orders"}
        (path := folder / "serve.toml").write_text(toml(merged({"kafka": kafka}, changes)))
        return path

    return config
