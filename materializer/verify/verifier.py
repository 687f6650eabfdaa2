"""`verify`: a view against its query, both ways and in pages, while writes go on."""

import functools
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import anyio
import attrs

from materializer.batches import chunks
from materializer.database import BRIEFLY, Key, key_from_json, key_to_json, retry
from materializer.database.paging import page, project
from materializer.jobs.extension import Governor
from materializer.planning.access import Filter, Pager
from materializer.planning.schema import Column
from materializer.tasks import Pace, background
from materializer.verify.comparison import Comparer, Sighting
from materializer.verify.differences import Example
from materializer.views.extra_row_search import ExtraRowSearch, SearchStep

_PAGE = 1000
_EXAMPLES = 10
_MOST_SUSPECTS = 5000
_MOST_SUSPECT_BYTES = 8 << 20
_CONFIRM_SECONDS = 10
_WATCH_SECONDS = 0.1


@attrs.frozen
class Tally:
    """A run's place and findings so far, which is what a killed run resumes from. Keys and rows are JSON."""

    stage: int = 0
    cursor: str | None = None
    read: int = 0
    checked: int = 0
    found: dict[str, int] = attrs.field(factory=dict)
    repaired: int = 0
    examples: tuple[Example, ...] = ()


@attrs.frozen
class Scope:
    """`bounds` are a `start` and an `end` on the first column of the main key. `share` is the part sampled."""

    bounds: Mapping[str, Any] = attrs.field(factory=dict)
    share: float = 1
    rate: float | None = None
    both_ways: bool = True


@attrs.frozen
class Hooks:
    """`settle` lets changes in flight land. `repair` mends view keys. `save` gets each safe place to resume from."""

    settle: Callable[[], Awaitable[object]]
    repair: Callable[[Sequence[Key]], Awaitable[object]] | None
    save: Callable[[Tally], Awaitable[object]]
    progress: Callable[[int], object] = lambda _: None
    governor: Governor | None = None


class Verifier:
    def __init__(self, comparer: Comparer, scope: Scope, hooks: Hooks, tally: Tally) -> None:
        self._comparer = comparer
        self._view = view = comparer.view
        self._scope = scope
        self._hooks = hooks
        self._tally = tally
        self._pace = Pace(scope.rate)
        self._random = random.Random()
        self._suspects: dict[Key, Sighting] = {}
        self._suspect_bytes = 0
        self._counted: set[Key] = set()
        self._stages = [(route, member) for route in view.plan.routes for member in route.members]

    async def run(self) -> Tally:
        due = anyio.current_time() + _CONFIRM_SECONDS
        seeks_extra_rows = self._scope.both_ways and not self._view.plan.keeps_rows
        while (tally := self._tally).stage < len(self._stages) + seeks_extra_rows:
            if self._hooks.governor:
                self._pace.rate = await self._hooks.governor()
            cursor = None if tally.cursor is None else key_from_json(tally.cursor)
            if tally.stage < len(self._stages):
                read, cursor = await self._main_keys(cursor)
                stage_is_over = cursor is None
            else:
                step = await self._view_keys(cursor)
                read, cursor, stage_is_over = step.keys_read, step.cursor, step.finished
            self._note(stage=tally.stage + stage_is_over, cursor=cursor and key_to_json(cursor), read=tally.read + read)
            self._hooks.progress(self._tally.read)
            if self._suspects and anyio.current_time() > due:
                await self._confirm()
            if not self._suspects:
                due = anyio.current_time() + _CONFIRM_SECONDS
                await self._hooks.save(self._tally)
        await self._confirm()
        return self._tally

    def _note(self, **fields: Any) -> None:
        self._tally = attrs.evolve(self._tally, **fields)

    def _filters(self, column: Column) -> list[Filter]:
        signs = {"start": ">=", "end": "<"}
        return [Filter(column.name, signs[name], name, column.type) for name in self._scope.bounds]

    def _sample(self, keys: Sequence[Key]) -> Sequence[Key]:
        share = self._scope.share
        return keys if share >= 1 else [key for key in keys if self._random.random() < share]

    async def _main_keys(self, cursor: Key | None) -> tuple[int, Key | None]:
        route, member = self._stages[self._tally.stage]
        table, size = member.part.main.table, self._pace.page_size(_PAGE)
        pager = Pager.of(table, filters=self._filters(table.key_columns[0]))
        size = min(_PAGE * 10, round(size / max(self._scope.share, 1e-4)))
        keys, cursor = await retry(lambda: page(self._view.sources, pager, cursor, size, self._scope.bounds), BRIEFLY)
        units, failed = self._sample(project(keys, pager.columns, member.claim.unit)), dict[Key, str]()
        async for sightings in self._comparer.of_units(route, units, failed):
            self._note(checked=self._tally.checked + sum(bool(each.given) for each in sightings.values()))
            await self._suspect(sightings)
        for unit, error in failed.items():
            self._count(Example("failed", key_to_json(unit), route=route.name, error=error))
        await self._pace.spend(len(units))
        return len(keys), cursor

    @functools.cached_property
    def _search(self) -> ExtraRowSearch:
        # Where no column of the view holds the main key's first, a range cannot narrow the search for extra rows.
        filters = [item for column in self._view.plan.first_main_key_copies() for item in self._filters(column)]
        return ExtraRowSearch(self._view, filters, self._scope.bounds, self._sample)

    async def _view_keys(self, cursor: Key | None) -> SearchStep:
        step = await retry(lambda: self._search.step(cursor, self._pace), BRIEFLY)
        for some in chunks(step.suspects, _MOST_SUSPECTS):
            await self._suspect(await retry(functools.partial(self._comparer.of_keys, some), BRIEFLY))
        return step

    async def _suspect(self, sightings: Mapping[Key, Sighting]) -> None:
        new = {key: each for key, each in sightings.items() if each.kind and key not in self._counted}
        self._suspects |= new
        self._suspect_bytes += sum(each.byte_size for each in new.values())
        if len(self._suspects) >= _MOST_SUSPECTS or self._suspect_bytes > _MOST_SUSPECT_BYTES:
            await self._confirm()

    async def _unchanged(self, suspects: Mapping[Key, Sighting]) -> dict[Key, Sighting]:
        now = await retry(lambda: self._comparer.of_keys(list(suspects)), BRIEFLY) if suspects else {}
        return {key: each for key, each in now.items() if each == suspects[key]}

    async def _confirm(self) -> None:
        """Counts the differences that outlast a catch-up unchanged."""
        keys, self._suspects = list(self._suspects), {}
        self._suspect_bytes = 0
        sightings = await retry(lambda: self._comparer.of_keys(keys), BRIEFLY) if keys else {}
        wrong = {key: each for key, each in sightings.items() if each.kind}
        if not wrong:
            return

        async def watch() -> None:
            # A busy row may go from one value to another and back while we wait.
            nonlocal wrong
            while len(wrong) <= _PAGE and all(route.inverts for route in self._view.plan.routes):
                await anyio.sleep(_WATCH_SECONDS)
                wrong = await self._unchanged(wrong)

        async with background(watch):
            await self._hooks.settle()
        wrong = await self._unchanged(wrong)
        for key, each in wrong.items():
            rows = each.stored, min(each.given, key=repr, default=None)
            self._count(Example(str(each.kind), key_to_json(key), *(key_to_json(row) if row else None for row in rows)))
        if len(self._counted) < 100_000:  # Both directions can come upon one row.
            self._counted.update(wrong)
        if self._hooks.repair and wrong:
            for some in chunks(list(wrong), _PAGE):
                await self._hooks.repair(some)
            after = await retry(lambda: self._comparer.of_keys(list(wrong)), BRIEFLY)
            left = {key: each for key, each in after.items() if each.kind}
            if any(each != wrong[key] for key, each in left.items()):  # It is a newer change in flight, or a new fault.
                await self._hooks.settle()
                left = await self._unchanged(left)
            self._note(repaired=self._tally.repaired + len(wrong) - len(left))

    def _count(self, example: Example) -> None:
        tally = self._tally
        count = tally.found.get(example.kind, 0) + 1
        examples = tally.examples + (example,) * (count <= _EXAMPLES)
        self._note(found={**tally.found, example.kind: count}, examples=examples)
