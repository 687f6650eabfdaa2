"""The `ydb.*` settings: where a database is, and how to log in to it."""

import enum
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import attrs

from materializer.config.values import BadValue, Reader, at_least, boolean, choice, path, text, verbatim
from materializer.errors import ConfigError

DEFAULT_PORT = 2135
_LEAST_DEFAULT_POOL = 16
_URL_FORM = "write grpc://host:port/database, or grpcs://... for TLS"


class AuthMode(enum.StrEnum):
    """The way to log in: `ydb.auth.mode`."""

    NONE = "NONE"
    ENV = "ENV"
    STATIC = "STATIC"
    METADATA = "METADATA"
    SAKEY = "SAKEY"


def _default_pool_size(*, as_in_java: bool = False) -> int:
    """The Java tool's goes by its threads. Our queries need none, and too few sessions make them queue."""
    by_cores = 2 * ((os.cpu_count() or 1) + 1)
    return by_cores if as_in_java else max(by_cores, _LEAST_DEFAULT_POOL)


@attrs.frozen(kw_only=True)
class ConnectionSettings:
    """The address of one database, and the way to log in to it.

    Attributes:
        endpoint: `host:port`, from `ydb.url`.
        database: The database's path, from `ydb.url`.
        secure: Whether the connection uses TLS.
        ca_file: `ydb.cafile`.
        pool_size: `ydb.poolSize`.
        prefer_local_dc: `ydb.preferLocalDc`.
        auth_mode: `ydb.auth.mode`.
        username: `ydb.auth.username`.
        password: `ydb.auth.password`.
        sa_key_file: `ydb.auth.sakey`.
    """

    endpoint: str
    database: str
    secure: bool = False
    ca_file: Path | None = None
    pool_size: int = attrs.field(factory=_default_pool_size)
    prefer_local_dc: bool = False
    auth_mode: AuthMode = AuthMode.NONE
    username: str | None = None
    password: str | None = attrs.field(default=None, repr=False)
    sa_key_file: Path | None = None

    @property
    def url(self) -> str:
        """The address, safe to show."""
        return f"{'grpcs' if self.secure else 'grpc'}://{self.endpoint}{self.database}"


def redact_url(url: str) -> str:
    """Hides the places of a URL, even a malformed one, where people put credentials."""
    # Each span is found in the whole URL, because a password may hold the marks that begin the others.
    login = url.rfind("@")
    parameter = re.search(r"[?&;](?!database=)\w+=", url)
    shown = url[login + 1 : parameter.end() if parameter else None]
    shown = re.sub(r":(?!//|[0-9]*(?:[/?]|$))(?![0-9a-fA-F:]{0,40}\]).*", ":***", shown, flags=re.DOTALL)
    if login >= 0:
        shown = f"***@{shown}"
    if parameter:
        shown += "***"
    return shown


def _parse_url(url: str) -> ConnectionSettings:
    if "@" in url:
        raise BadValue("take the login out of the URL, and set ydb.auth.mode=STATIC with a username and a password")
    try:
        parts = urlsplit(url if "://" in url else f"grpc://{url}")
        host = parts.hostname
        port = parts.port
    except ValueError:
        raise BadValue(f"the host or port is malformed; {_URL_FORM}") from None
    if parts.scheme not in ("grpc", "grpcs") or not host or port == 0 or parts.fragment or re.search(r"\s", url):
        raise BadValue(_URL_FORM)
    database = parse_qs(parts.query).get("database", [unquote(parts.path)])[0].strip("/")
    if not database:
        raise BadValue(f"the database is missing; {_URL_FORM}")
    if ":" in host:
        host = f"[{host}]"
    endpoint = f"{host}:{port or DEFAULT_PORT}"
    return ConnectionSettings(endpoint=endpoint, database=f"/{database}", secure=parts.scheme == "grpcs")


def same_database(first: str, second: str) -> bool:
    """Whether two URLs are spellings of one address. A malformed one is like no other."""
    try:
        return _parse_url(first) == _parse_url(second)
    except BadValue:
        return False


def _url(value: object) -> str:
    _parse_url(text(value))
    return text(value)


READERS: Mapping[str, Reader] = {
    "ydb.url": _url,
    "ydb.cafile": path,
    "ydb.poolSize": at_least(0),
    "ydb.preferLocalDc": boolean,
    "ydb.auth.mode": choice(AuthMode),
    "ydb.auth.username": text,
    "ydb.auth.password": verbatim,
    "ydb.auth.sakey": path,
}


def is_connection_key(key: str) -> bool:
    """Whether the key is one of these, for the main database or for a destination."""
    return any(key == name or key.endswith(f".{name}") for name in READERS)


def unused_logins(values: Mapping[str, Any]) -> list[str]:
    """Warnings for credentials with no mode. The Java tool's sample keeps them beside any mode, so that is no slip."""
    modes = {"ydb.auth.username": AuthMode.STATIC, "ydb.auth.sakey": AuthMode.SAKEY}
    warnings = []
    for key, value in values.items():
        for name, mode in modes.items():
            mode_key = f"{key.removesuffix(name)}ydb.auth.mode"
            if value and key.endswith(name) and mode_key not in values:
                warnings.append(f"{key} has no effect, and the connection is anonymous: set {mode_key} to {mode}")
    return warnings


def build_connection(values: Mapping[str, Any], prefix: str, origin: str, *, from_xml: bool) -> ConnectionSettings:
    """The connection of the keys that start with `prefix`, checked together. `origin` begins each message."""
    given = {key: values[prefix + key] for key in READERS if prefix + key in values}
    mode = given.get("ydb.auth.mode", AuthMode.NONE)
    needed = {AuthMode.STATIC: ["ydb.auth.username", "ydb.auth.password"], AuthMode.SAKEY: ["ydb.auth.sakey"]}
    if missing := [prefix + key for key in needed.get(mode, []) if key not in given]:
        raise ConfigError(f"{origin}{prefix}ydb.auth.mode is {mode}: set {' and '.join(missing)} too")
    file_keys = ["ydb.cafile"]
    if mode is AuthMode.SAKEY:
        file_keys.append("ydb.auth.sakey")
    for key in file_keys:
        if key in given and not os.path.isfile(given[key]):
            raise ConfigError(f"{origin}{prefix}{key}: there is no file {given[key]}; correct the path")
    address = _parse_url(given["ydb.url"])
    return attrs.evolve(
        address,
        secure=address.secure or "ydb.cafile" in given,
        ca_file=given.get("ydb.cafile"),
        pool_size=given.get("ydb.poolSize") or _default_pool_size(as_in_java=from_xml),
        prefer_local_dc=given.get("ydb.preferLocalDc", False),
        auth_mode=mode,
        username=given.get("ydb.auth.username"),
        password=given.get("ydb.auth.password"),
        sa_key_file=given.get("ydb.auth.sakey"),
    )
