"""Signals as events."""

import signal
import threading


def stop_on_signal() -> threading.Event:
    """An event that SIGTERM or Ctrl-C sets."""
    return _event_on(signal.SIGTERM, signal.SIGINT)


def event_on_hangup() -> threading.Event:
    return _event_on(signal.SIGHUP) if hasattr(signal, "SIGHUP") else threading.Event()


def _event_on(*numbers: signal.Signals) -> threading.Event:
    event = threading.Event()
    for number in numbers:
        # From a thread, since the signal may interrupt a wait that holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=event.set).start())
    return event
