"""Opening a database, with one clear error if that fails, and closing it whatever happens."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator
from pathlib import Path

import anyio.to_thread

from materializer.config import ConnectionSettings
from materializer.database.auth import choose_credentials
from materializer.database.client import Database
from materializer.database.discovery import Dialer, DiscoveryRouter
from materializer.database.failures import TransientError
from materializer.database.host_router import HostRouter
from materializer.database.logins import Logins
from materializer.database.retries import Backoff
from materializer.database.sdk import Driver
from materializer.database.sessions import SessionPool
from materializer.database.tasks import attempt, finish
from materializer.database.transport import Router, Transport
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
    """With the host's `driver`, its channels and credentials are used, and it is left running.

    A caller that may connect again passes the same `logins` each time.
    """
    deadline = asyncio.get_running_loop().time() + tuning.connect_seconds
    pool_size = settings.pool_size if settings else _DEFAULT_POOL_SIZE
    async with contextlib.AsyncExitStack() as stack:
        router: Router
        tries = 1
        if driver is not None:
            router = host = HostRouter(driver, tuning)
            url, name = host.url, host.database
            advice = "Check that YDB is running, and the settings of the driver that was passed in"
        elif settings is not None:
            router = own = await stack.enter_async_context(_discovered(settings, logins or Logins(), tuning))
            url, name, tries = settings.url, settings.database, len(own.addresses)
            advice = (
                f"The server names its nodes as {', '.join(own.addresses[:3])}: "
                "check that they can be reached from here under those names"
            )
        else:
            raise DatabaseError("There is no database to connect to: set ydb.url, or pass a driver", "BAD_REQUEST")
        transport = Transport(router, name)
        stack.callback(transport.close)
        pool = SessionPool(transport, pool_size)
        stack.push_async_callback(pool.close)
        try:
            await _open_first_session(pool, tries, deadline)
        except DatabaseError as error:
            raise _explained(error, url, advice) from None
        yield Database(transport, pool, url, tuning)


async def _open_first_session(pool: SessionPool, tries: int, deadline: float) -> None:
    """Listing the nodes proves neither that one can be reached nor that we may use it. A dead one may be listed."""
    loop = asyncio.get_running_loop()
    backoff = Backoff()
    while True:
        try:
            pool.release(await pool.acquire(max((deadline - loop.time()) / min(tries, 2), 0.5)), reusable=True)
            return
        except TransientError as error:
            if error.status == "BAD_SESSION":  # The node was reached, so it gets another try.
                await backoff.wait()
            else:
                tries -= 1
            if not tries or loop.time() >= deadline:
                raise


@contextlib.asynccontextmanager
async def _discovered(
    settings: ConnectionSettings, logins: Logins, tuning: DatabaseTuning
) -> AsyncIterator[DiscoveryRouter]:
    certificates = None
    if settings.ca_file:
        certificates = await anyio.to_thread.run_sync(_read_certificates, Path(settings.ca_file), settings.url)

    dialer = Dialer(
        settings.endpoint, settings.database, secure=settings.secure, certificates=certificates, tuning=tuning
    )
    async with contextlib.AsyncExitStack() as stack:
        try:
            credentials = await choose_credentials(settings, dialer, logins, tuning)
            router = DiscoveryRouter(dialer, credentials, tuning, prefer_local_dc=settings.prefer_local_dc)
            stack.push_async_callback(router.close)
            await attempt(router.discover(tuning.connect_seconds), tuning.connect_seconds)
        except DatabaseError as error:
            raise _explained(error, settings.url, _CHECK_ADDRESS) from None
        stack.push_async_callback(finish, asyncio.create_task(router.keep_fresh()))
        yield router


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
    cause = str(error).removeprefix(f"{error.status}: ").rstrip(". ")
    transient = isinstance(error, TransientError)
    if error.status in ("UNAUTHENTICATED", "UNAUTHORIZED"):
        advice = "Check ydb.auth.mode and its credentials, and that they give access to this database"
        # A token that was refused just after it was fetched has not merely expired.
        transient &= not str(error).startswith("UNAUTHENTICATED")
    elif any(sign in cause.lower() for sign in ("certificate", "hostname verification", "peer name")):
        advice = "Check that ydb.cafile is the server's CA certificate, and that the host is the one it was issued for"
        transient = False
    elif error.status in ("NOT_FOUND", "SCHEME_ERROR", "BAD_REQUEST", "UNAVAILABLE"):
        advice = "Check the database path in ydb.url, and that the database is running"
    return (TransientError if transient else DatabaseError)(
        f"Cannot connect to {url}: {cause}. {advice}.", error.status
    )
