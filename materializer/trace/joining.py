"""`Joining`: one part over a few main rows, join by join and condition by condition."""

import itertools
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from materializer.database import Key, Rows
from materializer.database.paging import Read
from materializer.database.row_faults import is_surely_a_rows_fault
from materializer.errors import DatabaseError
from materializer.planning.traced.parts import Stage, TracedPart
from materializer.planning.yql import Query
from materializer.trace import words
from materializer.trace.model import Fate, Sighting
from materializer.trace.reading import Row, TooMany, Wanted, as_rows, in_key_order, values_in

Find = Callable[[str, Wanted], Awaitable[list[Row]]]
"""Gives the wanted rows of the table with some alias."""


class _Combination(NamedTuple):
    """Rows that a stage has joined. `rest` is what the following join seeks, or the condition that fails."""

    identity: tuple[Key | None, ...]
    rows: words.Joined
    is_wanted: bool
    rest: Key


class Joining:
    """Only the combinations count that may give `wanted` outputs. `narrowed` has what their partners must be, by alias.

    Unless the main rows are `chosen` for the key, one counts only once it shows some of those outputs.
    """

    def __init__(
        self,
        part: TracedPart,
        mains: Sequence[Row],
        wanted: Wanted,
        narrowed: Mapping[str, Row],
        compute: Read,
        most: int,
        *,
        chosen: bool,
    ) -> None:
        self._part = part
        self._rows: dict[str, Sequence[Row]] = {part.main: mains}
        self._wanted = wanted
        self._narrowed = narrowed
        self._compute = compute
        self._most = most
        self._chosen = chosen or not wanted.columns

    @property
    def mains(self) -> Sequence[Row]:
        return self._rows[self._part.main]

    async def run(self, query: Query) -> Rows:
        [result] = await self._compute(query.bounded, self._part.values(self._rows, query))
        if len(result) > self._most:
            raise TooMany
        return result

    async def gather(self, find: Find) -> None:
        """Reads every row that may be a partner. Main rows that cannot give the key are let go first."""
        part = self._part
        first = Stage(part.main_alone, (part.main,), None)
        if set(self._own_outputs(first)) - part.copies(part.main).keys():
            self._keep(await self._combinations(first))
        for alias in list(part.tables)[1:]:
            by = part.joined_by(alias)
            found = (await self.run(part.sought(alias, self._most))).tuples() if self.mains else []
            sought = [self._sought(alias, each) for each in found if None not in each]
            names = list(dict.fromkeys([*by, *self._narrowed.get(alias, ())]))
            self._rows[alias] = await find(alias, Wanted.like(sought, names)) if sought else []

    def _sought(self, alias: str, values: Key) -> Row:
        joined = dict(zip(self._part.joined_by(alias), values, strict=True))
        return joined | {name: value for name, value in self._narrowed.get(alias, {}).items() if name not in joined}

    def _own_outputs(self, stage: Stage) -> list[str]:
        return [column.name for column in self._part.outputs_within(stage.aliases, self._wanted.columns)]

    def _keep(self, combinations: Sequence[_Combination]) -> None:
        kept = {each.identity[0] for each in combinations if each.is_wanted}
        main = self._part.main
        self._rows[main] = [row for row in self.mains if values_in(row, self._part.identity(main)) in kept]

    async def _combinations(self, stage: Stage, *, judged: bool = False) -> list[_Combination]:
        part = self._part
        if not self.mains:
            return []
        outputs = part.outputs_within(stage.aliases, self._wanted.columns)
        wanted = self._wanted.only(column.name for column in outputs)
        is_known = self._chosen or any(part.reads_rows(column.name) for column in outputs)
        identities = {alias: part.identity(alias) for alias in stage.aliases}
        known = {
            alias: {values_in(row, names): row for row in self._rows[alias]} for alias, names in identities.items()
        }
        combinations = []
        for row in (await self.run(part.combinations(stage, outputs, self._most, judged=judged))).tuples():
            values = iter(row)
            keys = {alias: tuple(itertools.islice(values, len(names))) for alias, names in identities.items()}
            is_wanted = tuple(itertools.islice(values, len(outputs))) in wanted.values
            is_wanted &= is_known or stage.following is None
            rows = {alias: known[alias].get(key) for alias, key in keys.items()}
            combinations.append(_Combination(tuple(keys.values()), rows, is_wanted, tuple(values)))
        return sorted(combinations, key=lambda each: [in_key_order(key or ()) for key in each.identity])

    async def sightings(self, depth: int) -> list[Sighting]:
        """What becomes of each combination."""
        found: list[Sighting] = []
        stages = self._part.stages
        try:
            before = await self._combinations(stages[0], judged=len(stages) == 1)
            for stage, following in itertools.pairwise(stages):
                after = await self._combinations(following, judged=following is stages[-1])
                found += self._unjoined(stage, before, after, depth)
                before = after
            found += self._judged(before, depth)
        except DatabaseError as error:
            if not is_surely_a_rows_fault(error):
                raise
            found += (self._sighting(Fate.UNTOLD, {self._part.main: row}, "", depth) for row in self.mains)
        return found

    def _sighting(self, fate: Fate, rows: words.Joined, reason: str, depth: int) -> Sighting:
        part = self._part
        main = words.joined_words(part, {part.main: rows[part.main]})
        return Sighting(fate, words.joined_words(part, rows), reason, depth, main, part, part.position)

    def _unjoined(
        self, stage: Stage, before: Sequence[_Combination], after: Sequence[_Combination], depth: int
    ) -> Iterator[Sighting]:
        joined = {each.identity[: len(stage.aliases)] for each in after}
        for each in before:
            if (alias := stage.following) and each.is_wanted and each.identity not in joined:
                sought = self._sought(alias, each.rest)
                if len(sought) > len(each.rest) and None not in each.rest:
                    # The row may well have other partners, which give other keys.
                    absence = words.absence(self._part, alias, Wanted.like([sought], list(sought)))
                    yield Sighting(Fate.ABSENT, "", absence, depth)
                else:
                    reason = words.failed_join(self._part, each.rows, alias, sought)
                    yield self._sighting(Fate.LEFT_OUT, each.rows, reason, depth)

    def _judged(self, combinations: Sequence[_Combination], depth: int) -> Iterator[Sighting]:
        part = self._part
        has_sources = any(map(part.wording.is_source, part.names.values()))
        for each in (each for each in combinations if each.is_wanted):
            [number] = each.rest
            if not number and has_sources:
                yield self._sighting(Fate.TAKEN, each.rows, "", depth)
            elif number and (condition := part.conditions[abs(number) - 1]).words:
                reason = words.failed_condition(part, each.rows, condition, is_null=number < 0)
                yield self._sighting(Fate.LEFT_OUT, each.rows, reason, depth)

    async def narrow(self) -> None:
        """Lets go of the main rows that give other keys, so that their faults are not taken for this one's."""
        if set(self._wanted.columns) - set(self._own_outputs(Stage(self._part.main_alone, (self._part.main,), None))):
            self._keep(await self._combinations(self._part.stages[-1]))

    async def rows(self) -> list[Row]:
        """The wanted rows that the part gives."""
        found = as_rows(await self.run(self._part.rows(self._most))) if self.mains else []
        return list(filter(self._wanted.accepts, found))
