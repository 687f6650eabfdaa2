"""The settings for the feeds that `setup` creates: `job.feed.*` for all, and `input.<table>.feed.*` for one table's."""

import enum
import re
from collections.abc import Mapping
from typing import Any

import attrs

from materializer.config.values import Reader, boolean, choice, integer

_LONGEST_RETENTION_SECONDS = 30 * 86_400


class FeedModeSetting(enum.StrEnum):
    """The mode asked for a feed: one of YDB's, or AUTO for the least that the views need."""

    AUTO = "AUTO"
    KEYS_ONLY = "KEYS_ONLY"
    UPDATES = "UPDATES"
    NEW_IMAGE = "NEW_IMAGE"
    OLD_IMAGE = "OLD_IMAGE"
    NEW_AND_OLD_IMAGES = "NEW_AND_OLD_IMAGES"


@attrs.frozen(kw_only=True)
class FeedSettings:
    """The user's settings for one table's feed. None leaves the choice to the planner or to YDB."""

    mode: FeedModeSetting = FeedModeSetting.AUTO
    partitions: int | None = None
    auto_partitioning: bool = False
    retention_seconds: int | None = None
    barrier_seconds: int | None = None


READERS: Mapping[str, Reader] = {
    "mode": choice(FeedModeSetting),
    "partitions": integer(1, 10_000),
    "auto_partitioning": boolean,
    "retention_seconds": integer(1, _LONGEST_RETENTION_SECONDS),
    "barrier_seconds": integer(0, 3600),
}

# A table's name may hold dots, so a key is told by its end.
_TABLE_KEY = re.compile(rf"input\.(.+)\.feed\.({'|'.join(READERS)})")


def table_reader(key: str) -> Reader | None:
    match = _TABLE_KEY.fullmatch(key)
    return READERS[match[2]] if match else None


def configured_tables(values: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(match[1] for key in values if (match := _TABLE_KEY.fullmatch(key))))


def build_feed(values: Mapping[str, Any], table: str) -> FeedSettings:
    given: dict[str, Any] = {}
    for prefix in ("job.feed.", f"input.{table}.feed."):
        given |= {name: values[prefix + name] for name in READERS if prefix + name in values}
    return FeedSettings(**given)
