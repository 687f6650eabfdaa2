"""Whether a view's table must be replaced for its new definition and settings, and why. Values in, values out."""

import enum
import posixpath
from collections.abc import Iterator

import attrs

from materializer.config import ViewSettings
from materializer.language.syntax import View
from materializer.planning.conversion import holds
from materializer.planning.findings import listed
from materializer.planning.helper_tables import HelperTable
from materializer.planning.outputs import written_names
from materializer.planning.plan import Dependencies, Traits, ViewPlan
from materializer.planning.schema import Column, Table, Type
from materializer.store.views import ViewRecord


class Harm(enum.Enum):
    """What would come of changing the view in place all the same."""

    NONE = enum.auto()
    UNWRITTEN_COLUMN = enum.auto()
    WRONG_ROWS = enum.auto()


@attrs.frozen
class Reason:
    """One reason for a rebuild."""

    text: str
    harm: Harm = Harm.WRONG_ROWS


def plan_from_table(view: View, live: Table, record: ViewRecord | None) -> ViewPlan:
    """What the table tells of a built definition that its sources no longer fit. Its derived key is unknown."""
    first_types = record.outputs if record else {}
    columns = tuple(
        Column(column.name, Type(first_types.get(column.name, column.type.name), column.type.optional))
        for column in filter(None, map(live.column, written_names(view, live)))
    )
    return ViewPlan(view, live, Table(live.path, columns, ()), Dependencies((), frozenset(), ()), (), Traits())


def with_new_key(settings: ViewSettings, old: ViewPlan, natural: Table | None) -> ViewSettings:
    """The settings, with the key of the `natural` table if the live key was derived and would now be another."""
    if settings.key or natural is None or old.target.key != old.natural_table.key or natural.key == old.target.key:
        return settings
    return attrs.evolve(settings, key=natural.key)


def reasons_to_rebuild(
    old: ViewPlan, view: View, natural: Table | None, settings: ViewSettings, record: ViewRecord | None
) -> Iterator[Reason]:
    """`natural` is the table that the new definition would be given, unless that could not be checked."""
    live = old.target
    if (key := with_new_key(settings, old, natural).key) and key != live.key:
        is_still_unique = not settings.key and set(key) <= set(live.key)
        text = f"its key changes from {listed(live.key)} to {listed(key)}"
        yield Reason(text, Harm.NONE if is_still_unique else Harm.WRONG_ROWS)
    for name, columns in view.sql.indexes if view.sql else ():
        if any(index.name == name and index.columns != columns for index in live.indexes):
            yield Reason(f"its index {name} changes to {listed(columns)}", Harm.NONE)
    outputs = [column.name for column in natural.columns] if natural else written_names(view, live)
    for name in written_names(old.view, live):
        if name not in outputs and live.column(name):
            yield Reason(f"the output {name} is removed or renamed", Harm.UNWRITTEN_COLUMN)
    for column in natural.columns if natural else ():
        before = old.natural_table.column(column.name)
        if before and (stored := live.column(column.name)):
            first = record.outputs.get(column.name) if record else None
            yield from _of_output(column, before.type, stored.type, first or before.type.name)


def reasons_of_helpers(record: ViewRecord, new: ViewPlan, folder: str) -> Iterator[Reason]:
    """In place, the view would stand still until its new helpers were filled. `folder` is where helpers are."""
    paths = (path for path in record.sources if posixpath.dirname(path) == folder)
    before = {HelperTable("", Table(path, (), ())).design for path in paths}
    after = {helper.design for helper in new.helper_tables}
    if before and not after:
        yield Reason("it no longer needs helper tables", Harm.NONE)
    elif after and not before:
        yield Reason("it starts to need helper tables", Harm.NONE)
    elif before != after:
        yield Reason("it needs other helper tables, for its groups, aggregates, windows or options", Harm.NONE)


def _of_output(column: Column, before: Type, stored: Type, first: str) -> Iterator[Reason]:
    """`first` is the type that the output had when the table was made. A source's change may have altered it since."""
    fits = holds(column.type, stored)
    if column.type.name not in (before.name, stored.name):
        text = f"the output {column.name} changes from {before.name} to {column.type.name}"
        yield Reason(text, Harm.NONE if fits else Harm.WRONG_ROWS)
    elif column.type.name not in (first, stored.name) and not fits:
        yield Reason(f"the output {column.name} changes from {first} to {column.type.name}")
    if column.type.optional and not before.optional and not stored.optional:
        yield Reason(f"the output {column.name} can be NULL, and its column is NOT NULL")
