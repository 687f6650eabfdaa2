"""A replica that follows another service's event stream, with no access to the database."""

import contextlib
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, overload

import anyio
import anyio.to_thread
import httpx
import msgspec

from materializer.errors import ConfigError
from materializer.fastapi import events
from materializer.replica import Replica, ReplicaError
from materializer.replica.keeping import Intake, Interrupted, Keeper
from materializer.replica.shapes import MAX_ROWS, Shape, Wanted
from materializer.tasks import background

Row = TypeVar("Row")

_SILENCE_SECONDS = 15
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)
_DRIFT = 1.001
"""How much faster our clock may run than the server's."""
_HEADER_VALUE = re.compile(r"([!-~]+([ \t]+[!-~]+)*)?")


class _Transit:
    """When each heartbeat of one stream was sent, on our clock. A proxy or a slow link may have held it up."""

    def __init__(self) -> None:
        self._sent_at, self._elapsed = time.monotonic(), 0.0

    def sent_at(self, beat: events.Heartbeat) -> float:
        self._sent_at = min(time.monotonic(), self._sent_at + (beat.elapsed - self._elapsed) * _DRIFT)
        self._elapsed = beat.elapsed
        return self._sent_at


class StreamKeeper(Keeper):
    def __init__(
        self, name: str, wanted: Wanted, client: httpx.AsyncClient, url: httpx.URL, headers: Mapping[str, str]
    ) -> None:
        super().__init__(name, wanted)
        self._client = client
        self._url = url
        self._headers = headers
        self._clock: str | None = None  # The server's, for the rows that are stored.
        self._asked = self._served = 0

    def ask(self, keys: Sequence[object] | None) -> Callable[[], bool]:
        """Only a new stream is sure to reach the worker that serves it, so one is opened, for all the rows."""
        self._asked = number = self._asked + 1
        self.changed.notify()
        return lambda: self._served >= number

    async def follow(self) -> None:
        asked = self._asked
        headers = httpx.Headers({**self._headers, "Accept": "text/event-stream"})
        if self._clock:
            headers["Last-Event-ID"] = self._clock
        url = self._url.copy_set_param("caught_up", "true") if asked > self._served else self._url
        with anyio.CancelScope() as scope:

            async def make_way() -> None:
                await self.changed.until(lambda: self._asked > asked == self._served)
                scope.cancel()

            try:
                async with (
                    background(make_way),
                    self._client.stream("GET", url, headers=headers, timeout=_SILENCE_SECONDS) as response,
                ):
                    self._check(response)
                    await self._read(response, asked)
            except (httpx.UnsupportedProtocol, httpx.LocalProtocolError) as error:
                # Its own text may quote a token.
                cause = f"the client cannot send this request ({type(error).__name__}): check the URL and the headers"
                raise ReplicaError(f"Cannot follow {self.name}: {cause}") from None
            except httpx.HTTPError as error:
                raise self._passing(str(error) or type(error).__name__) from None

    def _passing(self, cause: str) -> Interrupted:
        return Interrupted(f"Cannot follow {self.name}: {cause}")

    def _check(self, response: httpx.Response) -> None:
        answer = f"it answers {response.status_code} {response.reason_phrase}"
        if response.status_code in _WORTH_RETRYING:
            raise self._passing(answer)
        if response.status_code != 200:
            raise ReplicaError(f"Cannot follow {self.name}: {answer}")
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            raise ReplicaError(f"Cannot follow {self.name}: it is not an event stream")

    async def _read(self, response: httpx.Response, asked: int) -> None:
        intake, heard, transit = None, False, _Transit()
        async with contextlib.aclosing(_events(response)) as stream:
            async for name, data in stream:
                try:
                    if name == "update":
                        intake = await self._take(msgspec.json.decode(data, type=events.UpdatePart), intake)
                    elif name == "heartbeat":
                        beat = msgspec.json.decode(data, type=events.Heartbeat)
                        heard |= self._beat(beat, transit.sent_at(beat))
                except (msgspec.DecodeError, ValueError, KeyError, TypeError, ArithmeticError) as error:
                    raise ReplicaError(f"Cannot follow {self.name}: an event cannot be read: {error!r}") from None
                if heard and self._served < asked:
                    self._served = asked
                    self.changed.notify()
        if intake or not heard:
            raise self._passing("the stream ended early")

    async def _take(self, part: events.UpdatePart, intake: Intake | None) -> Intake | None:
        """Returns the intake while the update has more parts to come."""
        if part.previous_clock not in (None, self._clock):
            raise self._passing("an update was lost")
        if intake is None:
            names = self.wanted.choose(self.name, list(part.columns))
            shape = Shape(names, tuple(part.columns[name] for name in names), tuple(part.key), tuple(part.key.values()))
            intake = Intake(self, shape, whole=part.previous_clock is None)
        intake.add(*events.stored_rows(part, intake.shape))
        if part.more:
            await anyio.sleep(0)
            return intake
        await intake.commit()
        self._clock = part.clock
        return None

    def _beat(self, beat: events.Heartbeat, sent_at: float) -> bool:
        """Whether it vouches for the stored rows."""
        if beat.clock is None or beat.lag is None:  # The server is catching up, and has sent nothing yet.
            self._following = False
            self.changed.notify()
            return False
        if beat.clock != self._clock:
            raise self._passing("an update was lost")
        self.confirm(sent_at - beat.lag, solid=beat.solid)
        return True


async def _events(response: httpx.Response) -> AsyncGenerator[tuple[str, str]]:
    name, data = "", []
    async for line in response.aiter_lines():
        field, _, value = line.partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            data.append(value)
        elif not line:
            if data:
                yield name, "\n".join(data)
            name, data = "", []


def _checked(headers: Mapping[str, str]) -> dict[str, str]:
    """No error shows a value, which may be a token."""
    if not isinstance(headers, Mapping):
        raise ConfigError(f"headers= takes a dict, not a {type(headers).__name__}")
    for name, value in headers.items():
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
            raise ConfigError(f"The header {name} must be one line of ASCII text, with no white space around it")
    return dict(headers)


@overload
def http_replica(
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    client: httpx.AsyncClient | None = None,
    columns: Iterable[str] | None = None,
    row_type: None = None,
    max_rows: int | None = MAX_ROWS,
) -> Replica[dict[str, Any]]: ...


@overload
def http_replica(
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    client: httpx.AsyncClient | None = None,
    columns: Iterable[str] | None = None,
    row_type: type[Row],
    max_rows: int | None = MAX_ROWS,
) -> Replica[Row]: ...


def http_replica(
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    client: httpx.AsyncClient | None = None,
    columns: Iterable[str] | None = None,
    row_type: type | None = None,
    max_rows: int | None = MAX_ROWS,
) -> Replica[Any]:
    """A live copy of the replica that a `router` streams at `url`, to be entered with `async with`.

    Args:
        url: Such as https://shop.example/views/replicas/orders.
        headers: Sent with each request, for the server's auth.
        client: One of yours, for TLS settings or auth that changes. It is never closed.
        columns: Keep only these columns.
        row_type: An attrs class or dataclass whose fields name the columns. Without one, rows are dicts.
        max_rows: Fail rather than hold more rows than this.
    """
    wanted, sent_headers = Wanted.of(columns, row_type, max_rows), _checked(headers or {})
    if not isinstance(client, httpx.AsyncClient | None):
        raise ConfigError(f"client= takes an httpx.AsyncClient, not a {type(client).__name__}")
    try:
        address = httpx.URL(url)
    except (httpx.InvalidURL, TypeError) as error:
        raise ConfigError(f"The replica's URL cannot be read: {error}") from None
    # Passwords and tokens must not reach the log.
    name = str(address.copy_with(userinfo=b"", query=None, fragment=None))
    if client is None and (address.scheme not in ("http", "https") or not address.host):
        raise ConfigError(f"The replica's URL must start with http:// or https://, and {name!r} does not")

    @contextlib.asynccontextmanager
    async def keep() -> AsyncIterator[Keeper]:
        # In a thread: a new client reads the certificate store from disk.
        http = await anyio.to_thread.run_sync(httpx.AsyncClient) if client is None else client
        try:
            keeper = StreamKeeper(name, wanted, http, address, sent_headers)
            async with keeper.running():
                yield keeper
        finally:
            if client is None:
                with anyio.CancelScope(shield=True):
                    await http.aclose()

    return Replica(name, wanted.make, keep)
