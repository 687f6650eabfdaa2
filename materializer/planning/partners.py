"""For a view with SKIP_DELETES: which of a row's values come from a LEFT JOIN's partner that is gone.

The query gives NULL for those, while the view keeps what it had. So a scan leaves them alone, and so does `verify`.
"""

from collections.abc import Sequence
from typing import Any

import attrs

from materializer.language.syntax import ColumnRef, Expression, JoinKind, Opaque
from materializer.planning.access import KeyedQuery, Nulls, column_of
from materializer.planning.binding import BoundPart
from materializer.planning.routes import Member, Route
from materializer.planning.schema import Column, Table
from materializer.planning.yql import Query, quote


@attrs.frozen
class LostPartners:
    """What one row has lost. It `may_be_absent` from the view if the query gives it only since that loss."""

    columns: frozenset[str]
    may_be_absent: bool


class PartnerCheck:
    """For one part. By unit, `query` gives the view keys that lack a partner, each followed by its flags."""

    def __init__(self, member: Member, unit: Sequence[Column], target: Table, columns: Sequence[Column]) -> None:
        self._part = part = member.part
        self._key = target.key
        self._written = [column.name for column in columns]
        self._joins = {alias: join for alias, join in part.joins.items() if join.source.kind is JoinKind.LEFT}
        outputs = part.values_yql(target.key_columns, strict=False)
        for at, (alias, join) in enumerate(self._joins.items()):
            linked = " AND ".join(f"{column_of(*cell)} IS NOT NULL" for _, cell in join.links) or "true"
            outputs += [
                f"{column_of(alias, join.columns[0])} IS NULL AS sys_absent{at}",
                f"({linked}) AS sys_linked{at}",
            ]
        names = [
            *map(quote, target.key),
            *(f"sys_{flag}{at}" for at in range(len(self._joins)) for flag in ("absent", "linked")),
        ]
        any_lost = " OR ".join(f"(sys_absent{at} AND sys_linked{at})" for at in range(len(self._joins)))

        def body(nulls: Nulls) -> str:
            flagged = part.select(outputs, member.claim.unit, nulls)
            return f"SELECT {', '.join(names)} FROM (\n{flagged}\n)\nWHERE {any_lost};"

        self.query = KeyedQuery([column.type for column in unit], body)

    def lost(self, flags: Sequence[Any]) -> LostPartners:
        """A partner is lost if the row still names it, or if it was reached through one that is lost."""
        gone: set[str] = set()
        for (alias, join), absent, linked in zip(self._joins.items(), flags[::2], flags[1::2], strict=True):
            if absent and (linked or any(parent in gone for _, (parent, _) in join.links)):
                gone.add(alias)
        part = self._part
        columns = {name for name in self._written if _reads_any(part, part.outputs.get(name), gone)}
        shapes_the_row = _reads_any(part, part.part.where, gone) or not columns.isdisjoint(self._key)
        return LostPartners(frozenset(columns.difference(self._key)), shapes_the_row)


def _reads_any(part: BoundPart, expression: Expression | None, aliases: set[str]) -> bool:
    if isinstance(expression, Opaque):
        return any(part.reads(expression, alias) for alias in aliases)
    return isinstance(expression, ColumnRef) and expression.alias in aliases


def plan_partner_checks(route: Route, target: Table, columns: Sequence[Column]) -> tuple[PartnerCheck, ...]:
    return tuple(
        PartnerCheck(member, route.unit, target, columns)
        for member in route.members
        if any(join.source.kind is JoinKind.LEFT for join in member.part.joins.values())
    )


def update_keeping(target: Table, columns: tuple[Column, ...], kept: frozenset[str]) -> Query:
    """Writes the view rows in `$rows` over those that are stored, but for the `kept` columns."""
    names = ", ".join(quote(column.name) for column in columns if column.name not in kept)
    return Query(f"UPDATE {quote(target.path)} ON SELECT {names} FROM AS_TABLE($rows);", {"rows": columns})
