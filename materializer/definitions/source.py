"""`DefinitionSource`: the user's definitions, from text, files or the Java tool's table."""

import functools
import posixpath
from collections.abc import Collection

import anyio

from materializer.config import Config, definition_files
from materializer.definitions.bindings import Rebinding, with_bindings
from materializer.definitions.inference import with_inferred
from materializer.definitions.statement_table import StatementTable
from materializer.errors import DefinitionError
from materializer.language import parse_files
from materializer.language.syntax import Definitions
from materializer.store.store import Store


class DefinitionSource:
    """The place that a configuration names for its definitions."""

    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store
        self._parse = functools.lru_cache(maxsize=1)(parse_files)  # A runner reads its definitions at most calls.
        self._table = StatementTable(store.db, config.definitions_table) if config.definitions_table else None
        self._last: tuple[Definitions, Definitions] | None = None

    @property
    def is_configured(self) -> bool:
        """False if the configuration names none, so that commands go by the stored definitions."""
        return self._config.has_definitions

    async def read(self, needed: Collection[str] | None = (), rebinding: Rebinding = Rebinding.NONE) -> Definitions:
        """The definitions, read afresh. In a table, a module with errors fails this only if it is `needed`.

        Modules are named after their handlers, and None stands for all. Stars mean what they did when their view was
        deployed, but for the `rebinding` that a deploy asks for.
        """
        if self._table:
            parsed = await self._table.read(needed)
        else:
            parsed = await anyio.to_thread.run_sync(lambda: self._parse(definition_files(self._config)))
        inferred = with_inferred(parsed, self._config, self._store.db.path)
        definitions = await with_bindings(self._store, inferred, rebinding)
        # Callers keep what they work out for as long as they are given the same object.
        if self._last is None or self._last[0] is not parsed or self._last[1] != definitions:
            self._last = (parsed, definitions)
        return self._last[1]

    async def broken_modules(self) -> dict[str, DefinitionError]:
        """The modules that `read` leaves out, by name."""
        return await self._table.broken_modules() if self._table else {}


async def parse_file(config: Config) -> Definitions:
    """The definitions as far as no database is needed. Their stars are not expanded."""
    # In a thread: the first parse builds the grammar's tables, which would stall the host's loop.
    parsed = await anyio.to_thread.run_sync(lambda: parse_files(definition_files(config)))
    return with_inferred(parsed, config, posixpath.normpath)
