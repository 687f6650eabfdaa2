"""From the routes of a join to the `Traits` that the runtime goes by."""

from collections.abc import Iterable, Sequence

from materializer.language.syntax import ColumnRef, Opaque
from materializer.planning import opaque
from materializer.planning.access import best_access
from materializer.planning.conversion import conversion
from materializer.planning.joins.binding import BoundPart
from materializer.planning.joins.ownership import Ownership
from materializer.planning.joins.partners import PartnerCheck
from materializer.planning.joins.routes import RoutePlan
from materializer.planning.joins.uniqueness import unpinned_aliases
from materializer.planning.plan import Traits
from materializer.planning.schema import Column, Table


def join_traits(
    parts: Sequence[BoundPart], routes: Sequence[RoutePlan], target: Table, partner_checks: Iterable[PartnerCheck]
) -> Traits:
    claims = [member.claim for route in routes for member in route.members]
    return Traits(
        volatile_columns=_volatile_columns(parts),
        is_steady=is_steady(parts),
        keys_give_units=all(route.inverts for route in routes),
        needs_search=any(route.needs_search for route in routes),
        leaves_extra_rows=any(route.ownership is Ownership.UNKNOWN for route in routes),
        keys_can_be_taken=any(route.stored_units for route in routes),
        assumes_one_to_one=any(claim.assumed for claim in claims),
        may_lose_rows_until_indexed=any(claim.shares_computed_key and claim.index_wanted for claim in claims),
        has_unique_keys=_has_unique_keys(parts, routes, target),
        needed_indexes=_needed_indexes(routes, target),
        range_columns=_range_columns(parts, target),
        link_columns=frozenset(name for check in partner_checks for name in check.links),
        obstacles_to_sharing=_obstacles_to_sharing(routes),
    )


def is_steady(parts: Sequence[BoundPart]) -> bool:
    expressions = (expression for part in parts for expression in part.part.opaques())
    return not any(opaque.is_volatile(each) or opaque.has_subquery(each) for each in expressions)


def _obstacles_to_sharing(routes: Sequence[RoutePlan]) -> tuple[str, ...]:
    if any(route.contested or _passes_keys_by_value(route) for route in routes):
        return ("one of its keys can pass from one main key to another, which takes a single lane",)
    return ()


def _volatile_columns(parts: Sequence[BoundPart]) -> frozenset[str]:
    return frozenset(
        name
        for part in parts
        for name, expression in part.outputs.items()
        if isinstance(expression, Opaque) and opaque.is_volatile(expression)
    )


def _passes_keys_by_value(route: RoutePlan) -> bool:
    """Whether a view key can pass between main keys as their other columns change.

    A computed key passes between main keys too, but each gives one row at most, which fits in a transaction.
    """
    return route.ownership is Ownership.HELD and not route.members[0].claim.shares_computed_key


def _has_unique_keys(parts: Sequence[BoundPart], routes: Sequence[RoutePlan], target: Table) -> bool:
    if any(route.contested or len(route.members) > 1 for route in routes):
        return False
    claims = (route.members[0].claim for route in routes)
    if any(claim.shares_computed_key or not claim.locates_by_copies for claim in claims):
        return False
    key = target.key_columns
    conversions = [conversion(part.output_type(column.name), column.type) for part in parts for column in key]
    if any(way and way.rounds for way in conversions):
        return False
    return not any(unpinned_aliases(part, key) for part in parts)


def _needed_indexes(routes: Sequence[RoutePlan], target: Table) -> frozenset[str]:
    locators = [member.claim.locator for route in routes if route.owned for member in route.members]
    return frozenset(filter(None, (best_access(target, locator).index for locator in locators)))


def _range_columns(parts: Sequence[BoundPart], target: Table) -> tuple[Column, ...]:
    return tuple(column for column in target.columns if all(_copies_first_main_key(column, part) for part in parts))


def _copies_first_main_key(column: Column, part: BoundPart) -> bool:
    """Whether the column holds the first column of the part's main key, in the same type."""
    first = part.main.table.key_columns[0]
    output = part.outputs.get(column.name)
    is_copy = isinstance(output, ColumnRef) and (output.alias, output.column) == (part.part.main.alias, first.name)
    return is_copy and first.type.name == column.type.name
