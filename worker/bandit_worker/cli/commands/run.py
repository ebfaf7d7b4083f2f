import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import typer
from threadpoolctl import threadpool_limits

from bandit_worker.cli.options import Config, settings_from
from bandit_worker.cli.signals import event_on_hangup, stop_on_signal
from bandit_worker.collector import collect_seldom
from bandit_worker.errors import BanditError
from bandit_worker.monitoring.logs import configure_logs
from bandit_worker.settings import Settings

log = logging.getLogger(__name__)

_WATCH_S = 2.0
_SHUTDOWN_S = 20


def run(config: Config = None) -> None:
    """Run the worker until SIGTERM or Ctrl-C. SIGHUP reloads the experiments' settings."""
    stopping, hung_up = stop_on_signal(), event_on_hangup()
    from bandit_worker.stream.worker import Worker

    settings = settings_from(config)
    configure_logs(settings.log)
    threading.Thread(target=_limit_the_shutdown, args=(stopping,), daemon=True).start()
    collect_seldom()
    threadpool_limits(1)  # our matrices are small, and BLAS's other threads would only spin
    try:
        worker = Worker(settings, stopping)
        following = config, hung_up, worker.reload
        threading.Thread(target=_follow_settings, args=following, daemon=True).start()
        worker.run()
    except BanditError as error:
        log.error("%s", error)  # through the log, which may be JSON
        raise typer.Exit(1) from None
    log.info("stopped")


def _limit_the_shutdown(stopping: threading.Event) -> None:
    """A statement can wait for ever behind a lock. What is not committed will be read again."""
    stopping.wait()
    time.sleep(_SHUTDOWN_S)
    log.warning("stopped after %d s, without waiting longer for a server", _SHUTDOWN_S)
    os._exit(0)


def _follow_settings(
    config: Path | None, hung_up: threading.Event, apply: Callable[[Settings], None]
) -> None:
    """Reloads them at each SIGHUP, and warns of an edit that none has followed."""

    def content() -> bytes | None:
        with suppress(OSError):
            return config.read_bytes() if config and config.is_file() else None
        return None

    seen = content()
    while True:
        if hung_up.wait(_WATCH_S):
            hung_up.clear()
            seen = content()
            try:
                apply(settings_from(config))
            except (BanditError, OSError) as error:
                log.error("cannot reload, so the settings stay as they were: %s", error)
        elif (now := content()) != seen:
            log.warning("%s has changed; send SIGHUP or restart the worker to apply it", config)
            seen = now
