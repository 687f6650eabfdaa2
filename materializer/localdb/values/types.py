"""YQL's types, and how their values are held.

| Type | Python value |
|---|---|
| Bool, integers, Float, Double | `bool`, `int`, `float` |
| Decimal | the scaled `int`, as on the wire |
| DyNumber | `decimal.Decimal` |
| String, Yson; Uuid | `bytes`; the 16 bytes in YDB's order |
| Utf8, Json, JsonDocument | `str` |
| dates and intervals | an `int` count of the type's unit |
| dates with a zone | a `zones.Zoned`, which is such an `int` |
| Tuple, Struct; List | `tuple`, a struct's in the order of its member names; `tuple` |

So within one type Python orders values as YDB does. NULL is `None`, which leaves no room for nested Optionals.
"""

import functools
from collections.abc import Iterable
from typing import Any

import attrs

from materializer.localdb.status import invalid, unsupported

Row = tuple[Any, ...]


@attrs.frozen(cache_hash=True)
class Type:
    """A type of YQL. `items` are a container's, `names` a struct's, and `precision` and `scale` a Decimal's."""

    kind: str
    nullable: bool = False
    items: tuple["Type", ...] = ()
    names: tuple[str, ...] = ()
    precision: int = 0
    scale: int = 0

    @property
    def required(self) -> "Type":
        return _with_nullable(self, False) if self.nullable and self.kind != "Null" else self

    @property
    def optional(self) -> "Type":
        return self.optional_if(True)

    def optional_if(self, condition: bool) -> "Type":
        return _with_nullable(self, True) if condition and not self.nullable else self

    @property
    def members(self) -> dict[str, "Type"]:
        return dict(zip(self.names, self.items, strict=True))

    def __str__(self) -> str:
        if self.kind == "Decimal":
            text = f"Decimal({self.precision},{self.scale})"
        elif self.kind == "Struct":
            text = "Struct<" + ",".join(f"'{name}':{item}" for name, item in self.members.items()) + ">"
        elif self.kind in ("List", "Tuple"):
            text = f"{self.kind}<{','.join(map(str, self.items))}>"
        else:
            text = self.kind
        return f"Optional<{text}>" if self.nullable and self.kind != "Null" else text


@functools.lru_cache(maxsize=4096)
def _with_nullable(of: Type, nullable: bool) -> Type:
    return attrs.evolve(of, nullable=nullable)


BOOL, INT32, INT64, FLOAT, DOUBLE = map(Type, ("Bool", "Int32", "Int64", "Float", "Double"))
UINT8, UINT16, UINT32, UINT64 = map(Type, ("Uint8", "Uint16", "Uint32", "Uint64"))
STRING, UTF8, JSON, UUID = map(Type, ("String", "Utf8", "Json", "Uuid"))
DATE, DATETIME, TIMESTAMP, INTERVAL = map(Type, ("Date", "Datetime", "Timestamp", "Interval"))
NULL = Type("Null", nullable=True)
EMPTY_LIST = Type("EmptyList")

INTEGER_BITS = {f"{prefix}{bits}": bits for prefix in ("Int", "Uint") for bits in (8, 16, 32, 64)}
INTEGERS = frozenset(INTEGER_BITS)
FLOATS = frozenset({"Float", "Double"})
NUMBERS = INTEGERS | FLOATS
STRINGS = frozenset({"String", "Utf8"})
DOCUMENTS = frozenset({"Json", "JsonDocument", "Yson"})
INTERVALS = frozenset({"Interval", "Interval64"})
WIDE_TIMES = frozenset({"Date32", "Datetime64", "Timestamp64", "Interval64"})

SECOND = 1_000_000
DAY = 86_400 * SECOND
MICROSECONDS = {"Date": DAY, "Datetime": SECOND, "Timestamp": 1, "Date32": DAY, "Datetime64": SECOND, "Timestamp64": 1}
DATES = frozenset(MICROSECONDS)
ZONED_DATES = {"TzDate": "Date", "TzDatetime": "Datetime", "TzTimestamp": "Timestamp"}
PRIMITIVES = NUMBERS | STRINGS | DOCUMENTS | DATES | INTERVALS | {"Bool", "Uuid", "DyNumber"}

_NARROW_END = 49_673 * DAY  # 2106-01-01
_WIDE_START = -53_375_809 * DAY
_WIDE_END = 53_375_808 * DAY
BOUNDS: dict[str, tuple[int, int]] = {
    **{
        kind: (0, 2**bits - 1) if kind.startswith("U") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        for kind, bits in INTEGER_BITS.items()
    },
    **{
        kind: (_WIDE_START // unit, _WIDE_END // unit - 1) if kind in WIDE_TIMES else (0, _NARROW_END // unit - 1)
        for kind, unit in MICROSECONDS.items()
    },
    "Interval": (1 - _NARROW_END, _NARROW_END - 1),
    "Interval64": (_WIDE_START - _WIDE_END + 1, _WIDE_END - _WIDE_START - 1),
}

_ALIASES = {
    "text": "Utf8",
    "varchar": "String",
    "bytes": "String",
    "tinyint": "Int8",
    "smallint": "Int16",
    "int": "Int32",
    "integer": "Int32",
    "bigint": "Int64",
}
_SPELLINGS = {kind.lower(): kind for kind in PRIMITIVES} | _ALIASES
_LACKING = ("tz", "pg", "_pg", "void", "unit", "generic", "emptylist", "emptydict")


def find_primitive(name: str) -> Type | None:
    kind = _SPELLINGS.get(name.lower())
    return Type(kind) if kind else None


def primitive(name: str) -> Type:
    if found := find_primitive(name):
        return found
    if name.lower().startswith(_LACKING):
        raise unsupported(f"type {name}")
    raise invalid(f"Unknown simple type '{name}'")


def decimal(precision: int, scale: int) -> Type:
    if not 1 <= precision <= 35 or not 0 <= scale <= precision:
        raise invalid(f"Invalid decimal parameters: ({precision},{scale})")
    return Type("Decimal", precision=precision, scale=scale)


def optional_of(item: Type) -> Type:
    if item.nullable:
        raise unsupported("nested Optional types")
    return item.optional


def list_of(item: Type) -> Type:
    return Type("List", items=(item,))


def tuple_of(items: Iterable[Type]) -> Type:
    return Type("Tuple", items=tuple(items))


def struct_of(members: Iterable[tuple[str, Type]]) -> Type:
    ordered = sorted(members, key=lambda member: member[0])
    names = tuple(name for name, _ in ordered)
    if duplicate := first_duplicate(names):
        raise invalid(f"Duplicated member: {duplicate}")
    return Type("Struct", items=tuple(item for _, item in ordered), names=names)


def first_duplicate(names: Iterable[str]) -> str | None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None


def has_resource(of: Type) -> bool:
    """Whether a type holds what only a module's own functions can read, such as a parsed document."""
    return of.kind.startswith("Resource") or any(map(has_resource, of.items))


def has_zone(of: Type) -> bool:
    return of.kind in ZONED_DATES or any(map(has_zone, of.items))


def without_zone(of: Type) -> Type:
    return attrs.evolve(of, kind=ZONED_DATES.get(of.kind, of.kind))


def is_signed(kind: str) -> bool:
    return BOUNDS[kind][0] < 0


def holds(outer: str, inner: str) -> bool:
    """Whether every value of one integer-backed kind is within the bounds of another."""
    return BOUNDS[outer][0] <= BOUNDS[inner][0] and BOUNDS[inner][1] <= BOUNDS[outer][1]


def wider_number(left: str, right: str) -> Type:
    """The result of arithmetic on two numbers: the wider type, and the signed one on a tie."""
    if left in FLOATS or right in FLOATS:
        return DOUBLE if "Double" in (left, right) else FLOAT
    return Type(max(left, right, key=lambda kind: (INTEGER_BITS[kind], is_signed(kind))))


def finer_date(left: str, right: str) -> Type:
    unit = min(MICROSECONDS[left], MICROSECONDS[right])
    wide = left in WIDE_TIMES or right in WIDE_TIMES
    return next(Type(kind) for kind in DATES if MICROSECONDS[kind] == unit and (kind in WIDE_TIMES) == wide)
