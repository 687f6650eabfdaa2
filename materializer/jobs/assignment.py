"""What the deployment has a handler's owner run, and when that calls for a new start."""

import functools
from collections.abc import Collection, Mapping
from typing import NoReturn

import anyio
import attrs

from materializer.database import TransientError
from materializer.definitions.choice import Choice, Chooser
from materializer.definitions.scan_reasons import note_doubts
from materializer.deployment import machine
from materializer.deployment.stored import FileScripts
from materializer.deployment.table import Event, Observed, change, decoded, no_event, preview
from materializer.errors import ConfigError, DatabaseError, MaterializerError
from materializer.jobs.head_start import HeadStart
from materializer.jobs.kinds import Mode
from materializer.jobs.view_failures import ViewFailures
from materializer.planning.handler_checks import check_script_can_run
from materializer.rebuild.host import HandlerHost
from materializer.restarts import Restart
from materializer.tasks import task_group


class Assigner:
    """One handler's dealings with the deployment, over all its starts. It looks at blocked views every `interval`."""

    def __init__(self, host: HandlerHost, mode: Mode, interval: float) -> None:
        self.store = host.views.store
        self.health = host.views.health
        self.interval = interval
        self.failures = ViewFailures(interval)
        self._host = host
        self._mode = mode
        self._head_start: HeadStart | None = None
        self._chooser = Chooser(
            inspector=host.inspector,
            path=self.store.db.path,
            file=host.definitions,
            handler=self.health.name,
            is_service=mode is Mode.SERVICE,
        )

    @functools.cached_property
    def _file(self) -> FileScripts:
        return FileScripts.of(self._host.definitions, self.store.db.path, [self.health.name])

    async def preview_start(self) -> Choice:
        """What a service would run if it became the owner now. A start that follows at once goes by the same."""
        name = self.health.name
        event = functools.partial(machine.owner_started, own=self._file.scripts[name])
        observed = await preview(self.store, event, self._file, handlers=[name])
        choice = await self._chooser.choose(observed)
        self._head_start = None if choice.blocked or choice.handler_errors else HeadStart(name, observed, choice)
        return choice

    def forget_preview(self) -> None:
        self._head_start = None

    async def take_views(self) -> Observed:
        """Tells the deployment that this process is the owner, and returns what it then is."""
        event = await self._service_event() if self._mode is Mode.SERVICE else self._command_event
        observed = await self._with_tables(await change(self.store, event, self._file, handlers=[self.health.name]))
        # No command can be expected to have the settings of all the services that share a handler.
        needs_all = self._mode is Mode.COMMAND and not observed.state.is_shared(self.health.name)
        for error in observed.unreachable.values():
            if needs_all and isinstance(error, ConfigError):
                raise error  # The view is sound, and would need a scan only because this command lacks a setting.
        return observed

    def _command_event(self, old: machine.Deployment) -> machine.Deployment:
        return machine.introduced(old, self._file.scripts.values())

    async def _service_event(self) -> Event:
        """A script whose inputs cannot be read does not come into force, since it would retire one that works."""
        name = self.health.name
        own = self._file.scripts[name]
        if not self._head_start:  # Making that has checked it.
            consumer = self._host.views.settings.dict_consumer
            check_script_can_run(self._host.definitions, [name], self.store.db.path, consumer)
        event = functools.partial(machine.owner_started, own=own)
        state = decoded(await self.store.deployment.read()).state
        if name not in state.scripts or not machine.has_news(state, own):
            return event
        choice = await self._chooser.choose(await preview(self.store, event, self._file, handlers=[name]))
        now, handler = state.scripts[name], choice.plan.handler
        new_inputs = {
            item.position
            for item in handler.inputs
            if handler.consumer != now.consumer or not now.reads(self.store.db.path(item.table), item.feed)
        }
        fits = not any(found.is_error and found.problem.position in new_inputs for found in choice.findings)
        return functools.partial(event, fits=fits)

    async def _with_tables(self, observed: Observed) -> Observed:
        """Creates the control tables in the views' destinations. Where that fails, the view is out of reach."""
        unreachable = dict(observed.unreachable)
        for place in observed.state.kept_by(self.health.name):
            if place not in unreachable and (destination := observed.stored.addresses[place].destination):
                try:
                    await self.store.ensure_tables([destination])
                except (ConfigError, DatabaseError) as error:
                    unreachable[place] = error
        return attrs.evolve(observed, unreachable=unreachable)

    async def look_again(self) -> Observed:
        return await self._with_tables(await preview(self.store, no_event, handlers=[self.health.name]))

    async def assign(self, observed: Observed, pinned: Collection[str]) -> "Assignment":
        held = self.failures.held(anyio.current_time())
        head_start, self._head_start = self._head_start, None
        if head_start and head_start.stands(observed) and not pinned and not held:
            choice = head_start.choice
        else:
            choice = await self._chooser.choose(observed, pinned=pinned, held=held, for_running=True)
        if held and not choice.views:  # With nothing else to run, there is no one to hold them back for.
            choice = await self._chooser.choose(observed, pinned=pinned, for_running=True)
        await note_doubts(self.store, choice.tried, choice.findings)
        return Assignment(self, choice, pinned, observed.stored.revisions.get(self.health.name, 0))


@attrs.frozen
class Assignment:
    """The `choice` that one run of a handler was started with, at one `revision` of its part of the deployment."""

    _assigner: Assigner
    choice: Choice
    _pinned: Collection[str]
    _revision: int

    @property
    def stoppage(self) -> MaterializerError | None:
        """The error that leaves the handler nothing to run, if it has views and there is one."""
        if self.choice.views and not self.choice.handler_errors:
            return None
        return self.choice.error(self.choice.blocked)

    async def made_again(self) -> "Assignment":
        """The assignment that a start would get now."""
        return await self._assigner.assign(await self._assigner.look_again(), self._pinned)

    def check_last_known(self) -> None:
        """Raises Restart if this process knows of a deploy that concerns the handler."""
        revisions = decoded(self._assigner.store.deployment.latest).revisions
        if revisions.get(self._assigner.health.name, 0) != self._revision:
            raise Restart("the deployment has changed")

    async def check_is_current(self) -> None:
        await self._assigner.store.deployment.read()
        self.check_last_known()

    async def follow(self) -> None:
        """Raises Restart once the deployment has changed, or a blocked view may run again."""
        async with task_group() as group:
            if self.choice.blocked:
                group.start_soon(self._watch_blocked_views)
            while True:
                self.check_last_known()
                await self._assigner.store.deployment.changed.wait()

    async def _watch_blocked_views(self) -> None:
        health = self._assigner.health
        while True:
            await anyio.sleep(self._assigner.interval)
            blocked = (await health.retry(self.made_again)).choice.blocked
            if mended := self.choice.blocked.keys() - blocked.keys():
                raise Restart(f"{', '.join(sorted(mended))} may run again")
            health.block_views({view: blocked[view] for view in self.choice.blocked})

    def note_failure(self, view: str, error: DatabaseError) -> None:
        """Takes note that a running view has failed. If it has just done so before, it raises Restart to block it."""
        is_own = view in self.choice.views and not isinstance(error, TransientError)
        if is_own and self._assigner.failures.repeats(view, anyio.current_time()) and len(self.choice.views) > 1:
            self.go_without({view: error})

    def go_without(self, errors: Mapping[str, DatabaseError]) -> NoReturn:
        """Starts again with these views blocked for a while. If they are all that there is, it raises their error."""
        if errors.keys() >= self.choice.views.keys():
            raise next(iter(errors.values()))
        self._assigner.store.distrust_tables()  # A control table may be what is missing.
        for view, error in errors.items():
            self._assigner.failures.hold(view, error, anyio.current_time())
        raise Restart(f"{', '.join(errors)} cannot be kept")
