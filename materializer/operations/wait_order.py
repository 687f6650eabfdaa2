"""Which views a wait covers, and in which order. These are pure functions.

Views that others read go first, since what they write is a change that the others must then catch up with.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import attrs

from materializer.definitions.lookup import consumed_inputs, handled_views
from materializer.errors import ConfigError
from materializer.language.syntax import Definitions, Handler, Input, View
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


def inputs_to_wait_for(handler: Handler, view: View, path: Resolve, dictionary_consumer: str) -> set[tuple[Input, str]]:
    """The handler's inputs that the view reads, with their consumers."""
    read = tables_read(view, path)
    consumed = consumed_inputs(handler, dictionary_consumer)
    return {(item, consumer) for item, consumer in consumed.items() if path(item.table) in read}


def views_reading(definitions: Definitions, table: str, path: Resolve) -> set[str]:
    """The handlers' views that read a table themselves."""
    return {name for name in handled_views(definitions) if path(table) in tables_read(definitions.views[name], path)}


def unread_table(definitions: Definitions, table: str) -> ConfigError:
    known = {source.name for view in definitions.views.values() for source in view.tables}
    return ConfigError(f"No view reads the table {table}.{suggestion(table, known)}")


def check_input(handler: Handler, table: str, views: Iterable[str], path: Resolve) -> None:
    """Raises an error unless the handler sees changes to the table, which these of its views read."""
    if all(path(item.table) != path(table) for item in handler.inputs):
        raise ConfigError(
            f"The handler {handler.name} has no INPUT for {table}, so no change to it can be waited for: "
            f"add one, or scan {', '.join(sorted(views))}"
        )
