"""`bandit-worker`, which sends itself a signal just after one step of a commit that holds trials.

Usage: stopping_at.py SIGNAL MODULE:ATTRIBUTE ARGUMENT...
"""

import os
import pkgutil
import signal
import sys

from bandit_worker.cli.main import main
from bandit_worker.join.join import Join


def stop_after(number, target):
    module, _, path = target.partition(":")
    owner_path, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{owner_path}")
    step, add_impressions, state = getattr(owner, name), Join.add_impressions, ["waiting"]

    def arming(*arguments):
        if state == ["waiting"]:
            state[:] = ["armed"]
        add_impressions(*arguments)

    def signalling(*arguments, **options):
        result = step(*arguments, **options)
        has_work = not any(type(argument) is list and not argument for argument in arguments)
        if state == ["armed"] and has_work:
            state[:] = ["done"]
            print("sending the signal", flush=True)
            os.kill(os.getpid(), number)
        return result

    Join.add_impressions = arming
    setattr(owner, name, signalling)


if __name__ == "__main__":  # the reading process imports this file too
    stop_after(getattr(signal, sys.argv.pop(1)), sys.argv.pop(1))
    main()
