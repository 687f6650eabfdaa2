"""Asking the user before something is destroyed."""

import signal
import sys

import click


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def agrees(question: str) -> bool:
    """Asks on the terminal. The event loop cannot act on a signal meanwhile, so Python's own handling is put back."""
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}  # type: ignore[arg-type]
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        return False
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
