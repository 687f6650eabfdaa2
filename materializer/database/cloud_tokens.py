"""Tokens from Yandex Cloud: the machine's own account, or a service account's key."""

import base64
import datetime
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aiohttp

from materializer.database.credentials import Grant, is_header_safe, refusal
from materializer.database.failures import TransientError

_REQUEST_SECONDS = 3


async def fetch_metadata_token(url: str) -> Grant:
    service = "The cloud metadata service"
    reply = await _request(service, "GET", url, headers={"Metadata-Flavor": "Google"})
    try:
        return _grant(reply["access_token"], float(reply["expires_in"]))
    except (KeyError, TypeError, ValueError):
        raise refusal(f"{service} gave no token: attach a service account to this machine") from None


class ServiceAccountKey:
    """An authorized key, as `yc iam key create` saves it. Reading one blocks."""

    def __init__(self, file: str | Path) -> None:
        try:
            from cryptography.exceptions import UnsupportedAlgorithm
            from cryptography.hazmat.primitives import hashes, serialization
            from cryptography.hazmat.primitives.asymmetric import padding, rsa
        except ImportError:
            raise refusal("A service account key needs another package: pip install 'materializer[sakey]'") from None
        try:
            fields = json.loads(Path(file).expanduser().read_bytes())
            self._key_id = str(fields["id"])
            self._account = str(fields.get("service_account_id") or fields["user_account_id"])
            key = serialization.load_pem_private_key(fields["private_key"].encode(), password=None)
            if not isinstance(key, rsa.RSAPrivateKey):
                raise TypeError
        except OSError as error:
            raise refusal(f"Cannot read the service account key {file}: {error.strerror}") from None
        except (AttributeError, KeyError, TypeError, ValueError, UnsupportedAlgorithm):
            raise refusal(f"{file} is not a service account key: make one with `yc iam key create`") from None
        scheme = padding.PSS(padding.MGF1(hashes.SHA256()), hashes.SHA256.digest_size)
        self._sign: Callable[[bytes], bytes] = lambda data: key.sign(data, scheme, hashes.SHA256())

    async def fetch_token(self, url: str) -> Grant:
        service = "The cloud token service"
        reply = await _request(service, "POST", url, json={"jwt": self._signed_request(url)})
        try:
            return _grant(
                reply["iamToken"], datetime.datetime.fromisoformat(reply["expiresAt"]).timestamp() - time.time()
            )
        except (KeyError, TypeError, ValueError):
            raise refusal(f"{service} gave no token for the service account key") from None

    def _signed_request(self, url: str) -> str:
        now = int(time.time())
        header = {"typ": "JWT", "alg": "PS256", "kid": self._key_id}
        claims = {"iss": self._account, "aud": url, "iat": now, "exp": now + 3600}
        signed = b".".join(_base64(json.dumps(part).encode()) for part in (header, claims))
        return (signed + b"." + _base64(self._sign(signed))).decode()


def _base64(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _grant(token: object, seconds: float) -> Grant:
    if not isinstance(token, str) or not is_header_safe(token):
        raise ValueError
    return Grant(token, seconds)


async def _request(service: str, method: str, url: str, **options: Any) -> Any:
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_REQUEST_SECONDS)) as session,
            session.request(method, url, allow_redirects=False, **options) as response,
        ):
            status, body = response.status, await response.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise TransientError(f"{service} cannot be reached: {str(error) or 'no answer'}", "UNAUTHENTICATED") from None
    if status == 429 or status >= 500:
        raise TransientError(f"{service} answered HTTP {status}", "UNAUTHENTICATED")
    if status != 200:
        raise refusal(f"{service} refused to give a token (HTTP {status})")
    try:
        return json.loads(body)
    except ValueError:
        return None
