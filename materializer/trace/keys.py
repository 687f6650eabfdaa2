"""`Sought`: what `--key` means. It is the view's primary key or the start of it, or with `--of` that of a source."""

import shlex
from collections.abc import Callable

import attrs

from materializer.database import from_python
from materializer.errors import ConfigError, counted
from materializer.planning.outputs import ADDED_PREFIX
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Column, Table
from materializer.planning.traced.steps import TracedView
from materializer.trace.reading import Wanted
from materializer.trace.words import shown

NULL = "NULL"
QUOTED_NULL = "'NULL'"
"""On the command line, the text that would be taken for NULL."""


@attrs.frozen
class Sought:
    """Some rows of the view, or of its `source`. `words` names them, and `arguments` does so on the command line.

    `left_open` has the columns of the key for which no value was given.
    """

    wanted: Wanted
    source: Table | None
    words: str
    arguments: str
    left_open: tuple[str, ...]


def sought_key(plan: ViewPlan, view: TracedView, key: object, of: str | None, path: Callable[[str], str]) -> Sought:
    """It raises ConfigError for a key that does not fit."""
    values = tuple(key) if isinstance(key, tuple | list) else (key,)
    sources = {
        name: part.tables[alias]
        for step in view.steps
        for part in step.parts
        for alias, name in part.names.items()
        if part.wording.is_source(name)
    }
    source = None if of is None else next((each for each in sources.values() if each.path == path(of)), None)
    if of is not None and source is None:
        raise ConfigError(f"{plan.name} reads no table {of!r}. It reads {', '.join(sources)}")
    columns = (source or plan.target).key_columns

    def named(column: Column) -> str:
        meanings = {part.output_words(column.name) for part in view.last.parts}
        meaning = meanings.pop() if len(meanings) == 1 else None
        is_added = source is None and column.name.startswith(ADDED_PREFIX)
        return f"{column.name} ({meaning})" if is_added and meaning else column.name

    def refusal(why: str) -> ConfigError:
        listed = ", ".join(f"{named(column)} {column.type.name}" for column in columns)
        other = "" if source else f". To follow a source row, add `--of TABLE`, with one of {', '.join(sources)}"
        return ConfigError(f"The key of {of or plan.name} is ({listed}), {why}{other}")

    if not 0 < len(values) <= len(columns):
        raise refusal(f"and {counted(len(values), 'value')} cannot be that")
    columns, left_open = columns[: len(values)], tuple(map(named, columns[len(values) :]))
    wire = []
    for column, value in zip(columns, values, strict=True):
        if value is None and not column.type.optional:
            raise refusal(f"and {column.name} is never NULL")
        try:
            wire.append(from_python(column.type, value))
        except ValueError as error:
            raise refusal(f"and {error}") from None
    equalities = ", ".join(f"{named(c)} = {shown(c, value)}" for c, value in zip(columns, wire, strict=True))
    if source:
        words = f"the {'rows' if left_open else 'row'} of {of} with {equalities}"
    else:
        words = f"the {'rows' if left_open else 'row'} with {equalities}"
    texts = [NULL if each is None else QUOTED_NULL if each == NULL else str(each) for each in values]
    arguments = shlex.join(["--key", *texts, *(["--of", of] if of else [])])
    wanted = Wanted(tuple(column.name for column in columns), frozenset({tuple(wire)}))
    return Sought(wanted, source, words, arguments, left_open)
