"""An operator's controls: pause and resume, scans, and parked keys. Each returns once it has taken effect."""

from collections.abc import Callable

from materializer.database import BRIEFLY, retry
from materializer.definitions.choice import choose, handler_named
from materializer.dictionaries.logger import DICTIONARY_JOB
from materializer.errors import ConfigError, DefinitionError, MaterializerError
from materializer.jobs.local_jobs import Crew, Owner, handler_of
from materializer.language.syntax import Definitions
from materializer.operations.status import ScanStatus, scan_status
from materializer.store.handlers import Registry
from materializer.store.parked import ParkedKey, ParkedTable
from materializer.store.requests import Action, Request
from materializer.store.schema import ensure_control_tables
from materializer.store.views import view_store
from materializer.tasks import polling


def check_rate(rate: float | None) -> None:
    if rate is not None and (isinstance(rate, bool) or not isinstance(rate, int) or rate < 1):
        raise ConfigError(f"A rate is a whole number of rows a second, at least 1, not {rate!r}")


async def set_paused(crew: Crew, name: str, paused: bool) -> None:
    if name != DICTIONARY_JOB:
        handler_named(await crew.definitions(), name)
    await ensure_control_tables(crew.context)
    await retry(lambda: Registry(crew.context).set_paused(name, paused), BRIEFLY)
    request = Request(Action.PAUSE if paused else Action.RESUME)
    await crew.while_owned(name, (Owner.WORKING, Owner.STUCK, Owner.STRANGER), lambda: crew.ask(name, request))


async def _handler_for(crew: Crew, view: str) -> tuple[Definitions, str]:
    definitions = await crew.definitions()
    name = handler_of(definitions, view).name
    if await crew.owner(name) is Owner.NOBODY and (errors := (await choose(crew.context, definitions, name)).errors):
        raise DefinitionError(errors)
    await ensure_control_tables(crew.context)
    return definitions, name


async def ask_about(crew: Crew, view: str, request: Request) -> int:
    """Has the view's owner serve the request, or serves it under the handler's lock if there is none."""
    definitions, name = await _handler_for(crew, view)
    async with crew.covering(definitions, name, lanes_only=True):
        return await crew.ask(name, request)


async def scan(crew: Crew, view: str, rate: int | None, progress: Callable[[ScanStatus], object] | None) -> None:
    definitions, name = await _handler_for(crew, view)
    store = await view_store(crew.context, view, definitions.views[view].destination)
    async with crew.covering(definitions, name, scan_rate=rate) as visiting:
        # A scan that nobody was running is one that was interrupted: go on with it.
        number = await crew.ask(name, Request(Action.START_SCAN, (view,), rate, join=visiting))
        async for _ in polling():
            scans = (await retry(store.read)).scans
            if scans.finished >= number:
                return
            if scans.stopped or not scans.awaits(number):
                raise MaterializerError(f"The scan of {view} was stopped")
            if progress and (status := scan_status(crew.context, scans)):
                progress(status)


async def parked_keys(crew: Crew, view: str | None, limit: int) -> list[ParkedKey]:
    definitions, found = await crew.definitions(), list[ParkedKey]()
    if view is not None:
        handler_of(definitions, view)
    for each in definitions.views.values() if view is None else [definitions.views[view]]:
        table = ParkedTable(crew.context, await crew.context.database(each.destination), each.name)
        found += await table.listed(limit)
    return found
