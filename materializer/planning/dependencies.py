"""Which tables a view reads, and the order of views that read each other."""

import graphlib
from collections.abc import Callable

from materializer.language.syntax import Definitions, View

Resolve = Callable[[str], str]
"""From a table's name as written to its absolute path."""


def tables_read(view: View, path: Resolve) -> set[str]:
    return {path(source.table) for part in view.parts for source in part.sources}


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
