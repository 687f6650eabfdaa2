"""The durable copy of the server's state: ordered key-value spaces in one SQLite file."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from materializer.localdb.status import StartError

_FILE_NAME = "localdb.sqlite"
_FORMAT_VERSION = 1


class Disk:
    """The SQLite file of a data folder.

    Everything is served from memory; each part of the server writes its changes here and reads them back at start.
    Without a folder, writes do nothing and reads find nothing. A write outside `transaction()` commits by itself.
    """

    def __init__(self, folder: Path | None) -> None:
        self._connection = None if folder is None else _open(folder)

    @property
    def durable(self) -> bool:
        """Whether writes are kept. If not, callers can skip encoding them."""
        return self._connection is not None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Store all writes of the block or none. An inner block joins the outer one. Never await inside."""
        if self._connection is None or self._connection.in_transaction:
            yield
            return
        self._connection.execute("BEGIN")
        with self._connection:
            yield

    def get(self, space: str, key: bytes) -> bytes | None:
        rows = self._execute("SELECT value FROM items WHERE space = ? AND key = ?", space, key)
        return next((value for (value,) in rows), None)

    def items(self, space: str) -> Iterator[tuple[bytes, bytes]]:
        """The keys and values of a space, in key order."""
        yield from self._execute("SELECT key, value FROM items WHERE space = ? ORDER BY key", space)

    def put(self, space: str, key: bytes, value: bytes) -> None:
        if self._connection is not None:
            self._connection.execute("REPLACE INTO items VALUES (?, ?, ?)", (space, key, value))

    def delete(self, space: str, key: bytes) -> None:
        self._execute("DELETE FROM items WHERE space = ? AND key = ?", space, key)

    def delete_below(self, space: str, key: bytes) -> None:
        self._execute("DELETE FROM items WHERE space = ? AND key < ?", space, key)

    def clear(self, space: str) -> None:
        self._execute("DELETE FROM items WHERE space = ?", space)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _execute(self, statement: str, *arguments: str | bytes) -> Iterable[Any]:
        return () if self._connection is None else self._connection.execute(statement, arguments)


def _open(folder: Path) -> sqlite3.Connection:
    with contextlib.ExitStack() as on_error:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            connection = sqlite3.connect(folder / _FILE_NAME, timeout=0, isolation_level=None)
            on_error.callback(connection.close)
            # The lock lasts as long as the connection, and the system lifts it if the process is killed.
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            # A commit survives the death of the process without waiting for fsync. A power cut may lose the last ones.
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version in (0, _FORMAT_VERSION):
                connection.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")
                connection.execute(
                    "CREATE TABLE IF NOT EXISTS items (space TEXT, key BLOB, value BLOB, PRIMARY KEY (space, key))"
                    " WITHOUT ROWID"
                )
                on_error.pop_all()
                return connection
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise StartError(f"The data folder {folder} is in use by another local server") from None
            raise StartError(f"Cannot use the data folder {folder}: {error}") from error
        raise StartError(f"The data folder {folder} has format {version}; this release reads {_FORMAT_VERSION}")
