"""`SyncedRows`: what an owner has done when asked to reconcile what depends on some rows."""

from collections.abc import Mapping, Sequence
from typing import Self

import attrs

from materializer.database import Key, key_from_json, key_to_json
from materializer.planning.schema import Table
from materializer.store.parked import type_names
from materializer.store.requests import Reply, StoredKeys

_MOST_CHARACTERS = 100_000


def _key_columns(table: Table) -> str:
    return f"{' '.join(table.key)}: {type_names(table.key_columns)}"


@attrs.frozen(eq=False)
class TableKeys:
    """Some keys of the table at `path`. Their `columns` tell whether they are of the table that has that path now."""

    path: str
    columns: str
    keys: Sequence[Key]

    @classmethod
    def of(cls, table: Table, keys: Sequence[Key]) -> Self:
        return cls(table.path, _key_columns(table), keys)

    @classmethod
    def from_stored(cls, stored: StoredKeys) -> Self:
        return cls(stored.path, stored.columns, [key_from_json(key) for key in stored.keys])

    def fit(self, table: Table) -> bool:
        return self.columns == _key_columns(table)

    def stored(self) -> StoredKeys | None:
        """None if they are too much for a row of the table `requests`."""
        texts = []
        size = 0
        for key in self.keys:
            texts.append(key_to_json(key))
            size += len(texts[-1])
            if size > _MOST_CHARACTERS:
                return None
        return StoredKeys(self.path, self.columns, tuple(texts))


@attrs.frozen
class SyncedRows:
    """The `views` that now reflect the rows, each with all its keys that those can have changed, if they are known."""

    views: Mapping[str, TableKeys | None] = attrs.field(factory=dict)
    may_have_parked: bool = False

    @classmethod
    def from_reply(cls, reply: Reply) -> Self:
        return cls(
            {view: TableKeys.from_stored(keys) if keys else None for view, keys in reply.synced.items()},
            bool(reply.value),
        )

    def as_reply(self) -> Reply:
        return Reply(
            int(self.may_have_parked),
            synced={view: keys.stored() if keys else None for view, keys in self.views.items()},
        )
