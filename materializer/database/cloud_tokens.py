"""Tokens from Yandex Cloud: the machine's own account, or a service account's key.

The SDK's classes for this follow redirects, write the service's reply to their log, and for a key need `ydb[yc]`.
"""

import datetime
import json
import time
from pathlib import Path
from typing import Any

import aiohttp
import jwt

from materializer.database.credentials import IssuedToken, credentials_error, is_header_safe
from materializer.database.failures import TransientError

_REQUEST_SECONDS = 3


async def fetch_metadata_token(url: str) -> IssuedToken:
    service = "The cloud metadata service"
    reply = await _request(service, "GET", url, headers={"Metadata-Flavor": "Google"})
    try:
        return _issued(reply["access_token"], float(reply["expires_in"]))
    except (KeyError, TypeError, ValueError):
        raise credentials_error(f"{service} gave no token: attach a service account to this machine") from None


class ServiceAccountKey:
    """An authorized key, as `yc iam key create` saves it. Reading one blocks."""

    def __init__(self, file: str | Path) -> None:
        try:
            from cryptography.exceptions import UnsupportedAlgorithm
            from cryptography.hazmat.primitives import serialization
            from cryptography.hazmat.primitives.asymmetric import rsa
        except ImportError:
            raise credentials_error(
                "A service account key needs another package: pip install 'materializer[sakey]'"
            ) from None
        try:
            fields = json.loads(Path(file).expanduser().read_bytes())
            self._key_id = str(fields["id"])
            self._account = str(fields.get("service_account_id") or fields["user_account_id"])
            key = serialization.load_pem_private_key(fields["private_key"].encode(), password=None)
            if not isinstance(key, rsa.RSAPrivateKey):
                raise TypeError
        except OSError as error:
            raise credentials_error(f"Cannot read the service account key {file}: {error.strerror}") from None
        except (AttributeError, KeyError, TypeError, ValueError, UnsupportedAlgorithm):
            raise credentials_error(f"{file} is not a service account key: make one with `yc iam key create`") from None
        self._private_key = key

    async def fetch_token(self, url: str) -> IssuedToken:
        service = "The cloud token service"
        reply = await _request(service, "POST", url, json={"jwt": self._signed_request(url)})
        try:
            expires_at = datetime.datetime.fromisoformat(reply["expiresAt"]).timestamp()
            return _issued(reply["iamToken"], expires_at - time.time())
        except (KeyError, TypeError, ValueError):
            raise credentials_error(f"{service} gave no token for the service account key") from None

    def _signed_request(self, url: str) -> str:
        now = int(time.time())
        claims = {"iss": self._account, "aud": url, "iat": now, "exp": now + 3600}
        return jwt.encode(claims, self._private_key, "PS256", headers={"kid": self._key_id})


def _issued(token: object, seconds: float) -> IssuedToken:
    if not isinstance(token, str) or not is_header_safe(token):
        raise ValueError
    return IssuedToken(token, seconds)


async def _request(service: str, method: str, url: str, **options: Any) -> Any:
    """The JSON of a token service's reply, or None if it is not JSON."""
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_REQUEST_SECONDS)) as session,
            session.request(method, url, allow_redirects=False, **options) as response,
        ):
            status = response.status
            body = await response.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise TransientError(f"{service} cannot be reached: {str(error) or 'no answer'}", "UNAUTHENTICATED") from None
    if status == 429 or status >= 500:
        raise TransientError(f"{service} answered HTTP {status}", "UNAUTHENTICATED")
    if status != 200:
        raise credentials_error(f"{service} refused to give a token (HTTP {status})")
    try:
        return json.loads(body)
    except ValueError:
        return None
