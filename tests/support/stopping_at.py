"""`bandit-worker`, which sends itself a signal just after one step of a commit that holds trials.

Usage: stopping_at.py SIGNAL MODULE:ATTRIBUTE ARGUMENT...
"""

import os
import pkgutil
import signal
import sys

from bandit_worker.cli.main import main
from bandit_worker.join.join import Join
from bandit_worker.join.share import Settlement


def has_work(arguments):
    """A commit must send mail, and a step that is given rows must have some."""
    mail = [argument.mail for argument in arguments if isinstance(argument, Settlement)]
    return all(map(len, mail or [argument for argument in arguments if type(argument) is list]))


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
        if state == ["armed"] and has_work(arguments):
            state[:] = ["done"]
            print("sending the signal", flush=True)
            os.kill(os.getpid(), number)
        return result

    Join.add_impressions = arming
    setattr(owner, name, signalling)


if __name__ == "__main__":  # the reading process imports this file too
    stop_after(getattr(signal, sys.argv.pop(1)), sys.argv.pop(1))
    main()
