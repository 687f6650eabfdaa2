"""What a file leaves unsaid about its plain views: their handler, their inputs, and a key from the settings."""

import graphlib
from collections.abc import Iterator

import attrs

from materializer.config import Config
from materializer.errors import DefinitionError, Problem
from materializer.language.checks import RESERVED_HANDLER_PREFIX, consumer_of
from materializer.language.syntax import Definitions, Handler, Input, View
from materializer.planning.dependencies import Resolve, upstream_views
from materializer.planning.findings import listed

INFERRED_FEED = "materializer"
"""One name for all files, so that the services which share a table share its feed."""


def with_inferred(file: Definitions, config: Config, path: Resolve) -> Definitions:
    """The definitions as if all had been spelt out. It raises DefinitionError if they contradict the settings."""
    if problems := [*_clashes(file, config), *_recursion(file, path)]:
        raise DefinitionError(problems)
    if not any(view.is_plain for view in file.views.values()):
        return file
    views = {name: _with_configured_key(view, config) for name, view in file.views.items()}
    handlers = {**file.handlers, **_default_handler(file, config.job.default_handler)}
    return Definitions(views, {name: _with_inputs(handler, file, path) for name, handler in handlers.items()})


def _default_handler(file: Definitions, name: str) -> dict[str, Handler]:
    """The default handler with the plain views that no handler names, if it has any plain view."""
    named = {view for handler in file.handlers.values() for view in handler.views}
    unnamed = [view for view in file.views.values() if view.is_plain and view.name not in named]
    handler = file.handlers.get(name)
    if handler is None and unnamed:
        if name.lower().startswith(RESERVED_HANDLER_PREFIX):
            message = f"job.default.handler is {name}, and names that start so are kept for built-in jobs"
            raise DefinitionError([Problem("reserved-handler-name", "error", None, message, "choose another")])
        handler = Handler(name, consumer_of(name), (), (), position=unnamed[0].position)
    if handler is None:
        return {}
    views = (*handler.views, *(view.name for view in unnamed))
    return {name: attrs.evolve(handler, views=views, only_adds=any(file.views[view].is_plain for view in views))}


def _with_inputs(handler: Handler, file: Definitions, path: Resolve) -> Handler:
    inputs = list(handler.inputs)
    watched = {path(item.table) for item in inputs}
    for view in map(file.views.__getitem__, handler.views):
        for table in view.tables if view.is_plain else ():
            if path(table.name) not in watched:
                watched.add(path(table.name))
                inputs.append(Input(table.name, INFERRED_FEED, is_inferred=True, position=table.position))
    return attrs.evolve(handler, inputs=tuple(inputs))


def _with_configured_key(view: View, config: Config) -> View:
    """The key becomes part of the definition, since the view's owner may be a service with other settings."""
    key = config.view(view.name).key
    return attrs.evolve(view, sql=attrs.evolve(view.sql, key=key)) if view.sql and view.is_plain and key else view


def _clashes(file: Definitions, config: Config) -> Iterator[Problem]:
    for name, view in file.views.items():
        if view.sql is None:
            continue
        settings = config.view(name)
        pairs = [("PRIMARY KEY", view.sql.key, "key", settings.key)]
        pairs += [
            (f"INDEX {index}", on, f"index.{index}", settings.indexes.get(index, ())) for index, on in view.sql.indexes
        ]
        for clause, declared, setting, configured in pairs:
            if declared and configured and declared != configured:
                message = f"{clause} is {listed(declared)} here, and view.{name}.{setting} is {listed(configured)}"
                yield Problem("setting-clash", "error", view.position, message, "remove one of them", view=name)


def _recursion(file: Definitions, path: Resolve) -> Iterator[Problem]:
    """A circle of plain views. One with a view in the Java form gets a warning from `check`, as it always has."""
    upstream = upstream_views(file, path)
    plain = {name for name, view in file.views.items() if view.is_plain}
    try:
        graphlib.TopologicalSorter({name: upstream[name] & plain for name in sorted(plain)}).prepare()
    except graphlib.CycleError as error:
        cycle: list[str] = error.args[1]
        message = f"recursion is not supported, and this view reads itself: {' -> '.join(reversed(cycle))}"
        fix = "give the view a name other than its table's" if len(cycle) == 2 else "break the circle"
        yield Problem("recursive-view", "error", file.views[cycle[0]].position, message, fix, view=cycle[0])
