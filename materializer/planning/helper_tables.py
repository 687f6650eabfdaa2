"""The names of a view's helper tables, and the DDL that makes one as it was designed.

A name is stored in users' databases, and with SKIP_DELETES it is all that leads to a view's history.
"""

import hashlib
import json
import posixpath
import re
from collections.abc import Iterable

import attrs

from materializer.config import ViewSettings
from materializer.planning import ddl
from materializer.planning.schema import Table
from materializer.planning.yql import quote

FOLDER = "helpers"
"""Within that of the control tables."""
_NAME_END = re.compile(r"_[0-9a-f]{8}_(?:0|[0-9a-f]{6})_[0-9a-f]{8}_(?P<kind>[a-z]+)\d+$")


@attrs.frozen
class HelperTable:
    """A helper table as it will be once `ddl` has run. `role` is the end of its name, such as `members1`."""

    role: str
    table: Table
    ddl: tuple[str, ...] = ()

    @property
    def design(self) -> str:
        """The part of its name that tells what it holds, whichever table of the view it belongs to."""
        return "_".join(self.table.path.rsplit("_", 2)[1:])


def _digest(value: object, length: int) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:length]


def helper_prefix(view_path: str, destination: str | None) -> str:
    """What the names of all of a view's helpers start with. `view_path` is its name as a path in the main database."""
    readable = re.sub(r"[^A-Za-z0-9_]", "_", posixpath.basename(view_path))[:40]
    return f"{readable}_{_digest([destination and destination.strip().lower(), view_path], 8)}_"


def helper_name(prefix: str, tag: str, design: object, role: str) -> str:
    """A rebuild's shadow has helpers of its own, and keeps them through the swap. Other contents get another name."""
    return f"{prefix}{tag}_{_digest(design, 8)}_{role}"


def rebuild_tag(rebuild_id: str, history: Iterable[str] = ()) -> str:
    """The part of a name that tells the view's tables apart.

    `history` has the paths that a view with SKIP_DELETES last ran on. It keeps its tag even if its table is lost.
    """
    return next(map(_tag_in, filter(is_members, history)), _digest(rebuild_id, 6) if rebuild_id else "0")


def _tag_in(path: str) -> str:
    return path.rsplit("_", 3)[1]


def predates_rebuild(path: str, rebuild_id: str) -> bool:
    """Whether a helper belongs to a table that this rebuild, which has made the view's present one, has replaced."""
    return bool(rebuild_id) and _tag_in(path) != rebuild_tag(rebuild_id)


def is_helper(path: str) -> bool:
    return _NAME_END.search(path) is not None


def is_members(path: str) -> bool:
    return (match := _NAME_END.search(path)) is not None and match["kind"] == "members"


def as_helper(role: str, designed: Table, stored: Table | None) -> HelperTable:
    """The helper with what it takes to turn the `stored` table into the designed one."""
    create = ddl.create_table(designed, ddl.table_options(ViewSettings()))
    awaited = attrs.evolve(designed, awaits_setup=True)
    if stored is None:
        return HelperTable(role, awaited, (create,))
    if stored.key != designed.key or not set(stored.columns) >= set(designed.columns):
        return HelperTable(role, awaited, (f"DROP TABLE {quote(stored.path)};", create))
    by_name = {index.name: index for index in stored.indexes}
    if missing := [index for index in designed.indexes if index.name not in by_name or not by_name[index.name].ready]:
        others = (index for index in stored.indexes if index.ready)
        table = attrs.evolve(stored, indexes=(*others, *missing), awaits_setup=True)
        return HelperTable(
            role, table, tuple(ddl.add_index(stored, each) for each in missing if each.name not in by_name)
        )
    return HelperTable(role, stored)
