"""Settings as they were given: flattened, overlaid, and then read into checked values."""

import os
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from materializer.config import keys
from materializer.config.connection import redact_url, unused_logins
from materializer.config.java_fallbacks import java_fallback
from materializer.config.paths import origin_of, resolve_path
from materializer.config.values import BadValue, Reader
from materializer.errors import ConfigError

MAX_KEY_LENGTH = 1000
MAX_SUGGESTIONS = 100
_MAY_BE_EMPTY = ("ydb.auth.username", "ydb.auth.password")
_SHORT = reprlib.Repr()
_SHORT.maxstring = 200


@attrs.frozen
class Entry:
    """One key and its value. `file` is the configuration file that gave it, if one did."""

    key: str
    value: object = attrs.field(repr=False)
    file: Path | None = None
    from_xml: bool = False


def flatten(settings: Mapping[str, object], file: Path | None = None, prefix: str = "") -> Iterator[Entry]:
    for name, value in settings.items():
        key = f"{prefix}{name}"
        # Stopping at a long key also ends a mapping that holds itself.
        if isinstance(value, Mapping) and len(key) <= MAX_KEY_LENGTH:
            yield from flatten(value, file, f"{key}.")
        else:
            yield Entry(key, value, file)


def by_setting(entries: Iterable[Entry]) -> dict[str, Entry]:
    """One layer of settings. A key and its `.env` companion share a place, so a later layer replaces either."""
    layer: dict[str, Entry] = {}
    for entry in entries:
        origin = origin_of(entry.file)
        if len(entry.key) > MAX_KEY_LENGTH:
            raise ConfigError(f"{origin}the key {entry.key[:40]}... is over {MAX_KEY_LENGTH} characters: shorten it")
        entry = attrs.evolve(entry, key=keys.canonical(entry.key))
        first = layer.setdefault(keys.setting_of(entry.key), entry)
        if first.key != entry.key:
            raise ConfigError(f"{origin}both {first.key} and {entry.key} are set: remove one of them")
        if first is not entry and not _agree(first, entry):
            both = f"{_value_text(first)} and {_value_text(entry)}"
            raise ConfigError(f"{origin}{entry.key} is given twice with different values ({both}): remove one of them")
    return layer


def _agree(first: Entry, second: Entry) -> bool:
    read = keys.reader_for(first.key)
    if first.value == second.value:
        return True
    if not read:
        return keys.setting_of(first.key) == first.key  # an unknown key has no effect either way
    try:
        return bool(read(first.value) == read(second.value))
    except BadValue:
        return False


def _value_text(entry: Entry) -> str:
    # A password put in its `.env` companion by mistake is still a password, and so may a pasted key be.
    if "password" in entry.key or "sakey" in entry.key:
        return "***"
    if entry.key.endswith("ydb.url"):
        return _SHORT.repr(redact_url(str(entry.value)))
    if isinstance(entry.value, int) and entry.value.bit_length() > 128:
        return "a huge number"
    return _SHORT.repr(entry.value)


def read_entries(entries: Mapping[str, Entry]) -> tuple[dict[str, Any], list[str]]:
    """The checked values by key, without those left empty, and the warnings."""
    values: dict[str, Any] = {}
    warnings: list[str] = []
    for key, entry in entries.items():
        read = keys.reader_for(key)
        if not read:
            warnings.append(_unknown_key_warning(key, entry, suggest=len(warnings) < MAX_SUGGESTIONS))
            continue
        if entry.value is None:
            continue
        if (given := given_value(key, entry)) is None:
            raise _unset_variable(entry)
        if isinstance(given, str) and not given.strip() and not key.endswith(_MAY_BE_EMPTY):
            continue
        value = _read_value(key, entry, given, read, warnings)
        values[key] = resolve_path(key, value, entry.file, warnings) if isinstance(value, Path) else value
    return values, warnings + unused_logins(values)


def _unknown_key_warning(key: str, entry: Entry, *, suggest: bool) -> str:
    warning = f"{origin_of(entry.file)}unknown key {key} is ignored"
    if suggest and (guess := keys.nearest_key(key)):
        warning += f"; did you mean {guess}?"
    return warning


def _read_value(key: str, entry: Entry, given: object, read: Reader, warnings: list[str]) -> Any:
    """The checked value of `given`. A bad one that the Java tool runs with is replaced, with a warning."""
    try:
        return read(given)
    except BadValue as advice:
        is_direct = entry.key == key  # Not through its `.env` companion.
        shown = _value_text(entry) if is_direct else f"the value of the variable {entry.value}"
        complaint = f"{origin_of(entry.file)}{key} = {shown} is not valid"
        fallback = java_fallback(key, given) if entry.from_xml and is_direct else None
        if fallback is None:
            raise ConfigError(f"{complaint}: {advice}") from None
        warnings.append(f"{complaint}, and is read as {fallback}: {advice}")
        return read(fallback)


def given_value(key: str, entry: Entry) -> object:
    """The unchecked value that an entry gives the setting `key`. It is None if it names a variable that is not set."""
    if entry.key == key:
        return entry.value
    name = str(entry.value).strip()
    return os.environ.get(name) if name.isprintable() else None


def _unset_variable(entry: Entry) -> ConfigError:
    name = str(entry.value).strip()
    # Only what looks like a variable's name is shown: the secret itself may have been put here.
    shown = name if name.isidentifier() and name.isupper() else _value_text(entry)
    return ConfigError(
        f"{origin_of(entry.file)}{entry.key} = {shown}: this environment variable is not set; "
        "set it, or correct the name"
    )
