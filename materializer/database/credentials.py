"""A token for each call, renewed before it expires and after the server has refused it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Protocol

import attrs

from materializer.errors import DatabaseError
from materializer.tuning import DatabaseTuning

log = logging.getLogger("materializer.database")


@attrs.frozen
class IssuedToken:
    """A token that has just been fetched, and the seconds for which it is good."""

    token: str = attrs.field(repr=False)
    seconds: float


class FinalRefusal(DatabaseError):
    """The refusal of credentials that will not be presented again."""

    def __init__(self, message: str, status: str = "UNAUTHENTICATED") -> None:
        super().__init__(message, status)


class Credentials(Protocol):
    """What gives each call its token."""

    async def token(self) -> str:
        """The token to send; empty for anonymous access."""

    def reject(self, token: str) -> None:
        """The server has refused this token."""


@attrs.frozen
class FixedToken:
    """A token that is never renewed. The empty one is anonymous access."""

    _token: str = attrs.field(default="", repr=False)

    async def token(self) -> str:
        return self._token

    def reject(self, token: str) -> None:
        pass


class RenewedToken:
    """A token that is fetched again half-way through its life, and at once when the server refuses it."""

    def __init__(self, fetch: Callable[[], Awaitable[IssuedToken]], tuning: DatabaseTuning) -> None:
        self._fetch = fetch
        self._tuning = tuning
        self._fetching = asyncio.Lock()
        self._token = ""
        self._renew_at = self._expires_at = float("-inf")

    async def token(self) -> str:
        now = self._tuning.token_clock()
        if now >= self._expires_at:
            async with self._fetching:
                if self._tuning.token_clock() >= self._expires_at:
                    await self._renew()
        elif now >= self._renew_at and not self._fetching.locked():
            # Meanwhile other calls go on with the token that is still good.
            self._renew_at = now + self._tuning.token_retry_seconds
            try:
                async with self._fetching:
                    await self._renew()
            except FinalRefusal as error:
                self._renew_at = float("inf")
                log.error("Cannot renew the access token, so work will stop when it expires: %s", error)
            except DatabaseError as error:
                log.warning("Cannot renew the access token yet: %s", error)
        return self._token

    def reject(self, token: str) -> None:
        if token == self._token:
            self._expires_at = float("-inf")

    async def _renew(self) -> None:
        asked_at = self._tuning.token_clock()
        issued = await self._fetch()
        self._token = issued.token
        self._renew_at = asked_at + min(issued.seconds / 2, self._tuning.longest_token_use_seconds)
        self._expires_at = asked_at + issued.seconds * 0.95


def credentials_error(message: str) -> DatabaseError:
    """The error for credentials that a prompt retry will not mend."""
    return DatabaseError(message, "UNAUTHENTICATED")


def is_header_safe(token: str) -> bool:
    return bool(token) and token.isascii() and token.isprintable()
