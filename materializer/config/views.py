"""The `view.<name>.*` settings: how `setup` creates a view's table."""

import re
from collections.abc import Mapping
from typing import Any

import attrs

from materializer.config.values import Reader, boolean, columns, integer
from materializer.errors import ConfigError


@attrs.frozen(kw_only=True)
class ViewSettings:
    """The settings that you gave for one view's table. No defaults are filled in.

    Attributes:
        key: `view.<name>.key`.
        indexes: The columns of each `view.<name>.index.<index>`, by index.
        partitioning: `view.<name>.partitioning.*`, as YQL's options and their values.
        partitions: `view.<name>.partitioning.count`.
    """

    key: tuple[str, ...] = ()
    indexes: Mapping[str, tuple[str, ...]] = attrs.field(factory=dict, hash=False)
    partitioning: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    partitions: int | None = None


def _switch(value: object) -> str:
    return "ENABLED" if boolean(value) else "DISABLED"


_YQL_OPTIONS = {
    "partitioning.by_load": "AUTO_PARTITIONING_BY_LOAD",
    "partitioning.by_size": "AUTO_PARTITIONING_BY_SIZE",
    "partitioning.size_mb": "AUTO_PARTITIONING_PARTITION_SIZE_MB",
    "partitioning.min": "AUTO_PARTITIONING_MIN_PARTITIONS_COUNT",
    "partitioning.max": "AUTO_PARTITIONING_MAX_PARTITIONS_COUNT",
}

READERS: Mapping[str, Reader] = {
    "key": columns,
    "index.<index>": columns,
    "partitioning.by_load": _switch,
    "partitioning.by_size": _switch,
    "partitioning.size_mb": integer(1),
    "partitioning.min": integer(1),
    "partitioning.max": integer(1),
    "partitioning.count": integer(1, 10_000),
}

# A view's name may hold dots, so a key is told by its end.
_KEY = re.compile(rf"view\.(.+?)\.(key|index\.[^.]+|partitioning\.count|{'|'.join(map(re.escape, _YQL_OPTIONS))})")


def view_reader(key: str) -> Reader | None:
    match = _KEY.fullmatch(key)
    return READERS.get(match[2], columns) if match else None


def build_views(values: Mapping[str, Any], origin: str) -> dict[str, ViewSettings]:
    by_view: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        if match := _KEY.fullmatch(key):
            by_view.setdefault(match[1], {})[match[2]] = value
    return {name: _build_view(name, given, origin) for name, given in by_view.items()}


def _build_view(name: str, given: Mapping[str, Any], origin: str) -> ViewSettings:
    count = given.get("partitioning.count")
    if count:  # Without a minimum, YDB would merge the partitions again.
        given = {"partitioning.min": count, **given}
    low = given.get("partitioning.min")
    high = given.get("partitioning.max")
    if low and high and low > high:
        raise ConfigError(
            f"{origin}view.{name}.partitioning.min = {low} is above view.{name}.partitioning.max = {high}: "
            "lower the first or raise the second"
        )
    if given.get("partitioning.by_size") == "DISABLED" and "partitioning.size_mb" in given:
        raise ConfigError(
            f"{origin}view.{name}.partitioning.size_mb is set while view.{name}.partitioning.by_size is false, "
            "which YDB refuses: remove one of them"
        )
    return ViewSettings(
        key=given.get("key", ()),
        indexes={key.removeprefix("index."): value for key, value in given.items() if key.startswith("index.")},
        partitioning={option: str(given[key]) for key, option in _YQL_OPTIONS.items() if key in given},
        partitions=count,
    )
