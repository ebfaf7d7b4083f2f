"""What is written to the ranking topic for a large experiment with little traffic."""

from __future__ import annotations

import argparse
import time

from benchmarks.stream.rig import Traffic, scratch, work_off
from tests.support.deployment import Deployment, eventually


def written(deployment: Deployment, from_ms: int) -> list[bytes]:
    return [m.value() or b"" for m in deployment.read("rankings") if m.timestamp()[1] >= from_ms]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", type=int, default=100_000)
    parser.add_argument("--rate", type=int, default=10, help="impressions a second")
    parser.add_argument("--seconds", type=int, default=400)
    args = parser.parse_args()
    with scratch() as deployment:
        traffic = Traffic(deployment, args.arms)
        traffic.fill(10 * args.arms, minutes=10)
        work_off(deployment, traffic.trials)
        time.sleep(15)  # for the backlog's own rankings
        from_ms = int(time.time() * 1000)
        for second in range(args.seconds):
            now_ms = from_ms + 1000 * second
            time.sleep(max(0, now_ms / 1000 - time.time()))
            traffic.send(args.rate, now_ms - 3000, now_ms - 2000)
        size = sum(map(len, written(deployment, from_ms)))
        print(f"{size / args.seconds / 1000:,.0f} kB a second, before compression")

        from_ms = int(time.time() * 1000)
        deployment.cli("block", "home", "item-1").check_returncode()
        eventually(lambda: any(b'"blocked":["item-1"]' in v for v in written(deployment, from_ms)))
        print(f"a block was read back {time.time() - from_ms / 1000:.1f} s after its command began")


if __name__ == "__main__":
    main()
