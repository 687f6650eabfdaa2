"""Who may call: the database's name, logins and their tokens."""

import hmac
import secrets
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import jwt

from materializer.localdb.disk import Disk
from materializer.localdb.namespace import DEFAULT_OWNER, Namespace
from materializer.localdb.options import DATABASE, Options
from materializer.localdb.rights import Right, restricted_user
from materializer.localdb.status import Status, YdbError

_SPACE = "access"
_ALGORITHM = "HS256"
_LOCKOUT_FAILURES = 4
_LOCKOUT_SECONDS = 3600


def is_our_database(name: str) -> bool:
    return name.strip("/") == DATABASE.strip("/")


class Access:
    """The logins and tokens of a server, and the check that admits a call.

    Tokens are JWTs, whose expiry the SDK reads. They are not stored, so like YDB's they stay good over a restart.

    YDB answers a bad password with UNAUTHORIZED in the reply, but a bad token or database with the gRPC status
    UNAUTHENTICATED (`ydb/core/grpc_services`: `rpc_login.cpp`, `grpc_request_proxy.cpp`).
    """

    def __init__(self, options: Options, disk: Disk, namespace: Namespace) -> None:
        self._namespace = namespace
        self._options = options
        self._disk = disk
        self._changed_passwords: dict[str, str] = {}
        self._failures: defaultdict[str, list[float]] = defaultdict(list)  # when each wrong password in a row came
        self._key = disk.get(_SPACE, b"key") or b""
        if not self._key:
            self.void_tokens()

    def void_tokens(self) -> None:
        self._key = secrets.token_bytes(32)
        self._disk.put(_SPACE, b"key", self._key)

    def change_password(self, user: str, password: str) -> None:
        if user not in (self._options.users or {}):
            raise ValueError(f"The local server has no user {user!r}")
        self._changed_passwords[user] = password

    def login(self, user: str, password: str) -> str:
        expected = self._changed_passwords.get(user, (self._options.users or {}).get(user))
        if expected is None:
            raise YdbError(Status.UNAUTHORIZED, "Invalid user")
        failures = self._failures[user]
        if failures and time.monotonic() - failures[-1] > _LOCKOUT_SECONDS:
            failures.clear()
        if len(failures) >= _LOCKOUT_FAILURES:
            raise YdbError(Status.UNAUTHORIZED, f"User {user} login denied: too many failed password attempts")
        if not hmac.compare_digest(password.encode(), expected.encode()):
            failures.append(time.monotonic())
            raise YdbError(Status.UNAUTHORIZED, "Invalid password")
        failures.clear()
        return jwt.encode({"sub": user, "exp": time.time() + self._options.token_seconds}, self._key, _ALGORITHM)

    def admit(self, method: str, headers: Mapping[str, Any]) -> str:
        """Name the user who makes a call, whose rights then hold for the rest of the task, or refuse the call."""
        if method == "Login":
            return DEFAULT_OWNER
        database = headers.get("x-ydb-database")
        if database and not is_our_database(database):
            raise YdbError(Status.UNAUTHENTICATED, f"Unknown database {database}; the local server has {DATABASE}")
        user = self.user_of(headers.get("x-ydb-auth-ticket", ""))
        restricted_user.set(user if self._options.check_rights and user not in self._options.admins else None)
        if Right.CONNECT not in self._namespace.rights(self._namespace.get(DATABASE)):
            message = f"User has no permission to perform query on this database, database: {DATABASE}, user: {user}"
            raise YdbError(Status.UNAUTHORIZED, message)
        return user

    def user_of(self, token: str) -> str:
        if self._options.users is None:
            return DEFAULT_OWNER
        if not token:
            raise YdbError(Status.UNAUTHENTICATED, "Access denied without user token")
        try:
            # The library would round the expiry down to a second, and tests give tokens less than that.
            claims = jwt.decode(token, self._key, [_ALGORITHM], options={"verify_exp": False})
        except jwt.InvalidTokenError:
            raise YdbError(Status.UNAUTHENTICATED, "Invalid token") from None
        if claims["exp"] <= time.time():
            raise YdbError(Status.UNAUTHENTICATED, "Token is expired")
        return str(claims["sub"])
