"""The values of window functions over one partition's members. No I/O.

They are computed here since YQL's own frames and ranks are not standard SQL's, and its sums wrap or drift.
"""

import bisect
import collections
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

from materializer.database import Key
from materializer.language.sql.branches import Function, Top, Windowed, WindowFunction
from materializer.language.tree import Frame, FrameUnit
from materializer.planning.schema import Column, Type
from materializer.planning.windows.design import WindowsDesign
from materializer.view_kinds.groups.summaries import sum_outcome
from materializer.view_kinds.groups.sums import Sum, average_value, summed
from materializer.view_kinds.sort_keys import ascending

_Span = tuple[int, int]
"""The positions of a frame's first row, and of the one after its last."""


class Places:
    """The places of some sorted rows. *Peers* tie in the order, and a *run* is all the peers of one row."""

    def __init__(self, sort_keys: Sequence[object]) -> None:
        self.count = len(sort_keys)
        sizes = [len(list(run)) for _, run in itertools.groupby(sort_keys)]
        self._run_starts = [0, *itertools.accumulate(sizes)]
        self._runs = [number for number, size in enumerate(sizes) for _ in range(size)]

    def ranks(self, rank: Windowed) -> Sequence[int]:
        if rank is Windowed.ROW_NUMBER:
            return range(1, self.count + 1)
        return [1 + (self._run_starts[run] if rank is Windowed.RANK else run) for run in self._runs]

    def count_in(self, top: Top) -> int:
        return sum(rank <= top.count for rank in self.ranks(top.rank))

    def spans(self, frame: Frame) -> Iterator[_Span]:
        """Neither end ever falls from one row to the next."""
        by_runs = frame.unit is not FrameUnit.ROWS
        starts = self._run_starts if by_runs else range(self.count + 1)
        last = len(starts) - 1
        for step in self._runs if by_runs else range(self.count):
            start = 0 if frame.start is None else starts[min(max(step + frame.start, 0), last)]
            end = self.count if frame.end is None else starts[min(max(step + frame.end + 1, 0), last)]
            yield min(start, end), end

    def spans_by_value(self, frame: Frame, values: Sequence[Fraction | None]) -> Iterator[_Span]:
        """The same for a RANGE with distances. `values` rise with the order, and a NULL is near only to its peers."""
        known = [at for at, value in enumerate(values) if value is not None]
        measured = [value for value in values if value is not None]
        peers = Frame(None if frame.start is None else 0, None if frame.end is None else 0)
        for value, (start, end) in zip(values, self.spans(peers), strict=True):
            if value is not None and frame.start is not None:
                start = known[0] + bisect.bisect_left(measured, value + frame.start)
            if value is not None and frame.end is not None:
                end = known[0] + bisect.bisect_right(measured, value + frame.end)
            yield min(start, end), end

    def tiles(self, count: int) -> Iterator[int]:
        size, larger = divmod(self.count, count)
        for tile in range(min(count, self.count)):
            yield from itertools.repeat(tile + 1, size + (tile < larger))


class Windows:
    """The computer of one design's rows. A member has the `member_columns`."""

    def __init__(self, design: WindowsDesign, member_columns: Sequence[Column]) -> None:
        self._design = design
        self._columns = {column.name: (at, column.type) for at, column in enumerate(member_columns)}

    def places(self, members: Sequence[Key]) -> Places:
        return Places(self._values(members, self._design.sort))

    def rows(self, members: Sequence[Key]) -> list[Key]:
        """`members` are a whole partition in its order, or with a top at least those that are in it."""
        if top := self._design.windowing.top:
            members = members[: self.places(members).count_in(top)]
        places = self.places(members)
        columns: list[Sequence[Any]] = [self._values(members, column.name) for column in self._design.copied]
        for function, result in self._design.results.items():
            values = list(self._results(function, result.type, members, places))
            columns += zip(*values, strict=True) if function.function is Function.SUM else [values]
        return list(zip(*columns, strict=True))

    def _values(self, members: Sequence[Key], name: str | None) -> list[Any]:
        """With no name, all are true."""
        return list(map(operator.itemgetter(self._columns[name][0]), members)) if name else [True] * len(members)

    def _spans(self, function: WindowFunction, members: Sequence[Key], places: Places) -> Iterator[_Span]:
        if (scale := self._design.scales.get(function)) is None:
            return places.spans(function.frame)
        [by] = self._design.windowing.order
        step = -scale if by.is_descending else scale
        values = [None if value is None else value * step for value in self._values(members, by.name)]
        return places.spans_by_value(function.frame, values)

    def _results(self, function: WindowFunction, result: Type, members: Sequence[Key], places: Places) -> Iterator[Any]:
        values = self._values(members, function.argument)
        kind = self._columns[function.argument][1] if function.argument else result
        spans = self._spans(function, members, places)
        match function.function:
            case Windowed.ROW_NUMBER | Windowed.RANK | Windowed.DENSE_RANK as rank:
                return iter(places.ranks(rank))
            case Windowed.PERCENT_RANK:
                return ((rank - 1) / max(places.count - 1, 1) for rank in places.ranks(Windowed.RANK))
            case Windowed.CUME_DIST:
                return (end / places.count for _, end in places.spans(Frame()))
            case Windowed.NTILE:
                return places.tiles(function.number)
            case Windowed.NTH_VALUE:
                skipped = function.number - 1
                return (values[start + skipped] if start + skipped < end else None for start, end in spans)
            case Windowed.LAST_VALUE:
                return (values[end - 1] if start < end else None for start, end in spans)
            case Windowed.VAR_SAMP | Windowed.VAR_POP:
                return _variances(values, spans, is_of_sample=function.function is Windowed.VAR_SAMP)
            case Function.COUNT:
                counts = [0, *itertools.accumulate(value is not None for value in values)]
                return (counts[end] - counts[start] for start, end in spans)
            case Function.SUM:
                return (sum_outcome(each, result) for each in _sums(kind, values, spans))
            case Function.AVG:
                return (average_value(each, kind) for each in _sums(kind, values, spans))
        by = function.by or function.argument or ""
        encode = ascending(self._columns[by][1])
        ranked = [None if value is None else encode(value) for value in self._values(members, by)]
        beats = operator.gt if function.function is Function.MAX else operator.lt
        return (None if at is None else values[at] for at in _extremes(ranked, spans, beats))


def _sums(kind: Type, values: Sequence[Any], spans: Iterator[_Span]) -> Iterator[Sum]:
    def of(start: int, end: int) -> Sum:
        return summed(kind, [value for value in values[start:end] if value is not None])

    total = Sum()
    last_start = last_end = 0
    for start, end in spans:
        if end > last_end:
            total = total.plus(of(last_end, end))
        if start > last_start:
            total = total.minus(of(last_start, start))
        last_start, last_end = start, end
        yield total


def _extremes(
    ranked: Sequence[bytes | None], spans: Iterator[_Span], beats: Callable[[Any, Any], bool]
) -> Iterator[int | None]:
    """The position of each frame's best value. Of equal ones it is the first."""
    candidates: collections.deque[int] = collections.deque()
    seen = 0
    for start, end in spans:
        for at in (at for at in range(seen, end) if ranked[at] is not None):
            while candidates and beats(ranked[at], ranked[candidates[-1]]):
                candidates.pop()
            candidates.append(at)
        seen = end
        while candidates and candidates[0] < start:
            candidates.popleft()
        yield candidates[0] if candidates else None


def _variances(values: Sequence[float | None], spans: Iterator[_Span], *, is_of_sample: bool) -> Iterator[float | None]:
    """From exact sums, so that each is rounded once."""
    exact = [Fraction(value) if value is not None and math.isfinite(value) else Fraction() for value in values]
    counts = [0, *itertools.accumulate(value is not None for value in values)]
    specials = [0, *itertools.accumulate(value is not None and not math.isfinite(value) for value in values)]
    totals = [Fraction(), *itertools.accumulate(exact)]
    squares = [Fraction(), *itertools.accumulate(value * value for value in exact)]

    @functools.lru_cache(maxsize=1)
    def of(start: int, end: int) -> float | None:
        count = counts[end] - counts[start]
        if count <= is_of_sample:
            return None
        if specials[end] > specials[start]:
            return math.nan
        spread = squares[end] - squares[start] - (totals[end] - totals[start]) ** 2 / count
        try:
            return float(spread / (count - is_of_sample))
        except OverflowError:
            return math.inf

    return itertools.starmap(of, spans)
