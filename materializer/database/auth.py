"""The credentials that the settings ask for, and no others."""

import functools
import os
from pathlib import Path

import anyio.to_thread

from materializer.config import AuthMode, ConnectionSettings
from materializer.database.credentials import Credentials, FixedToken, RenewedToken, credentials_error, is_header_safe
from materializer.database.discovery import Dialer
from materializer.database.logins import Logins
from materializer.tuning import DatabaseTuning


async def choose_credentials(
    settings: ConnectionSettings, dialer: Dialer, logins: Logins, tuning: DatabaseTuning
) -> Credentials:
    match settings.auth_mode:
        case AuthMode.STATIC:
            return RenewedToken(functools.partial(logins.log_in, dialer, settings, tuning), tuning)
        case AuthMode.METADATA:
            return _from_metadata(tuning)
        case AuthMode.SAKEY:
            return await _from_key_file(settings.sa_key_file or "", tuning)
        case AuthMode.ENV:
            return await _from_environment(tuning)
    return FixedToken()


def _from_metadata(tuning: DatabaseTuning) -> Credentials:
    from materializer.database.cloud_tokens import fetch_metadata_token  # The HTTP client is slow to import.

    return RenewedToken(functools.partial(fetch_metadata_token, tuning.metadata_url), tuning)


async def _from_key_file(file: str | Path, tuning: DatabaseTuning) -> Credentials:
    from materializer.database.cloud_tokens import ServiceAccountKey

    key = await anyio.to_thread.run_sync(ServiceAccountKey, file)
    return RenewedToken(functools.partial(key.fetch_token, tuning.iam_url), tuning)


async def _from_environment(tuning: DatabaseTuning) -> Credentials:
    """The credentials that the `YDB_*` variables name. Unlike the SDK, this never falls back to metadata."""
    if os.environ.get("YDB_ANONYMOUS_CREDENTIALS") == "1":
        return FixedToken()
    if file := os.environ.get("YDB_SERVICE_ACCOUNT_KEY_FILE_CREDENTIALS"):
        return await _from_key_file(file, tuning)
    if os.environ.get("YDB_METADATA_CREDENTIALS") == "1":
        return _from_metadata(tuning)
    if token := os.environ.get("YDB_ACCESS_TOKEN_CREDENTIALS", "").strip():
        if not is_header_safe(token):
            raise credentials_error("YDB_ACCESS_TOKEN_CREDENTIALS holds characters that no token has")
        return FixedToken(token)
    raise credentials_error(
        "The auth mode is ENV, but none of YDB_ANONYMOUS_CREDENTIALS=1, YDB_SERVICE_ACCOUNT_KEY_FILE_CREDENTIALS, "
        "YDB_METADATA_CREDENTIALS=1 and YDB_ACCESS_TOKEN_CREDENTIALS is set"
    )
