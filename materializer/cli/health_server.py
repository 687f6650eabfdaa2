"""The daemon's liveness and readiness checks, over HTTP."""

import contextlib
import logging
import re
from collections.abc import AsyncIterator, Callable

from materializer import ConfigError

log = logging.getLogger("materializer")

HEALTH_VARIABLE = "MATERIALIZER_HEALTH"


def _host_and_port(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:(.+):)?([0-9]{1,5})", address.strip())
    if not match or int(match[2]) > 65_535:
        raise ConfigError(
            f"--health or {HEALTH_VARIABLE} is {address!r}: write PORT or HOST:PORT, such as 0.0.0.0:7312"
        )
    return (match[1] or "127.0.0.1").strip("[]"), int(match[2])


def why_cannot_listen(error: OSError | UnicodeError) -> str | None:
    return error.strerror if isinstance(error, OSError) else "that is not a valid host name"


@contextlib.asynccontextmanager
async def serving_health(address: str | None, is_ready: Callable[[], bool]) -> AsyncIterator[None]:
    """Serves /livez and /readyz at the address, if there is one.

    The event loop itself answers, so a process that is stuck fails both checks.
    """
    if not address:
        yield
        return
    from aiohttp import web  # Other commands should not pay for loading it.

    async def answer(request: web.BaseRequest) -> web.Response:
        if request.path not in ("/livez", "/readyz"):
            return web.Response(status=404, text="There are /livez and /readyz.\n")
        if request.path == "/livez" or is_ready():
            return web.Response(status=200, text="ok\n")
        return web.Response(status=503, text="not ready\n")

    host, port = _host_and_port(address)
    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"Cannot serve the health checks on {host}:{port}: {why_cannot_listen(error)}") from None
        log.info("serving /livez and /readyz on http://%s:%d", host, runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()
