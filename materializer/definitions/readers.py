"""The table `readers`: for whose sake each position in a feed or a history was last moved.

A position outlives the definitions that moved it. Whoever was not on its list then has missed changes.
"""

from collections.abc import Iterator, Mapping, Sequence

from materializer.definitions.choice import Choice
from materializer.language.syntax import Definitions, Handler, Input, View
from materializer.planning.findings import Finding, finding
from materializer.planning.handler_checks import tables_read
from materializer.planning.schema import Column
from materializer.planning.yql import Query
from materializer.store.context import Context
from materializer.store.handlers import Registry, is_running
from materializer.store.schema import TEXT, read_if_present
from materializer.store.scripts import parse_stored
from materializer.store.views import from_json, to_json


def consumer_position(context: Context, item: Input, consumer: str) -> str:
    return f"{context.db.path(item.table)}/{item.feed} as {consumer}"


def _histories(handler: Handler) -> str:
    """One entry for all of them, made at every start: a history may be trimmed while the handler does not read it."""
    return f"histories as {handler.name}"


def _position_of(context: Context, handler: Handler, item: Input) -> str:
    return _histories(handler) if item.batch else consumer_position(context, item, handler.consumer)


class Readership:
    def __init__(self, context: Context) -> None:
        self._context = context
        table = context.control_table(context.db, "readers")
        self._select = Query(f"SELECT served FROM {table} WHERE source = $source;", {"source": TEXT})
        self._upsert = Query(
            f"UPSERT INTO {table} SELECT * FROM AS_TABLE($readers);",
            {"readers": (Column("source", TEXT), Column("served", TEXT))},
        )

    async def left_out(self, position: str, names: Sequence[str]) -> set[str]:
        """Those of `names` without which the position was last moved. None, if we have never moved it."""
        rows = await read_if_present(self._context.db, self._select, {"source": position})
        return set(names).difference(from_json(rows[0][0], list[str])) if rows else set()

    async def views_left_out(self, choice: Choice) -> set[str]:
        """The views and shadows that have missed changes of a table that they read."""
        context, places, found = self._context, await self._places(choice), set[str]()
        for item in choice.handler.inputs:
            missed = await self.left_out(_position_of(context, choice.handler, item), list(places))
            path, views = context.db.path, (places[place] for place in missed)
            found.update(view.name for view in views if path(item.table) in tables_read(view, path))
        return found

    async def was_retired(self, handler: Handler) -> bool:
        """Whether it has read a history and then lost its row in `handlers`, which kept that from being trimmed."""
        context = self._context
        if not any(item.batch for item in handler.inputs) or (await Registry(context).row(handler.name)).definitions:
            return False
        return bool(await read_if_present(context.db, self._select, {"source": _histories(handler)}))

    async def served_by(self, choice: Choice) -> dict[str, tuple[str, ...]]:
        """Every position lists every view, since a swap gives a view its shadow's inputs."""
        positions = [_position_of(self._context, choice.handler, item) for item in choice.handler.inputs]
        return dict.fromkeys([*positions, _histories(choice.handler)], tuple(await self._places(choice)))

    async def _places(self, choice: Choice) -> dict[str, View]:
        """By where their tables are. A DESTINATION is told by one of its tables, since its URL may be respelt."""
        places = {}
        for plan in choice.inspection.plans.values():
            db = await self._context.database(plan.view.destination)
            meta = db is not self._context.db and await db.describe_table(self._context.control_path(db, "meta"))
            places[db.path(plan.name) + (f" beside {meta.identity}" if meta else "")] = plan.view
        return places

    def setting(self, served: Mapping[str, Sequence[str]]) -> tuple[Query, dict[str, object]]:
        """It must be run after what heals those that were left out is stored, and before a position moves."""
        return self._upsert, {"readers": [(position, to_json(names)) for position, names in served.items()]}


async def rival_readers(context: Context, definitions: Definitions, handlers: Sequence[Handler]) -> list[Finding]:
    """Warnings of the handlers that run now, from other definitions, on a consumer of one of these."""
    found: list[Finding] = []
    for name, row in (await Registry(context).read()).items():
        if name not in definitions.handlers and row.definitions:
            rival = (await parse_stored(row.definitions)).handlers[name]
            clashes = [each for handler in handlers for each in _clashes(context, handler, rival)]
            found += clashes if clashes and await is_running(context, name, row) else []
    return found


async def inputs_not_read(context: Context, definitions: Definitions) -> list[Finding]:
    """An owner takes up a view's new definition as it runs, but a handler's new INPUT only at a start."""
    found, path = [], context.db.path
    for name, row in (await Registry(context).read()).items():
        if name in definitions.handlers and row.definitions:
            running = await parse_stored(row.definitions)
            unwatched = {table for view in running.views.values() for table in tables_read(view, path)}
            unwatched -= {path(item.table) for item in running.handlers[name].inputs}
            added = [item for item in definitions.handlers[name].inputs if path(item.table) in unwatched]
            for item in added if added and await is_running(context, name, row) else ():
                message = f"the handler {name} runs without this INPUT, so changes to {item.table} reach no view"
                found.append(finding("definition-pending", item.position, message, "restart it with these definitions"))
    return found


def _clashes(context: Context, handler: Handler, rival: Handler) -> Iterator[Finding]:
    taken = {_position_of(context, rival, item) for item in rival.inputs}
    for item in handler.inputs:
        if _position_of(context, handler, item) in taken:
            message = (
                f"the handler {rival.name}, which runs from other definitions, also reads {item.table}/{item.feed}"
                f" as consumer {handler.consumer}, so each sees only some of the changes"
            )
            fix = "give each its own CONSUMER, and scan the views of both"
            yield finding("shared-consumer", item.position, message, fix)
