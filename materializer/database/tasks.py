"""Tasks that keep gRPC's cancellations apart from the caller's.

gRPC raises `CancelledError` in whoever awaits a call on a channel that was closed, and may replace a real
cancellation with one of its own. A task group takes either for a silent end. So gRPC is only ever awaited in
a task of its own, which its owner watches from outside and always sees to its end.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import anyio

from materializer.database.failures import connection_lost, timed_out

T = TypeVar("T")


async def finish(*tasks: asyncio.Task[Any], grace: float = 0) -> None:
    """Give the tasks `grace` seconds, then cancel them. Cancelling the caller takes effect once all have ended."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + grace
    interruption = None
    with anyio.CancelScope(shield=True):
        while running := [task for task in tasks if not task.done()]:
            remaining = deadline - loop.time()
            if remaining <= 0:
                for task in running:
                    task.cancel()
            try:
                # Libraries can swallow a cancellation, so it is repeated.
                await asyncio.wait(running, timeout=remaining if remaining > 0 else 0.1)
            except asyncio.CancelledError as cancellation:
                interruption = cancellation
    for task in tasks:
        if not task.cancelled():
            task.exception()  # Keeps asyncio from logging an error that no longer matters.
    if interruption is not None:
        raise interruption


async def attempt(work: Coroutine[Any, Any, T], timeout: float) -> T:
    """Run `work` for at most `timeout` seconds. A cancellation that nobody asked for is a lost connection."""
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task], timeout=timeout)
    except BaseException:
        await finish(task)
        raise
    if not task.done():
        await finish(task)
        if task.cancelled():
            raise timed_out(f"YDB did not answer within {timeout:.3g} s")
    if task.cancelled():
        raise connection_lost("the channel was closed")
    return task.result()
