"""Writes to a table, and the changes that they turn out to make."""

import enum
from collections.abc import Callable, Iterator, Sequence

import attrs

from materializer.localdb.values.keys import Key, picker
from materializer.localdb.values.types import Row


class Action(enum.Enum):
    """What a write does to a row. The values are the names that a change record uses."""

    UPDATE = "update"
    RESET = "reset"
    ERASE = "erase"


Change = tuple[Key, Row, Row | None, Row | None]
"""A key, the row as it was sent, and the stored row before and after."""


@attrs.frozen
class Batch:
    """The rows that one statement writes to a table.

    They are as wide as the table. Outside `written` they hold defaults, which count only for a new row.
    """

    action: Action
    written: frozenset[int]
    rows: Sequence[Row]

    def changes(self, key_of: Callable[[Row], Key], current: Callable[[Key], Row | None]) -> Iterator[Change]:
        """The change that each row makes. Store each before asking for the next, as a batch may repeat a key."""
        width = len(self.rows[0])
        erases = self.action is Action.ERASE
        partial = self.action is Action.UPDATE and len(self.written) < width
        combine = picker([at if at in self.written else width + at for at in range(width)])
        for row in self.rows:
            key = key_of(row)
            old = current(key)
            if erases:
                yield key, row, old, None
            elif partial and old:
                yield key, row, old, combine(row + old)
            else:
                yield key, row, old, row
