"""Which tables a view reads, and the order of views that read each other."""

import graphlib
from collections.abc import Callable, Collection

import attrs

from materializer.language.syntax import Definitions, View

Resolve = Callable[[str], str]
"""From a table's name as written to its absolute path."""


def tables_read(view: View, path: Resolve) -> set[str]:
    return {path(table.name) for table in view.tables}


def upstream_views(definitions: Definitions, path: Resolve) -> dict[str, set[str]]:
    """For each view, the views that it reads."""
    by_path = {path(view.name): view.name for view in definitions.views.values() if not view.destination}
    return {
        view.name: {by_path[table] for table in tables_read(view, path) if table in by_path}
        for view in definitions.views.values()
    }


def view_levels(definitions: Definitions, path: Resolve) -> list[list[str]]:
    """The views in groups, each of which reads only views of earlier groups. A cycle is cut anywhere."""
    upstream = upstream_views(definitions, path)
    while True:
        sorter = graphlib.TopologicalSorter(upstream)
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            read, reader, *_ = error.args[1]
            upstream[reader].discard(read)
            continue
        levels = []
        while ready := sorter.get_ready():
            levels.append(list(ready))
            sorter.done(*ready)
        return levels


def without_views(file: Definitions, names: Collection[str], path: Resolve) -> Definitions:
    """The definitions without these views, and without the inputs and handlers that only they need."""
    views = {name: view for name, view in file.views.items() if name not in names}
    handlers = {}
    for name, handler in file.handlers.items():
        left = tuple(view for view in handler.views if view in views)
        unread = {table for view in handler.views for table in tables_read(file.views[view], path)}
        unread -= {table for view in left for table in tables_read(views[view], path)}
        inputs = tuple(item for item in handler.inputs if path(item.table) not in unread)
        if left or not handler.views:
            handlers[name] = attrs.evolve(handler, views=left, inputs=inputs)
    return Definitions(views, handlers)
