"""`verify` from any process: its options, its waits and repairs through the owner, and its result."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence

import attrs

from materializer.database import BRIEFLY, Key, from_python, key_to_json, python_values, retry
from materializer.database.paging import page
from materializer.definitions.choice import Choice, choose_for_command
from materializer.errors import ConfigError, DatabaseError, MaterializerError, Problem
from materializer.jobs.kinds import Mode
from materializer.jobs.owners import OwnerState
from materializer.language import fingerprint
from materializer.language.syntax import Definitions, View
from materializer.operations.connection import Connection
from materializer.operations.time_limit import time_limit
from materializer.operations.trace import check_key_arguments, follow
from materializer.operations.wait import Waits
from materializer.planning.access import Pager
from materializer.planning.clock.plan import clock_of
from materializer.planning.plan import ViewPlan
from materializer.store.control_tables import ControlTables
from materializer.store.requests import Action, Request
from materializer.store.store import Store
from materializer.store.verifications import FAILED_SCOPE, FailedVerify, VerificationStore
from materializer.store.views import Verified, ViewStore
from materializer.verify.checkpoint import Checkpoint
from materializer.verify.clock import verify_clock
from materializer.verify.differences import Difference, difference
from materializer.verify.verifier import (
    VerifyHooks,
    VerifyProgress,
    VerifyScope,
    estimate_keys_to_read,
    verify_keys,
    verify_steps,
)
from materializer.view_kinds.protocol import EVERY_KEY, KeyRange, ViewReader
from materializer.views.host import open_reader

_KINDS = ("missing", "stale", "extra", "failed")


@attrs.frozen
class Verification:
    """The result of `verify`. The counts are of what was found, before any repair.

    Attributes:
        view: The view's name.
        checked: The rows that were compared.
        missing: The rows that the query gives and the view lacks.
        stale: The rows that have wrong values.
        extra: The rows that the view has and the query does not give.
        failed: The keys whose rows could not be computed.
        repaired: How many of all those are right now.
        examples: Up to ten differences of each kind.
        resumed: Whether this run went on from an interrupted one.
        notes: What else you should know, in sentences.
    """

    view: str
    checked: int
    missing: int
    stale: int
    extra: int
    failed: int
    repaired: int
    examples: tuple[Difference, ...]
    resumed: bool
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether no row is left wrong."""
        return self.missing + self.stale + self.extra + self.failed == self.repaired


@attrs.frozen
class VerifyOptions:
    """The arguments of `Materializer.verify`."""

    repair: bool = False
    rate: int | None = None
    sample: float | None = None
    start: object = None
    end: object = None
    restart: bool = False
    timeout: float | None = None
    progress: Callable[[int, int], object] | None = None
    key: object = None
    of: str | None = None


def _key_range(view: ViewReader, options: VerifyOptions) -> KeyRange:
    """The options' range in wire values. It raises an error for one that the view cannot take."""
    if options.start is None and options.end is None:
        return EVERY_KEY
    name = view.plan.name
    if not all(step.plan.traits.takes_ranges for step in view.steps):
        raise ConfigError(f"A total of {name} may come from any rows, so it cannot take a range: use a sample")
    [column, *others] = [source.cursor_columns[0] for _, source in view.unit_sources]
    if any(other.type.name != column.type.name for other in others):
        raise ConfigError(f"The main keys of the parts of {name} differ in type, so it cannot take a range")
    try:
        start, end = (
            None if value is None else from_python(column.type, value) for value in (options.start, options.end)
        )
    except ValueError as error:
        raise ConfigError(f"A range of {name} is one of {column.name}: {error}") from None
    within = KeyRange(start, end)
    has_python_order = column.type.name not in ("Uuid", "DyNumber")
    if len(within.values) == 2 and has_python_order and within.start >= within.end:
        raise ConfigError(f"The range from {options.start} to {options.end} is empty: its end must be above its start")
    return within


def _share(sample: float | None, rows: int) -> float:
    """The share of the keys to check, from a share or a number."""
    if sample is None:
        return 1
    if not (isinstance(sample, int | float) and sample > 0):
        raise ConfigError(f"A sample is a share below 1 or a number of rows, not {sample!r}")
    return sample if sample < 1 else min(1, sample / max(rows, 1))


def _plan_to_verify(choice: Choice, view: str, options: VerifyOptions) -> ViewPlan:
    """The view's plan. A repair also needs a view that can run."""
    plan = choice.plan.plans.get(view)
    if plan is None or plan.target.awaits_setup or options.repair:
        choice.check_can_run(view)
    return choice.plan.plans[view]


def _input_error(choice: Choice, view: View) -> Problem | None:
    """An error of one of the view's inputs, because of which later changes may pass it by."""
    inputs = {item.position for item in choice.plan.inputs_of(view)}
    return next((each.problem for each in choice.findings if each.is_error and each.problem.position in inputs), None)


def _check_key_options(options: VerifyOptions) -> None:
    check_key_arguments(options.key, options.of)
    if options.key is not None and any(each is not None for each in (options.sample, options.start, options.end)):
        raise ConfigError("A key does not go with a range or a sample")


async def _check_range_has_rows(view: ViewReader, within: KeyRange, options: VerifyOptions) -> None:
    """Where the view has no column to go by, its rows cannot be told to be in a range."""
    for _, source in view.unit_sources:
        if (await retry(functools.partial(source.units, view, None, 1, within), BRIEFLY)).units:
            return
    if filters := within.table_filters(view.plan):
        pager = Pager.of(view.plan.target, filters=filters)
        if (await retry(lambda: page(view.table, pager, None, 1, within.values), BRIEFLY))[0]:
            return
    column = view.unit_sources[0][1].cursor_columns[0].name
    tables = " or ".join(dict.fromkeys(route.label for route in view.routes))
    bounds = (("from", options.start), ("to", options.end))
    span = " ".join(f"{word} {value}" for word, value in bounds if value is not None)
    raise ConfigError(
        f"The range {span} is empty: no row of {tables} has such a value of {column},"
        f" and {view.plan.name} has none from one"
    )


async def verify(connection: Connection, view: str, options: VerifyOptions) -> Verification:
    _check_key_options(options)
    resources = connection.resources
    store = resources.store
    snapshot, handler = await connection.snapshots.with_keeper(view)
    choice = await choose_for_command(store, resources.inspector(), snapshot.file, handler)
    plan = _plan_to_verify(choice, view, options)
    if plan.awaits_helpers:
        await _have_helpers_made(connection, snapshot.definitions, handler, plan, options)
        choice = await choose_for_command(store, resources.inspector(), snapshot.file, handler)
        plan = _plan_to_verify(choice, view, options)
    reader = await open_reader(store, plan)
    if options.key is not None:
        tables = await _writable_tables(store, plan.view, required=options.repair)
        result = await _Run(connection, snapshot.definitions, choice, reader, options).run_for_key()
        if tables and not result.ok:
            await _record_failure(tables, plan, result)
        return result
    source_rows = await retry(reader.steps[0].estimate_source_rows, BRIEFLY)
    scope = VerifyScope(_key_range(reader, options), _share(options.sample, source_rows), options.rate)
    tables = await _writable_tables(store, plan.view, required=options.repair)
    checkpoint = Checkpoint(
        tables, plan, [options.repair, options.sample, options.start, options.end], resources.tuning.commands
    )

    run = _Run(connection, snapshot.definitions, choice, reader, options)
    result = await run.run(scope, checkpoint)
    if tables and not result.ok:
        await _record_failure(tables, plan, result)
    elif tables and scope.within == EVERY_KEY and scope.share >= 1 and not _input_error(choice, plan.view):
        await _record_success(tables, plan, checkpoint.started_at)
    return result


async def _have_helpers_made(
    connection: Connection, definitions: Definitions, handler: str, plan: ViewPlan, options: VerifyOptions
) -> None:
    """Has an owner make and fill the helper tables that the view lacks, if this run may repair."""
    if not options.repair:
        missing = ", ".join(each.table.path for each in plan.helper_tables if each.table.awaits_setup)
        advice = (
            f"its handler makes and fills them as it starts, and so does `materializer verify --repair {plan.name}`"
        )
        raise MaterializerError(f"Helper tables of {plan.name} are missing or incomplete: {missing}\nfix: {advice}")
    limit = time_limit(connection, options.timeout, f"the helper tables of {plan.name} were not filled")
    async with limit, connection.owners.ensuring(definitions, handler, Mode.COMMAND):
        await Waits(connection).for_view_alone(plan.name)


async def _writable_tables(store: Store, view: View, *, required: bool) -> ControlTables | None:
    """The control tables beside a view. None if they are missing and this user may not create them."""
    try:
        await store.ensure_tables([view.destination])
    except DatabaseError as error:
        if required or error.status != "UNAUTHORIZED":
            raise
        return None
    return await store.beside(view)


class _Run:
    """One call of `verify`, which gets its waits and repairs from the view's owner. `definitions` are in force."""

    def __init__(
        self,
        connection: Connection,
        definitions: Definitions,
        choice: Choice,
        reader: ViewReader,
        options: VerifyOptions,
    ) -> None:
        self._connection = connection
        self._definitions = definitions
        self._choice = choice
        self._reader = reader
        self._plan = reader.plan
        self._view = reader.plan.name
        self._handler = choice.plan.handler.name
        self._options = options
        self._notes: list[str] = []

    async def run(self, scope: VerifyScope, checkpoint: Checkpoint) -> Verification:
        view_choice = self._choice.views[self._view]
        if view_choice.unadopted:
            self._notes.append(view_choice.unadopted.message)
        earlier = None if self._options.restart else await checkpoint.load(view_choice.row.verified)
        if earlier:
            start = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(checkpoint.started_at))
            self._notes.append(
                f"the first {earlier.read:,} keys were checked by a run that began at {start}, and not again"
            )
        progress = await self._compare(scope, checkpoint, earlier or VerifyProgress())
        await checkpoint.delete()
        if scope.within != EVERY_KEY and not progress.checked and not progress.found:
            await _check_range_has_rows(self._reader, scope.within, self._options)
        if error := _input_error(self._choice, self._plan.view):
            self._notes.append(f"this run is not recorded, since later changes may pass the view by: {error.message}")
        return self._result(progress, resumed=earlier is not None)

    async def run_for_key(self) -> Verification:
        """Compares the rows of each step's table that the key depends on."""
        options = self._options
        if unadopted := self._choice.views[self._view].unadopted:
            self._notes.append(unadopted.message)
        sought, trace = await follow(
            self._connection.resources, self._reader, options.key, options.of, by_stored_clock=True
        )
        if trace.given is None and not trace.failure:
            raise ConfigError(f"In {self._view}, {sought.words} cannot be verified alone: {'; '.join(trace.caveats)}")
        self._notes += trace.caveats
        if not self._plan.traits.keys_give_units and trace.keys.get(self._plan):
            self._notes.append(f"a key of {self._view} does not tell its source row, so its whole main table was read")
        hooks = VerifyHooks(self._let_changes_land, self._repair if options.repair else None, _save_nothing)
        progress = VerifyProgress()
        if clock := clock_of(self._plan):
            progress = await verify_clock(self._reader, clock, hooks, progress)
        progress = await verify_keys(self._reader, trace.keys, hooks, progress)
        result = self._result(progress, resumed=False)
        if trace.failure:
            key = python_values((sought.source or self._plan.target).key_columns, *sought.wanted.values)
            failure = Difference("failed", key, error=trace.failure)
            return attrs.evolve(result, failed=result.failed + 1, examples=(*result.examples, failure))
        if not trace.given and not trace.stored and not progress.found:
            why = "".join(f" ({each})" for each in trace.caveats)
            raise ConfigError(
                f"Nothing to verify for {sought.words}: {self._view} holds no row for that, and its query was found to"
                f" give none{why}. `materializer explain {self._view} {sought.arguments}` says why"
            )
        return result

    def _result(self, progress: VerifyProgress, *, resumed: bool) -> Verification:
        counts: Mapping[str, int] = {kind: progress.found.get(kind, 0) for kind in _KINDS}
        return Verification(
            view=self._view,
            checked=progress.checked,
            repaired=progress.repaired,
            examples=tuple(difference(self._reader, each) for each in progress.examples),
            resumed=resumed,
            notes=tuple(dict.fromkeys(self._notes)),
            **counts,
        )

    async def _compare(self, scope: VerifyScope, checkpoint: Checkpoint, progress: VerifyProgress) -> VerifyProgress:
        total = await retry(lambda: estimate_keys_to_read(self._reader), BRIEFLY)

        def show(read: int) -> None:
            if self._options.progress:
                self._options.progress(read, max(read, total))

        hooks = VerifyHooks(
            self._let_changes_land, self._repair if self._options.repair else None, checkpoint.save, show
        )
        if (clock := clock_of(self._plan)) and not progress.read:
            progress = await verify_clock(self._reader, clock, hooks, progress)
        progress = await verify_steps(self._reader, scope, hooks, progress)
        has_repaired_all = 0 < progress.repaired == sum(progress.found.values())
        if has_repaired_all and self._plan.traits.assumes_one_to_one:
            # If a key column is not one-to-one after all, mending one row has deleted others.
            rewound = attrs.evolve(progress, stage=0, cursor=None, read=0, checked=0)
            progress = await verify_steps(
                self._reader, scope, attrs.evolve(hooks, repair=None, save=_save_nothing), rewound
            )
        return progress

    async def _let_changes_land(self) -> None:
        owners = self._connection.owners
        waits = Waits(self._connection)
        name = self._handler
        present = [OwnerState.SILENT, OwnerState.WORKING]
        # The Java tool keeps no helpers, so a silent owner of those is just starting.
        ours = present if self._plan.helper_tables else [OwnerState.WORKING]

        async def ask_owner() -> bool:
            return await owners.while_in(name, ours, lambda: waits.for_view_alone(self._view))

        async with time_limit(self._connection, self._options.timeout, f"{self._view} did not catch up", waits.awaited):
            if await ask_owner():
                return
            # The Java tool takes no requests, but it commits its offsets. An owner of ours that has started meanwhile
            # may still owe later steps and scans.
            if await owners.while_in(
                name, present, lambda: waits.for_feeds(self._choice.plan.handler, self._plan.view)
            ):
                is_java = not self._plan.helper_tables and await owners.state(name) is OwnerState.SILENT
                if is_java or await ask_owner():
                    return
            self._notes.append(
                f"the handler {name} is not running, so changes that wait in its feeds count as differences"
            )

    async def _repair(self, step: int, keys: Sequence[Key]) -> None:
        owners = self._connection.owners
        limit = time_limit(self._connection, self._options.timeout, f"{self._view} was not repaired")
        async with limit, owners.ensuring(self._definitions, self._handler, Mode.WRITES_ONLY):
            await owners.ask(
                self._handler, Request(Action.REPAIR, (self._view,), keys=tuple(map(key_to_json, keys)), step=step)
            )


async def _save_nothing(_: VerifyProgress) -> None:
    """Saves no place, so that a run which is killed in its second pass goes on from the end of its first."""


async def _record_failure(tables: ControlTables, plan: ViewPlan, result: Verification) -> None:
    scans = (await ViewStore(tables, plan.name).read()).scans
    summary = ", ".join(f"{count:,} {kind}" for kind in _KINDS if (count := getattr(result, kind)))
    last_begun = scans.pending.number - 1 if scans.pending else scans.issued
    failure = FailedVerify(time.time(), summary, plan.target.identity, last_begun)
    await retry(lambda: VerificationStore(tables, plan.name, FAILED_SCOPE).write(failure), BRIEFLY)


async def _record_success(tables: ControlTables, plan: ViewPlan, started_at: float) -> None:
    await VerificationStore(tables, plan.name, FAILED_SCOPE).delete()
    await ViewStore(tables, plan.name).set(verified=Verified(started_at, fingerprint(plan.view), plan.target.identity))
