"""The table `readers`: for whose sake each position in a feed or a history was last moved.

A position outlives the definitions that moved it. Whoever was not on its list then has missed changes.
"""

from collections.abc import Mapping, Sequence

import attrs

from materializer.language.syntax import Input
from materializer.planning.dependencies import Resolve
from materializer.planning.yql import Query
from materializer.store.control_tables import ControlTables, Write, looking_up, read_if_present, text_columns
from materializer.store.stored_json import from_json, to_json


def consumer_position(item: Input, consumer: str, path: Resolve) -> str:
    """The name of a consumer's position in an input's feed."""
    return f"{path(item.table)}/{item.feed} as {consumer}"


@attrs.frozen
class Readers:
    """Some rows of the table, by position. One that is damaged is an error only for whoever asks about it."""

    _texts: Mapping[str, str]

    def served(self, position: str) -> list[str] | None:
        """The names that the position was last moved for, unless we have never moved it."""
        return from_json(self._texts[position], list[str]) if position in self._texts else None

    def left_out(self, position: str, names: Sequence[str]) -> set[str]:
        """Those of `names` without which the position was last moved."""
        served = self.served(position)
        return set() if served is None else set(names).difference(served)


class ReaderTable:
    """The reader and writer of the table."""

    def __init__(self, tables: ControlTables) -> None:
        self._db = tables.db
        self._select = looking_up(tables, "readers", ["source"], ["source", "served"])
        self._upsert = Query(
            f"UPSERT INTO {tables.quoted('readers')} SELECT * FROM AS_TABLE($readers);",
            {"readers": text_columns("source", "served")},
        )

    async def read_all(self, positions: Sequence[Sequence[str]]) -> Readers:
        """The rows of the positions in several lists."""
        keys = [(position,) for position in set().union(*positions)]
        return Readers({row[0]: row[1] for row in await read_if_present(self._db, self._select, {"wanted": keys})})

    async def served(self, position: str) -> list[str] | None:
        return (await self.read_all([[position]])).served(position)

    async def left_out(self, position: str, names: Sequence[str]) -> set[str]:
        return (await self.read_all([[position]])).left_out(position, names)

    def setting(self, served: Mapping[str, Sequence[str]]) -> Write:
        """The statement that lists names by position.

        It must be run after the scans for those that were left out are stored, and before a position moves.
        """
        return self._upsert, {"readers": [(position, to_json(names)) for position, names in served.items()]}
