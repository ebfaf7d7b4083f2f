"""What `evaluate` costs for a fixed policy, against just reading the log, in CPU seconds.

python benchmarks/evaluate_speed.py [--rows 1000000 10000000] [--rounds 5] [--warm]
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from bandit_worker.cli.output import print_table
from bandit_worker.logs.trials import read_log
from bandit_worker.logs.writing import LogWriter
from bandit_worker.offline.evaluation.contenders import Contender
from bandit_worker.offline.evaluation.judging import evaluate
from bandit_worker.offline.evaluation.reading import read_traffic
from bandit_worker.settings import Settings

ARMS, SLOTS, SEGMENTS = 100, 4, 8


def made_up_log(rows):
    rng = np.random.default_rng(0)
    impression, slot = np.divmod(np.arange(rows), SLOTS)
    chances = rng.dirichlet(np.full(ARMS, 5.0))
    first = rng.choice(ARMS, impression[-1] + 1, p=chances)[impression]
    columns = {
        "impression_id": impression,
        "ts": 1_700_000_000_000_000 + impression * 100_003,
        "arm": (first + slot) % ARMS,
        "position": slot,
        "propensity": chances[first],
        "click": (rng.random(rows) < 0.03).astype(np.int8),
    }
    return pl.DataFrame(columns).with_columns(
        impression_id=pl.format("request-{}", "impression_id"),
        arm=pl.format("item-{}", "arm"),
        ts=pl.col("ts").cast(pl.Datetime("us", "UTC")),
    )


def write_slim(log, path):
    """Only the columns that `evaluate` needs, so that the reading is as cheap as can be."""
    (log.write_csv if path.suffix == ".csv" else log.write_parquet)(path)


def write_export(log, path):
    """Every column that `export` writes."""
    viewer = pl.col("impression_id").hash() % 50_000
    with LogWriter(path) as writer:
        writer.write(
            log.with_columns(
                experiment=pl.lit("home"),
                segment=pl.format("country-{}", viewer % SEGMENTS),
                user=pl.format("user-{}", viewer),
                session=pl.format("visit-{}-{}", viewer, pl.col("ts").dt.hour()),
                context=pl.concat_str(pl.lit('{"age":'), viewer % 80, pl.lit("}")),
                policy=pl.lit("epsilon-greedy"),
                version=pl.int_range(pl.len()) // 1000,
            )
        )


def polars_alone(path):
    pl.read_csv(path, try_parse_dates=True) if path.suffix == ".csv" else pl.read_parquet(path)


def read_and_evaluate(path):
    contenders = [Contender.named("random")]
    evaluate(read_traffic([path], contenders, Settings()), contenders)


def cpu_seconds(work, rehearsal, path):
    work(rehearsal)  # so that no library's start-up is counted
    start = time.process_time()
    work(path)
    return time.process_time() - start


def in_a_new_process(*arguments):
    """As the command runs. One that has read the file before has its memory at hand."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(cpu_seconds, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--warm", action="store_true", help="time a process's second go at the log")
    args = parser.parse_args()
    shapes = {"export": write_export, "slim": write_slim}
    results = []
    for kind, shape, rows in product(["csv", "parquet"], shapes, args.rows):
        with tempfile.TemporaryDirectory() as folder:
            path, small = Path(folder, f"log.{kind}"), Path(folder, f"small.{kind}")
            shapes[shape](made_up_log(rows), path)
            shapes[shape](made_up_log(1000), small)
            works = [polars_alone, read_log, read_and_evaluate]
            rehearsal = path if args.warm else small
            rounds = [
                [in_a_new_process(work, rehearsal, path) for work in works]
                for _ in range(args.rounds)
            ]
        alone, checked, evaluated = np.median(rounds, axis=0)
        seconds = [f"{each:.3f}" for each in (alone, checked, evaluated)]
        ratios = [f"{evaluated / reading:.2f}" for reading in (alone, checked)]
        results.append([kind, shape, f"{rows:,}", *seconds, *ratios])
    headers = ["polars reads", "read_log", "read and evaluate", "over polars", "over read_log"]
    print_table(["format", "columns", "rows", *headers], results, text_columns=2)


if __name__ == "__main__":
    main()
