"""Faults that tests inject into queries and other calls."""

import asyncio
import contextlib
import datetime
import math
import random
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Self, TypeVar

import attrs

from materializer.localdb.protos import METHOD_NAMES
from materializer.localdb.status import Status, YdbError

Result = TypeVar("Result")
Match = str | Callable[[str], object]  # a substring of a query's text, or a predicate over the text

_EXECUTE = "ExecuteQuery"
_COMMIT = "CommitTransaction"
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_BEFORE_COMMIT = "between a query's reads and its commit"


@attrs.frozen
class Request:
    """What a fault can tell about a call."""

    method: str
    text: str = ""
    commits: bool = True


@attrs.frozen
class Effect:
    """What a fault does to one call."""

    status: Status | None = None  # the answer, in place of the real one
    runs: bool = True
    delay: float = 0
    outlives_client: bool = False  # runs after the delay or a release, whatever has become of the client


class Fault:
    """An injected fault. As a context manager it is lifted when the block ends."""

    def __init__(self, on_lift: Callable[[], None] = lambda: None) -> None:
        self.hits = 0
        self.active = True
        self._on_lift = on_lift
        self._was_hit = asyncio.Event()

    def lift(self) -> None:
        if self.active:
            self.active = False
            self._on_lift()

    def record_hits(self, count: int = 1) -> None:
        self.hits += count
        self._was_hit.set()

    async def wait(self, hits: int = 1) -> None:
        """Wait until the fault has struck this many times in all."""
        while self.hits < hits:
            self._was_hit.clear()
            await self._was_hit.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.lift()


class CallFault(Fault):
    """A fault that picks calls and gives each an effect."""

    def __init__(self, choose: Callable[[Request], Effect | None], times: int | None) -> None:
        super().__init__()
        self.choose = choose
        self.times = times
        self.lifted = asyncio.Event()
        self.late_calls: list[asyncio.Task[Any]] = []

    @property
    def armed(self) -> bool:
        return self.active and self.hits != self.times

    def lift(self) -> None:
        super().lift()
        self.lifted.set()

    async def release(self) -> list[Status]:
        """Lift the fault, let the writes that it holds land, and return how each of them ended."""
        self.lift()
        outcomes = await asyncio.gather(*self.late_calls, return_exceptions=True)
        return [_status_of(outcome) for outcome in outcomes]


class CallFaults:
    """The faults in force on calls. The oldest one that matches a call strikes it.

    `times=None` means every matching call until the fault is lifted. A status is a name or a number.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._in_force: list[Fault] = []
        self._set_times: list[tuple[Match, int, Fault]] = []
        self._late_calls: set[asyncio.Task[Any]] = set()

    def fail_queries(
        self, match: Match, status: int | str, *, times: int | None = 1, after_commit: bool = False
    ) -> CallFault:
        """Answer matching queries with a status, without running them or else once they have committed."""
        effect = Effect(Status.of(status), runs=after_commit)
        selects = _commits_of(match) if after_commit else _queries(match)
        return self._add(_on(selects, effect), times)

    def delay_queries(self, match: Match, seconds: float, *, times: int | None = 1) -> CallFault:
        """Run matching queries late. One whose client gives up meanwhile never runs."""
        return self._add(_on(_queries(match), Effect(delay=seconds)), times)

    def delay_commits(self, match: Match, seconds: float, *, times: int | None = 1) -> CallFault:
        """Wait before the commit of matching queries that read and write, so that other writes can abort them."""

        def selects(request: Request) -> bool:
            return request.method == _BEFORE_COMMIT and _matches(match, request.text)

        return self._add(_on(selects, Effect(delay=seconds)), times)

    def hold_writes(self, match: Match, *, status: int | str | None = None, times: int | None = 1) -> CallFault:
        """Keep matching commits back until `await fault.release()`, even if their clients give up.

        The client waits, or with `status` gets that answer at once.
        """
        effect = Effect(None if status is None else Status.of(status), delay=math.inf, outlives_client=True)
        return self._add(_on(_commits_of(match), effect), times)

    def fail_calls(
        self, method: str, status: int | str, *, times: int | None = 1, after_commit: bool = False
    ) -> CallFault:
        """Answer calls of a gRPC method, such as "DescribeTable", with a status."""
        return self._add(_on(_calls(method), Effect(Status.of(status), runs=after_commit)), times)

    def delay_calls(self, method: str, seconds: float, *, times: int | None = 1) -> CallFault:
        return self._add(_on(_calls(method), Effect(delay=seconds)), times)

    def randomize(
        self,
        match: Match = "",
        *,
        aborted: float = 0,
        overloaded: float = 0,
        unavailable: float = 0,
        bad_session: float = 0,
        undetermined: float = 0,
        late: float = 0,
        late_seconds: float = 0.2,
        seed: int | None = None,
    ) -> CallFault:
        """Fail matching queries at these rates, each from 0 to 1, until lifted.

        Half of the `undetermined` ones commit. A `late` one gets TIMEOUT and lands within `late_seconds`.
        """
        rng = random.Random(self._seed if seed is None else seed)
        refusals: Mapping[Status, float] = {
            Status.ABORTED: aborted,
            Status.OVERLOADED: overloaded,
            Status.UNAVAILABLE: unavailable,
            Status.BAD_SESSION: bad_session,
            Status.UNDETERMINED: undetermined,
            Status.TIMEOUT: late,
        }
        if min(refusals.values()) < 0 or round(sum(refusals.values()), 9) > 1:
            raise ValueError("The rates must not be negative, nor add up to more than 1")
        statuses = [*refusals, None]
        weights = [*refusals.values(), max(0, 1 - sum(refusals.values()))]
        is_query = _queries(match)
        is_commit = _commits_of(match)

        def choose(request: Request) -> Effect | None:
            if not (is_query(request) or is_commit(request)):
                return None
            status = rng.choices(statuses, weights)[0]
            if status is Status.TIMEOUT:
                late_effect = Effect(status, delay=rng.uniform(0, late_seconds), outlives_client=True)
                return late_effect if request.commits else None
            if status is Status.UNDETERMINED:
                return Effect(status, runs=rng.random() < 0.5) if request.commits else None
            return None if status is None else Effect(status, runs=False)

        return self._add(choose, None)

    def set_time(self, moment: datetime.datetime, match: Match = "") -> Fault:
        """Have `CurrentUtc*` give this moment in matching queries, until lifted. The latest one that matches counts.

        Without a zone it is in UTC. Nothing else goes by it: neither feeds, nor TTL.
        """
        since_epoch = moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH
        fault = Fault(lambda: self._set_times.remove(entry))
        entry = (match, since_epoch // datetime.timedelta(microseconds=1), fault)
        self._set_times.append(entry)
        self._in_force.append(fault)
        return fault

    def time_of(self, text: str) -> int:
        """The present time for a query, in microseconds. For the server's own use."""
        for match, microseconds, fault in reversed(self._set_times):
            if _matches(match, text):
                fault.record_hits()
                return microseconds
        return time.time_ns() // 1000

    def lift_all(self) -> None:
        while self._in_force:
            self._in_force.pop().lift()

    async def apply(self, request: Request, work: Callable[[], Awaitable[Result]]) -> Result:
        """Do the work of a call under whichever fault strikes it. For the server's own use.

        The router does this for every method except ExecuteQuery and CommitTransaction, whose service passes
        `Request(method, text, commits)` itself; for CommitTransaction the text is all that the transaction ran.
        `work` runs the statements and commits. It may be called long after this method has raised or was cancelled,
        so it must own its transaction and not need its session. An injected status is raised as a `YdbError`.
        """
        struck = self._strike(request)
        if struck is None:
            return await work()
        fault, effect = struck
        if effect.outlives_client:
            landing = self._run_late(fault, effect.delay, work)
            if effect.status is None:
                return await asyncio.shield(landing)
        elif effect.runs:
            await asyncio.sleep(effect.delay)
            result = await work()
            if effect.status is None:
                return result
        assert effect.status is not None
        raise YdbError(effect.status, f"Injected fault in {request.method}")

    def commit_delay(self, text: str) -> float:
        """The seconds that `delay_commits` asks of a query. For the server's own use."""
        struck = self._strike(Request(_BEFORE_COMMIT, text))
        return struck[1].delay if struck else 0

    async def drop_late_calls(self) -> None:
        """Forget the writes that have yet to land, as a server does when it goes down."""
        for call in self._late_calls:
            call.cancel()
        await asyncio.gather(*self._late_calls, return_exceptions=True)

    def _add(self, choose: Callable[[Request], Effect | None], times: int | None) -> CallFault:
        fault = CallFault(choose, times)
        self._in_force = [*(other for other in self._in_force if other.active), fault]
        return fault

    def _strike(self, request: Request) -> tuple[CallFault, Effect] | None:
        for fault in self._in_force:
            if isinstance(fault, CallFault) and fault.armed and (effect := fault.choose(request)):
                fault.record_hits()
                return fault, effect
        return None

    def _run_late(self, fault: CallFault, delay: float, work: Callable[[], Awaitable[Result]]) -> asyncio.Task[Result]:
        async def land() -> Result:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if delay == math.inf else delay):
                    await fault.lifted.wait()
            return await work()

        def forget(call: asyncio.Task[Result]) -> None:
            self._late_calls.discard(call)
            if not call.cancelled():
                call.exception()  # A late write may well fail, with no client left to hear of it.

        call = asyncio.create_task(land())
        call.add_done_callback(forget)
        self._late_calls.add(call)
        fault.late_calls.append(call)
        return call


def _on(selects: Callable[[Request], bool], effect: Effect) -> Callable[[Request], Effect | None]:
    return lambda request: effect if selects(request) else None


def _calls(method: str) -> Callable[[Request], bool]:
    if method not in METHOD_NAMES:
        raise ValueError(f"The local server has no gRPC method {method!r}")
    return lambda request: request.method == method


def _matches(match: Match, text: str) -> bool:
    return match in text if isinstance(match, str) else bool(match(text))


def _queries(match: Match) -> Callable[[Request], bool]:
    return lambda request: request.method == _EXECUTE and _matches(match, request.text)


def _commits_of(match: Match) -> Callable[[Request], bool]:
    return lambda request: request.method in (_EXECUTE, _COMMIT) and request.commits and _matches(match, request.text)


def _status_of(outcome: object) -> Status:
    if isinstance(outcome, YdbError):
        return outcome.status
    if isinstance(outcome, asyncio.CancelledError):
        return Status.CANCELLED
    if isinstance(outcome, BaseException):
        raise outcome
    return Status.SUCCESS
