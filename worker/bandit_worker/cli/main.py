"""The `bandit-worker` command."""

import importlib
import io
import pkgutil
import sys
from collections.abc import Iterator
from importlib.metadata import version
from inspect import getmembers, isfunction
from types import FunctionType
from typing import Annotated, NoReturn

import typer

from bandit_worker.cli import commands
from bandit_worker.cli.output import printable
from bandit_worker.errors import BanditError, needs_extra

_EXTRA_THAT_HAS = {
    "matplotlib": "plots",
    "starlette": "serve",
    "uvicorn": "serve",
    "sklearn": "recommenders",
    "jax": "listwise",
    "optax": "listwise",
    "gymnasium": "listwise",
}

app = typer.Typer(
    help="Learns what to show from the impressions and clicks in Kafka.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"bandit-worker {version('bandit-worker')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _commands() -> Iterator[FunctionType]:
    """Every public function of a module in `commands/`."""
    for found in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
        for name, function in getmembers(importlib.import_module(found.name), isfunction):
            if function.__module__ == found.name and not name.startswith("_"):
                yield function


for _command in sorted(_commands(), key=lambda command: command.__name__):
    app.command()(_command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a terminal that lacks a character
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="bandit-worker", standalone_mode=False))
    except (BanditError, OSError) as error:
        _fail(str(error))
    except typer.Abort:
        _fail("stopped; nothing was changed")
    except typer.TyperException as error:
        _fail(error.format_message(), status=2)
    except ModuleNotFoundError as error:
        extra = _EXTRA_THAT_HAS.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        _fail(str(needs_extra("this", extra)))


def _fail(cause: str, status: int = 1) -> NoReturn:
    print(f"error: {printable(' '.join(cause.split()))}", file=sys.stderr)
    sys.exit(status)
