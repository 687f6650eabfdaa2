"""The limit on the left side of a look-up join, which YDB before 25.4 stores whole."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from materializer.localdb.status import Status, YdbError
from materializer.localdb.values import types
from materializer.localdb.values.types import Row, Type
from materializer.localdb.yql.execution import Execution, Producer

_WIDTHS = {kind: bits // 8 for kind, bits in types.INTEGER_BITS.items()} | {
    "Bool": 1,
    "Date": 2,
    "Date32": 4,
    "Datetime": 4,
    "Float": 4,
    "Decimal": 16,
    "Uuid": 16,
}
_OTHER_WIDTH = 8
_TEXTS = types.STRINGS | types.DOCUMENTS
_MAX_CHARACTER_BYTES = 4


def limited(source: Producer, columns: Mapping[int, Type]) -> Producer:
    """The same rows, refused if the given columns of them are together too large."""
    if not columns:
        return source
    texts = [itemgetter(at) for at, of in columns.items() if of.kind in _TEXTS]
    containers = {at: of for at, of in columns.items() if of.items}
    width = sum(_WIDTHS.get(of.kind, _OTHER_WIDTH) for of in columns.values() if of.kind not in _TEXTS and not of.items)

    def rows(x: Execution) -> list[Row]:
        found = source(x)
        limit = x.join_limit_bytes
        if limit is None:
            return found
        # Counting characters is much cheaper than encoding them, and nearly always settles it.
        characters = sum(sum(map(len, filter(None, map(text, found)))) for text in texts)
        at_most = width * len(found) + characters * _MAX_CHARACTER_BYTES + _total_size(found, containers)
        if at_most > limit and (size := _total_size(found, columns)) > limit:
            message = f"Intermediate data materialization exceeded size limit ({size} > {limit})."
            raise YdbError(Status.PRECONDITION_FAILED, f"{message} The left side of a look-up join is stored whole.")
        return found

    return rows


def _total_size(rows: Sequence[Row], columns: Mapping[int, Type]) -> int:
    return sum(_size(row[at], of) for at, of in columns.items() for row in rows)


def _size(value: Any, of: Type) -> int:
    if value is None:
        return 0
    if of.kind in _TEXTS:
        return len(value if isinstance(value, bytes) or value.isascii() else value.encode())
    if of.kind == "List":
        return sum(_size(item, of.items[0]) for item in value)
    return sum(map(_size, value, of.items)) if of.items else _WIDTHS.get(of.kind, _OTHER_WIDTH)
