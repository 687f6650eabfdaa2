"""The table `readers`: for whose sake each position in a feed or a history was last moved.

A position outlives the definitions that moved it. Whoever was not on its list then has missed changes.
"""

from collections.abc import Mapping, Sequence

from materializer.language.syntax import Input
from materializer.planning.dependencies import Resolve
from materializer.planning.schema import Column
from materializer.planning.yql import Query
from materializer.store.control_tables import TEXT, ControlTables, Write, read_if_present
from materializer.store.stored_json import from_json, to_json


def consumer_position(item: Input, consumer: str, path: Resolve) -> str:
    """The name of a consumer's position in an input's feed."""
    return f"{path(item.table)}/{item.feed} as {consumer}"


class ReaderTable:
    """The reader and writer of the table."""

    def __init__(self, tables: ControlTables) -> None:
        self._db = tables.db
        table = tables.quoted("readers")
        self._select = Query(f"SELECT served FROM {table} WHERE source = $source;", {"source": TEXT})
        self._upsert = Query(
            f"UPSERT INTO {table} SELECT * FROM AS_TABLE($readers);",
            {"readers": (Column("source", TEXT), Column("served", TEXT))},
        )

    async def served(self, position: str) -> list[str] | None:
        """The names that the position was last moved for, unless we have never moved it."""
        rows = await read_if_present(self._db, self._select, {"source": position})
        return from_json(rows[0][0], list[str]) if rows else None

    async def left_out(self, position: str, names: Sequence[str]) -> set[str]:
        """Those of `names` without which the position was last moved."""
        served = await self.served(position)
        return set() if served is None else set(names).difference(served)

    def setting(self, served: Mapping[str, Sequence[str]]) -> Write:
        """The statement that lists names by position.

        It must be run after the scans for those that were left out are stored, and before a position moves.
        """
        return self._upsert, {"readers": [(position, to_json(names)) for position, names in served.items()]}
