"""Which views have missed changes, because a feed or a history was read for the sake of others."""

from materializer.definitions.handler_plan import HandlerPlan
from materializer.definitions.lookup import has_batch_inputs
from materializer.language.syntax import Handler, Input, View
from materializer.planning.dependencies import Resolve
from materializer.store.handlers import HandlerTable
from materializer.store.readers import ReaderTable, consumer_position
from materializer.store.store import Store


def _histories(handler: Handler) -> str:
    """One position for all of them, set at every start: a history may be trimmed while the handler does not read it."""
    return f"histories as {handler.name}"


def position_of(handler: Handler, item: Input, path: Resolve) -> str:
    """The name, in the table `readers`, of the position from which a handler reads an input."""
    return _histories(handler) if item.batch else consumer_position(item, handler.consumer, path)


async def views_left_out(store: Store, plan: HandlerPlan) -> set[str]:
    """The views and shadows that have missed changes of a table that they read."""
    readers = ReaderTable(store.main)
    views = await _views_by_place(store, plan)
    left_out = set()
    positions = {item: position_of(plan.handler, item, plan.path) for item in plan.handler.inputs}
    stored = await store.merger.batch("readers", list(positions.values()), readers.read_all)
    for item, position in positions.items():
        for place in stored.left_out(position, list(views)):
            if item in plan.inputs_of(views[place]):
                left_out.add(views[place].name)
    return left_out


async def may_have_lost_history(store: Store, handler: Handler) -> bool:
    """Whether it has read a history and then lost its row in `handlers`, which kept that from being trimmed."""
    if not has_batch_inputs(handler) or (await HandlerTable(store).row(handler.name)).definitions:
        return False
    return await ReaderTable(store.main).served(_histories(handler)) is not None


async def served_views(store: Store, plan: HandlerPlan) -> dict[str, tuple[str, ...]]:
    """The handler's rows for `readers`. Every position lists every view, since a swap gives one its shadow's inputs."""
    positions = [position_of(plan.handler, item, plan.path) for item in plan.handler.inputs]
    return dict.fromkeys([*positions, _histories(plan.handler)], tuple(await _views_by_place(store, plan)))


async def _views_by_place(store: Store, plan: HandlerPlan) -> dict[str, View]:
    """The views by where their tables are. A DESTINATION is told by one of its tables, as its URL may be respelt."""
    places = {}
    for view in (each.view for each in plan.plans.values()):
        tables = await store.beside(view)
        place = tables.db.path(view.name)
        if tables.db is not store.db and (meta := await tables.db.describe_table(tables.path("meta"))):
            place += f" beside {meta.identity}"
        places[place] = view
    return places
