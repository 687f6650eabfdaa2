"""`Sifter`: running a sieve in pages that the server can bear, and stepping aside where it is of no use."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from materializer.database import Key
from materializer.database.paging import Read, sieve_page
from materializer.database.row_faults import is_too_much
from materializer.errors import DatabaseError
from materializer.logs import log
from materializer.planning.sieves import Sieve, Tally

_FIRST_PAGE = 30
"""It is small, since nothing is known yet of how many rows a key gives, or how wide they are."""
_GROWTH = 8.0
_WARY_GROWTH = 1.25
_PAGE_BYTES = 16 << 20
_SHRINKING = 4
_LONGEST_REST = 64
_TALLY_WIDTH = len(Tally._fields)


class Sifted(NamedTuple):
    """One page: its suspects, the number of its other keys, and that of the rows which those give.

    `load` is its work, as a share of what a page should take. One that `is_void` had too many rows to tell anything.
    """

    suspects: Sequence[Key]
    passed: int
    given: int
    rows_read: int
    following: Key | None
    load: float = 0
    is_void: bool = False


Sift = Callable[[Key | None, int], Awaitable[Sifted]]
"""One attempt at so many rows after a cursor."""


async def sift_page(read: Read, sieve: Sieve, values: Mapping[str, object], cursor: Key | None, size: int) -> Sifted:
    """The `Sift` of a sieve that gives tallies. `values` are those of its pager's filters."""
    found, rows_read, following = await sieve_page(read, sieve, cursor, size, values)
    tallies = [(Tally(*row[:_TALLY_WIDTH]), row[_TALLY_WIDTH:]) for row in found.tuples()]
    passed = [tally for tally, _ in tallies if not tally.is_suspect]
    rows = sum(tally.rows for tally, _ in tallies)
    return Sifted(
        suspects=[key for tally, key in tallies if tally.is_suspect],
        # A sieve over a view's own keys tallies only its suspects.
        passed=sum(tally.keys for tally in passed) if sieve.most_rows else rows_read - len(tallies),
        given=sum(tally.given for tally in passed),
        rows_read=rows_read,
        following=following,
        load=max(2 * rows / max(sieve.most_rows, 1), sum(tally.byte_size for tally, _ in tallies) / _PAGE_BYTES),
        is_void=rows > sieve.most_rows,
    )


def next_size(size: int, growth: float, load: float) -> int:
    """The size of the page after one that took `load` times the work that a page should take."""
    grown = size * growth + 1
    return max(1, int(min(grown, size / load) if load else grown))


class Sifter:
    """The runner of one sieve, in pages of up to `largest` rows.

    After a page that failed, or had mostly suspects, it *rests*: the next pages are left to the comparison row by row.
    That knows how to wait for a server, and how to find the row at fault. Each rest in a row is twice as long, so a
    server that refuses the query is seldom asked.
    """

    def __init__(self, sift: Sift, largest: int) -> None:
        self.largest = largest
        self._sift = sift
        self._size = _FIRST_PAGE
        self._growth = _GROWTH
        self._rest = 0
        self._next_rest = 1

    async def sift(self, cursor: Key | None, most: int) -> Sifted | None:
        """The page after the cursor, or None if that is to be compared row by row."""
        if self._rest:
            self._rest -= 1
            return None
        sifted = await self._sift_what_fits(cursor, most)
        if sifted is None or len(sifted.suspects) > sifted.passed:
            self._rest = self._next_rest - (sifted is None)
            self._next_rest = min(2 * self._next_rest, _LONGEST_REST)
        else:
            self._next_rest = 1
        return sifted

    async def _sift_what_fits(self, cursor: Key | None, most: int) -> Sifted | None:
        size = min(most, self._size)
        while size:
            try:
                sifted = await self._sift(cursor, size)
            except DatabaseError as error:
                log.debug("verify compares a page row by row: %s", error)
                if is_too_much(error):
                    self._shrink(size)
                return None
            if not sifted.is_void:
                self._size = next_size(size, self._growth, sifted.load)
                return sifted
            self._shrink(size)
            size //= _SHRINKING
        return None

    def _shrink(self, size: int) -> None:
        self._size = max(size // _SHRINKING, 1)
        self._growth = _WARY_GROWTH
