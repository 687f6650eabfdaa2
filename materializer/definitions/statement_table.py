"""The Java tool's table of definitions, with modules or without.

A handler's definitions are the root module, whose name is empty, and the module of the handler's own name.
"""

import functools
from collections.abc import Collection, Sequence

import anyio.to_thread

from materializer.database import BRIEFLY, Database, retry
from materializer.errors import ConfigError, DefinitionError, Problem
from materializer.language import parse
from materializer.language.syntax import Definitions, Handler, View
from materializer.planning.yql import Query, quote

_ROOT = ""

ModuleRow = tuple[str, str]
"""A module's name, and the text of one of its rows."""


class StatementTable:
    """The reader of one such table. A runner reads it at most calls, so the texts are parsed only when they change."""

    def __init__(self, db: Database, name: str) -> None:
        self._db = db
        self._name = name
        self._parse = functools.lru_cache(maxsize=1)(parse_modules)

    async def read(self, needed: Collection[str] | None) -> Definitions:
        """The definitions. A module with errors is left out, unless it is `needed`. None stands for all."""
        modules, errors = await self._modules()
        fatal = [error for name, error in errors.items() if needed is None or name in needed]
        if fatal:
            raise DefinitionError([problem for error in fatal for problem in error.problems])
        return _merged(modules)

    async def broken_modules(self) -> dict[str, DefinitionError]:
        _, errors = await self._modules()
        return errors

    async def _modules(self) -> tuple[list[Definitions], dict[str, DefinitionError]]:
        return await anyio.to_thread.run_sync(self._parse, await self._statements(), self._name)

    async def _statements(self) -> tuple[ModuleRow, ...]:
        db = self._db
        if not (table := await retry(lambda: db.describe_table(self._name), BRIEFLY)):
            columns = "statement_no Int32 NOT NULL, statement_text Text NOT NULL, PRIMARY KEY (statement_no)"
            raise ConfigError(
                f"there is no table {self._name} to read the definitions from: check job.input.table, or make and"
                f" fill it:\nCREATE TABLE {quote(self._name)} ({columns});"
            )
        module = "COALESCE(CAST(module_id AS Utf8), ''u)" if table.column("module_id") else "''u"
        query = Query(
            f"SELECT {module} AS module, statement_no, statement_text FROM {quote(db.path(self._name))}"
            " ORDER BY module, statement_no;"
        )
        [rows] = await retry(lambda: db.read(query), BRIEFLY)
        return tuple((name, text) for name, _, text in rows.tuples())


def parse_modules(statements: Sequence[ModuleRow], table: str) -> tuple[list[Definitions], dict[str, DefinitionError]]:
    """The definitions that handlers would load, and the errors of the modules that do not parse."""
    texts: dict[str, str] = {}
    for name, text in statements:
        texts[name] = f"{texts.get(name, '')}{text}\n"
    root = texts.pop(_ROOT, "")
    modules = []
    errors = {}
    for name, text in texts.items():
        try:
            definitions = parse(root + text, f"{table}, module {name}")
        except DefinitionError as error:
            errors[name] = error
            continue
        if name in definitions.handlers:  # No handler loads any other module.
            modules.append(definitions)
    # A handler in the root may process a view of its own module, so the root need not parse alone.
    if root and not modules:
        modules.append(parse(root, table))
    return modules, errors


def _merged(modules: Sequence[Definitions]) -> Definitions:
    views: dict[str, View] = {}
    handlers: dict[str, Handler] = {}
    for module in modules:
        for name, view in module.views.items():
            if views.setdefault(name, view) != view:
                message = f"the view {name} is defined otherwise in {views[name].position.file}"
                raise DefinitionError(
                    [Problem("duplicate-view", "error", view.position, message, "rename or remove one")]
                )
        for name, handler in module.handlers.items():
            handlers.setdefault(name, handler)
    return Definitions(views, handlers)
