"""A command's `Config`, from its flags, the environment and a configuration file that is named or found."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

from materializer import Config, ConfigError
from materializer.config.config import config_from_layer, file_layer
from materializer.config.connection import is_connection_key, same_database
from materializer.config.entries import Entry, given_value

log = logging.getLogger("materializer")

URL_VARIABLE = "MATERIALIZER_URL"
LOCAL_FILE = Path("materializer.toml")

_URL_FROM_VARIABLE = Entry("ydb.url.env", URL_VARIABLE)
_SET_BY_FLAGS = {"ydb.url", "job.input.file", "job.input.mode", "job.input.table"}


def has_local_file() -> bool:
    """A broken link counts, so that it is reported and the command does not run without its settings."""
    return os.path.lexists(LOCAL_FILE)


def command_config(
    file: str | None, url: str | None = None, definitions: str | None = None, *, offline: bool = False
) -> Config:
    """The configuration for these flags. The URL is that of `url`, `file`, the variable or the local file, in order.

    An `offline` command works on migration files, so it reads neither credentials nor the variable.
    """
    path = Path(file) if file is not None else _local_file(flags_suffice=bool(definitions and (url or offline)))
    layer: Mapping[str, Entry] = file_layer(path, secrets=not offline) if path else {}
    if not offline:
        layer = _with_named_file(layer, url) if file is not None else _without_named_file(layer, url)
    return config_from_layer(layer, path, url, definitions)


def _local_file(*, flags_suffice: bool) -> Path | None:
    """The local file, if it is to be read. Flags that name all that a command needs mean the same in any folder."""
    if not has_local_file():
        return None
    if not flags_suffice:
        log.info("using %s", LOCAL_FILE)
        return LOCAL_FILE
    if _local_file_has_more_than_flags():
        log.warning(
            "%s is not used, because the flags name both the database and the definitions: add -c %s for its settings",
            LOCAL_FILE,
            LOCAL_FILE,
        )
    return None


def _local_file_has_more_than_flags() -> bool:
    try:
        return not _SET_BY_FLAGS.issuperset(file_layer(LOCAL_FILE))
    except ConfigError:
        return True


def _with_named_file(layer: Mapping[str, Entry], url: str | None) -> Mapping[str, Entry]:
    """The settings of a file that the command line names. The variable only stands in for a URL that it lacks."""
    if url or not (variable := os.environ.get(URL_VARIABLE, "").strip()):
        return layer
    entry = layer.get("ydb.url")
    own = _own_url(layer)
    if entry is None or (entry.key == "ydb.url" and not own):
        return {**layer, "ydb.url": _URL_FROM_VARIABLE}
    if not same_database(own, variable):
        log.warning("%s is not used, because %s sets %s", URL_VARIABLE, entry.file, entry.key)
    return layer


def _without_named_file(layer: Mapping[str, Entry], url: str | None) -> Mapping[str, Entry]:
    """The settings of the local file, if any, under the flag and the variable."""
    if url:
        return _for_database(layer, url, "--url")
    if URL_VARIABLE not in os.environ:
        return layer
    if not (variable := os.environ[URL_VARIABLE].strip()):  # A slip in a script must not lead to the file's database.
        raise ConfigError(f"{URL_VARIABLE} is empty: set it to a URL such as grpc://localhost:2136/local, or unset it")
    return {**_for_database(layer, variable, URL_VARIABLE), "ydb.url": _URL_FROM_VARIABLE}


def _for_database(layer: Mapping[str, Entry], url: str, given_by: str) -> Mapping[str, Entry]:
    """The local file's settings that hold for the database at `url`.

    Nobody asked for this file. So if it is about another database, its login must not be sent to this one, nor this
    one's rows to its destinations.
    """
    own = _own_url(layer)
    if not own or same_database(own, url):
        return layer
    if withheld := [key for key in layer if is_connection_key(key) and key != "ydb.url"]:
        log.warning(
            "%s names another database than %s, so these keys of the file are not used: %s. To use them, pass -c %s "
            "and --url",
            given_by,
            LOCAL_FILE,
            ", ".join(withheld),
            LOCAL_FILE,
        )
    return {key: entry for key, entry in layer.items() if not is_connection_key(key)}


def _own_url(layer: Mapping[str, Entry]) -> str:
    """The URL that a file gives, unchecked. It is empty if there is none, or if its variable is not set."""
    entry = layer.get("ydb.url")
    return str((entry and given_value("ydb.url", entry)) or "").strip()
