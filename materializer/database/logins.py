"""Logging in with a password, which is never sent again once YDB has refused it.

From 25.1, four wrong passwords lock a user out for an hour. After a change of password, one process that went on
trying the old one would lock out all those that have the new one.
"""

import asyncio

from materializer.config import ConnectionSettings
from materializer.database import sdk
from materializer.database.credentials import FinalRefusal, IssuedToken, credentials_error
from materializer.database.discovery import Dialer
from materializer.database.failures import TransientError
from materializer.database.tasks import finish
from materializer.errors import DatabaseError
from materializer.tuning import DatabaseTuning

_LOGIN_SECONDS = 10
# The reply to a login does not say how long its token lasts. One that expires sooner is replaced when refused.
_ASSUMED_TOKEN_SECONDS = 1800
# YDB gives these reasons with the status of a wrong password, but without having counted one
# (`ydb/library/login/login.cpp`). They can pass, so the same login may be tried again.
_NOT_THE_PASSWORD = (
    "login denied",
    "is locked out",
    "Invalid user",
    "Cannot find user",
    "No key to generate token",
)


def counts_as_wrong_password(error: DatabaseError) -> bool:
    """Whether a refusal counts towards a lock-out. An unknown reason does: an LDAP server has its own lock-out."""
    return error.status == "UNAUTHORIZED" and not any(reason in str(error) for reason in _NOT_THE_PASSWORD)


class Logins:
    """The logins of one engine. It outlasts their connections, so that a new one repeats no refused password."""

    def __init__(self) -> None:
        self._refusals: dict[tuple[str, str, str], str] = {}

    async def log_in(self, dialer: Dialer, settings: ConnectionSettings, tuning: DatabaseTuning) -> IssuedToken:
        """Fetches a token.

        A caller that is cancelled waits a moment for the answer: YDB counts a refusal that nobody hears, too.
        """
        task = asyncio.create_task(self._try(dialer, settings))
        try:
            await asyncio.wait([task])
        finally:
            await finish(task, grace=tuning.login_grace_seconds)
        return task.result()

    async def _try(self, dialer: Dialer, settings: ConnectionSettings) -> IssuedToken:
        user = settings.username or ""
        password = settings.password or ""
        login = (settings.url, user, password)
        if login in self._refusals:
            raise FinalRefusal(self._refusals[login])
        try:
            return IssuedToken(await _fetch_token(dialer, user, password), _ASSUMED_TOKEN_SECONDS)
        except DatabaseError as error:
            if isinstance(error, TransientError) and error.status != "UNAUTHENTICATED":
                raise
            message = f"The login of user '{user}' was refused ({error})"
            if not counts_as_wrong_password(error):
                raise credentials_error(message) from None
            self._refusals[login] = (
                f"{message}. This password is not sent again, because YDB would lock the user out: "
                "correct ydb.auth.password and restart"
            )
            raise FinalRefusal(self._refusals[login]) from None


async def _fetch_token(dialer: Dialer, user: str, password: str) -> str:
    request = sdk.ydb_auth_pb2.LoginRequest(user=user, password=password)
    async with dialer.entry() as link:
        result = await link.operation(
            sdk.AuthServiceStub, "Login", request, sdk.ydb_auth_pb2.LoginResult(), _LOGIN_SECONDS
        )
    return result.token
