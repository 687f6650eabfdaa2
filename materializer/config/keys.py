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


def nearest(key: str) -> str | None:
    prefix = _split_destination(key)[0]
    known = [prefix + name for name in (connection.READERS if prefix else READERS)]
    if key.startswith(("view.", "views.")):
        words = key.split(".")[1:]
        stems = {".".join(words[:-cut]) for cut in (1, 2)} - {""}
        if len(words) > 2 and difflib.get_close_matches(words[-2], ["index", "partitioning"]):
            stems = {".".join(words[:-2])}
        known += [f"view.{stem}.{end.replace('<index>', words[-1])}" for stem in stems for end in views.READERS]
    if key.startswith(("input.", "inputs.")):
        words = key.split(".")[1:]
        stems = {".".join(words[:-cut]) for cut in (2, 1)} - {""}
        known += [f"input.{stem}.feed.{end}" for stem in sorted(stems) for end in feeds.READERS]
    if key.lower().endswith("env"):
        known += [name + ENV_SUFFIX for name in known]
    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(key.lower(), by_lower, n=1, cutoff=0.5)
    return by_lower[matches[0]] if matches else None
