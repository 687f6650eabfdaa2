"""Checks of handlers: their inputs, their feeds, and what they share with each other."""

import graphlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from materializer.config import FeedSettings, java_safe_name
from materializer.errors import DefinitionError
from materializer.language.syntax import Definitions, Handler, Input, View
from materializer.planning import feeds
from materializer.planning.dependencies import Resolve, upstream_views
from materializer.planning.findings import Finding, finding, listed, of_view
from materializer.planning.index_checks import check_index
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table
from materializer.planning.walks import Walk
from materializer.planning.yql import quote

_OWN_LOCKS = ("ydbmv_coordinator", "ydbmv_dictionary", "ydbmv_setup")

HandlerFinding = tuple[set[str], Finding]
"""A problem, after the names of the handlers that it concerns. One of a view that has no handler concerns none."""


def check_script(definitions: Definitions, path: Resolve, dictionary_consumer: str) -> Iterator[HandlerFinding]:
    """The problems that can be found with no look at a table."""
    yield from _check_handlers(definitions, path, dictionary_consumer)
    yield from _check_views(definitions, path)


def check_script_can_run(
    definitions: Definitions, handlers: Collection[str], path: Resolve, dictionary_consumer: str
) -> None:
    """Raises the errors among those problems that concern these handlers."""
    found = check_script(definitions, path, dictionary_consumer)
    if errors := [each.problem for concerned, each in found if each.is_error and not concerned.isdisjoint(handlers)]:
        raise DefinitionError(errors)


def _check_handlers(definitions: Definitions, path: Resolve, dictionary_consumer: str) -> Iterator[HandlerFinding]:
    """Empty handlers, and those that take a lock, a view's table or a consumer which an earlier one has."""
    writers: dict[tuple[str | None, str], tuple[str, str]] = {}
    readers: dict[tuple[str, str, str], str] = {}
    locks = {name: name.replace("_", "$") for name in _OWN_LOCKS}
    for name, handler in definitions.handlers.items():
        if not handler.views or not handler.inputs:
            message = f"handler {name} has no {'INPUT' if handler.views else 'PROCESS'} clause"
            yield {name}, finding("empty-handler", handler.position, message, "name its views and its inputs")
        if (other := locks.setdefault(java_safe_name(name), name)) != name:
            message = f"handlers {other} and {name} take the same lock, so they cannot run at the same time"
            yield {name, other}, finding("lock-collision", handler.position, message, "rename one of them")
        for view_name in handler.views:
            view = definitions.views[view_name]
            place = (view.destination.strip().lower(), view.name) if view.destination else (None, path(view.name))
            if (writer := writers.setdefault(place, (name, view.name))) != (name, view.name):
                message = f"handlers {writer[0]} and {name} both write the table {view.name}"
                yield {name, writer[0]}, finding("shared-view", handler.position, message, "PROCESS it only once")
        for item in handler.inputs:
            consumer = dictionary_consumer if item.batch else handler.consumer
            reader = "ydbmv$dictionary" if item.batch else name
            if (other := readers.setdefault((path(item.table), item.feed, consumer), reader)) != reader:
                message = (
                    f"handlers {other} and {reader} both read {item.table}/{item.feed} as consumer {consumer},"
                    " so each sees only some of the changes"
                )
                yield {name, other}, finding("shared-consumer", item.position, message, "give each its own CONSUMER")


def _check_views(definitions: Definitions, path: Resolve) -> Iterator[HandlerFinding]:
    """Views that are in no handler, or that read each other in a circle."""
    handled = {view: handler.name for handler in definitions.handlers.values() for view in handler.views}
    for view in definitions.views.values():
        if view.name not in handled:
            message = f"view {view.name} is in no handler, so nothing keeps it up to date"
            fix = f"add PROCESS {quote(view.name)} to a handler, or leave out ASYNC: a plain view needs no handler"
            found = finding("unused-view", view.position, message, fix)
            yield set(), next(of_view(view.name, [found]))
    try:
        graphlib.TopologicalSorter(upstream_views(definitions, path)).prepare()
    except graphlib.CycleError as error:
        cycle: list[str] = error.args[1]
        message = f"views are built on each other in a circle, {' -> '.join(cycle)}, and may never settle"
        concerned = {handled[view] for view in cycle if view in handled}
        yield concerned, finding("view-cycle", definitions.views[cycle[0]].position, message)


def check_coverage(handler: Handler, views: Sequence[View], path: Resolve) -> Iterator[Finding]:
    """The sources that have no input, and the inputs that no view reads."""
    watched = {path(item.table) for item in handler.inputs}
    read: set[str] = set()
    for view in views:
        sources = {path(source.name): source for source in reversed(view.tables)}
        read.update(sources)
        for source in (source for table, source in sources.items() if table not in watched):
            message = f"handler {handler.name} has no INPUT for {source.name}, so its changes never reach the view"
            fix = f"add INPUT {quote(source.name)} CHANGEFEED feed AS STREAM to the handler"
            yield from of_view(view.name, [finding("missing-input", source.position, message, fix)])
    for item in handler.inputs:
        if path(item.table) not in read:
            yield finding("unused-input", item.position, f"no view of handler {handler.name} reads {item.table}")


def needs_images(item: Input, table: Table, plans: Iterable[ViewPlan]) -> bool:
    """Whether the input's records must carry values: to find a row's former partners, or to log what has changed."""
    return item.batch or any(
        walk.image_columns for plan in plans for walk in plan.all_walks if walk.table.path == table.path
    )


def check_walks(
    handler: Handler, plan: ViewPlan, inputs: Mapping[str, Input], settings: Callable[[str], FeedSettings]
) -> Iterator[Finding]:
    """The problems of the walks from watched tables. `inputs` are by absolute path, and `settings` by name."""
    for walk in plan.all_walks:
        if item := inputs.get(walk.table.path):
            yield from of_view(plan.name, _check_walk(handler, plan, walk, item, feeds.FeedNeeds(settings(item.table))))


def _check_walk(handler: Handler, plan: ViewPlan, walk: Walk, item: Input, needs: feeds.FeedNeeds) -> Iterator[Finding]:
    position = walk.source.position
    if walk.columns is None:
        message = f"no column links {walk.alias} to the main table, so a change in it starts a scan of {plan.name}"
        yield finding("join-on-constants", position, message)
    elif item.batch:
        if not walk.resolves_keys_cheaply:
            yield finding("batch-sweep", position, f"a change in {item.table} starts a scan of {plan.name}")
    else:
        for step in walk.steps:
            purpose = f"finding the rows that a change in {item.table} affects"
            yield from check_index(step.source, step.access, step.by, purpose)
        if walk.image_columns:
            yield from _check_old_images(handler, plan, walk, item, needs)


def _check_old_images(
    handler: Handler, plan: ViewPlan, walk: Walk, item: Input, needs: feeds.FeedNeeds
) -> Iterator[Finding]:
    table = walk.table
    feed = table.feed(item.feed)
    mode = feed.mode if feed else feeds.design_feed(table, needs).mode
    if mode.has_old_image:
        return
    message = (
        f"changefeed {item.table}/{item.feed} is {'' if feed else 'set to be '}{mode.name} and lacks the old values of"
        f" {listed(walk.image_columns)}, so {plan.name} is right only after a scan, which runs at most once"
        " in job.dict.scan.seconds"
    )
    if feed is None:
        yield finding("feed-without-old-images", item.position, message, feeds.setting_advice(item, "mode = AUTO"))
        return
    fix = feeds.better_feed(item, table, handler.consumer, needs)
    statements = feeds.image_feed_ddl(item, table, handler.consumer, needs)
    yield finding("feed-without-old-images", item.position, message, fix, ddl=statements)
    if statements and (with_images := feeds.image_feed(item, table)) and not table.feed(with_images.feed):
        yield from feeds.check_new_feed(with_images, table, needs)
