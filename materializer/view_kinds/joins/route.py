"""`JoinRoute`: the `Route` of a join. The cases of ownership end here, and nothing above this sees them."""

from collections.abc import Mapping, Sequence

import attrs

from materializer.database import Key, Rows, key_text, python_values
from materializer.database.paging import fetch, fetch_or_check
from materializer.planning.access import KeyedQuery
from materializer.planning.joins.ownership import Ownership
from materializer.planning.joins.partners import PartnerCheck
from materializer.planning.joins.routes import RoutePlan
from materializer.planning.kept_values import LostPartners, marking_replacements
from materializer.planning.schema import Column
from materializer.view_kinds.given_keys import GivenKeys
from materializer.view_kinds.joins import diff as diffs
from materializer.view_kinds.joins.main_keys import MainKeys
from materializer.view_kinds.joins.server_writes import ServerWrites
from materializer.view_kinds.protocol import KEY_IS_TAKEN, Diff, Route, ServerWrite, UnitSource, ViewReader, is_unit
from materializer.view_kinds.view_keys import keys_given_by, rows_with_keys


class JoinRoute(Route):
    """A route whose units are the keys of a main table, or the part of them that the view's key depends on."""

    def __init__(self, plan: RoutePlan, partner_checks: Sequence[PartnerCheck]) -> None:
        self.name = plan.name
        self.label = plan.main_table
        self.unit_columns = plan.unit
        self.unit_sources: Sequence[UnitSource] = [MainKeys(plan, member) for member in plan.members]
        self.one_lane = plan.one_lane
        self.keeps_values = bool(partner_checks)
        self.plan = plan
        self._partner_checks = partner_checks
        self._server_writes = ServerWrites(plan)
        self._row_queries: dict[tuple[Column, ...], KeyedQuery] = {}

    async def diff(self, view: ViewReader, units: Sequence[Key], *, to_write: bool = False) -> Diff:
        size = view.batch_size(self)
        if to_write and self.plan.contested:
            async with view.snapshot() as snapshot:
                return await self._passing_keys_on(snapshot, await diffs.diff_units(snapshot, self.plan, units, size))
        found = await diffs.diff_units(view, self.plan, units, size)
        return await self._with_displaced(view, found, units) if to_write else found

    async def diff_slice(
        self, view: ViewReader, unit: Key, cursor: Key | None, *, to_write: bool = False
    ) -> tuple[Diff, Key | None]:
        if to_write and self.plan.contested:
            async with view.snapshot() as snapshot:
                found, end = await diffs.diff_slice(snapshot, self.plan, unit, cursor)
                return await self._passing_keys_on(snapshot, found), end
        found, end = await diffs.diff_slice(view, self.plan, unit, cursor)
        return await self._with_displaced(view, found, [unit]) if to_write else found, end

    async def _passing_keys_on(self, snapshot: ViewReader, found: Diff) -> Diff:
        """A key that a contested route has let go of passes to any other that gives it in the same snapshot."""
        stored = (await fetch(snapshot.table, snapshot.plan.stored_keys, found.extra)).tuples()
        if not stored:
            return Diff(found.rows, (), found.keys)
        contested = [route for route in snapshot.routes if isinstance(route, JoinRoute) and route.plan.contested]
        others = [route for route in contested if route is not self or self.plan.ownership is Ownership.HELD]
        rows = Rows.concat([found.rows, await rows_with_keys(snapshot, others, stored, snapshot.plan.columns)])
        keys = snapshot.keys_of(rows)
        return Diff(rows, diffs.not_among(stored, keys), keys)

    async def _with_displaced(self, view: ViewReader, found: Diff, units: Sequence[Key]) -> Diff:
        """Adds the units that lose a row to another. Parked, they get it back when the other lets go."""
        plan = self.plan
        if plan.stored_units is None or not found.keys:
            return found
        claims = list(zip(found.keys, found.rows.tuples(plan.unit_positions), strict=True))
        winners = dict(claims)
        batch = set(units)
        stored = await self._stored_units(view, plan.stored_units, list(winners))
        others = [(key, unit) for key, unit in stored if unit not in batch and is_unit(self, unit)]
        if view.plan.keeps_rows and others:  # A kept row's unit may be long gone, and no hint will come to unpark it.
            still_given = set(await keys_given_by(view, self, list({unit for _, unit in others})))
            others = [(key, unit) for key, unit in others if key in still_given]
        displaced = {
            unit: f"{KEY_IS_TAKEN}{key_text(python_values(plan.unit, winners[key]))}"
            f" gives the view key {key_text(python_values(view.plan.target.key_columns, key))} too"
            for key, unit in claims + others
            if unit != winners[key]
        }
        return attrs.evolve(found, displaced=displaced)

    async def _stored_units(self, view: ViewReader, query: KeyedQuery, keys: Sequence[Key]) -> list[tuple[Key, Key]]:
        """Those of these keys that the view has, each with the unit that its row names."""
        rows = await fetch(view.table, query, keys)
        return list(zip(view.keys_of(rows), rows.tuples(self.plan.stored_unit_positions), strict=True))

    async def rows(
        self, view: ViewReader, units: Sequence[Key], columns: tuple[Column, ...], *, bounded: bool = False
    ) -> Rows:
        if columns not in self._row_queries:
            self._row_queries[columns] = self.plan.query(columns)
        return await fetch_or_check(view.sources, self._row_queries[columns], units, bounded=bounded)

    async def check_queries(self, view: ViewReader) -> None:
        if self.plan.unit:  # Without a unit, the query has no form that reads nothing.
            await view.sources(self.plan.rows.plain, {"keys": []})
        if self.plan.owned:
            await view.table(self.plan.owned.plain, {"keys": []})

    async def units_of(
        self, view: ViewReader, keys: Sequence[Key], *, trust_stored: bool = False
    ) -> dict[Key, list[Key]]:
        pairs = []
        unknown = []
        for key in filter(self.plan.may_give, keys):
            if (unit := self.plan.invert(key)) is None:
                unknown.append(key)
            else:
                pairs.append((key, unit))
        if unknown and trust_stored and self.plan.stored_units:
            pairs += await self._stored_units(view, self.plan.stored_units, unknown)
        elif unknown:
            pairs += await self._search(view, set(unknown))
        units: dict[Key, list[Key]] = {}
        for key, unit in pairs:
            units.setdefault(unit, []).append(key)
        return {unit: owned for unit, owned in units.items() if is_unit(self, unit)}

    async def _search(self, view: ViewReader, keys: set[Key]) -> list[tuple[Key, Key]]:
        """Those of these keys that the route gives, each with its unit, by a pass over the whole main table."""
        found = []
        given_keys = GivenKeys(view, [self])
        while not given_keys.finished:
            found += [(given.key, given.unit) for given in await given_keys.next_page() if given.key in keys]
        return found

    def keys_owned_by(self, units: Sequence[Key]) -> Sequence[Key] | None:
        plan = self.plan
        is_known = plan.ownership is Ownership.COMPUTED and plan.locate is None and not plan.contested
        return plan.locator_values(units) if is_known else None

    async def units_of_rows(self, view: ViewReader, rows: Rows, units: Sequence[Key]) -> dict[Key, Key] | None:
        plan = self.plan
        keys = view.keys_of(rows)
        if plan.stored_units:
            return dict(zip(keys, rows.tuples(plan.unit_positions), strict=True))
        found = {key: unit for key in keys if (unit := plan.invert(key)) is not None}
        [member, *more] = plan.members
        if len(found) < len(keys) and not more and member.claim.unit == member.part.main.table.key:
            width = len(view.plan.key_positions)
            given = await fetch(view.sources, plan.keys_and_units[member], units)
            found = {row[:width]: row[width:] for row in given.tuples()}
            if len(found) < len(given):
                return None
        return found if found.keys() >= set(keys) else None

    async def keys_reached_by_scan(self, view: ViewReader, keys: Sequence[Key]) -> set[Key]:
        reached: set[Key] = set()
        if not self.plan.owns_by_copy:
            return reached
        units = await self.units_of(view, keys)
        for query, member in zip(self.plan.present, self.plan.members, strict=True):
            if set(member.claim.unit) == set(member.part.main.table.key):
                present = await fetch(view.sources, query, list(units))
                reached.update(key for unit in present.tuples() for key in units[unit])
        return reached

    async def lost_partners(self, view: ViewReader, units: Sequence[Key]) -> Mapping[Key, LostPartners]:
        key = view.plan.target.key
        lost = {
            row[: len(key)]: check.lost(row[len(key) :])
            for check in self._partner_checks
            for row in (await fetch(view.sources, check.query, units)).tuples()
        }
        if self.plan.owned is None or not any(each.key_columns for each in lost.values()):
            return lost
        owned = await fetch(view.table, self.plan.owned, await diffs.locators_of(view, self.plan, units))
        return marking_replacements(lost, owned.tuples(), key)

    async def shard_bounds(self, view: ViewReader) -> Sequence[Key] | None:
        first = self.plan.members[0]
        table = first.part.main.table
        if first.claim.unit != table.key[: len(first.claim.unit)]:
            return None
        return await view.sources_db.shard_bounds(table.path)

    async def server_writes(self, view: ViewReader, units: Sequence[Key]) -> Sequence[ServerWrite] | None:
        if not units:
            return self._server_writes.of_no_units(view.plan)
        if self.plan.stored_units:  # Finding the displaced units takes a look at the rows between reading and writing.
            return None
        return await self._server_writes.of(view, units)
