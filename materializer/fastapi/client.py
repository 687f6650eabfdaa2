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
from materializer.replica.follower import Follower, InterruptedStreamError, PendingUpdate
from materializer.replica.shapes import MAX_ROWS, RowOptions, RowShape
from materializer.tasks import background
from materializer.tuning import ReplicaTuning

Row = TypeVar("Row")

_USUAL_TUNING = ReplicaTuning()
_SILENCE_SECONDS = 15
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)
_DRIFT = 1.001
"""How much faster our clock may run than the server's."""
_FILL_IS_UNKNOWN = "its server does not know, or is of an older release"
_HEADER_VALUE = re.compile(r"([!-~]+([ \t]+[!-~]+)*)?")


class _SendTimes:
    """The times at which one stream's heartbeats were sent, on our clock. A proxy or a slow link may hold one up."""

    def __init__(self) -> None:
        self._sent_at = time.monotonic()
        self._elapsed = 0.0

    def sent_at(self, beat: events.Heartbeat) -> float:
        self._sent_at = min(time.monotonic(), self._sent_at + (beat.elapsed - self._elapsed) * _DRIFT)
        self._elapsed = beat.elapsed
        return self._sent_at


class StreamFollower(Follower):
    """The follower of the event stream at `url`."""

    def __init__(
        self,
        name: str,
        options: RowOptions,
        client: httpx.AsyncClient,
        url: httpx.URL,
        headers: Mapping[str, str],
        tuning: ReplicaTuning,
    ) -> None:
        super().__init__(name, options, tuning)
        self._client = client
        self._url = url
        self._headers = headers
        self._clock: str | None = None  # The server's, for the rows that are stored.
        self._asked = 0  # Requests to catch up are numbered.
        self._served = 0

    def request_catch_up(self, keys: Sequence[object] | None) -> Callable[[], bool]:
        """Has a new stream opened, for all the rows: only a new one is sure to reach the worker that serves it."""
        self._asked += 1
        number = self._asked
        self.changed.notify()
        return lambda: self._served >= number

    async def follow(self) -> None:
        asked = self._asked
        headers = httpx.Headers({**self._headers, "Accept": "text/event-stream"})
        if self._clock:
            headers["Last-Event-ID"] = self._clock
        url = self._url.copy_set_param("caught_up", "true") if asked > self._served else self._url
        with anyio.CancelScope() as scope:

            async def reopen_on_request() -> None:
                await self.changed.until(lambda: self._asked > asked == self._served)
                scope.cancel()

            try:
                async with (
                    background(reopen_on_request),
                    self._client.stream("GET", url, headers=headers, timeout=_SILENCE_SECONDS) as response,
                ):
                    self._check(response)
                    await self._read(response, asked)
            except (httpx.UnsupportedProtocol, httpx.LocalProtocolError) as error:
                # Its own text may quote a token.
                cause = f"the client cannot send this request ({type(error).__name__}): check the URL and the headers"
                raise ReplicaError(f"Cannot follow {self.name}: {cause}") from None
            except httpx.HTTPError as error:
                raise self._interruption(str(error) or type(error).__name__) from None

    def _interruption(self, cause: str) -> InterruptedStreamError:
        return InterruptedStreamError(f"Cannot follow {self.name}: {cause}")

    def _check(self, response: httpx.Response) -> None:
        answer = f"it answers {response.status_code} {response.reason_phrase}"
        if response.status_code in _WORTH_RETRYING:
            raise self._interruption(answer)
        if response.status_code != 200:
            raise ReplicaError(f"Cannot follow {self.name}: {answer}")
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            raise ReplicaError(f"Cannot follow {self.name}: it is not an event stream")

    async def _read(self, response: httpx.Response, asked: int) -> None:
        pending = None
        is_confirmed = False
        send_times = _SendTimes()
        async with contextlib.aclosing(_events(response)) as stream:
            async for name, data in stream:
                try:
                    if name == "update":
                        pending = await self._take_update(msgspec.json.decode(data, type=events.UpdatePart), pending)
                    elif name == "heartbeat":
                        beat = msgspec.json.decode(data, type=events.Heartbeat)
                        is_confirmed |= self._take_heartbeat(beat, send_times.sent_at(beat))
                except (msgspec.DecodeError, ValueError, KeyError, TypeError, ArithmeticError) as error:
                    raise ReplicaError(f"Cannot follow {self.name}: an event cannot be read: {error!r}") from None
                if is_confirmed and self._served < asked:
                    self._served = asked
                    self.changed.notify()
        if pending or not is_confirmed:
            raise self._interruption("the stream ended early")

    async def _take_update(self, part: events.UpdatePart, pending: PendingUpdate | None) -> PendingUpdate | None:
        """Takes one part of an update. Returns the pending update while it has more parts to come."""
        if part.previous_clock not in (None, self._clock):
            raise self._interruption("an update was lost")
        if pending is None:
            names = self.options.choose_columns(self.name, list(part.columns))
            shape = RowShape(
                names, tuple(part.columns[name] for name in names), tuple(part.key), tuple(part.key.values())
            )
            pending = PendingUpdate(self, shape, whole=part.previous_clock is None)
        pending.add(*events.stored_rows(part, pending.shape))
        if part.more:
            await anyio.sleep(0)
            return pending
        await pending.commit()
        self._clock = part.clock
        return None

    def _take_heartbeat(self, beat: events.Heartbeat, sent_at: float) -> bool:
        """Takes a heartbeat, and says whether it vouches for the stored rows."""
        if beat.clock is None or beat.lag is None:  # The server is catching up, and has sent nothing yet.
            self._following = False
            self.changed.notify()
            return False
        if beat.clock != self._clock:
            raise self._interruption("an update was lost")
        self.note_filled(beat.filled, _FILL_IS_UNKNOWN if beat.filled is None else None)
        self.confirm(sent_at - beat.lag, solid=beat.solid)
        return True


async def _events(response: httpx.Response) -> AsyncGenerator[tuple[str, str]]:
    """The name and the data of each server-sent event."""
    name = ""
    data = []
    async for line in response.aiter_lines():
        field, _, value = line.partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            data.append(value)
        elif not line:
            if data:
                yield name, "\n".join(data)
            name = ""
            data = []


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """A copy of the headers, if they can be sent. No error shows a value, which may be a token."""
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
    until_filled: bool = False,
    _tuning: ReplicaTuning = _USUAL_TUNING,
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
    until_filled: bool = False,
    _tuning: ReplicaTuning = _USUAL_TUNING,
) -> Replica[Row]: ...


def http_replica(
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    client: httpx.AsyncClient | None = None,
    columns: Iterable[str] | None = None,
    row_type: type | None = None,
    max_rows: int | None = MAX_ROWS,
    until_filled: bool = False,
    _tuning: ReplicaTuning = _USUAL_TUNING,
) -> Replica[Any]:
    """Makes a live copy of a replica that a `router` streams. It needs no access to the database.

    It is the same `Replica` as a table's, with the same Python values. Enter it with `async with`, or put it in a
    `lifespan`. A `router` can stream it on.

    Its `solid`, `lag` and `filled` are the server's, as of its last heartbeat. A broken stream turns `solid` off, and
    is resumed. With a server of the first release, `filled` is `None`, and waiting for it raises `ReplicaError`.
    `caught_up()`, `sync_rows()` and `until_filled()` reopen the stream with `?caught_up=true`.

    Args:
        url: The stream, such as `https://shop.example/views/replicas/orders`.
        headers: Sent with each request, for the server's auth.
        client: An `httpx.AsyncClient` of yours, for TLS settings or tokens that change. It is never closed.
        columns: Hold only these columns. All of the server's columns still cross the network.
        row_type: An attrs class or a dataclass whose fields choose the columns. Without one, rows are dicts.
        max_rows: Fail rather than hold more rows than this. The default is 1,000,000, and `None` lifts the limit.
        until_filled: On entering, wait until it holds all of the view's first fill.

    Returns:
        The replica, not yet loaded.

    Raises:
        ReplicaError: On entering, the server gives an answer such as 401 or 404, or stays unreachable for 10 s. Later
            faults show in `error`, and are retried.
    """
    options = RowOptions.of(columns, row_type, max_rows)
    sent_headers = _checked_headers(headers or {})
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
    async def run_follower() -> AsyncIterator[Follower]:
        # In a thread: a new client reads the certificate store from disk.
        http = await anyio.to_thread.run_sync(httpx.AsyncClient) if client is None else client
        try:
            follower = StreamFollower(name, options, http, address, sent_headers, _tuning)
            async with follower.running():
                yield follower
        finally:
            if client is None:
                with anyio.CancelScope(shield=True):
                    await http.aclose()

    return Replica(name, options.make_row, run_follower, until_filled=until_filled)
