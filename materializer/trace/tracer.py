"""`Tracer`: what a view's query gives for one key, computed from the sources alone.

It goes back from the key to the source rows that may give it, and computes each level afresh on the way up. So a helper
table that is behind, or damaged, cannot mislead it. Where that takes too many rows, it goes by what is stored, and
records a caveat.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from materializer.database import Key
from materializer.database.row_faults import is_surely_a_rows_fault, is_too_much
from materializer.errors import DatabaseError
from materializer.planning.clock.comparisons import CLOCK_NAME
from materializer.planning.groups.plan import GroupPlan
from materializer.planning.plan import ViewPlan
from materializer.planning.traced.parts import TracedPart
from materializer.planning.traced.steps import TracedLevel, TracedStep, TracedView
from materializer.planning.windows.plan import WindowPlan
from materializer.trace import words
from materializer.trace.joining import Joining
from materializer.trace.keys import Sought
from materializer.trace.levels import Outranked, totals_of, windows_of
from materializer.trace.model import Fate, Sighting, Trace
from materializer.trace.reading import Row, TableReader, TooMany, Wanted, as_rows, is_indexed, values_in
from materializer.view_kinds.protocol import TooManyRows, ViewReader, is_unit


class _Touched(NamedTuple):
    """The rows of a table that a source row concerns. It `is_used` in them, or else it once was."""

    rows: Wanted
    is_used: bool


class _QueryFails(Exception):
    """The view's own query fails on the rows of the key."""


async def trace_key(reader: ViewReader, view: TracedView, sought: Sought, now: int, most: int) -> Trace:
    """One attempt. The view's clock, if it has one, is taken to stand at `now`."""
    trace = Trace()
    try:
        async with reader.snapshot() as snapshot:
            await Tracer(reader, snapshot, view, trace, now, most).follow(sought)
    except TooMany as excess:
        trace.caveats[_too_many(excess, most)] = None
    except _QueryFails as failure:
        trace.failure = str(failure)
    except DatabaseError as error:
        if is_too_much(error):
            trace.caveats[f"its rows are too much to read at once: {error}"] = None
        elif is_surely_a_rows_fault(error):
            trace.caveats[f"an expression fails on one of the rows that had to be looked at: {error}"] = None
        else:
            raise
    return trace


def _too_many(excess: TooMany, most: int) -> str:
    if excess.source and excess.unindexed:
        columns = ", ".join(excess.unindexed)
        return f"{excess.source} has more than {most:,} rows to search, and no index on ({columns})"
    return f"following this key would read more than {most:,} rows of one table"


class Tracer:
    """The following of one key, in one snapshot of the sources. It fills in a `Trace`."""

    def __init__(
        self, reader: ViewReader, snapshot: ViewReader, view: TracedView, trace: Trace, now: int, most: int
    ) -> None:
        self._reader = reader
        self._view = view
        self._trace = trace
        self._now = now
        self._most = most
        self._sources = TableReader(snapshot.sources, most)
        self._table = self._sources if reader.table_db is reader.sources_db else TableReader(reader.table, most)
        self._results: dict[tuple[str, Wanted], list[Row]] = {}
        self._known_mains: dict[TracedPart, list[Row]] = {}

    async def follow(self, sought: Sought) -> None:
        plan = self._reader.plan
        wanted = await self._forward(sought.source.path, sought.wanted) if sought.source else sought.wanted
        self._trace.stored = await self._table.rows(plan.target, wanted, (column.name for column in plan.columns))
        given = await self._given(self._view.last, wanted, tells=sought.source is None)
        self._trace.given = [row for _, row in given]

    # From a key back to the sources

    async def _given(self, step: TracedStep, wanted: Wanted, *, tells: bool) -> list[tuple[TracedPart, Row]]:
        """The wanted rows of a step, each with the part that gives it. If it `tells`, it records what it sights."""
        stored = await self._stored(step.plan, wanted) if step.plan else None
        given = []
        for part in step.parts:
            fitting = Wanted.like(_fitting(part, wanted.rows), wanted.columns)
            if fitting.values:
                joining = await self._join_for(step, part, fitting, stored, tells=tells)
                given += [(part, row) for row in await self._rows_of(joining)]
        self._note_keys(step.plan, (row for _, row in given))
        return given

    async def _stored(self, plan: ViewPlan, wanted: Wanted) -> list[Row] | None:
        """The keys of a step's stored rows, and their copies of main keys. None if they are too many to find."""
        reader = self._table if plan is self._reader.plan else self._sources
        parts = (part for step in self._view.steps if step.plan is plan for part in step.parts)
        try:
            rows = await reader.rows(plan.target, wanted, (name for part in parts for name in part.main_key_copies))
        except TooMany:
            return None
        self._note_keys(plan, rows)
        return rows

    def _note_keys(self, plan: ViewPlan | None, rows: Iterable[Row]) -> None:
        if plan:
            self._trace.keys.setdefault(plan, set()).update(values_in(row, plan.target.key) for row in rows)

    def _note_units(self, part: TracedPart, mains: Iterable[Row]) -> None:
        for row in mains:
            if part.route and row.keys() >= set(part.unit):
                unit = values_in(row, part.unit)
                self._trace.units[part.route.name, unit] = words.row_words(part, part.main, row, part.unit)

    async def _join_for(
        self, step: TracedStep, part: TracedPart, wanted: Wanted, stored: Sequence[Row] | None, *, tells: bool
    ) -> Joining:
        cells = _cells_for(part, wanted)
        main_key = part.tables[part.main].key
        named = Wanted.like(_fitting(part, stored or ()), list(part.main_key_copies)).renamed(part.main_key_copies)
        is_named = stored is not None and set(named.columns) == set(main_key)
        if is_named:
            self._note_units(part, named.rows)
        self._note_units(part, cells.get(part.main, Wanted()).rows)
        try:
            mains = await self._mains(step, part, cells, tells=tells)
        except TooMany as excess:
            if not is_named or not part.wording.is_source(part.names[part.main]):
                raise
            known = Wanted.like([*named.rows, *self._known_mains.get(part, ())], main_key)
            mains = await self._find(part, part.main, known, tells=False)
            table = part.names[part.main]
            caveat = f"{_too_many(excess, self._most)}, so only the rows of {table} that the view knows of were read"
            self._trace.caveats[caveat] = None
        return await self._joined(step, part, mains, wanted, cells, tells=tells)

    async def _joined(
        self,
        step: TracedStep,
        part: TracedPart,
        mains: Sequence[Row],
        wanted: Wanted,
        cells: Mapping[str, Wanted],
        *,
        tells: bool,
        tells_levels: bool = True,
    ) -> Joining:
        narrowed = {
            alias: each.rows[0]
            for alias, each in cells.items()
            if len(each.values) == 1 and part.is_inner(alias) and not part.has_one_partner(alias)
        }
        chosen = any(map(part.leads_back, cells))
        joining = Joining(part, mains, wanted, narrowed, self._reader.compute, self._most, chosen=chosen)

        async def find(alias: str, partners: Wanted) -> list[Row]:
            return await self._find(part, alias, partners, tells=tells and tells_levels and part.is_inner(alias))

        await joining.gather(find)
        if tells:
            self._trace.sightings += await joining.sightings(step.depth)
        await joining.narrow()
        self._note_units(part, joining.mains)
        return joining

    async def _rows_of(self, joining: Joining) -> list[Row]:
        with _as_the_querys_failure():
            return await joining.rows()

    async def _mains(
        self, step: TracedStep, part: TracedPart, cells: Mapping[str, Wanted], *, tells: bool
    ) -> list[Row]:
        """The main rows that may be joined to these `cells`, by the first way that is not too long."""

        def is_slow(alias: str) -> bool:
            return not is_indexed(part.tables[alias], cells[alias].columns)

        excess = None
        for alias in sorted(cells, key=is_slow):
            try:
                wanted = await self._back_to_main(step, part, alias, cells[alias], tells=tells)
                if wanted is not None:
                    rows = await self._sight(step, part, part.main, wanted, tells=tells)
                    return list(filter(cells.get(part.main, Wanted()).accepts, rows))
            except TooMany as error:
                excess = excess or error
        if excess:
            raise excess
        return await self._sight(step, part, part.main, Wanted(), tells=tells)

    async def _back_to_main(
        self, step: TracedStep, part: TracedPart, alias: str, wanted: Wanted, *, tells: bool
    ) -> Wanted | None:
        """None if some join on the way cannot be followed back."""
        while alias != part.main:
            if (back := part.links_back(alias)) is None:
                return None
            parent, columns = back
            if not set(wanted.columns) >= set(columns):  # Otherwise rows whose partner is gone are found too.
                rows = await self._sight(step, part, alias, wanted, tells=tells)
                wanted = Wanted.like(rows, list(columns))
            linked = wanted.renamed(columns)
            alias, wanted = parent, Wanted(linked.columns, frozenset(v for v in linked.values if None not in v))
        return wanted

    async def _sight(self, step: TracedStep, part: TracedPart, alias: str, wanted: Wanted, *, tells: bool) -> list[Row]:
        rows = await self._find(part, alias, wanted, tells=tells)
        if tells and wanted.values and not rows and part.wording.is_source(part.names[alias]):
            self._trace.sightings.append(Sighting(Fate.ABSENT, "", words.absence(part, alias, wanted), step.depth))
        return rows

    async def _find(self, part: TracedPart, alias: str, wanted: Wanted, *, tells: bool) -> list[Row]:
        name = part.names[alias]
        if not wanted.values:
            return []
        if name == CLOCK_NAME:
            return [{"id": 0, "now": self._now, "position": self._now}]
        if (level := self._view.levels.get(name)) is None:
            read = [*(column.name for column in part.read[alias]), *wanted.columns]
            try:
                return await self._sources.rows(part.tables[alias], wanted, read)
            except TooMany as excess:
                raise TooMany(excess.unindexed, name) from None
        if tells or (name, wanted) not in self._results:
            self._results[name, wanted] = list(filter(wanted.accepts, await self._result(level, wanted, tells=tells)))
        return self._results[name, wanted]

    # Levels

    async def _result(self, level: TracedLevel, wanted: Wanted, *, tells: bool) -> list[Row]:
        """The wanted totals or windows, and perhaps others."""
        plan = level.plan
        if plan is None:
            return await self._recomputed(level, wanted.only(level.table.key), tells=tells)
        await self._stored(plan, wanted)
        try:
            if isinstance(plan, GroupPlan):
                rows = await self._totals(level, plan, wanted.only(plan.target.key), tells=tells)
            else:
                rows = await self._windows(level, plan, wanted, tells=tells)
            if not self._reader.plan.view.skip_deletes:
                self._note_keys(plan, filter(wanted.accepts, rows))
                return rows
            caveat = "with SKIP_DELETES, deleted rows go on counting"
        except TooMany as excess:
            caveat = _too_many(excess, self._most)
        stored = await self._sources.rows(plan.target, wanted, (column.name for column in plan.columns))
        what = "totals" if isinstance(plan, GroupPlan) else "ranks"
        self._trace.caveats[f"{caveat}, so the stored {what} were taken on trust"] = None
        return stored

    async def _recomputed(self, level: TracedLevel, groups: Wanted, *, tells: bool) -> list[Row]:
        [part] = level.members.parts
        joining = await self._join_for(level.members, part, groups, None, tells=tells)
        assert level.query
        with _as_the_querys_failure():
            return as_rows(await joining.run(level.query))

    async def _totals(self, level: TracedLevel, plan: GroupPlan, groups: Wanted, *, tells: bool) -> list[Row]:
        members = [row for _, row in await self._given(level.members, groups, tells=tells)]
        with _as_the_querys_failure():
            return await totals_of(plan, members, self._reader.compute)

    async def _windows(self, level: TracedLevel, plan: WindowPlan, wanted: Wanted, *, tells: bool) -> list[Row]:
        own = wanted.only(column.name for column in plan.design.copied)
        found = await self._given(level.members, own, tells=tells)
        rows, outranked = await self._ranked(level, plan, found, is_whole=set(own.columns) <= set(_partition(plan)))
        if tells:
            self._tell_outranked(level, plan, found, outranked)
        return rows

    async def _ranked(
        self, level: TracedLevel, plan: WindowPlan, members: Sequence[tuple[TracedPart, Row]], *, is_whole: bool
    ) -> tuple[list[Row], list[Outranked]]:
        """The windows of these members' partitions, of which they may be the whole."""
        if members and not is_whole:
            partitions = Wanted.like((row for _, row in members), _partition(plan))
            members = await self._given(level.members, partitions, tells=False)
        return windows_of(plan, [row for _, row in members])

    def _tell_outranked(
        self,
        level: TracedLevel,
        plan: WindowPlan,
        found: Sequence[tuple[TracedPart, Row]],
        outranked: Sequence[Outranked],
    ) -> None:
        key = plan.tables.members.key
        parts = {values_in(row, key): part for part, row in found}
        top = plan.level.windowing.top
        depth = level.members.depth
        left_out = []
        for member, rank in outranked:
            if top and (part := parts.get(values_in(member, key))):
                main = {column: member[name] for name, column in part.main_key_copies.items()}
                rows = words.row_words(part, part.main, main, list(main))
                among = " of its partition" if plan.level.windowing.partition and not plan.level.has_one_row else ""
                reason = f"it is number {rank} in the order{among}, and the query takes none after number {top.count}"
                left_out.append(Sighting(Fate.LEFT_OUT, rows, reason, depth, rows))
        mains = {each.main for each in left_out}
        sightings = self._trace.sightings
        sightings[:] = (
            each for each in sightings if (each.fate, each.depth) != (Fate.TAKEN, depth) or each.main not in mains
        )
        sightings += left_out

    # From a source row to the keys that it concerns

    async def _forward(self, path: str, wanted: Wanted) -> Wanted:
        """The view keys that a source's rows give, or have given."""
        touched = {path: _Touched(wanted, True)}
        for level in self._view.levels.values():
            given, keys, is_used = await self._reach(level.members, touched)
            rows = [row for _, row in given]
            if isinstance(level.plan, WindowPlan) and level.plan.level.windowing.top:
                with contextlib.suppress(TooMany):  # Computing the view's rows then records the caveat.
                    _, outranked = await self._ranked(level, level.plan, given, is_whole=False)
                    self._tell_outranked(level, level.plan, given, outranked)
                    key = level.plan.tables.members.key
                    beyond = Wanted.like((each.member for each in outranked), key)
                    is_used &= not all(map(beyond.accepts, rows))
            if plan := level.members.plan:
                rows += await self._sources.rows(plan.target, keys, level.table.key)
            if rows:
                touched[level.table.path] = _Touched(Wanted.like(rows, level.table.key), is_used)
        _, keys, self._trace.is_used = await self._reach(self._view.last, touched)
        return keys

    async def _reach(
        self, step: TracedStep, touched: Mapping[str, _Touched]
    ) -> tuple[list[tuple[TracedPart, Row]], Wanted, bool]:
        """What a step gives for the touched rows, its keys that they concern, and whether the source row is used."""
        given: list[tuple[TracedPart, Row]] = []
        key = step.plan.target.key if step.plan else ()
        keys: set[Key] = set()
        is_used = False
        for part in step.parts:
            for alias, table in part.tables.items():
                if (each := touched.get(table.path)) is None:
                    continue
                is_source = part.wording.is_source(part.names[alias])
                cells = {alias: each.rows}
                if is_source and alias != part.main:
                    await self._sight(step, part, alias, each.rows, tells=True)
                mains = await self._mains(step, part, cells, tells=is_source)
                self._known_mains.setdefault(part, []).extend(mains)
                main_keys = [*mains, *(each.rows.rows if alias == part.main else ())]
                self._note_units(part, main_keys)
                joining = await self._joined(step, part, mains, Wanted(), cells, tells=each.is_used, tells_levels=False)
                rows = await self._rows_of(joining)
                given += [(part, row) for row in rows]
                is_used |= each.is_used and any(map(part.is_counted, rows))
                keys.update(values_in(row, key) for row in rows)
                if step.plan:
                    owned = Wanted(key, frozenset(await self._owned(step.plan, part, main_keys)))
                    outputs = {column: name for name, column in part.copies(alias).items() if name in key}
                    held = each.rows.renamed(outputs if part.is_inner(alias) else {})
                    keys.update(values_in(row, key) for row in owned.rows if held.accepts(row))
        wanted = Wanted(key, frozenset(keys))
        self._note_keys(step.plan, wanted.rows)
        return given, wanted, is_used

    async def _owned(self, plan: ViewPlan, part: TracedPart, mains: Sequence[Row]) -> list[Key]:
        """The keys that these main rows are answerable for in a step's table."""
        reader = next(each for each in self._reader.steps if each.plan is plan)
        route = next(each for each in reader.routes if part.route and each.name == part.route.name)
        units = Wanted.like((row for row in mains if row.keys() >= set(part.unit)), part.unit).values
        units = frozenset(filter(functools.partial(is_unit, route), units))
        if plan.traits.leaves_extra_rows:
            self._trace.caveats[
                f"{plan.name} holds no key of its source, so a row that is left over cannot be found"
            ] = None
        if not units:
            return []
        try:
            diff = await route.diff(reader, list(units))
        except TooManyRows:
            raise TooMany from None
        return [*reader.keys_of(diff.rows), *diff.extra]


def _partition(plan: WindowPlan) -> list[str]:
    return [column.name for column in plan.design.partition]


def _fitting(part: TracedPart, rows: Iterable[Row]) -> list[Row]:
    """Those that have the constants which the part puts in its key."""
    return [row for row in rows if all(row.get(name, value) == value for name, value in part.constants.items())]


def _cells_for(part: TracedPart, wanted: Wanted) -> dict[str, Wanted]:
    """By alias, the rows that a table must have joined for the part to give these. NULL may also be no row at all."""
    cells = {alias: wanted.renamed(part.copies(alias)) for alias in part.tables}
    cells = {alias: each if part.is_inner(alias) else each.without_nulls() for alias, each in cells.items()}
    if not cells[part.main].columns and (units := part.units_giving(wanted.rows)):
        cells[part.main] = Wanted(part.unit, frozenset(units))
    return {alias: each for alias, each in cells.items() if each.columns}


@contextlib.contextmanager
def _as_the_querys_failure() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        if is_surely_a_rows_fault(error) and not is_too_much(error):
            raise _QueryFails(str(error)) from error
        raise
