"""A web service that keeps each viewer's clicks, and refits its recommender on a schedule.

python examples/personal_service.py --config bandit.toml --port 8000 --every 3600

It has the routes of web_service.py, and a click also takes the `user`. Half of the users get the
recommender. Each refit prints how every model so far did against the other half.
"""

import argparse
import signal
import subprocess
import sys
import threading
import zlib
from collections import deque
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path

import polars as pl
from web_service import ARTICLES, Handler, Service

from bandit_worker import Ranker, Recommender, load_settings


@lru_cache(maxsize=100_000)
def history_of(user):
    """Of the latest users. With several replicas, keep these in a store that they share."""
    return deque(maxlen=50)


class PersonalHandler(Handler):
    def do_GET(self):
        path, query = self.parse()
        if path != "/feed" or "user" not in query:
            return self.send_error(HTTPStatus.NOT_FOUND, "Ask for /feed?user=...")
        user = query["user"]
        ranker = self.server.personal if zlib.crc32(user.encode()) % 2 else self.server.ranker
        ranking = ranker.rank("home", ARTICLES, k=3, user=user, history=list(history_of(user)))
        self.server.log(self.server.kafka.impressions, ranking.impression())
        feed = {"impression_id": ranking.impression_id, "articles": ranking.arms}
        return self.reply(feed | {"model": ranking.model})

    def do_POST(self):
        path, query = self.parse()
        if path != "/click" or query.keys() != {"impression_id", "arm", "user"}:
            return self.send_error(HTTPStatus.BAD_REQUEST, "Give /click impression_id, arm, user")
        history_of(query["user"]).append(query["arm"])
        self.server.log(self.server.kafka.clicks, query | {"bandit_event": "click"})
        return self.reply({})


def refit(ranker, options):
    """In other processes, so that requests do not wait. If a step fails, the old model stays."""
    log, model = options.folder / "log.parquet", options.folder / "model.npz"
    config = ["--config", options.config] if options.config else []
    for step in (
        ["export", log, "--experiment", "home", *config],
        ["fit", log, "--model", options.model, "--output", model],
    ):
        if subprocess.run([Path(sys.executable).with_name("bandit-worker"), *step]).returncode:
            return
    ranker.use(recommender=Recommender.load(model))
    print_trial(pl.read_parquet(log))


def print_trial(trials):
    """Each model against the plain bandit while that model served, since rates drift."""
    trials = trials.filter(~pl.col("policy").is_in(["holdout", "paused"]))
    plain = trials.filter(pl.col("model").is_null())
    for (name,), own in trials.drop_nulls("model").group_by("model", maintain_order=True):
        meanwhile = plain.filter(pl.col("ts").is_between(own["ts"].min(), own["ts"].max()))
        sides = (f"{side['click'].sum():,} of {len(side):,}" for side in (own, meanwhile))
        print("{}: {} trials clicked, against {} without it".format(name, *sides), flush=True)


def refit_on_schedule(ranker, options, stopped):
    while not stopped.is_set():
        refit(ranker, options)
        stopped.wait(options.every)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--config", help="the worker's settings; BANDIT_* variables work too")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--every", type=float, default=3600, help="seconds between refits")
    parser.add_argument("--model", default="best")
    parser.add_argument("--folder", type=Path, default=Path(), help="for the log and the model")
    options, stopped = parser.parse_args(), threading.Event()
    settings = load_settings(options.config)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as on Ctrl-C

    with (
        Ranker.follow(settings) as plain,
        Ranker.follow(settings) as personal,
        Service(options.port, settings.kafka, plain, PersonalHandler) as web,
    ):
        web.personal = personal
        print(f"http://127.0.0.1:{web.server_port}/feed", flush=True)
        threading.Thread(target=refit_on_schedule, args=(personal, options, stopped)).start()
        with suppress(KeyboardInterrupt):
            web.serve_forever()
        stopped.set()
        web.producer.flush(10)


if __name__ == "__main__":
    main()
