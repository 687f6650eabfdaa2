"""What the queries have cost, for tests and benchmarks."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Set

import attrs

from materializer.localdb.status import Status
from materializer.localdb.yql.execution import Usage

_KEPT = 10_000


@attrs.frozen
class LoggedQuery:
    """One query that ran, and what it cost.

    Tables are named relative to the database. A row read through an index counts once, for its table.

    `scanned` has the tables that were read with no bound on the key and no LIMIT to stop the read, and those
    whose ranges were read because a filter kept a join from looking them up.
    """

    text: str
    status: Status
    rows_read: Mapping[str, int]
    rows_written: Mapping[str, int]
    scanned: Set[str]


class QueryLog:
    """The latest queries that ran, oldest first, and totals that cover all since the last `clear`."""

    def __init__(self) -> None:
        self.count = 0
        self.rows_read: Counter[str] = Counter()
        self.rows_written: Counter[str] = Counter()
        self.scans: Counter[str] = Counter()
        self._latest: deque[LoggedQuery] = deque(maxlen=_KEPT)

    def __iter__(self) -> Iterator[LoggedQuery]:
        return iter(tuple(self._latest))

    def __getitem__(self, index: int) -> LoggedQuery:
        return self._latest[index]

    def matching(self, fragment: str) -> list[LoggedQuery]:
        return [query for query in self._latest if fragment in query.text]

    def clear(self) -> None:
        self.count = 0
        for collection in (self.rows_read, self.rows_written, self.scans, self._latest):
            collection.clear()

    def add(self, text: str, status: Status, usage: Usage) -> None:
        written = usage.rows_updated + usage.rows_deleted if status is Status.SUCCESS else Counter()
        self._latest.append(LoggedQuery(text, status, usage.rows_read, written, usage.scanned))
        self.count += 1
        self.rows_read.update(usage.rows_read)
        self.rows_written.update(written)
        self.scans.update(usage.scanned)
