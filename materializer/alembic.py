"""Filters for Alembic's autogenerate, which would otherwise propose to drop all that the engine has made.

It imports neither `alembic` nor `sqlalchemy`.
"""

import functools
import os
import posixpath
from collections.abc import Callable, Iterator
from typing import Any

from materializer.config import Config, definition_files
from materializer.deployment.stored import StoredDeployment
from materializer.doctor.folders import is_in_scratch_folder
from materializer.language import parse_files
from materializer.planning import helper_tables
from materializer.planning.ddl import INDEX_PREFIX
from materializer.planning.yql import quote
from materializer.rebuild.state import Rebuild
from materializer.store import schema
from materializer.store.documents import DEPLOYMENT
from materializer.store.stored_json import from_json

__all__ = ["autogenerate_filters"]

_Filter = Callable[..., bool]


def autogenerate_filters(
    connection: Any,
    config: Config | str | os.PathLike[str] = "materializer.toml",
    *,
    include_name: _Filter | None = None,
    include_object: _Filter | None = None,
) -> dict[str, Any]:
    """The arguments for Alembic's `context.configure` that keep autogenerate off the engine's tables and indexes.

    A view's table is left alone even if a model maps it. Nothing is read until autogenerate runs, so other
    commands of Alembic need neither the configuration nor the right to read the control tables.

    Args:
        connection: The SQLAlchemy connection that Alembic is given. The deployed views are read through it.
        config: The configuration, or the path of its file. Its URL and its credentials are not used.
        include_name: Your own filter of that name. It is asked about all that is not the engine's.
        include_object: The same.

    Returns:
        The arguments `include_name` and `include_object`.
    """

    @functools.cache
    def tables() -> _EngineTables:
        return _EngineTables(connection, config if isinstance(config, Config) else Config.load(config, secrets=False))

    # It spares our tables from being reflected, which fails on a column type that the dialect does not know.
    def by_name(name: str | None, type_: str, parent_names: Any) -> bool:
        if type_ == "table" and name in tables():
            return False
        return include_name is None or include_name(name, type_, parent_names)

    # Only this one is asked about models.
    def by_object(item: Any, name: str | None, type_: str, reflected: bool, compare_to: Any) -> bool:
        is_to_be_dropped = reflected and compare_to is None
        if type_ == "table" and (name in tables() or (is_to_be_dropped and tables().holds_definitions(name))):
            return False
        if type_ == "index" and is_to_be_dropped and str(name).startswith(INDEX_PREFIX):
            return False
        return include_object is None or include_object(item, name, type_, reflected, compare_to)

    return {"include_name": by_name, "include_object": by_object}


class _EngineTables:
    """The engine's tables in the database of a SQLAlchemy connection, by the names that Alembic has for them."""

    def __init__(self, connection: Any, config: Config) -> None:
        self._connection = connection
        self._config = config
        driver = connection.connection.driver_connection
        driver = getattr(driver, "driver_connection", driver)  # The asynchronous dialect leaves its adapter on.
        self._path = functools.partial(_joined, driver.database)
        self._path_of_name = functools.partial(_joined, driver.database, driver.table_path_prefix)
        self._folders = self._control_folders()
        self._paths = {
            *(self._path(name) for each in (config, Config()) for name in schema.named_tables(each)),
            *(self._path(folder, name) for folder in self._folders for name in schema.ALL_CONTROL_TABLES),
            *(path for folder in self._folders for path in self._deployed(folder)),
            *self._defined(),
        }

    def __contains__(self, name: object) -> bool:
        path = self._path_of_name(str(name))
        folder, inner = posixpath.split(posixpath.dirname(path))
        is_helper = folder in self._folders and inner == helper_tables.FOLDER and helper_tables.is_helper(path)
        return path in self._paths or is_helper or is_in_scratch_folder(path)

    def holds_definitions(self, name: object) -> bool:
        """The user makes that table, so a model may describe it."""
        table = self._config.definitions_table
        return table is not None and self._path(table) == self._path_of_name(str(name))

    def _control_folders(self) -> set[str]:
        """Ours, and those of other services. Ours may lie outside the folder that the connection lists."""
        listed = set(map(self._path_of_name, self._connection.connection.get_table_names()))
        others = {
            folder
            for folder in set(map(posixpath.dirname, listed))
            if listed.issuperset(self._path(folder, name) for name in schema.CONTROL_TABLES_BESIDE_VIEWS)
        }
        return {self._path(self._config.job.control_dir), *others}

    def _defined(self) -> list[str]:
        """The views in the file. One that is not deployed yet may already have a model."""
        if not self._config.has_definitions or self._config.definitions_table:
            return []
        views = parse_files(definition_files(self._config)).views.values()
        return [self._path(view.name) for view in views if not view.destination]

    def _deployed(self, folder: str) -> Iterator[str]:
        """The views that these control tables know, and the tables of their rebuilds."""
        stored = self._texts(folder, "meta", "value", f"name = '{DEPLOYMENT}'u")
        views = (from_json(stored[0], StoredDeployment) if stored else StoredDeployment()).state.views
        # The deployment lacks the views of the first release, and those of which this database is the destination.
        recorded = self._texts(folder, "views", "view_path", "record IS NOT NULL")
        yield from (place for place in (*views, *recorded) if not (place in views and views[place].is_dropped))
        for text in self._texts(folder, "rebuilds", "state", "state IS NOT NULL"):
            rebuild = from_json(text, Rebuild)
            olds = [old.name for old in rebuild.olds]
            yield from map(self._path, [rebuild.spec.shadow, rebuild.spec.old, *olds, *rebuild.discarded])

    def _texts(self, folder: str, table: str, column: str, condition: str) -> list[str]:
        path = self._path(folder, table)
        if is_in_scratch_folder(path) or not self._connection.connection.check_exists(path):
            return []
        return list(self._connection.exec_driver_sql(f"SELECT {column} FROM {quote(path)} WHERE {condition}").scalars())


def _joined(*parts: str) -> str:
    return posixpath.normpath(posixpath.join(*parts))
