"""The sieves of a join: checksums of what units give and own, and a search for the rows that no unit owns.

Each lets pass only what is surely right. Whatever else it meets is a suspect, which is then compared row by row.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from materializer.planning.access import Filter, Pager, best_access, column_of, named, select
from materializer.planning.conversion import fits
from materializer.planning.joins.ownership import Ownership
from materializer.planning.joins.routes import Member, RoutePlan
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Column, Table, Type
from materializer.planning.sieves import PAGE, Sieve

_UNITS = "$sys_units"


class _Locator(NamedTuple):
    """The view's columns that have `copies` of a unit, in the unit's order, and those that have `constants`."""

    copies: tuple[str, ...]
    constants: Mapping[Column, object]


def _locator(route: RoutePlan, target: Table) -> _Locator | None:
    """None unless a join on plain equalities finds exactly the rows that a unit owns."""
    claim = route.members[0].claim
    if route.ownership is Ownership.UNKNOWN or not route.unit or not claim.locates_by_copies:
        return None
    copies = {origin.reads[0]: name for name, origin in claim.locator.items() if origin.reads}
    origins = zip(target.select(tuple(claim.locator)), claim.locator.values(), strict=True)
    constants = {column: origin.constant for column, origin in origins if not origin.reads}
    has_each_once = len(copies) + len(constants) == len(claim.locator)
    if not has_each_once or not all(fits(column.type.nullable(False), value) for column, value in constants.items()):
        return None
    return _Locator(tuple(copies[name] for name in claim.unit), constants)


def _parameters(locator: _Locator, prefix: str) -> dict[str, tuple[Type, object]]:
    constants = enumerate(locator.constants.items())
    return {f"{prefix}{at}": (column.type.nullable(False), value) for at, (column, value) in constants}


def unit_sieve(plan: ViewPlan, route: RoutePlan, pager: Pager, unit: Sequence[str], *, repeats: bool) -> Sieve | None:
    """The sieve for the units in the pager's columns `unit`. One passes if it gives exactly the rows that it owns.

    If a page `repeats` units, it takes each once.
    """
    locator = _locator(route, plan.target)
    if locator is None or route.members[0].claim.index_wanted or plan.traits.has_client_columns:
        return None
    constants = _parameters(locator, "sys_c")
    keys = [f"sys_k{at}" for at in range(len(unit))]
    sought = [f"{column_of('t', name)} AS {key}" for name, key in zip(unit, keys, strict=True)]
    units = f"SELECT {'DISTINCT ' if repeats else ''}{', '.join(sought)} FROM {PAGE} AS `t`"
    compared = plan.compared_columns
    others = [column for column in plan.columns if column not in compared]
    sides = [_given(member, compared, others) for member in route.members]
    sides.append(_stored(plan.target, locator, compared))
    most_rows = 2 * route.most_rows
    statements = (
        f"{_UNITS} = (\n{units}\n);",
        "$sys_rows = (\n" + "\nUNION ALL\n".join(sides) + "\n);",
        _tallies(keys, len(compared), most_rows),
    )
    return Sieve(pager, "\n".join(statements), constants, most_rows)


def _given(member: Member, compared: Sequence[Column], others: Sequence[Column]) -> str:
    part = member.part
    unit = member.claim.unit
    # What is not compared must still be computed, since it may fail. With the 0, the condition always holds.
    is_given = f"Length(StablePickle(AsTuple({', '.join(map(part.value_yql, others))}, 0))) > 0u" if others else "true"
    outputs = [
        *(f"{column_of(part.main.source.alias, name)} AS sys_k{at}" for at, name in enumerate(unit)),
        f"{is_given} AS sys_is_given",
        "false AS sys_is_stored",
        *(f"{part.value_yql(column)} AS sys_v{at}" for at, column in enumerate(compared)),
    ]
    return part.select(outputs, unit, (False,) * len(unit), keys=_UNITS)


def _stored(target: Table, locator: _Locator, compared: Sequence[Column]) -> str:
    """The rows that the units own. A unit that owns none has a row all the same, so that each is counted."""
    keys = [f"sys_k{at}" for at in range(len(locator.copies))]
    constants = [f"sys_c{at}" for at in range(len(locator.constants))]
    units = select([*keys, *(f"${name} AS {name}" for name in constants)], [_UNITS])
    columns = [*locator.copies, *(column.name for column in locator.constants)]
    pairs = zip(columns, [*keys, *constants], strict=True)
    on = " AND ".join(f"{column_of('t', name)} = sys_keys.{value}" for name, value in pairs)
    outputs = [
        *(f"sys_keys.{key} AS {key}" for key in keys),
        "false AS sys_is_given",
        f"{column_of('t', columns[0])} IS NOT NULL AS sys_is_stored",
        *(f"{column_of('t', column.name)} AS sys_v{at}" for at, column in enumerate(compared)),
    ]
    table = best_access(target, columns).source("t")
    return select(outputs, [f"(\n{units}\n) AS sys_keys", f"LEFT JOIN {table} ON {on}"])


def _tallies(keys: Sequence[str], width: int, most_rows: int) -> str:
    """The statements that compare the two sides in `$sys_rows`, unit by unit.

    The bytes of a row depend on its types, Optional included, so they are taken after UNION ALL has made those alike.
    They hold the row's key, so values that have changed places show. Unlike XOR, a sum does not cancel a duplicate.
    """
    values = ", ".join(f"sys_v{at}" for at in range(width))
    sides = [*keys, "sys_is_given", "sys_is_stored"]
    pickled = select(
        [*sides, f"StablePickle(AsTuple({values})) AS sys_row"], ["$sys_rows"], tail=f"LIMIT {most_rows + 1}"
    )
    hashed = select([*sides, "Digest::CityHash(sys_row) AS sys_hash", "Length(sys_row) AS sys_size"], ["$sys_pickled"])
    is_right = [
        *(f"{key} IS NOT NULL" for key in keys),  # No join has found such a unit's rows.
        "COUNT_IF(sys_is_given) = COUNT_IF(sys_is_stored)",
        "SUM(IF(sys_is_given, sys_hash, 0ul)) = SUM(IF(sys_is_stored, sys_hash, 0ul))",
    ]
    sums = [
        f"NOT COALESCE({' AND '.join(is_right)}, false) AS sys_is_suspect",
        "COUNT_IF(sys_is_given) AS sys_given",
        "COUNT(*) AS sys_count",
        "SUM(sys_size) AS sys_bytes",
    ]
    checksums = select([*keys, *sums], ["$sys_hashed"], tail=f"GROUP BY {', '.join(keys)}")
    suspect = [f"sys_s{at}" for at in range(len(keys))]
    grouped = ", ".join(f"IF(sys_is_suspect, {key}, NULL) AS {name}" for key, name in zip(keys, suspect, strict=True))
    totals = (f"SUM(sys_{name}) AS sys_all_{name}" for name in ("given", "count", "bytes"))
    return "\n".join(
        [
            f"$sys_pickled = (\n{pickled}\n);",
            f"$sys_hashed = (\n{hashed}\n);",
            f"$sys_checksums = (\n{checksums}\n);",
            select(
                ["sys_is_suspect", "COUNT(*) AS sys_all_units", *totals, *suspect],
                ["$sys_checksums"],
                tail=f"GROUP BY sys_is_suspect, {grouped};",
            ),
        ]
    )


def table_sieve(plan: ViewPlan, routes: Sequence[RoutePlan], filters: Sequence[Filter]) -> Sieve | None:
    """The sieve for the view's keys. One passes if its unit is in a main table, since a pass over those compares it."""
    target = plan.target
    outputs = named("t", target.key)
    read: list[str] = []
    joins: list[str] = []
    constants: dict[str, tuple[Type, object]] = {}
    for number, route in enumerate(routes):
        if (locator := _locator(route, target)) is None:
            return None
        own = _parameters(locator, f"sys_c{number}_")
        constants |= own
        read += locator.copies
        pairs = zip(locator.constants, own, strict=True)
        gate = " AND ".join(f"{column_of('t', column.name)} = ${name}" for column, name in pairs)
        for at, name in enumerate(locator.copies):
            copy = column_of("t", name)
            outputs.append(f"{f'IF({gate}, {copy}, NULL)' if gate else copy} AS sys_r{number}_{at}")
        for member in route.members:
            unit = member.claim.unit
            access = best_access(member.part.main.table, unit)
            if not access.complete:
                return None
            alias = f"main{len(joins)}"
            on = " AND ".join(f"{column_of(alias, name)} = `t`.sys_r{number}_{at}" for at, name in enumerate(unit))
            joins.append(f"LEFT ONLY JOIN {access.source(alias)} ON {on}")
    tally = ["true AS sys_is_suspect", "1 AS sys_keys", "0 AS sys_given", "0 AS sys_count", "0 AS sys_bytes"]
    rows = select(outputs, [f"{PAGE} AS `t`"])
    unowned = select([*tally, *named("t", target.key)], [f"(\n{rows}\n) AS `t`", *joins])
    return Sieve(Pager.of(target, read, filters), f"{unowned};", constants)
