"""The library's logger, and the limit on how often it repeats itself."""

import logging
import time
from collections.abc import Callable, Hashable

from materializer.errors import MaterializerError

log = logging.getLogger("materializer")

_QUIET_SECONDS = 60


class Throttle:
    """A limit on log lines: of those with equal keys, one is written in each period."""

    def __init__(self, seconds: float = _QUIET_SECONDS, clock: Callable[[], float] = time.monotonic) -> None:
        self._seconds = seconds
        self._clock = clock
        self._written_at: dict[Hashable, float] = {}

    def lets_through(self, key: Hashable) -> bool:
        """Whether a line with this key is due. If so, it counts as written."""
        now = self._clock()
        self._written_at = {each: at for each, at in self._written_at.items() if now - at < self._seconds}
        if key in self._written_at:
            return False
        self._written_at[key] = now
        return True

    def reset(self) -> None:
        self._written_at.clear()


def log_if_unexpected(error: Exception, logger: logging.Logger = log) -> None:
    """Logs the traceback of a fault of our own. It must not end the host's service, so nothing else would show it."""
    if not isinstance(error, MaterializerError):
        logger.error("Unexpected error; please report it", exc_info=error)
