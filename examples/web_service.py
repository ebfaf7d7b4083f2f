"""A web service that ranks its articles with a Ranker, and logs what it shows and what is clicked.

python examples/web_service.py --config bandit.toml --port 8000
curl 'localhost:8000/feed?user=ada&country=de'
curl -X POST 'localhost:8000/click?impression_id=...&arm=...'
"""

import argparse
import json
import signal
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from confluent_kafka import Producer

from bandit_worker import Ranker
from bandit_worker.settings import load_settings

ARTICLES = ["tides", "comets", "sourdough", "glaciers", "chess", "bees"]  # from your recommender


class Service(ThreadingHTTPServer):
    def __init__(self, port, kafka, ranker, handler):
        super().__init__(("127.0.0.1", port), handler)
        self.kafka = kafka
        self.ranker = ranker
        self.producer = Producer({"bootstrap.servers": kafka.bootstrap, **kafka.client})

    def log(self, topic, event):
        # With Kafka away for long the queue fills, and a lost event is better than a lost page.
        with suppress(BufferError):
            self.producer.produce(topic, json.dumps(event))
        self.producer.poll(0)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, query = self.parse()
        if path != "/feed":
            return self.send_error(HTTPStatus.NOT_FOUND)
        ranking = self.server.ranker.rank(
            "home", ARTICLES, k=3, segment=query.get("country"), user=query.get("user")
        )
        self.server.log(self.server.kafka.impressions, ranking.impression())
        return self.reply({"impression_id": ranking.impression_id, "articles": ranking.arms})

    def do_POST(self):
        path, query = self.parse()
        if path != "/click":
            return self.send_error(HTTPStatus.NOT_FOUND)
        if query.keys() != {"impression_id", "arm"}:
            return self.send_error(HTTPStatus.BAD_REQUEST, "Give impression_id and arm")
        self.server.log(self.server.kafka.clicks, query | {"bandit_event": "click"})
        return self.reply({})

    def parse(self):
        url = urlsplit(self.path)
        return url.path, dict(parse_qsl(url.query))

    def reply(self, body):
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--config", help="the worker's settings; BANDIT_* variables work too")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    settings = load_settings(arguments.config)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as on Ctrl-C

    with (
        Ranker.follow(settings) as ranker,
        Service(arguments.port, settings.kafka, ranker, Handler) as web,
    ):
        print(f"http://127.0.0.1:{web.server_port}/feed", flush=True)
        with suppress(KeyboardInterrupt):
            web.serve_forever()
        web.producer.flush(10)


if __name__ == "__main__":
    main()
