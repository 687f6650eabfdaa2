"""Summaries and deltas as bytes. This form is stored in users' databases: never change it.

It is a CRC-32 in eight hexadecimal digits, and then a key in JSON: the number of rows; six numbers for each sum; the
counts; and for each extreme, whether there is one, and its columns. A delta has the removed extremes after that.
"""

import itertools
import zlib
from collections.abc import Iterator
from typing import Any

from materializer.database import Key, key_from_json, key_to_json
from materializer.planning.groups.totals import TotalsDesign
from materializer.view_kinds.groups.summaries import Delta, Extremes, Summary
from materializer.view_kinds.groups.sums import Sum


def sealed(values: Key) -> bytes:
    text = key_to_json(values).encode()
    return b"%08x%s" % (zlib.crc32(text), text)


def unsealed(data: bytes) -> Key | None:
    """None if the bytes are not as they were written."""
    text = data[8:]
    return key_from_json(text.decode()) if text and data[:8] == b"%08x" % zlib.crc32(text) else None


class StoredForms:
    """The writer and reader of one design's summaries and deltas. Equal summaries have equal bytes."""

    def __init__(self, design: TotalsDesign) -> None:
        self._sums = len(design.summed)
        self._counts = len(design.counted)
        self._widths = [len(extreme.columns) for extreme in design.extremes]
        self._extremes_width = len(self._widths) + sum(self._widths)
        self._summary_width = 1 + 6 * self._sums + self._counts + self._extremes_width

    def of_summary(self, summary: Summary) -> bytes:
        return sealed(tuple(self._summary_values(summary)))

    def of_delta(self, delta: Delta) -> bytes:
        return sealed((*self._summary_values(delta.change), *self._extremes_values(delta.removed)))

    def summary(self, data: bytes) -> Summary | None:
        """None if the bytes are damaged."""
        values = unsealed(data)
        return self._read_summary(iter(values)) if values and len(values) == self._summary_width else None

    def delta(self, data: bytes) -> Delta | None:
        """None if the bytes are damaged."""
        values = unsealed(data)
        if values is None or len(values) != self._summary_width + self._extremes_width:
            return None
        rest = iter(values)
        return Delta(self._read_summary(rest), self.read_extremes(rest))

    def _summary_values(self, summary: Summary) -> list[Any]:
        values = [summary.rows]
        for count, total, *special in summary.sums:
            # A sum of floats ends in about a thousand zero bits.
            shift = (total & -total).bit_length() - 1 if total else 0
            values += (count, total >> shift, shift, *special)
        return [*values, *summary.counts, *self._extremes_values(summary.extremes)]

    def _extremes_values(self, extremes: Extremes) -> Iterator[Any]:
        for member, width in zip(extremes, self._widths, strict=True):
            yield int(member is not None)
            for value in member or (None,) * width:
                yield value + 0.0 if isinstance(value, float) else value  # A negative zero becomes 0.

    def _read_summary(self, values: Iterator[Any]) -> Summary:
        rows = next(values)
        sums = []
        for _ in range(self._sums):
            count, total, shift, *special = itertools.islice(values, 6)
            sums.append(Sum(count, total << shift, *special))
        return Summary(rows, tuple(sums), tuple(itertools.islice(values, self._counts)), self.read_extremes(values))

    def read_extremes(self, values: Iterator[Any]) -> Extremes:
        members = ((next(values), tuple(itertools.islice(values, width))) for width in self._widths)
        return tuple(member if is_present else None for is_present, member in members)
