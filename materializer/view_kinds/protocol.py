"""What a kind of view gives the runtime: routes, and the sources of their units.

Lanes, scans, `verify`, shared mode and rebuilds see a unit as an opaque key, and learn all else here or from the view's
`ViewPlan`. Every method only reads, and is one attempt. A kind subclasses `Route` and `UnitSource`, and writes the
abstract methods. The others have defaults that are right for any kind, if not the fastest.
"""

import abc
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import attrs

from materializer.batches import chunks
from materializer.database import Database, Key, Rows, Transaction
from materializer.database.batch_size import BatchSize
from materializer.database.paging import Read, reader
from materializer.planning.access import Filter
from materializer.planning.conversion import fits
from materializer.planning.kept_values import LostPartners
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Column
from materializer.planning.sieves import Sieve
from materializer.planning.yql import Query

KEY_IS_TAKEN = "the main key "
"""The start of a reason in `Diff.displaced`. It is stored, and tells a parked unit that waits from one that fails."""
FEW_UNITS = 32
"""Up to this many, a batch's reads go side by side.

A larger one is part of a backlog. Other lanes then fill its waits, and it is likelier to fail and be split.
"""


@attrs.frozen
class Diff:
    """What the view should hold for some units.

    Attributes:
        rows: The rows that they give, with the plan's columns.
        extra: The view keys that they own and do not give. These need not be in the view.
        keys: The keys of `rows`. It may be None if no two are equal.
        displaced: The units, of the batch or not, that lose a row to one of `rows`, each with the reason.
        stored: The rows that the table has under all those keys, if they have been read.
        along: For a helper, statements that must go in one transaction with all the rows.
    """

    rows: Rows
    extra: Sequence[Key] = ()
    keys: Sequence[Key] | None = None
    displaced: Mapping[Key, str] = attrs.field(factory=dict)
    stored: Mapping[Key, Key] | None = None
    along: Sequence[tuple[Query, Mapping[str, object]]] = ()


class TooManyRows(Exception):
    """A batch with more rows than fit in memory. `unit` is the one with most of them, if that could be told."""

    def __init__(self, unit: Key | None = None) -> None:
        self.unit = unit


@attrs.frozen
class KeyRange:
    """The values of a source's first cursor column that a `verify` is limited to. None is no limit."""

    start: Any = None
    end: Any = None

    @property
    def values(self) -> dict[str, Any]:
        """The values of the parameters of `filters`."""
        return {name: value for name, value in (("start", self.start), ("end", self.end)) if value is not None}

    def filters(self, column: Column) -> list[Filter]:
        operators = {"start": ">=", "end": "<"}
        return [Filter(column.name, operators[name], name, column.type) for name in self.values]

    def table_filters(self, plan: ViewPlan) -> list[Filter]:
        """Those for the view's own rows. Where it has no range column, a range cannot narrow them."""
        return [each for column in plan.traits.range_columns for each in self.filters(column)]


EVERY_KEY = KeyRange()


class UnitPage(NamedTuple):
    """Some units of a source, the number of its rows that were read for them, and the cursor of the next page."""

    units: Sequence[Key]
    rows_read: int
    following: Key | None


class GivenPage(NamedTuple):
    """The view keys that a page of a source gives, each with its unit. The rest is as in `UnitPage`."""

    keys_and_units: Sequence[tuple[Key, Key]]
    rows_read: int
    following: Key | None


class ServerWrite(NamedTuple):
    """A statement that reconciles `units` on the server, with its values."""

    units: Sequence[Key]
    query: Query
    values: Mapping[str, object]


class UnitSource(Protocol):
    """An ordered list that holds every unit which gives a row, once or more. A scan and a `verify` page through it.

    `name` labels its metrics. A cursor has the `cursor_columns`, and is stored between pages.
    """

    name: str
    cursor_columns: tuple[Column, ...]

    @abc.abstractmethod
    async def estimate(self, view: "ViewReader") -> int:
        """About how many rows a pass reads."""

    @abc.abstractmethod
    async def units(self, view: "ViewReader", cursor: Key | None, most: int, within: KeyRange = EVERY_KEY) -> UnitPage:
        """The units in the next `most` rows."""

    @abc.abstractmethod
    async def given_keys(self, view: "ViewReader", cursor: Key | None, most: int) -> GivenPage:
        """The view keys that the next `most` rows give. One that is given twice is listed twice."""

    def sieve(self, view: "ViewReader", within: KeyRange) -> Sieve | None:
        """A sieve over the same pages as `units`, whose suspects include each unit that has a wrong row."""
        return None

    async def sample_keys(self, view: "ViewReader", share: float, wanted: int) -> list[Key]:
        """The view keys of a random share of the rows, by which a rebuild splits its table in advance."""
        return []


class Route(Protocol):
    """One type of unit, and the way from such units to the view's rows and back.

    Attributes:
        name: It is stored with parked units, so it must be the same at the next start.
        label: The table that metrics and `status` name for it.
        one_lane: Whether two units can give one view key, so that they must not be reconciled side by side.
        keeps_values: Whether `lost_partners` can give anything.
    """

    name: str
    label: str
    unit_columns: tuple[Column, ...]
    unit_sources: Sequence[UnitSource]
    one_lane: bool = False
    keeps_values: bool = False

    @abc.abstractmethod
    async def diff(self, view: "ViewReader", units: Sequence[Key], *, to_write: bool = False) -> Diff:
        """What these units give and own. It may raise TooManyRows.

        A diff `to_write` also minds other units: it has `displaced`, and no extra key that another one gives.
        """

    @abc.abstractmethod
    async def rows(
        self, view: "ViewReader", units: Sequence[Key], columns: tuple[Column, ...], *, bounded: bool = False
    ) -> Rows:
        """These columns of the rows that the units give. They start with the view's key.

        It asks the server even for no units. If it is `bounded`, it may raise ResultTooLarge.
        """

    @abc.abstractmethod
    async def units_of(
        self, view: "ViewReader", keys: Sequence[Key], *, trust_stored: bool = False
    ) -> dict[Key, list[Key]]:
        """Each unit that may give some of these view keys, with those of them that it is known to own.

        With `trust_stored`, a stored row's word for its unit will do, where that saves a pass over all units.
        """

    async def check_queries(self, view: "ViewReader") -> None:
        """Runs the route's queries for no unit. If that fails, no row is to blame for their failing."""
        await self.rows(view, [], view.plan.columns)

    async def diff_slice(
        self, view: "ViewReader", unit: Key, cursor: Key | None, *, to_write: bool = False
    ) -> tuple[Diff, Key | None]:
        """After TooManyRows, the diff of one unit's view keys beyond `cursor`, and the cursor of the next slice."""
        return await self.diff(view, [unit], to_write=to_write), None

    def keys_owned_by(self, units: Sequence[Key]) -> Sequence[Key] | None:
        """All the view keys that a diff of these units can name, if they are known with no query."""
        return None

    async def units_of_rows(self, view: "ViewReader", rows: Rows, units: Sequence[Key]) -> dict[Key, Key] | None:
        """By view key, the one of several units that gave each row. None if only a smaller batch could tell."""
        return None

    async def keys_reached_by_scan(self, view: "ViewReader", keys: Sequence[Key]) -> set[Key]:
        """Those of these view keys that a unit in `unit_sources` is sure to own. A scan need not check them again."""
        return set()

    async def lost_partners(self, view: "ViewReader", units: Sequence[Key]) -> Mapping[Key, LostPartners]:
        """With SKIP_DELETES, by view key, the deleted partners whose values the units' rows keep."""
        return {}

    async def shard_bounds(self, view: "ViewReader") -> Sequence[Key] | None:
        """The units at which the source's shards begin, if units follow its order."""
        return None

    async def server_writes(self, view: "ViewReader", units: Sequence[Key]) -> Sequence[ServerWrite] | None:
        """For shared mode, statements that reconcile the units with no row crossing the wire, if there are such.

        For no units, they are statements that change nothing and show whether the server takes them.
        """
        return None


@attrs.frozen(eq=False)
class ViewReader:
    """A view's plan and routes, and the ways to read its sources and its table, which may be in another database.

    Attributes:
        compute: The way to run queries that read no table and may fail. It is never part of a longer transaction.
        in_transaction: Whether `sources` reads in a transaction, which any failure ends.
        timed: What wraps a new way of reading the sources, so that it is measured as `sources` is.
        helpers: The readers of the view's earlier steps.
    """

    plan: ViewPlan
    routes: Sequence[Route]
    sources_db: Database
    table_db: Database
    sources: Read
    table: Read
    compute: Read
    query_seconds: float
    in_transaction: bool = False
    timed: Callable[[Read], Read] = lambda read: read
    helpers: Sequence["ViewReader"] = ()
    _sizes: dict[object, BatchSize] = attrs.field(factory=dict)

    @property
    def steps(self) -> list["ViewReader"]:
        return [*self.helpers, self]

    @property
    def unit_sources(self) -> list[tuple[Route, UnitSource]]:
        """The stages of a pass over all units. Their order is stored with a pass's place."""
        return [(route, source) for route in self.routes for source in route.unit_sources]

    async def estimate_source_rows(self) -> int:
        """About how many rows a pass over all units reads."""
        return sum([await source.estimate(self) for _, source in self.unit_sources])

    async def estimate_table_rows(self) -> int:
        return await self.table_db.estimate_rows(self.plan.target.path)

    def keys_of(self, rows: Rows) -> list[Key]:
        return rows.tuples(self.plan.key_positions)

    def batch_size(self, of: object) -> BatchSize:
        """What has been learnt about the size of one query's results. A route's diffs go by the route itself."""
        if of not in self._sizes:
            self._sizes[of] = BatchSize(self.sources_db.tuning.result_bytes)
        return self._sizes[of]

    def smaller_batches(self, route: Route, units: Sequence[Key]) -> list[Sequence[Key]]:
        """After TooManyRows: halves, or as many more parts as the width of the rows calls for."""
        return list(chunks(units, self.batch_size(route).within((len(units) + 1) // 2)))

    @contextlib.asynccontextmanager
    async def snapshot(self) -> AsyncIterator["ViewReader"]:
        """A reader that sees the sources at one moment."""
        async with self.sources_db.snapshot() as snapshot:
            yield attrs.evolve(self, sources=self.timed(reader(snapshot, self.query_seconds)), in_transaction=True)

    def within(self, transaction: Transaction) -> "ViewReader":
        """A reader that reads both the sources and the view in this transaction."""
        read = reader(transaction, self.query_seconds)
        return attrs.evolve(self, sources=read, table=read, in_transaction=True)


def is_unit(route: Route, key: Key) -> bool:
    """Whether a key from elsewhere, such as the table of parked units, has the types of the route's units."""
    columns = route.unit_columns
    return len(key) == len(columns) and all(fits(c.type, value) for c, value in zip(columns, key, strict=True))
