"""`Config`, which gathers every setting."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import attrs

from materializer.config.connection import ConnectionSettings, build_connection, redact_url
from materializer.config.entries import Entry, by_setting, flatten, read_entries
from materializer.config.feeds import FeedSettings, build_feed, configured_tables
from materializer.config.files import read_config_file, read_definitions_file
from materializer.config.folders import read_folder, sql_files
from materializer.config.paths import origin_of, path_text, resolve_path
from materializer.config.sections import ClusterSettings, InputMode, JobSettings, MetricsSettings, build_section
from materializer.config.views import ViewSettings, build_views
from materializer.errors import ConfigError

_DEFAULT_DEFINITIONS_FILE = Path("mv.sql")
_DEFAULT_DEFINITIONS_TABLE = "mv/statements"
_TEXT_NAME = "<definitions>"
_SECRET_KEY = re.compile(r"(?!view\.)(.+\.)?ydb\.(auth\..*|cafile|.*\.env)")


@attrs.frozen(init=False, repr=False)
class Config:
    """Checked settings, and the definitions or the place to find them.

    The named arguments outrank `settings`. Only commands look for `materializer.toml` and `MATERIALIZER_URL` by
    themselves: a program calls `Config.load`.

    Args:
        url: The database, such as `grpc://localhost:2136/local`.
        definitions: The definitions, as text.
        definitions_file: A file of definitions, or a folder of `.sql` files.
        handlers: The handler or handlers to run, in place of `job.handlers`.
        settings: Any other settings by their dotted keys, flat or nested: `{"job.scan.rate": 500}`.

    Attributes:
        job: The `job.*` settings.
        cluster: The `mv.*` settings.
        metrics: The `metrics.*` settings.
        warnings: Unknown keys and other doubts. A `Config` logs nothing, but `Materializer` logs these.

    Raises:
        ConfigError: A setting is wrong.
    """

    job: JobSettings
    cluster: ClusterSettings
    metrics: MetricsSettings
    warnings: tuple[str, ...] = attrs.field(eq=False)
    _values: Mapping[str, Any] = attrs.field(hash=False)
    _views: Mapping[str, ViewSettings] = attrs.field(eq=False)
    _entries: Mapping[str, Entry] = attrs.field(eq=False)
    _definitions: str | None
    _file: Path | None = attrs.field(eq=False)

    def __init__(
        self,
        url: str | None = None,
        definitions: str | None = None,
        *,
        definitions_file: str | os.PathLike[str] | None = None,
        handlers: str | Iterable[str] | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self._fill(_arguments(url, definitions, definitions_file, handlers, settings), definitions, None)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, secrets: bool = True) -> Self:
        """Reads a configuration file.

        Args:
            path: A TOML file, or an XML file of Java properties.
            secrets: With `False`, credentials and `ydb.*.env` are skipped. That suits CI, which lacks them.

        Returns:
            The file's settings.

        Raises:
            ConfigError: The file cannot be read, or a setting is wrong.
        """
        file = Path(path)
        return cls.__new__(cls)._fill(file_layer(file, secrets=secrets), None, file)

    def replace(
        self,
        url: str | None = None,
        definitions: str | None = None,
        *,
        definitions_file: str | os.PathLike[str] | None = None,
        handlers: str | Iterable[str] | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> Self:
        """Makes a copy with some things changed.

        Args:
            url: Another database.
            definitions: Other definitions, as text.
            definitions_file: Another file or folder of definitions.
            handlers: Other handlers to run.
            settings: Settings to lay over the present ones. `None` as a value puts a key back to its default.

        Returns:
            The copy.
        """
        entries = {**self._entries, **_arguments(url, definitions, definitions_file, handlers, settings)}
        if definitions is None and definitions_file is None:
            definitions = self._definitions
        return type(self).__new__(type(self))._fill(entries, definitions, self._file)

    def _fill(self, entries: dict[str, Entry], definitions: str | None, file: Path | None) -> Self:
        values, warnings = read_entries(entries)
        if "job.input.file" not in values and definitions is None and values.get("job.input.mode") != InputMode.TABLE:
            values["job.input.file"] = resolve_path("job.input.file", _DEFAULT_DEFINITIONS_FILE, file, warnings)
        self.__attrs_init__(
            job=build_section(JobSettings, values),
            cluster=build_section(ClusterSettings, values),
            metrics=build_section(MetricsSettings, values),
            warnings=tuple(warnings),
            values=values,
            views=build_views(values, origin_of(file)),
            entries=entries,
            definitions=definitions,
            file=file,
        )
        return self

    def __repr__(self) -> str:
        url = self.url and redact_url(self.url)
        return f"Config(url={url!r}, handlers={self.handlers!r}, file={self._file and str(self._file)!r})"

    @property
    def url(self) -> str | None:
        """`ydb.url` as it was given. For messages use `connection.url`."""
        url: str | None = self._values.get("ydb.url")
        return url

    @property
    def connection(self) -> ConnectionSettings:
        """The main database and the way to log in to it. Reading it raises `ConfigError` if no database is named."""
        if self.url is None:
            raise ConfigError(
                f"{origin_of(self._file)}no database is named: set ydb.url, or pass --url (url= in Python), "
                "such as grpc://localhost:2136/local. Commands also take it from the variable MATERIALIZER_URL"
            )
        return self._connection_of("")

    def destination(self, name: str) -> ConnectionSettings:
        """Gives the database of `DESTINATION name`. It inherits nothing from the main connection.

        Args:
            name: The destination's name.

        Raises:
            ConfigError: `<name>.ydb.url` is not set.
        """
        prefix = f"{name.strip().lower()}."
        if f"{prefix}ydb.url" not in self._values:
            advice = f"set {prefix}ydb.url"
            if self._file is None:
                advice += " in a configuration (-c)"
            raise ConfigError(f"{origin_of(self._file)}DESTINATION {name} has no database: {advice}")
        return self._connection_of(prefix)

    def _connection_of(self, prefix: str) -> ConnectionSettings:
        from_xml = any(entry.from_xml for entry in self._entries.values())
        return build_connection(self._values, prefix, origin_of(self._file), from_xml=from_xml)

    @property
    def handlers(self) -> tuple[str, ...]:
        """The names in `job.handlers`. If there are none, all handlers run."""
        return tuple(self._values.get("job.handlers", ()))

    @property
    def definitions_table(self) -> str | None:
        """The table that holds the definitions, unless they come as text or in a file."""
        if self._definitions is not None or self._values.get("job.input.mode") != InputMode.TABLE:
            return None
        return str(self._values.get("job.input.table", _DEFAULT_DEFINITIONS_TABLE))

    @property
    def has_definitions(self) -> bool:
        """False if none are named, so that a command may go by those stored in the database."""
        named = any(key in self._entries for key in ("job.input.file", "job.input.mode"))
        by_default = self._file is not None and os.path.exists(self._values.get("job.input.file", ""))
        return self._definitions is not None or named or by_default

    def read_definitions(self) -> tuple[str, str]:
        """Reads the definitions afresh. A folder gives its files as one script.

        Returns:
            The text, and the name of the file or folder, as problems show it.

        Raises:
            ConfigError: The file cannot be read, or the definitions are kept in a table.
        """
        if self._definitions is not None:
            return self._definitions, _TEXT_NAME
        # The line break ends a file's last comment, and the semicolon its last statement.
        return "\n;\n".join(text for text, _ in definition_files(self)), path_text(self._definitions_path())

    def _definitions_path(self) -> Path:
        """The file or folder, for definitions that are not given as text."""
        origin = origin_of(self._file)
        if table := self.definitions_table:
            raise ConfigError(f"{origin}the definitions are in the table {table}, so reading them needs the database")
        path: Path = self._values["job.input.file"]
        if not os.path.exists(path):
            is_from_file = self._is_from_file("job.input.file")
            if "job.input.file" in self._entries and not is_from_file:
                raise ConfigError(
                    f"There is no definitions file {path}: check --definitions (definitions_file= in Python)"
                )
            also = ", nor one beside the configuration" if is_from_file else ""
            raise ConfigError(
                f"{origin}there is no definitions file {path}{also}: "
                "set job.input.file, or pass --definitions (definitions_file= in Python)"
            )
        return path

    def _is_from_file(self, key: str) -> bool:
        return (self._entries[key].file if key in self._entries else self._file) is not None

    @property
    def configured_views(self) -> tuple[str, ...]:
        """The names of the views that have `view.<name>.*` settings."""
        return tuple(self._views)

    def view(self, name: str) -> ViewSettings:
        """Gives a view's `view.<name>.*` settings, which are empty if it has none.

        Args:
            name: The view's name.
        """
        return self._views.get(name, ViewSettings())


def file_layer(file: Path, *, secrets: bool = True) -> dict[str, Entry]:
    """A file's settings as they are written: no value is checked yet, and no variable is read."""
    return by_setting(each for each in read_config_file(file) if secrets or not _SECRET_KEY.fullmatch(each.key.strip()))


def config_from_layer(
    layer: Mapping[str, Entry], file: Path | None, url: str | None, definitions_file: str | None
) -> Config:
    """Like `Config.load` and then `replace`, except that what the arguments outrank is never read, so cannot fail."""
    entries = {**layer, **_arguments(url, None, definitions_file, None, None)}
    if definitions_file is not None:
        entries.pop("job.input.table", None)
    return Config.__new__(Config)._fill(entries, None, file)


def layer_of(config: Config) -> dict[str, Entry]:
    """A configuration's settings as they were given."""
    return dict(config._entries)


def with_layer(config: Config, layer: Mapping[str, Entry]) -> Config:
    """A copy that has these settings and no others, with the same text of definitions."""
    return Config.__new__(Config)._fill(dict(layer), config._definitions, config._file)


def definition_files(config: Config) -> tuple[tuple[str, str], ...]:
    """The definitions, read afresh: each file's text, and its name to show in positions."""
    if config._definitions is not None:
        return ((config._definitions, _TEXT_NAME),)
    path = config._definitions_path()
    texts = read_folder(path) if path.is_dir() else {path: read_definitions_file(path)}
    return tuple((text, path_text(file)) for file, text in texts.items())


def definition_paths(config: Config) -> list[Path]:
    """The files that `definition_files` would read."""
    if config._definitions is not None:
        return []
    path = config._definitions_path()
    return sql_files(path) if path.is_dir() else [path]


def feed_settings(config: Config, table: str) -> FeedSettings:
    """The settings for the feed of an INPUT's table, which is named as it is there."""
    return build_feed(config._values, table)


def tables_with_feed_settings(config: Config) -> tuple[str, ...]:
    return configured_tables(config._values)


def _arguments(
    url: str | None,
    definitions: str | None,
    definitions_file: str | os.PathLike[str] | None,
    handlers: str | Iterable[str] | None,
    settings: Mapping[str, object] | None,
) -> dict[str, Entry]:
    """The arguments of `Config` as one layer of settings."""
    if not isinstance(definitions, str | None):
        raise ConfigError("definitions= takes the text itself: pass a path as definitions_file=")
    if definitions is not None and definitions_file is not None:
        raise ConfigError("both definitions= and definitions_file= are given: pass one of them")
    if not isinstance(settings, Mapping | None):
        raise ConfigError("settings= takes a mapping, such as {'job.scan.rate': 500}")
    if isinstance(handlers, Iterable) and not isinstance(handlers, str):
        handlers = tuple(handlers)
    named = {
        "ydb.url": url,
        "job.input.file": definitions_file,
        "job.input.mode": None if definitions_file is None else InputMode.FILE,
        "job.handlers": handlers,
    }
    overlay = {key: Entry(key, value) for key, value in named.items() if value is not None}
    return by_setting(flatten(settings or {})) | overlay
