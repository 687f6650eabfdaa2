"""JSON_ARRAYAGG and STRING_AGG: the texts of a group's members, put together in their order."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from materializer.batches import Bisection
from materializer.database import Key
from materializer.language.sql.branches import Collected
from materializer.planning.groups.ordered_members import OrderedMembers
from materializer.planning.lowering.documents import MOST_DOCUMENT_BYTES, TOO_LARGE
from materializer.view_kinds.groups.summaries import Outcome
from materializer.view_kinds.ordered_members import PAGE, members_of_several, read_members
from materializer.view_kinds.protocol import TooManyRows, ViewReader

_MOST_BYTES_IN_A_BATCH = 2 * MOST_DOCUMENT_BYTES


class Collection:
    """One group's value while it grows. The members have their text at `position`."""

    def __init__(self, collected: Collected, position: int) -> None:
        is_array = collected.separator is None
        self._separator = b"," if collected.separator is None else collected.separator
        self._brackets = (b"[", b"]") if is_array else (b"", b"")
        self._seen: set[str | bytes] | None = set() if collected.is_distinct else None
        self._position = position
        self._pages: list[bytes] = []
        self._is_text = True
        self.size = len(b"".join(self._brackets)) - len(self._separator)

    def take(self, members: Sequence[Key], size: int = 0) -> bool:
        texts = [member[self._position] for member in members if member[self._position] is not None]
        if self._seen is not None:
            texts = [text for text in dict.fromkeys(texts) if text not in self._seen]
            self._seen.update(texts)
        if texts:
            self._is_text = isinstance(texts[0], str)
            self._pages.append(self._separator.join(map(str.encode, texts) if self._is_text else texts))
            self.size += len(self._separator) + len(self._pages[-1])
        return self.size <= MOST_DOCUMENT_BYTES

    def outcome(self) -> Outcome:
        if self.size > MOST_DOCUMENT_BYTES:
            return Outcome(None, TOO_LARGE)
        whole = self._separator.join(self._pages).join(self._brackets)
        return Outcome((whole.decode() if self._is_text else whole) if self._pages else None)


def _batches(sizes: Mapping[Key, int], most_rows: int) -> Iterator[list[Key]]:
    batch: list[Key] = []
    rows = 0
    for selector, size in sizes.items():
        if batch and rows + size > most_rows:
            yield batch
            batch = []
            rows = 0
        batch.append(selector)
        rows += size
    if batch:
        yield batch


async def collect(
    view: ViewReader, collected: Collected, plan: OrderedMembers, sizes: Mapping[Key, int]
) -> dict[Key, Outcome]:
    """By selector. `sizes` has about how many members each has.

    It raises TooManyRows if several are too large together.
    """
    new_collection = functools.partial(Collection, collected, plan.columns.index(collected.argument))
    outcomes: dict[Key, Outcome] = {}
    total = 0
    batches = Bisection(_batches(sizes, plan.most_rows))
    for some in batches:
        if len(some) == 1:
            first_page = PAGE if sizes[some[0]] < PAGE else None
            collections = {some[0]: await read_members(view, plan, some[0], new_collection, first_page)}
        elif members := await members_of_several(view, plan, some):
            collections = {selector: new_collection() for selector in some}
            for selector, collection in collections.items():
                collection.take(members[selector])
        else:
            batches.split(some)
            continue
        outcomes |= {selector: each.outcome() for selector, each in collections.items()}
        total += sum(each.size for each in collections.values())
        if total > _MOST_BYTES_IN_A_BATCH and len(sizes) > 1:
            raise TooManyRows
    return outcomes
