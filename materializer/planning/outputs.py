"""What a view's definition alone tells of its table: the names of its columns, and its key and indexes."""

from collections.abc import Callable, Iterable

import attrs

from materializer.config import ViewSettings
from materializer.language.sql.folding import fold
from materializer.language.syntax import View
from materializer.planning.schema import Table

ADDED_PREFIX = "_mv_"
"""What the name of a column starts with that was added for a view's key."""


def output_names(view: View) -> list[str]:
    """Those that its query gives. They are unknown, and so none, while a star has not been expanded."""
    if view.sql:
        return fold(view.sql).output_names
    return list(dict.fromkeys(output.name for part in view.parts for output in part.outputs))


def written_names(view: View, table: Table) -> list[str]:
    """The outputs, and the columns that were added to this table of the view."""
    added = [column.name for column in table.columns if view.is_plain and column.name.startswith(ADDED_PREFIX)]
    return list(dict.fromkeys([*output_names(view), *added]))


def selectable(names: Iterable[str]) -> list[str]:
    """Those of a table's columns that a star or an unqualified name can mean."""
    return [name for name in names if not name.startswith(ADDED_PREFIX)]


def settings_of(view: View, configured: Callable[[str], ViewSettings]) -> ViewSettings:
    """The view's settings, with what its statement says. That wins: a stored one may be older than the settings."""
    settings = configured(view.name)
    if view.sql is None:
        return settings
    key = view.sql.key if view.is_plain else view.sql.key or settings.key
    return attrs.evolve(settings, key=key, indexes={**settings.indexes, **dict(view.sql.indexes)})
