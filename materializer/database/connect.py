"""Opening a database, with one clear error if that fails, and closing it whatever happens."""

import asyncio
import contextlib
import functools
import ssl
from collections.abc import AsyncIterator
from pathlib import Path

import anyio.to_thread

from materializer.config import ConnectionSettings
from materializer.database.auth import choose_credentials
from materializer.database.client import Database
from materializer.database.discovery import Dialer, DiscoveryLinkProvider
from materializer.database.failures import TransientError
from materializer.database.host_driver import HostLinkProvider
from materializer.database.logins import Logins
from materializer.database.retries import RetryPolicy, retry
from materializer.database.sdk import Driver
from materializer.database.sessions import SessionPool
from materializer.database.tasks import attempt, finish
from materializer.database.transport import Transport
from materializer.errors import DatabaseError
from materializer.tuning import DatabaseTuning

_DEFAULT_POOL_SIZE = 32
_DEFAULT_TUNING = DatabaseTuning()
_CHECK_ADDRESS = "Check that YDB is running, and the host, port and scheme (grpc or grpcs) in ydb.url"


@contextlib.asynccontextmanager
async def open_database(
    settings: ConnectionSettings | None,
    *,
    driver: Driver | None = None,
    logins: Logins | None = None,
    tuning: DatabaseTuning = _DEFAULT_TUNING,
) -> AsyncIterator[Database]:
    """Connects, for the length of the block.

    With the host's `driver`, its channels and credentials are used, and it is left running.
    A caller that may connect again passes the same `logins` each time.
    """
    deadline = asyncio.get_running_loop().time() + tuning.connect_seconds
    pool_size = settings.pool_size if settings else _DEFAULT_POOL_SIZE
    async with contextlib.AsyncExitStack() as stack:
        provider: HostLinkProvider | DiscoveryLinkProvider
        if driver is not None:
            provider = HostLinkProvider(driver, tuning)
            url = provider.url
            name = provider.database
            nodes = 1
            advice = "Check that YDB is running, and the settings of the driver that was passed in"
        elif settings is not None:
            provider = await stack.enter_async_context(_discovered(settings, logins or Logins(), tuning))
            url = settings.url
            name = settings.database
            nodes = len(provider.addresses)
            advice = (
                f"The server names its nodes as {', '.join(provider.addresses[:3])}: "
                "check that they can be reached from here under those names"
            )
        else:
            raise DatabaseError("There is no database to connect to: set ydb.url, or pass a driver", "BAD_REQUEST")
        transport = Transport(provider, name)
        stack.callback(transport.close)
        pool = SessionPool(transport, pool_size)
        stack.push_async_callback(pool.close)
        try:
            await _open_first_session(pool, nodes, deadline)
        except DatabaseError as error:
            raise _explained(error, url, advice) from None
        yield Database(transport, pool, url, tuning)


async def _open_first_session(pool: SessionPool, nodes: int, deadline: float) -> None:
    """Opens a session on the first of the nodes that gives one.

    Listing the nodes proves neither that one can be reached nor that we may use it. A dead one may be listed.
    """
    loop = asyncio.get_running_loop()

    async def open_session(nodes_left: int) -> None:
        timeout = (deadline - loop.time()) / min(nodes_left, 2)
        pool.release(await pool.acquire(max(timeout, 0.5)), reusable=True)

    for nodes_left in range(nodes, 0, -1):
        policy = RetryPolicy(seconds=deadline - loop.time(), repeats_after=_is_bad_session)
        try:
            await retry(functools.partial(open_session, nodes_left), policy)
            return
        except TransientError:
            if nodes_left == 1 or loop.time() >= deadline:
                raise


def _is_bad_session(error: DatabaseError) -> bool:
    """Whether the node was reached, so that the failure does not count against it."""
    return error.status == "BAD_SESSION"


@contextlib.asynccontextmanager
async def _discovered(
    settings: ConnectionSettings, logins: Logins, tuning: DatabaseTuning
) -> AsyncIterator[DiscoveryLinkProvider]:
    certificates = None
    if settings.ca_file:
        certificates = await anyio.to_thread.run_sync(_read_certificates, Path(settings.ca_file), settings.url)

    dialer = Dialer(
        settings.endpoint, settings.database, secure=settings.secure, certificates=certificates, tuning=tuning
    )
    async with contextlib.AsyncExitStack() as stack:
        try:
            credentials = await choose_credentials(settings, dialer, logins, tuning)
            provider = DiscoveryLinkProvider(dialer, credentials, tuning, prefer_local_dc=settings.prefer_local_dc)
            stack.push_async_callback(provider.close)
            await attempt(provider.discover(tuning.connect_seconds), tuning.connect_seconds)
        except DatabaseError as error:
            raise _explained(error, settings.url, _CHECK_ADDRESS) from None
        stack.push_async_callback(finish, asyncio.create_task(provider.refresh_for_ever()))
        yield provider


def _read_certificates(file: Path, url: str) -> bytes:
    try:
        certificates = file.read_bytes()
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cafile=file)
    except OSError as error:
        cause = "holds no PEM certificate" if isinstance(error, ssl.SSLError) else f"cannot be read ({error.strerror})"
        message = f"Cannot connect to {url}: the CA file {file} {cause}. Check ydb.cafile."
        raise DatabaseError(message, "BAD_REQUEST") from None
    return certificates


def _explained(error: DatabaseError, url: str, advice: str) -> DatabaseError:
    """The error of a failed attempt to connect, with the advice that fits its cause, or else with `advice`."""
    cause = str(error).removeprefix(f"{error.status}: ").rstrip(". ")
    transient = isinstance(error, TransientError)
    if error.status in ("UNAUTHENTICATED", "UNAUTHORIZED"):
        advice = "Check ydb.auth.mode and its credentials, and that they give access to this database"
        # A token that was refused just after it was fetched has not merely expired.
        if str(error).startswith("UNAUTHENTICATED"):
            transient = False
    elif any(sign in cause.lower() for sign in ("certificate", "hostname verification", "peer name")):
        advice = "Check that ydb.cafile is the server's CA certificate, and that the host is the one it was issued for"
        transient = False
    elif error.status in ("NOT_FOUND", "SCHEME_ERROR", "BAD_REQUEST", "UNAVAILABLE"):
        advice = "Check the database path in ydb.url, and that the database is running"
    message = f"Cannot connect to {url}: {cause}. {advice}."
    return TransientError(message, error.status) if transient else DatabaseError(message, error.status)
