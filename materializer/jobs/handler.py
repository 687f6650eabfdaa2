"""One handler, from the takeover of its views until something makes it start again."""

import logging
from collections.abc import Callable, Sequence

import anyio
import attrs

from materializer.database import Key, TransientError, key_from_json
from materializer.definitions.choice import Choice, choose, log_warnings, note_doubts, script_of, with_shadow
from materializer.definitions.readers import Readership
from materializer.dictionaries.checks import DictionaryCheck
from materializer.dictionaries.logger import check_history_is_logged
from materializer.errors import ConfigError, DatabaseError, DefinitionError
from materializer.feeds.reader import FeedReader
from materializer.health import Health
from materializer.jobs.extension import Extension
from materializer.jobs.sampler import sample_for_ever
from materializer.language.syntax import Definitions, Input
from materializer.store.context import Context
from materializer.store.fences import Fence, Replan, Restart
from materializer.store.generations import Generation, take_handler
from materializer.store.handlers import Registry
from materializer.store.java_positions import Positions, read_positions
from materializer.store.requests import Action, Request
from materializer.tasks import Ticket, gather, task_group
from materializer.views.queues import Errands
from materializer.views.resolver import Resolver
from materializer.views.running import RunningView
from materializer.views.stream_inputs import FAN_OUTS_AT_ONCE, stream_reader

_WATCH_SECONDS = 15


class RunningHandler:
    """With `lanes_only` it reads no feed and runs no scan: it only writes what it is asked to."""

    def __init__(
        self,
        context: Context,
        health: Health,
        choice: Choice,
        views: dict[str, RunningView],
        positions: Positions,
        extension: Extension,
        fence: Fence,
        lanes_only: bool,
    ) -> None:
        self._fence = fence
        self.choice = choice
        self.views = views
        self.fan_outs = Errands()
        self._context = context
        self._health = health
        self._extension = extension
        self._lanes_only = lanes_only
        self._resolvers = {
            item: Resolver(
                context,
                health,
                choice.inspection.tables[context.db.path(item.table)],
                item.table,
                views.values(),
                self.fan_outs,
            )
            for item in choice.handler.inputs
        }
        self._dictionaries = [
            DictionaryCheck(context, health, item, resolver, positions)
            for item, resolver in self._resolvers.items()
            if item.batch
        ]

    @classmethod
    async def open(
        cls,
        context: Context,
        health: Health,
        definitions: Definitions,
        extension: Extension,
        *,
        file_time: float,
        lanes_only: bool = False,
    ) -> "RunningHandler":
        """One attempt, to be made under the handler's lock."""
        name, registry = health.name, Registry(context)
        fence = await take_handler(context, name)
        additions = await extension.prepare()
        choice = await choose(context, definitions, name, additions.pinned, file_time)
        if choice.errors:
            await note_doubts(context, choice.inspection)
            raise DefinitionError(choice.errors)
        if file_time:  # A command that only visits has other things to say.
            log_warnings(context, f"handler {name}", choice.inspection.findings)
        for pending, problem in choice.pending.items():
            health.log(logging.WARNING, f"{problem.message}: {problem.fix}", pending, repeats=problem.message)
        generation = await Generation.begin(context, name, fence) if context.settings.shared else None
        positions = Positions(context, name, fence, await read_positions(context, handler=name))
        readership = Readership(context)
        left_out = await readership.views_left_out(choice)
        if await readership.was_retired(choice.handler):
            left_out.update(choice.handler.views)
        taken = await gather(
            RunningView.take_over(
                context,
                health,
                choice,
                choice.inspection.plans[view],
                positions,
                generation,
                was_left_out=view in left_out,
            )
            for view in choice.handler.views
        )
        views = {view.name: view for view in taken}
        for shadow in additions.shadows:
            try:
                choice = await with_shadow(context, choice, shadow.view, shadow.inputs)
                plan = choice.inspection.plans[shadow.view.name]
                missed = shadow.view.name in await readership.views_left_out(choice)
                view = await RunningView.take_over(context, health, choice, plan, None, generation, was_left_out=missed)
            except (DefinitionError, DatabaseError) as error:
                if isinstance(error, TransientError):
                    raise
                await extension.reject(shadow, str(error))
                raise Restart(f"{shadow.view.name} cannot be kept current") from error
            view.scanner.governor = shadow.governor
            views[view.name] = view
        script = script_of(choice.inspection.definitions, choice.handler)
        serve, values = readership.setting({} if lanes_only else await readership.served_by(choice))
        await fence.write([registry.store_definitions, serve], {"handler": name, "value": script, **values})
        if not lanes_only:  # Only now, since a logger learns from the stored definitions what it is to log.
            await check_history_is_logged(context, choice.handler)
        if generation and not lanes_only:
            kept = Definitions({name: view.plan.view for name, view in views.items()}, {})
            await generation.publish(script_of(kept, attrs.evolve(choice.handler, views=tuple(views))))
        return cls(context, health, choice, views, positions, extension, generation or fence, lanes_only)

    async def run(self, started: Callable[[], None]) -> None:
        async with task_group() as group:
            for view in self.views.values():
                group.start_soon(view.run)
            for _ in range(FAN_OUTS_AT_ONCE):
                group.start_soon(self.fan_outs.work)
            if not self._lanes_only:
                streams = [item for item in self._resolvers if not item.batch]
                await gather(group.start(self._reader(item).run) for item in streams)
                # Scans begin only now, when no earlier owner can still commit past a change by an older plan.
                for view in self.views.values():
                    group.start_soon(view.look_after)
                for dictionary in self._dictionaries:
                    group.start_soon(dictionary.run)
                for name in self.choice.handler.views if self._context.settings.sampler_rate else ():
                    view = self.views[name]
                    group.start_soon(
                        sample_for_ever, self._context, self._health, self.choice, view, self._dictionaries
                    )
                group.start_soon(self._extension.run, self)
            started()
            while True:
                await anyio.sleep(_WATCH_SECONDS)
                await self._health.retry(self._check_nothing_changed)

    def _reader(self, item: Input) -> FeedReader:
        consumer, topic, resolver = (
            self.choice.handler.consumer,
            self.choice.inspection.topics[item],
            self._resolvers[item],
        )
        return stream_reader(self._context, self._health, item, consumer, topic, resolver, self._fence, is_owner=True)

    async def _check_nothing_changed(self, *, insist: bool = False) -> None:
        db, inspection = self._context.db, self.choice.inspection
        tables = {(db, table.path): table for table in inspection.tables.values()}
        tables |= {(view.reader.db, view.plan.target.path): view.plan.target for view in self.views.values()}
        for (owner, path), table in tables.items():
            if await owner.describe_table(path) != table:
                raise Replan(f"the table {path} has changed")
        for item, known in inspection.topics.items():
            topic = await db.describe_topic(item.table, item.feed)
            if topic is None or topic.identity != known.identity:
                raise Replan(f"the feed {item.table}/{item.feed} was dropped")
        for view in self.views.values():
            await view.check_records(self.choice, insist=insist)
        if not self._lanes_only:
            await check_history_is_logged(self._context, self.choice.handler)

    @property
    def queued(self) -> int:
        return sum(view.lanes.queued for view in self.views.values())

    @property
    def fanning_out(self) -> set[str]:
        return self.fan_outs.subjects.union(*(view.lanes.errands.subjects for view in self.views.values()))

    def _view(self, name: str) -> RunningView:
        if name not in self.views:
            raise ConfigError(f"The running handler {self._health.name} has no view {name}")
        return self.views[name]

    async def serve(self, request: Request) -> int:
        views = [self._view(name) for name in request.views or self.choice.handler.views]
        if self._lanes_only and request.action is Action.SETTLE:
            await anyio.sleep_forever()  # It is for the next owner.
        match request.action:
            case Action.SETTLE:
                await self.settle(views)
            case Action.START_SCAN:
                return await views[0].scanner.start(request.rate, join=request.join)
            case Action.STOP_SCAN:
                return await views[0].scanner.stop()
            case Action.SET_SCAN_RATE:
                return await views[0].scanner.set_rate(request.rate)
            case Action.RETRY_PARKED:
                await gather(view.retries.retry_all() for view in views)
            case Action.REFRESH:
                await self._extension.refresh()
            case Action.REPAIR:
                await views[0].repair([key_from_json(key) for key in request.keys])
        return 0

    async def settle(self, views: Sequence[RunningView]) -> None:
        """Does now the work that committed offsets have left for later."""
        await self._health.retry(lambda: self._check_nothing_changed(insist=True))
        for dictionary in self._dictionaries:
            await dictionary.check()
        for view in views:
            if self._context.settings.shared:
                await view.scanner.take_requests()
            await view.retries.retry_for_a_wait()
            await view.scanner.finish_waiting()
            await view.retries.unblock()

    async def sync_rows(self, path: str, keys: Sequence[Key]) -> bool:
        """Reconciles what depends on these rows of a table, if their keys are enough to find it."""
        walks = [(view, walk) for view in self.views.values() for walk in view.plan.walks if walk.table.path == path]
        if self._lanes_only or not walks or any(walk.columns is None or walk.image_columns for _, walk in walks):
            return False
        ticket, known = Ticket(), (each for each in self._resolvers.values() if each.table.path == path)
        resolver = next(known, None) or Resolver(
            self._context, self._health, walks[0][1].table, path, self.views.values(), self.fan_outs
        )
        for walker in resolver.walkers:
            await walker.follow_keys(await walker.hinting(keys), ticket)
        await ticket.finish()
        return True
