"""`Document`: a text in the table `meta` that many processes change, one at a time."""

import secrets
from typing import NamedTuple

import anyio

from materializer.database import BRIEFLY, retry
from materializer.merging import Merger
from materializer.planning.yql import Query
from materializer.store.control_tables import TEXT, ControlTables, read_if_present
from materializer.tasks import Signal

DEPLOYMENT = "deployment"


class Revision(NamedTuple):
    """A document's text, with a token that changes with it. Both are None until it is first written."""

    version: str | None = None
    text: str | None = None


def version_row(name: str) -> str:
    """The name of the row that holds a document's version. It is apart from the text, so that polls read little."""
    return f"{name}.version"


class Document:
    """The reader and writer of one document. `latest` is what it last read or wrote, and `changed` says when."""

    def __init__(self, tables: ControlTables, name: str, merger: Merger | None = None) -> None:
        self._merger = merger or Merger()
        self.latest = Revision()
        self.changed = Signal()
        self._db = tables.db
        self._names = {"text_row": name, "version_row": version_row(name)}
        self._turn = anyio.Lock(fast_acquire=True)  # So that an older answer never replaces a newer one.
        table = tables.quoted("meta")
        names = dict.fromkeys(self._names, TEXT)
        self._select_version = Query(f"SELECT value FROM {table} WHERE name = $version_row;", names)
        self._select = Query(f"SELECT name, value FROM {table} WHERE name IN ($text_row, $version_row);", names)
        self._upsert = Query(
            f"UPSERT INTO {table} (name, value) VALUES ($text_row, $text), ($version_row, $version);",
            {**names, "text": TEXT, "version": TEXT},
        )

    async def read(self) -> Revision:
        versions = await self._merger.result(self, lambda: read_if_present(self._db, self._select_version, self._names))
        await self.note_version(versions[0][0] if versions else None)
        return self.latest

    async def note_version(self, version: str | None) -> None:
        """Brings `latest` up to date, if the stored version, which the caller has read, is another."""
        if version == self.latest.version:
            return
        async with self._turn:
            if version != self.latest.version:
                rows = {row[0]: row[1] for row in await read_if_present(self._db, self._select, self._names)}
                self._note(Revision(rows.get(self._names["version_row"]), rows.get(self._names["text_row"])))

    async def replace(self, seen: Revision, text: str) -> bool:
        """Stores the text, unless the document has changed since it was `seen`. The result says which."""
        new = Revision(secrets.token_hex(8), text)

        async def attempt() -> bool:
            async with self._db.transaction() as transaction:
                [rows] = await transaction.read(self._select_version, self._names)
                stored = next((version for (version,) in rows.tuples()), None)
                if stored != seen.version:
                    return stored == new.version  # An earlier attempt may have landed after all.
                await transaction.commit(self._upsert, {**self._names, "text": text, "version": new.version})
            return True

        async with self._turn:
            if is_stored := await retry(attempt, BRIEFLY):
                self._note(new)
        return is_stored

    def _note(self, revision: Revision) -> None:
        self.latest = revision
        self.changed.notify()
