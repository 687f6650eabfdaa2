"""`Verifier`: a view against its query, both ways and in pages, while writes go on.

A difference is first only a *suspect*, since it may be a change in flight. It counts once it has outlasted a wait
for the feeds with neither side changed. Where a stage has a sieve, only that sieve's suspects are fetched.
"""

import functools
import random
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence

import anyio
import attrs

from materializer.batches import chunks
from materializer.database import BRIEFLY, Key, key_from_json, key_to_json, retry
from materializer.planning.plan import ViewPlan
from materializer.tasks import RateLimit, background
from materializer.verify.comparison import Comparer, RowPair
from materializer.verify.differences import StoredDifference
from materializer.verify.sifting import Sifted, Sifter
from materializer.verify.totals import comparer_of
from materializer.view_kinds.protocol import EVERY_KEY, KeyRange, Route, UnitSource, ViewReader
from materializer.view_kinds.view_keys import extra_keys
from materializer.views.extra_row_search import ExtraRowSearch, PassStep
from materializer.views.scanner import RateSource

_PAGE = 1000
_EXAMPLES = 10
_MOST_SUSPECTS = 5000
_MOST_SUSPECT_BYTES = 8 << 20
_MOST_REMEMBERED = 100_000
_CONFIRM_SECONDS = 10
_WATCH_SECONDS = 0.1

Repair = Callable[[int, Sequence[Key]], Awaitable[object]]


@attrs.frozen
class VerifyProgress:
    """A run's place and findings so far, which a killed run resumes from. `found` has the counts by kind."""

    stage: int = 0
    cursor: str | None = None
    read: int = 0
    checked: int = 0
    found: dict[str, int] = attrs.field(factory=dict)
    repaired: int = 0
    examples: tuple[StoredDifference, ...] = ()
    step: int = 0

    def after(self, step: PassStep) -> "VerifyProgress":
        stage = self.stage + 1 if step.finished else self.stage
        cursor = key_to_json(step.cursor) if step.cursor else None
        return attrs.evolve(self, stage=stage, cursor=cursor, read=self.read + step.keys_read)

    def counting(self, difference: StoredDifference) -> "VerifyProgress":
        count = self.found.get(difference.kind, 0) + 1
        examples = (*self.examples, difference) if count <= _EXAMPLES else self.examples
        return attrs.evolve(self, found={**self.found, difference.kind: count}, examples=examples)


@attrs.frozen
class VerifyScope:
    """What a run covers: the units `within` a range, a sampled `share` of them, and the view's own rows or not."""

    within: KeyRange = EVERY_KEY
    share: float = 1
    rate: float | None = None
    seeks_extra_rows: bool = True


@attrs.frozen
class VerifyHooks:
    """What a run needs from whoever starts it.

    Attributes:
        let_changes_land: Waits until the changes in flight are in the view.
        repair: Mends some keys of the table that the view's step of this number writes.
            Without it, nothing is repaired.
        save: Takes each place that is safe to resume from.
        progress: Takes the number of keys read.
    """

    let_changes_land: Callable[[], Awaitable[object]]
    repair: Repair | None
    save: Callable[[VerifyProgress], Awaitable[object]]
    progress: Callable[[int], object] = lambda _: None
    rate_source: RateSource | None = None


def _seeks_extra_rows(step: ViewReader) -> bool:
    return not step.plan.keeps_rows and not step.plan.traits.units_cover_table


async def estimate_keys_to_read(view: ViewReader) -> int:
    """About how many keys a whole run reads: for each step those of the units, and then the table's own."""
    total = 0
    for step in view.steps:
        total += await step.estimate_source_rows()
        if not step.plan.traits.needs_search and not step.plan.traits.units_cover_table:
            total += await step.estimate_table_rows()
    return total


async def verify_steps(
    view: ViewReader, scope: VerifyScope, hooks: VerifyHooks, progress: VerifyProgress
) -> VerifyProgress:
    """One run, from some `progress` to the end. Each step's table is compared with those that it is made from."""
    for number, step in list(enumerate(view.steps))[progress.step :]:
        if number > progress.step:
            progress = attrs.evolve(progress, step=number, stage=0, cursor=None)
        progress = await Verifier(comparer_of(step), scope, hooks, progress, is_last=step is view).run()
    return progress


async def verify_keys(
    view: ViewReader, keys: Mapping[ViewPlan, Collection[Key]], hooks: VerifyHooks, progress: VerifyProgress
) -> VerifyProgress:
    """A run over some keys of each step's table."""
    for number, step in enumerate(view.steps):
        progress = attrs.evolve(progress, step=number)
        verifier = Verifier(comparer_of(step), VerifyScope(), hooks, progress, is_last=step is view)
        progress = await verifier.run_over(list(keys.get(step.plan, ())))
    return progress


class Verifier:
    """The run over one step. Its stages are the step's sources of units, and then its table."""

    def __init__(
        self,
        comparer: Comparer,
        scope: VerifyScope,
        hooks: VerifyHooks,
        progress: VerifyProgress,
        *,
        is_last: bool = True,
    ) -> None:
        self._is_last = is_last
        self._comparer = comparer
        self._view = comparer.view
        self._scope = scope
        self._hooks = hooks
        self._progress = progress
        self._rate_limit = RateLimit(scope.rate)
        self._random = random.Random()
        self._suspects: dict[Key, RowPair] = {}
        self._suspect_bytes = 0
        self._counted: set[Key] = set()  # Both directions can come upon one row.
        self._unit_sources = self._view.unit_sources
        self._sifter = functools.cache(self._new_sifter)

    async def run(self) -> VerifyProgress:
        stages = len(self._unit_sources)
        if self._scope.seeks_extra_rows and _seeks_extra_rows(self._view):
            stages += 1
        confirm_at = anyio.current_time() + _CONFIRM_SECONDS
        while self._progress.stage < stages:
            if self._hooks.rate_source:
                self._rate_limit.rate = await self._hooks.rate_source()
            step = await self._step()
            self._progress = self._progress.after(step)
            self._hooks.progress(self._progress.read)
            if self._suspects and anyio.current_time() > confirm_at:
                await self._confirm()
            if not self._suspects:
                confirm_at = anyio.current_time() + _CONFIRM_SECONDS
                await self._hooks.save(self._progress)
        await self._confirm()
        return self._progress

    async def run_over(self, keys: Sequence[Key]) -> VerifyProgress:
        for some in chunks(keys, _MOST_SUSPECTS):
            pairs = await self._compare(some)
            self._count_checked(len([each for each in pairs.values() if each.given]))
            await self._suspect(pairs)
        await self._confirm()
        return self._progress

    async def _step(self) -> PassStep:
        stage = self._progress.stage
        cursor = None if self._progress.cursor is None else key_from_json(self._progress.cursor)
        if stage < len(self._unit_sources):
            return await self._compare_units(*self._unit_sources[stage], cursor)
        return await self._compare_stored_rows(cursor)

    def _new_sifter(self, stage: int) -> Sifter | None:
        """None for a sample, which the server cannot choose, and in a destination, which no query joins to a source."""
        view = self._view
        within = self._scope.within
        if self._scope.share < 1 or view.table_db is not view.sources_db or not view.sources_db.tuning.sifted_rows:
            return None
        if stage < len(self._unit_sources):
            return self._comparer.unit_sifter(self._unit_sources[stage][1], within)
        return self._comparer.table_sifter(within)

    async def _sift(self, cursor: Key | None) -> Sifted | None:
        sifter = self._sifter(self._progress.stage)
        return await sifter.sift(cursor, self._rate_limit.page_size(sifter.largest)) if sifter else None

    def _sample(self, keys: Sequence[Key]) -> Sequence[Key]:
        share = self._scope.share
        return keys if share >= 1 else [key for key in keys if self._random.random() < share]

    async def _compare_units(self, route: Route, source: UnitSource, cursor: Key | None) -> PassStep:
        page = await self._sift(cursor) or await self._unsifted(source, cursor)
        self._count_checked(page.given)
        failed: dict[Key, str] = {}
        async for pairs in self._comparer.of_units(route, page.suspects, failed):
            self._count_checked(len([each for each in pairs.values() if each.given]))
            await self._suspect(pairs)
        for unit, error in failed.items():
            failure = StoredDifference(
                "failed", key_to_json(unit), route=route.name, error=error, step=self._progress.step
            )
            self._progress = self._progress.counting(failure)
        await self._rate_limit.spend(page.passed + len(page.suspects))
        return PassStep(page.rows_read, (), page.following, finished=page.following is None)

    async def _unsifted(self, source: UnitSource, cursor: Key | None) -> Sifted:
        """A page in which every unit that is to be checked is a suspect."""
        size = min(_PAGE * 10, round(self._rate_limit.page_size(_PAGE) / max(self._scope.share, 1e-4)))
        found = await retry(lambda: source.units(self._view, cursor, size, self._scope.within), BRIEFLY)
        return Sifted(self._sample(found.units), 0, 0, found.rows_read, found.following)

    def _count_checked(self, rows: int) -> None:
        if self._is_last:
            self._progress = attrs.evolve(self._progress, checked=self._progress.checked + rows)

    @functools.cached_property
    def _search(self) -> ExtraRowSearch:
        return ExtraRowSearch(self._view, self._scope.within, self._sample)

    async def _compare_stored_rows(self, cursor: Key | None) -> PassStep:
        if page := await self._sift(cursor):
            suspects = await retry(functools.partial(extra_keys, self._view, page.suspects), BRIEFLY)
            await self._rate_limit.spend(page.rows_read)
            step = PassStep(page.rows_read, suspects, page.following, finished=page.following is None)
        else:
            step = await retry(lambda: self._search.step(cursor, self._rate_limit), BRIEFLY)
        for some in chunks(step.suspects, _MOST_SUSPECTS):
            await self._suspect(await self._compare(some))
        return step

    async def _compare(self, keys: Sequence[Key]) -> dict[Key, RowPair]:
        return await retry(lambda: self._comparer.of_keys(keys), BRIEFLY) if keys else {}

    async def _wrong_now(self, keys: Iterable[Key]) -> dict[Key, RowPair]:
        return {key: each for key, each in (await self._compare(list(keys))).items() if each.kind}

    async def _unchanged(self, pairs: Mapping[Key, RowPair]) -> dict[Key, RowPair]:
        return {
            key: each
            for key, each in (await self._compare(list(pairs))).items()
            if each == pairs[key] or each.is_certain
        }

    async def _suspect(self, pairs: Mapping[Key, RowPair]) -> None:
        new = {key: each for key, each in pairs.items() if each.kind and key not in self._counted}
        self._suspects |= new
        self._suspect_bytes += sum(each.byte_size for each in new.values())
        if len(self._suspects) >= _MOST_SUSPECTS or self._suspect_bytes > _MOST_SUSPECT_BYTES:
            await self._confirm()

    async def _confirm(self) -> None:
        """Counts, and perhaps repairs, the suspects that are still wrong once the changes in flight have landed."""
        keys = list(self._suspects)
        self._suspects = {}
        self._suspect_bytes = 0
        if not (wrong := await self._wrong_now(keys)):
            return
        wrong = await self._outlasting_a_wait(wrong)
        for key, pair in wrong.items():
            self._progress = self._progress.counting(_as_stored(key, pair, self._progress.step))
        if len(self._counted) < _MOST_REMEMBERED:
            self._counted.update(wrong)
        if self._hooks.repair and wrong:
            repaired = await self._repair(self._hooks.repair, wrong)
            self._progress = attrs.evolve(self._progress, repaired=self._progress.repaired + repaired)

    async def _outlasting_a_wait(self, wrong: dict[Key, RowPair]) -> dict[Key, RowPair]:
        async def watch() -> None:
            # A busy row may go from one value to another and back while we wait.
            nonlocal wrong
            while len(wrong) <= _PAGE and self._comparer.can_watch_keys:
                await anyio.sleep(_WATCH_SECONDS)
                wrong = await self._unchanged(wrong)

        async with background(watch):
            await self._hooks.let_changes_land()
        return await self._unchanged(wrong)

    async def _repair(self, repair: Repair, wrong: Mapping[Key, RowPair]) -> int:
        """Has the rows mended, and returns how many are right afterwards."""
        for some in chunks(list(wrong), _PAGE):
            await repair(self._progress.step, some)
        left = await self._wrong_now(wrong)
        if any(each != wrong[key] for key, each in left.items()):  # It is a newer change in flight, or a new fault.
            await self._hooks.let_changes_land()
            left = await self._unchanged(left)
        return len(wrong) - len(left)


def _as_stored(key: Key, pair: RowPair, step: int) -> StoredDifference:
    given = min(pair.given, key=repr, default=None)
    stored_json = key_to_json(pair.stored) if pair.stored else None
    given_json = key_to_json(given) if given else None
    return StoredDifference(str(pair.kind), key_to_json(key), stored_json, given_json, step=step)
