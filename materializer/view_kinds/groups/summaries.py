"""What a group's members come to, what one write changes of that, and folding the one into the other. No I/O."""

import decimal
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from materializer.database import Key
from materializer.language.sql.branches import Function
from materializer.planning.groups.totals import Extreme, Result, TotalsDesign
from materializer.planning.schema import Column, Type
from materializer.view_kinds.groups.sums import DoesNotFit, Sum, average_value, sum_value, summed

Extremes = tuple[Key | None, ...]
"""For each of a design's extremes, its columns in the member that it is, if there is one."""


class Summary(NamedTuple):
    """What some members come to. `sums`, `counts` and `extremes` run parallel to those of the design."""

    rows: int
    sums: tuple[Sum, ...]
    counts: tuple[int, ...]
    extremes: Extremes


class Delta(NamedTuple):
    """What one write of members did to a group.

    The numbers in `change` are differences, and its extremes are those of the rows that came. `removed` has those of
    the rows that went.
    """

    change: Summary
    removed: Extremes


class Folded(NamedTuple):
    """A summary with deltas folded in. The extremes at the positions `lost` must be sought among the members."""

    summary: Summary
    lost: tuple[int, ...]


class Outcome(NamedTuple):
    """A column's value, or the reason why it has none."""

    value: Any
    fault: str | None = None


def _as_ydb_sorts(kind: Type) -> Callable[[Any], Any]:
    if kind.name == "Uuid":
        return lambda value: value.to_bytes(16, "little")
    return decimal.Decimal if kind.name == "DyNumber" else lambda value: value


class _Ranking:
    """The order of the candidates for one extreme, which is that of its index."""

    def __init__(self, extreme: Extreme, member_columns: Sequence[Column]) -> None:
        positions = [member_columns.index(column) for column in extreme.columns]
        self._cut: Callable[[Key], Key] = itemgetter(*positions) if positions[1:] else lambda row: (row[positions[0]],)
        self._skips_null = extreme.by is not None
        self._pick = max if extreme.is_highest else min
        self._sorts = [_as_ydb_sorts(column.type) for column in extreme.ranked]
        is_plain = (
            len(extreme.ranked) == 1 and self._skips_null and extreme.ranked[0].type.name not in ("Uuid", "DyNumber")
        )
        self.rank: Callable[[Key], Any] = itemgetter(0) if is_plain else self._rank

    def _rank(self, candidate: Key) -> tuple[Any, ...]:
        return tuple(
            () if value is None else (sort(value),) for sort, value in zip(self._sorts, candidate, strict=False)
        )

    def among(self, members: Sequence[Key]) -> Key | None:
        candidates: Iterable[Key] = map(self._cut, members)
        return (
            self.best(each for each in candidates if each[0] is not None) if self._skips_null else self.best(candidates)
        )

    def best(self, candidates: Iterable[Key | None]) -> Key | None:
        return self._pick(filter(None, candidates), key=self.rank, default=None)

    def beats(self, one: Key, other: Key) -> bool:
        return bool(self.rank(one) != self.rank(other) and self.best([one, other]) is one)


class Arithmetic:
    """The arithmetic of one design. A member is a row with the design's `member_columns`."""

    def __init__(self, design: TotalsDesign) -> None:
        columns = design.member_columns
        self.design = design
        self._summed = [(column.type, columns.index(column)) for column in design.summed]
        self._counted = [columns.index(column) for column in design.counted]
        self._rankings = [_Ranking(extreme, columns) for extreme in design.extremes]
        self._results = [self._result(each) for each in design.results]
        self.empty = self.summary([])

    def by_group(self, members: Iterable[Key]) -> dict[Key, list[Key]]:
        width = len(self.design.keys)
        groups: dict[Key, list[Key]] = {}
        for member in members:
            groups.setdefault(member[:width], []).append(member)
        return groups

    def summary(self, members: Sequence[Key]) -> Summary:
        def known(at: int) -> list[Any]:
            return [member[at] for member in members if member[at] is not None]

        return Summary(
            len(members),
            tuple(summed(kind, known(at)) for kind, at in self._summed),
            tuple(len(known(at)) for at in self._counted),
            tuple(ranking.among(members) for ranking in self._rankings),
        )

    def merged(self, one: Summary, other: Summary) -> Summary:
        return Summary(
            one.rows + other.rows,
            tuple(map(Sum.plus, one.sums, other.sums)),
            tuple(map(int.__add__, one.counts, other.counts)),
            tuple(
                ranking.best(pair) for ranking, *pair in zip(self._rankings, one.extremes, other.extremes, strict=True)
            ),
        )

    def delta(self, gone: Sequence[Key], come: Sequence[Key]) -> Delta:
        """What it does to a group that these members, as they were stored, give way to those."""
        after = self.summary(come)
        if not gone:
            return Delta(after, self.empty.extremes)
        before = self.summary(gone)
        # A removal cannot lower an extreme if the same write brings something as good.
        removed = tuple(
            None if old and new and (old == new or ranking.beats(new, old)) else old
            for ranking, old, new in zip(self._rankings, before.extremes, after.extremes, strict=True)
        )
        sums = tuple(map(Sum.minus, after.sums, before.sums))
        counts = tuple(map(int.__sub__, after.counts, before.counts))
        return Delta(Summary(after.rows - before.rows, sums, counts, after.extremes), removed)

    def folded(self, summary: Summary, deltas: Sequence[Delta]) -> Folded | None:
        """None if no members could come to the result, so that a helper table must have been damaged.

        `deltas` must be all that the group had at one moment. Their order is unknown, and an earlier one that was left
        for later could bring back an extreme which is gone.
        """
        for delta in deltas:
            summary = self.merged(summary, delta.change)
        rows = summary.rows
        has_possible_counts = all(0 <= count <= rows for count in (rows, *summary.counts))
        if not has_possible_counts or not all(each.is_possible(rows) for each in summary.sums):
            return None
        if not rows:
            return Folded(self.empty, ())
        lost = []
        for at, (ranking, candidate) in enumerate(zip(self._rankings, summary.extremes, strict=True)):
            removed = ranking.best(delta.removed[at] for delta in deltas)
            if removed and not (candidate and ranking.beats(candidate, removed)):
                lost.append(at)
        return Folded(summary, tuple(lost))

    def row(self, group: Key, summary: Summary, state: bytes, recomputed: Mapping[str, Outcome]) -> Key:
        """The group's row of totals, in the design's `columns`."""
        values = [*group, summary.rows, state]
        for result in self._results:
            values += result(summary)
        for column in self.design.recomputed:
            values += recomputed.get(column.name, Outcome(None))
        return tuple(values)

    def _result(self, result: Result) -> Callable[[Summary], Sequence[Any]]:
        """What gives the result's column, and its fault's if it has one."""
        design = self.design
        argument = result.argument
        if argument is None:
            return lambda summary: [summary.rows]
        if result.extreme:
            at = design.extremes.index(result.extreme)
            place = result.extreme.columns.index(argument)
            return lambda summary: [member[place] if (member := summary.extremes[at]) else None]
        if argument in design.counted:
            at = design.counted.index(argument)
            return lambda summary: [summary.counts[at]]
        at = design.summed.index(argument)
        if result.function is Function.COUNT:
            return lambda summary: [summary.sums[at].values]
        if result.function is Function.AVG:
            return lambda summary: [average_value(summary.sums[at], argument.type)]
        return lambda summary: sum_outcome(summary.sums[at], result.column.type)


def sum_outcome(of: Sum, result: Type) -> Outcome:
    try:
        return Outcome(sum_value(of, result))
    except DoesNotFit:
        return Outcome(None, f"a SUM overflows {result.name}")


def with_extremes(summary: Summary, found: Mapping[int, Key | None]) -> Summary:
    return summary._replace(extremes=tuple(found.get(at, each) for at, each in enumerate(summary.extremes)))
