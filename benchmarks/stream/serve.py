"""`/rank` against an endpoint on the same stack that only parses the body and calls the Ranker."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import random
import selectors
import socket
import time
from collections import defaultdict
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

import msgspec
import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from bandit_worker import Ranker, load_settings
from bandit_worker.api.bodies import RankRequest
from bandit_worker.api.server import server_config
from benchmarks.stream.rig import Traffic, scratch, work_off
from tests.support.deployment import eventually
from tests.support.serve import start_serve

_CONNECTIONS = 8
_TOKEN = "benchmark"


def bare_app(config: Path) -> Starlette:
    ranker, decoder = Ranker.follow(load_settings(config)), msgspec.json.Decoder(RankRequest)

    async def rank(request: Request) -> Response:
        asked = decoder.decode(await request.body())
        ranking = ranker.rank(asked.experiment, asked.candidates, asked.k, user=asked.user)
        answer = {"arms": ranking.arms, "propensities": ranking.propensities}
        return Response(msgspec.json.encode(answer), media_type="application/json")

    return Starlette(routes=[Route("/rank", rank, methods=["POST"])])


def run_bare(config: Path, listener: socket.socket) -> None:
    uvicorn.Server(server_config(partial(bare_app, config), 1)).run([listener])


def requests(lists: int, **fields: Any) -> list[bytes]:
    rng, arms, made = random.Random(0), [f"item-{n}" for n in range(1000)], []
    for user in range(lists):
        asked = {"experiment": "home", "candidates": rng.sample(arms, 100), "k": 10, "user": user}
        body = json.dumps(asked | fields)
        head = f"Host: serve\r\nAuthorization: Bearer {_TOKEN}\r\nContent-Length: {len(body)}"
        made.append(f"POST /rank HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
    return made


def load(port: int, sent: list[bytes], seconds: float) -> tuple[float, float]:
    """Requests per second, and the 99th percentile in ms. Each connection waits for its answer."""
    selector, upcoming, waits = selectors.DefaultSelector(), cycle(sent), []
    for _ in range(_CONNECTIONS):
        connection = socket.create_connection(("127.0.0.1", port))
        selector.register(connection, selectors.EVENT_READ, [time.perf_counter(), b""])
        connection.sendall(next(upcoming))
    began = time.perf_counter()
    while time.perf_counter() < began + seconds:
        for key, _ in selector.select():
            key.data[1] += key.fileobj.recv(65536)
            if key.data[1].endswith(b"}"):
                if not key.data[1].startswith(b"HTTP/1.1 200") or b'"error"' in key.data[1]:
                    raise RuntimeError(key.data[1])
                waits.append((now := time.perf_counter()) - key.data[0])
                key.data[:] = now, b""
                key.fileobj.sendall(next(upcoming))
    for key in selector.get_map().values():
        key.fileobj.close()
    return len(waits) / seconds, 1000 * np.percentile(waits, 99)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    args = parser.parse_args()
    cases = {
        "different candidates": requests(5000),
        "the same candidates": requests(1),
        "different candidates, logged": requests(5000, log=True),
    }
    with scratch() as deployment, socket.create_server(("127.0.0.1", 0)) as listener:
        (traffic := Traffic(deployment)).fill(200_000, minutes=10)
        work_off(deployment, traffic.trials).worker.stop()
        spawning, own = multiprocessing.get_context("spawn"), (deployment.config(), listener)
        (bare := spawning.Process(target=run_bare, args=own, daemon=True)).start()
        with start_serve(deployment.config, serve={"token": _TOKEN}) as served:
            eventually(lambda: served.rank(candidates=["a"])["version"])
            for name, sent in cases.items():
                found = defaultdict(list)
                for _ in range(args.rounds):
                    for port in (served.port, listener.getsockname()[1]):
                        found[port].append(load(port, sent, args.seconds))
                ours, theirs = (np.array(rounds) for rounds in found.values())
                ratios = ours[:, 0] / theirs[:, 0]
                print(
                    f"{name}: {median(ours[:, 0]):,.0f} a second, {median(ratios):.2f} of the bare "
                    f"endpoint ({min(ratios):.2f} to {max(ratios):.2f}); 99th percentile "
                    f"{median(ours[:, 1]):.1f} ms against {median(theirs[:, 1]):.1f}"
                )
        bare.terminate()


if __name__ == "__main__":
    main()
