"""`ViewHost`: what the views of one job have in common."""

import anyio
import attrs

from materializer.config import JobSettings
from materializer.health import Health
from materializer.planning.plan import ViewPlan
from materializer.store.store import Store
from materializer.view_kinds.opening import view_reader
from materializer.view_kinds.protocol import ViewReader

_WIDE_BATCHES_AT_ONCE = 2


def wide_batch_slots() -> anyio.Semaphore:
    """The limit on how many of all an engine's lanes hold megabytes of rows at a time."""
    return anyio.Semaphore(_WIDE_BATCHES_AT_ONCE, fast_acquire=True)


@attrs.frozen
class ViewHost:
    """The job that some views run in: its store, settings and health, and the engine's `wide_batch_slots`."""

    store: Store
    settings: JobSettings
    health: Health
    wide_batches: anyio.Semaphore


async def open_reader(store: Store, plan: ViewPlan) -> ViewReader:
    tables = await store.beside(plan.view)
    return view_reader(plan, store.db, tables.db, tables.query_seconds)
