"""`RunnerLog`: a runner's lines in the log, and the retries whose failures go there."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from materializer.database import RetryPolicy, retry
from materializer.errors import DatabaseError
from materializer.logs import Throttle, log, log_if_unexpected

T = TypeVar("T")

_AFTER_ANY_ERROR = RetryPolicy(repeats_after=lambda error: True)
"""A broken control table must not stop the jobs."""


class RunnerLog:
    """The log of one runner. Each line names it, and the same warning is written once a minute at most."""

    def __init__(self, runner: str) -> None:
        self._runner = runner
        self._throttle = Throttle()

    def info(self, message: str) -> None:
        log.info("runner %s: %s", self._runner, message, extra={"runner": self._runner})

    def joined(self) -> None:
        """Says that it has joined. A warning after that is written even if it repeats an earlier one."""
        self._throttle.reset()
        self.info("it has joined the cluster")

    def warn(self, message: str) -> None:
        if self._throttle.lets_through(message):
            log.warning("runner %s: %s", self._runner, message, extra={"runner": self._runner})

    def failed(self, what: str, error: Exception) -> None:
        log_if_unexpected(error)
        if not (isinstance(error, DatabaseError) and error.status == "ABORTED"):  # Conflicts are routine.
            self.warn(f"{what}: {error}")

    async def retry(self, what: str, call: Callable[[], Awaitable[T]]) -> T:
        """Retries `call` for ever, after any error of the database, and logs that it cannot do `what`."""
        return await retry(call, _AFTER_ANY_ERROR, on_error=lambda error: self.failed(f"cannot {what}", error))
