"""Which views a wait covers, and in which order. These are pure functions.

Views that others read go first, since what they write is a change that the others must then catch up with.
"""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

import attrs

from materializer.definitions.lookup import consumed_inputs, handled_views
from materializer.errors import ConfigError
from materializer.language.syntax import Definitions, Handler, Input
from materializer.planning.dependencies import Resolve, tables_read, upstream_views, view_levels
from materializer.planning.findings import suggestion


@attrs.frozen
class ViewOrder:
    """The views that handlers keep, with the views that each reads, in `levels` that read only earlier ones."""

    handled: frozenset[str]
    upstream: Mapping[str, set[str]]
    levels: Sequence[Sequence[str]]

    @classmethod
    def of(cls, definitions: Definitions, path: Resolve) -> Self:
        return cls(
            frozenset(handled_views(definitions)), upstream_views(definitions, path), view_levels(definitions, path)
        )

    def with_upstream(self, views: Iterable[str]) -> set[str]:
        """These views, and all that they read, directly or not."""
        found = set(views)
        for view in itertools.chain(*reversed(self.levels)):
            if view in found:
                found |= self.upstream[view] & self.handled
        return found

    def with_downstream(self, views: Iterable[str]) -> set[str]:
        """These views, and all that read them, directly or not."""
        found = set(views)
        for view in itertools.chain(*self.levels):
            if view in self.handled and self.upstream[view] & found:
                found.add(view)
        return found

    def by_level(self, views: set[str]) -> list[set[str]]:
        return [some for level in self.levels if (some := views.intersection(level))]


def gained_views(before: Definitions, now: Definitions, views: Collection[str]) -> set[str]:
    """The views that are new in the handlers of these."""
    gained: set[str] = set()
    for name, old in before.handlers.items():
        if name in now.handlers and any(view in views for view in old.views):
            gained |= set(now.handlers[name].views).difference(old.views)
    return gained


def outdates_a_wait(before: Definitions, now: Definitions, path: Resolve) -> bool:
    """Whether a start or a swap has brought views, sources or handlers other than those that were waited for."""
    both = now.views.keys() & before.views.keys()
    has_new_sources = any(tables_read(now.views[view], path) != tables_read(before.views[view], path) for view in both)
    has_moved = any(view in before.views for _, view in _placements(now) - _placements(before))
    return has_new_sources or has_moved or bool(gained_views(before, now, before.views))


def _placements(definitions: Definitions) -> set[tuple[str, str]]:
    return {(name, view) for name, handler in definitions.handlers.items() for view in handler.views}


def inputs_to_wait_for(
    handlers: Mapping[str, Definitions], views: Collection[str], path: Resolve, dictionary_consumer: str
) -> list[tuple[Input, str]]:
    """The inputs that these views read, with their consumers. `handlers` has the definitions that each one runs."""
    inputs: dict[tuple[Input, str], None] = {}
    for name, definitions in handlers.items():
        handler = definitions.handlers[name]
        read = {
            table for view in handler.views if view in views for table in tables_read(definitions.views[view], path)
        }
        for item, consumer in consumed_inputs(handler, dictionary_consumer).items():
            if path(item.table) in read:
                inputs[item, consumer] = None
    return list(inputs)


def views_reading(definitions: Definitions, table: str, path: Resolve) -> set[str]:
    """The kept views that read a table themselves. It raises an error if there is none."""
    views = {name for name in handled_views(definitions) if path(table) in tables_read(definitions.views[name], path)}
    if not views:
        known = {source.table for view in definitions.views.values() for part in view.parts for source in part.sources}
        raise ConfigError(f"No view reads the table {table}.{suggestion(table, known)}")
    return views


def check_input(handler: Handler, table: str, views: Iterable[str], path: Resolve) -> None:
    """Raises an error unless the handler sees changes to the table, which these of its views read."""
    if all(path(item.table) != path(table) for item in handler.inputs):
        raise ConfigError(
            f"The handler {handler.name} has no INPUT for {table}, so no change to it can be waited for: "
            f"add one, or scan {', '.join(sorted(views))}"
        )
