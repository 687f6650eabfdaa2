"""For a view with SKIP_DELETES: which of a row's values come from a LEFT JOIN's partner that is gone.

The query gives NULL for those, while the view keeps what it had. So a scan leaves them alone, and so does `verify`.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from materializer.language.syntax import ColumnRef, Expression, JoinKind, Opaque
from materializer.planning.access import KeyedQuery, Nulls, column_of
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.join import Join
from materializer.planning.joins.lowered import with_conditions_only_in
from materializer.planning.joins.routes import Member, RoutePlan
from materializer.planning.kept_values import LostPartners
from materializer.planning.schema import Column, Table
from materializer.planning.yql import quote


class PartnerCheck:
    """The search for the lost partners in one part's rows.

    By unit, `query` gives the view keys that lack a partner. Each is followed by two flags for every LEFT JOIN: whether
    the partner is absent, and whether the row names one. `links` are the view's columns that name partners.
    """

    def __init__(self, member: Member, unit: Sequence[Column], target: Table, columns: Sequence[Column]) -> None:
        self._part = part = _joined_by_keys_alone(member.part)
        self._key = target.key
        self._written = [column.name for column in columns]
        self._joins = {alias: join for alias, join in part.joins.items() if join.source.kind is JoinKind.LEFT}
        outputs = part.values_yql(target.key_columns, strict=False)
        for at, (alias, join) in enumerate(self._joins.items()):
            linked = " AND ".join(f"{column_of(*cell)} IS NOT NULL" for _, cell in join.all_links) or "true"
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
        self.links = self._naming(self._joins)

    def _naming(self, aliases: Iterable[str]) -> frozenset[str]:
        cells = {cell for alias in aliases for _, cell in self._joins[alias].all_links}
        outputs = self._part.outputs.items()
        return frozenset(name for name, e in outputs if isinstance(e, ColumnRef) and (e.alias, e.column) in cells)

    def lost(self, flags: Sequence[Any]) -> LostPartners:
        """The partners that a row has lost: absent ones that it still names, or that are behind a lost one."""
        gone: set[str] = set()
        for (alias, join), absent, linked in zip(self._joins.items(), flags[::2], flags[1::2], strict=True):
            if absent and (linked or any(parent in gone for _, (parent, _) in join.all_links)):
                gone.add(alias)
        part = self._part
        columns = {name for name in self._written if _reads_any(part, part.outputs.get(name), gone)}
        return LostPartners(
            columns=frozenset(columns.difference(self._key)),
            key_columns=frozenset(columns.intersection(self._key)),
            links=self._naming(gone) - columns,
            filtered=_reads_any(part, part.part.where, gone),
        )


def _joined_by_keys_alone(part: BoundPart) -> BoundPart:
    """The part without the further constants and conditions in the ON of a LEFT JOIN by a whole key.

    A partner that is there under its key, and only fails one of those, has not been deleted.
    """

    def is_by_key(alias: str) -> bool:
        return set(part.joins[alias].columns) >= set(part.joins[alias].table.key)

    def by_key(join: Join) -> Join:
        if join.source.kind is not JoinKind.LEFT or not is_by_key(join.source.alias):
            return join
        return attrs.evolve(join, constants=tuple(each for each in join.constants if each[0] in join.table.key))

    loose = with_conditions_only_in(part.part, lambda nest: not all(map(is_by_key, nest.aliases())))
    return attrs.evolve(part, part=loose, joins={alias: by_key(join) for alias, join in part.joins.items()})


def _reads_any(part: BoundPart, expression: Expression | None, aliases: set[str]) -> bool:
    if isinstance(expression, Opaque):
        return any(part.reads(expression, alias) for alias in aliases)
    return isinstance(expression, ColumnRef) and expression.alias in aliases


def plan_partner_checks(route: RoutePlan, target: Table, columns: Sequence[Column]) -> tuple[PartnerCheck, ...]:
    return tuple(
        PartnerCheck(member, route.unit, target, columns)
        for member in route.members
        if any(join.source.kind is JoinKind.LEFT for join in member.part.joins.values())
    )
