"""Which keys exist, how each is read, and what an unknown one may have meant."""

import difflib
from collections.abc import Mapping

from materializer.config import connection, feeds, sections, views
from materializer.config.values import Reader, choice, names, path, text

ENV_SUFFIX = ".env"

READERS: Mapping[str, Reader] = {
    **connection.READERS,
    "job.input.mode": choice(sections.InputMode),
    "job.input.file": path,
    "job.input.table": sections.sanitised_table,
    "job.handlers": names,
    **sections.READERS,
    **{f"job.feed.{name}": read for name, read in feeds.READERS.items()},
    # It concerns the JVM alone: known, so that it earns no warning, but unused.
    "dump.threads.on.close": text,
}


def _split_destination(key: str) -> tuple[str, str]:
    """`far.ydb.url` gives `far.` and `ydb.url`; a key of no destination gives an empty prefix."""
    name, found, rest = key.rpartition(".ydb.")
    return (f"{name}.", f"ydb.{rest}") if found and not views.view_reader(key) else ("", key)


def canonical(key: str) -> str:
    """The key as it is looked up: the case of a destination's name does not count."""
    prefix, rest = _split_destination(key.strip())
    return prefix.lower() + rest if rest.removesuffix(ENV_SUFFIX) in READERS else key.strip()


def reader_for(key: str) -> Reader | None:
    return views.view_reader(key) or feeds.table_reader(key) or READERS.get(_split_destination(key)[1])


def setting_of(key: str) -> str:
    """The key that `key` sets: itself, unless it is a `.env` companion."""
    bare = key.removesuffix(ENV_SUFFIX)
    return bare if not reader_for(key) and reader_for(bare) else key


def nearest_key(key: str) -> str | None:
    """The known key that an unknown one was most likely meant to be."""
    prefix = _split_destination(key)[0]
    readers = connection.READERS if prefix else READERS
    known = [prefix + name for name in readers]
    if key.startswith(("view.", "views.")):
        known += _view_keys(key.split(".")[1:])
    if key.startswith(("input.", "inputs.")):
        known += _input_keys(key.split(".")[1:])
    if key.lower().endswith("env"):
        known += [name + ENV_SUFFIX for name in known]
    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(key.lower(), by_lower, n=1, cutoff=0.5)
    return by_lower[matches[0]] if matches else None


def _view_keys(words: list[str]) -> list[str]:
    """The keys of each view that the words after `view.` may begin with."""
    if len(words) > 2 and difflib.get_close_matches(words[-2], ["index", "partitioning"]):
        view_names = [".".join(words[:-2])]
    else:
        view_names = _leading_names(words)
    return [f"view.{view}.{end.replace('<index>', words[-1])}" for view in view_names for end in views.READERS]


def _input_keys(words: list[str]) -> list[str]:
    """The keys of each table that the words after `input.` may begin with."""
    return [f"input.{table}.feed.{end}" for table in _leading_names(words) for end in feeds.READERS]


def _leading_names(words: list[str]) -> list[str]:
    """What is left without the last word or two. A name may hold dots, so where it ends is not known."""
    return sorted({".".join(words[:-1]), ".".join(words[:-2])} - {""})
