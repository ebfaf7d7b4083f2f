"""How speed, memory and takeover depend on the open trials, and memory on a backlog's length."""

from __future__ import annotations

import argparse
import time
from datetime import UTC, datetime

from benchmarks.stream.rig import Run, Traffic, counted, scratch, start_over, work_off
from tests.support.deployment import Deployment, eventually

_MINUTES = 120
_SHORT_WINDOW_MINUTES = 3
_DEFAULT_CLIENT = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 1000}


def open_trials(run: Run) -> float:
    return float(run.worker.metric("bandit_open_trials"))


def takeover_s(deployment: Deployment, traffic: Traffic, holder: Run) -> float:
    """From kill -9 until a worker that stood by has counted a new impression."""
    standby = deployment.start(kafka={"group": f"{deployment.name}-standby"})
    eventually(lambda: "standing by" in standby.log)
    before, began = counted(deployment), time.perf_counter()
    holder.worker.kill()
    traffic.fill(100, minutes=1)
    eventually(lambda: counted(deployment), before + 100 * traffic.slots, seconds=120)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--most", type=int, default=10_000_000, help="open trials, in the large run"
    )
    parser.add_argument("--slots", type=int, default=10, help="arms in each impression")
    args = parser.parse_args()
    events = 2 * args.most // args.slots
    short = dict.fromkeys(["window", "lateness"], f"{_SHORT_WINDOW_MINUTES}m")

    with scratch() as deployment:
        traffic = Traffic(deployment, slots=args.slots)
        from_ms = traffic.fill(events, _MINUTES)

        peaks = {}
        for windows in (3, 20):
            minutes = windows * _SHORT_WINDOW_MINUTES
            start = datetime.fromtimestamp(from_ms / 1000 + (_MINUTES - minutes) * 60, UTC)
            trials, kafka = traffic.trials * minutes // _MINUTES, {"start": start.isoformat()}
            # The longer run is also the one with a tenth of the open trials.
            few = work_off(deployment, trials, trials // 10, join=short, kafka=kafka)
            peaks[windows], few_open = few.peak_bytes, open_trials(few)
            start_over(deployment)
        print(f"peak memory {peaks[3] / 1e6:.0f} MB on 3 windows, {peaks[20] / 1e6:.0f} MB on 20")

        # Timed only once the window is full.
        many = work_off(deployment, traffic.trials, args.most, kafka={"client": _DEFAULT_CLIENT})
        many_open = open_trials(many)
        for run, count in ((few, few_open), (many, many_open)):
            print(f"{count:,.0f} open: {run.trials_per_s:,.0f}/s, {run.peak_bytes / 1e6:.0f} MB")
        each = (many.peak_bytes - few.peak_bytes) / (many_open - few_open)
        print(f"rate {many.trials_per_s / few.trials_per_s:.2f} as high, {each:.0f} bytes a trial")
        print(f"taken over in {takeover_s(deployment, traffic, many):.1f} s")


if __name__ == "__main__":
    main()
