"""`verify` from any process: its options, its checkpoint, and its result."""

import contextlib
import hashlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import anyio
import attrs

from materializer.database import BRIEFLY, Database, Key, from_python, key_to_json, retry
from materializer.definitions.choice import choose
from materializer.errors import ConfigError, DatabaseError, DefinitionError
from materializer.jobs.local_jobs import Crew, Owner, handler_of
from materializer.language import fingerprint
from materializer.operations.wait import feeds_pass_now, settle, time_limit
from materializer.planning.handler_checks import tables_read
from materializer.planning.plan import ViewPlan
from materializer.planning.yql import Query
from materializer.store.context import Context
from materializer.store.failed_verify import FailedVerify, FailedVerifyStore
from materializer.store.handlers import within_reach
from materializer.store.requests import Action, Request
from materializer.store.schema import TEXT, ensure_control_tables, read_if_present
from materializer.store.views import Scans, Verified, ViewStore, from_json, to_json
from materializer.verify.comparison import Comparer
from materializer.verify.differences import Difference, difference
from materializer.verify.verifier import Hooks, Scope, Tally, Verifier
from materializer.view_kinds.joined.diff import ViewReader, estimate_main_rows

log = logging.getLogger("materializer")

_SAVE_SECONDS = 1
_RESUME_SECONDS = 24 * 3600


@attrs.frozen
class Verification:
    """The counts are of what was found, of which `repaired` are right now. `examples` has up to ten of each kind."""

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
        return self.missing + self.stale + self.extra + self.failed == self.repaired


@attrs.frozen
class Options:
    repair: bool = False
    rate: int | None = None
    sample: float | None = None
    start: object = None
    end: object = None
    restart: bool = False
    timeout: float | None = None
    progress: Callable[[int, int], object] | None = None


@attrs.frozen
class _Saved:
    tally: Tally
    started_at: float
    saved_at: float


class _Checkpoint:
    """A run goes on from the place of a recent one with the same view, definition and options."""

    def __init__(self, context: Context, db: Database, plan: ViewPlan, options: Options) -> None:
        scope = [
            fingerprint(plan.view),
            plan.target.identity,
            [part.main.table.identity for part in plan.parts],
            options.repair,
            options.sample,
            options.start,
            options.end,
        ]
        self._db = db
        self._key = {"view_path": plan.target.path, "scope": hashlib.sha256(repr(scope).encode()).hexdigest()[:32]}
        self._saved_at = anyio.current_time()
        table, key = context.control_table(db, "verifications"), dict.fromkeys(self._key, TEXT)
        where = "WHERE view_path = $view_path AND scope = $scope;"
        self._load = Query(f"SELECT progress FROM {table} {where}", key)
        self._drop = Query(f"DELETE FROM {table} {where}", key)
        self._save = Query(
            f"UPSERT INTO {table} (view_path, scope, progress) VALUES ($view_path, $scope, $progress);",
            {**key, "progress": TEXT},
        )
        self.usable = True
        self.started_at = time.time()

    async def load(self, verified: Verified | None) -> Tally | None:
        """What a run saw is out of date once the whole view has been covered since."""
        rows = await read_if_present(self._db, self._load, self._key) if self.usable else []
        saved = from_json(rows[0][0], _Saved) if rows else None
        if saved is None or saved.saved_at < max(time.time() - _RESUME_SECONDS, verified.at if verified else 0):
            return None
        self.started_at = saved.started_at
        return saved.tally

    async def save(self, tally: Tally) -> None:
        if self.usable and anyio.current_time() - self._saved_at >= _SAVE_SECONDS:
            self._saved_at = anyio.current_time()
            with contextlib.suppress(DatabaseError):
                saved = _Saved(tally, self.started_at, time.time())
                await self._db.write(self._save, {**self._key, "progress": to_json(saved)})

    async def drop(self) -> None:
        if self.usable:
            await retry(lambda: self._db.write(self._drop, self._key), BRIEFLY)


def _bounds(plan: ViewPlan, options: Options) -> dict[str, Any]:
    given = {name: value for name in ("start", "end") if (value := getattr(options, name)) is not None}
    columns = [part.main.table.key_columns[0] for part in plan.parts]
    if given and len({column.type.name for column in columns}) > 1:
        raise ConfigError(f"The main keys of the parts of {plan.name} differ in type, so it cannot take a range")
    try:
        bounds: dict[str, Any] = {name: from_python(columns[0].type, value) for name, value in given.items()}
    except ValueError as error:
        raise ConfigError(f"A range of {plan.name} is one of {columns[0].name}: {error}") from None
    # YDB has its own order for these two.
    if len(bounds) == 2 and columns[0].type.name not in ("Uuid", "DyNumber") and bounds["start"] >= bounds["end"]:
        raise ConfigError(f"The range from {options.start} to {options.end} is empty: its end must be above its start")
    return bounds


def _share(sample: float | None, rows: int) -> float:
    if sample is not None and not (isinstance(sample, int | float) and sample > 0):
        raise ConfigError(f"A sample is a share below 1 or a number of rows, not {sample!r}")
    return 1 if sample is None else sample if sample < 1 else min(1, sample / max(rows, 1))


async def verify(crew: Crew, view: str, options: Options) -> Verification:
    context, definitions = crew.context, await crew.definitions()
    name = handler_of(definitions, view).name
    choice = await choose(context, within_reach(context, definitions, view), name)
    if (plan := choice.inspection.plans.get(view)) is None or plan.target.proposed:
        raise DefinitionError(choice.errors)
    if options.repair and choice.errors:
        raise DefinitionError(choice.errors)
    reader, notes = await ViewReader.open(context, plan), [p.message for v, p in choice.pending.items() if v == view]
    main_rows = await retry(lambda: estimate_main_rows(context.db, plan), BRIEFLY)
    scope = Scope(_bounds(plan, options), _share(options.sample, main_rows), options.rate)
    total = main_rows + (
        0 if plan.needs_search else await retry(lambda: reader.db.estimate_rows(plan.target.path), BRIEFLY)
    )
    checkpoint = _Checkpoint(context, reader.db, plan, options)
    try:
        await ensure_control_tables(context, [plan.view.destination])
    except DatabaseError as error:
        if options.repair or error.status != "UNAUTHORIZED":
            raise
        checkpoint.usable = False

    async def let_changes_land() -> None:
        async with time_limit(crew, options.timeout, f"{view} did not catch up"):
            running = choice.inspection.definitions
            if await crew.while_owned(name, (Owner.WORKING,), lambda: settle(crew, running, [view])):
                return
            owners = (Owner.STRANGER, Owner.WORKING)
            if not await crew.while_owned(name, owners, lambda: feeds_pass_now(crew, {name: running}, [view])):
                notes.append(
                    f"the handler {name} is not running, so changes that wait in its feeds count as differences"
                )

    async def repair(keys: Sequence[Key]) -> None:
        limit = time_limit(crew, options.timeout, f"{view} was not repaired")
        async with limit, crew.covering(definitions, name, lanes_only=True):
            await crew.ask(name, Request(Action.REPAIR, (view,), keys=tuple(map(key_to_json, keys))))

    def progress(read: int) -> None:
        if options.progress:
            options.progress(read, max(read, total))

    earlier, comparer = None if options.restart else await checkpoint.load(choice.rows[view].verified), Comparer(reader)
    if earlier:
        start = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(checkpoint.started_at))
        notes.append(f"the first {earlier.read:,} keys were checked by a run that began at {start}, and not again")
    hooks = Hooks(let_changes_land, repair if options.repair else None, checkpoint.save, progress)
    tally = await Verifier(comparer, scope, hooks, earlier or Tally()).run()
    assumes = any(member.claim.assumed for route in plan.routes for member in route.members)
    if assumes and 0 < tally.repaired == sum(tally.found.values()):
        # If a key column is not one-to-one after all, mending one row has deleted others.
        tally = await Verifier(comparer, scope, attrs.evolve(hooks, repair=None, save=_unsaved), _rewound(tally)).run()
    await checkpoint.drop()
    read = tables_read(plan.view, context.db.path)
    inputs = {item.position for item in choice.handler.inputs if context.db.path(item.table) in read}
    if unfed := [problem for problem in choice.errors if problem.position in inputs]:
        notes.append(f"this run is not recorded, since later changes may pass the view by: {unfed[0].message}")
    result = _result(comparer, tally, earlier is not None, notes)
    if checkpoint.usable:
        store, failures = ViewStore(context, reader.db, view), FailedVerifyStore(context, reader.db, view)
        if not result.ok:
            await failures.write(_failure(result, plan, (await store.read()).scans))
        elif not scope.bounds and scope.share >= 1 and not unfed:
            await failures.clear()
            await store.set(verified=Verified(checkpoint.started_at, fingerprint(plan.view), plan.target.identity))
    return result


def _failure(result: Verification, plan: ViewPlan, scans: Scans) -> FailedVerify:
    counts = {"missing": result.missing, "stale": result.stale, "extra": result.extra, "failed": result.failed}
    summary = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    last_begun = scans.pending.number - 1 if scans.pending else scans.issued
    return FailedVerify(time.time(), summary, plan.target.identity, last_begun)


def _rewound(tally: Tally) -> Tally:
    return attrs.evolve(tally, stage=0, cursor=None, read=0, checked=0)


async def _unsaved(_: Tally) -> None:
    """A run that is killed in its second pass goes on from the end of its first."""


def _result(comparer: Comparer, tally: Tally, resumed: bool, notes: Sequence[str]) -> Verification:
    counts: Mapping[str, int] = {kind: tally.found.get(kind, 0) for kind in ("missing", "stale", "extra", "failed")}
    return Verification(
        view=comparer.view.plan.name,
        checked=tally.checked,
        repaired=tally.repaired,
        examples=tuple(difference(comparer, each) for each in tally.examples),
        resumed=resumed,
        notes=tuple(dict.fromkeys(notes)),
        **counts,
    )
