"""How a value becomes a view column's type, on the server, and never silently NULL.

Only casts that YDB's documentation lists are used; the rest go through `String`.
"""

from collections.abc import Callable

import attrs

from materializer.planning.schema import Column, Type
from materializer.planning.yql import bytes_literal

INTEGERS = {
    **{f"Int{bits}": range(-(2 ** (bits - 1)), 2 ** (bits - 1)) for bits in (8, 16, 32, 64)},
    **{f"Uint{bits}": range(2**bits) for bits in (8, 16, 32, 64)},
}
FLOATS = {"Float", "Double"}
NUMBERS = {*INTEGERS, *FLOATS, "Decimal"}
TEXTS = {"String", "Utf8"}
JSONS = {"Json", "JsonDocument"}
INTERVALS = {"Interval", "Interval64"}
MOMENT_PRECISION = {"Date": 0, "Date32": 0, "Datetime": 1, "Datetime64": 1, "Timestamp": 2, "Timestamp64": 2}
_WIDE_MOMENTS = {"Date32", "Datetime64", "Timestamp64"}
UNKEYABLE = {*FLOATS, *JSONS, "Yson"}
STORABLE = {*NUMBERS, *TEXTS, *JSONS, *INTERVALS, *MOMENT_PRECISION, "Bool", "Uuid", "Yson", "DyNumber"}


def same_wire_value(a: Type, b: Type) -> bool:
    """Whether equal values of the two types are the same Python value."""
    return a.name == b.name or (a.name in INTEGERS and b.name in INTEGERS)


def fits(kind: Type, value: object) -> bool:
    """Whether a column of this type can hold the value, as far as NULL and the range of an integer go."""
    if value is None:
        return kind.optional
    # A range is searched item by item for anything but an int.
    return kind.name not in INTEGERS or (isinstance(value, int) and value in INTEGERS[kind.name])


def is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data


def widens(source: Type, target: Type) -> bool:
    """Whether every value of `source` is also one of `target`."""
    if source.name in INTEGERS and target.name in INTEGERS:
        narrow = INTEGERS[source.name]
        wide = INTEGERS[target.name]
        return wide.start <= narrow.start and narrow.stop <= wide.stop
    return source.name == target.name or (source.name, target.name) in {
        ("Utf8", "String"),
        ("Float", "Double"),
        ("Json", "Utf8"),
        ("Json", "String"),
    }


def holds(source: Type, target: Type) -> bool:
    """Whether `target` keeps every value of `source`, even in another kind of type, as a Decimal does an integer."""
    if widens(source, target):
        return True
    if source.name in INTEGERS and target.name in FLOATS:
        return INTEGERS[source.name].stop <= 2 ** (24 if target.name == "Float" else 53)
    if target.family == "Decimal" and (source.name in INTEGERS or source.family == "Decimal"):
        return all(have >= need for have, need in zip(digits(target), digits(source), strict=True))
    if source.name in MOMENT_PRECISION and target.name in MOMENT_PRECISION:
        in_range = target.name in _WIDE_MOMENTS or source.name not in _WIDE_MOMENTS
        return in_range and MOMENT_PRECISION[source.name] <= MOMENT_PRECISION[target.name]
    return (source.name, target.name) == ("Interval", "Interval64")


def digits(kind: Type) -> tuple[int, int]:
    """The most digits that an integer or a Decimal has before the point, and after it."""
    if kind.name in INTEGERS:
        return len(str(INTEGERS[kind.name].stop)), 0
    precision, scale = map(int, kind.name.removeprefix("Decimal(").removesuffix(")").split(","))
    return precision - scale, scale


def microseconds_in(moment: Type) -> int:
    """Those in one step of this type."""
    return (86_400_000_000, 1_000_000, 1)[MOMENT_PRECISION[moment.name]]


def comparable(a: Type, b: Type) -> bool:
    groups = (NUMBERS, TEXTS, INTERVALS, MOMENT_PRECISION)
    if any(a.family in group and b.family in group for group in groups):
        return True
    return a.name == b.name and a.name not in UNKEYABLE


def as_lookup_key(value: str, source: Type, column: Type) -> str:
    """YQL that equals a value of the column just when `value` does, in a type by which YDB looks the column up.

    A join of other types, such as String with Utf8 or Date with Timestamp, reads the whole table.
    """
    plain_numbers = {source.name, column.name} <= {*INTEGERS, *FLOATS}
    if source.name == column.name or plain_numbers or (source.name, column.name) == ("Utf8", "String"):
        return value
    if {source.name, column.name} & FLOATS:  # Nothing casts a float to a Decimal exactly.
        return value
    cast = f"CAST({value} AS {column.name})"
    is_exact = holds(source, column) or source.name in TEXTS  # Bytes that are not text give NULL, and join nothing.
    return cast if is_exact else f"IF({cast} = {value}, {cast}, NULL)"


@attrs.frozen
class Conversion:
    """A way from one type to another.

    Attributes:
        apply: What turns a value's YQL into that of the result, which is NULL where the conversion fails.
        fallible: Whether it can fail.
        rounds: Whether distinct values can become one.
        caveat: What else a user should know of it.
    """

    apply: Callable[[str], str]
    fallible: bool = True
    rounds: bool = False
    caveat: str = ""


def conversion(source: Type, target: Type) -> Conversion | None:
    """The way from one type to the other, or None if there is none."""
    if source.name == target.name:
        return Conversion(lambda value: value, fallible=False)
    if source.family == "Null":
        return Conversion(lambda _: f"CAST(NULL AS {target.name}?)", fallible=False) if target.optional else None
    if widens(source, target):
        return Conversion(_cast_to(target), fallible=False)
    return _to_number(source, target) or _by_cast(source, target) or _through_text(source, target)


def _cast_to(target: Type) -> Callable[[str], str]:
    return lambda value: f"CAST({value} AS {target.name})"


def _to_number(source: Type, target: Type) -> Conversion | None:
    """The way from a number to another, or from text to a Decimal."""
    origin = source.family
    goal = target.family
    cast = _cast_to(target)
    if goal == "Decimal" and (origin in FLOATS | TEXTS or (origin == goal and _scale(source) > _scale(target))):
        return Conversion(lambda value: cast(_cut(value, _scale(target))), rounds=origin not in TEXTS)
    if origin in NUMBERS and goal in NUMBERS:
        is_exact = goal == "Decimal" or (origin in INTEGERS and goal in INTEGERS) or holds(source, target)
        return Conversion(cast, rounds=not is_exact)
    return None


def _by_cast(source: Type, target: Type) -> Conversion | None:
    """The other ways that are a single CAST."""
    origin = source.family
    goal = target.family
    cast = _cast_to(target)
    if origin in MOMENT_PRECISION and goal in MOMENT_PRECISION:
        return Conversion(cast, rounds=MOMENT_PRECISION[goal] < MOMENT_PRECISION[origin])
    if {origin, goal} <= INTERVALS or {origin, goal} <= JSONS:
        return Conversion(cast)
    if origin in INTEGERS and goal == "Bool":
        return Conversion(cast, rounds=True, caveat="any number but 0 is true, where the Java tool wrote false")
    return None


def _through_text(source: Type, target: Type) -> Conversion | None:
    """The way from text or JSON, or to them."""
    origin = source.family
    goal = target.family
    cast = _cast_to(target)

    def apply(value: str) -> str:
        text = _as_text(value, source)
        return text if goal == "String" else cast(text)

    if origin in TEXTS | JSONS and MOMENT_PRECISION.get(goal) == 1:
        # The Java tool read these without a zone, and without the seconds if they were zero.
        endings = ("", " || 'Z'", " || ':00Z'")
        return Conversion(lambda value: f"COALESCE({', '.join(cast(_as_text(value, source) + e) for e in endings)})")
    if origin in STORABLE - {"Yson"} and (origin in TEXTS | JSONS or goal in TEXTS | JSONS):
        if origin in FLOATS | INTERVALS:
            return Conversion(apply, caveat="YDB spells some of these values differently from the Java tool")
        return Conversion(apply)
    return None


def _scale(decimal: Type) -> int:
    return digits(decimal)[1]


def _cut(value: str, scale: int) -> str:
    """A number's text without the digits beyond `scale`: the Java tool dropped them, where a CAST would round."""
    text = f"CAST({value} AS String)"
    point = f"Find({text}, '.')"
    exponent = f"COALESCE(Find({text}, 'e'), Find({text}, 'E'))"
    plain = f"{point} IS NOT NULL AND {exponent} IS NULL AND CAST({text} AS Double) IS NOT NULL"
    point_and_digits = 1 + scale if scale else 0
    return f"IF({plain}, Substring({text}, 0u, {point} + {point_and_digits}u), {text})"


def _as_text(value: str, kind: Type) -> str:
    """The value as a `String`, spelt as the Java tool spelt it, since existing views hold such text."""
    text = value if kind.name == "String" else f"CAST({value} AS String)"
    if kind.family == "Decimal" and (scale := _scale(kind)):
        zeros = "0" * scale
        point = f"Find({text}, '.')"
        padding = f"COALESCE(Substring('{zeros}', CAST(Length({text}) - {point} - 1u AS Uint32)), '')"
        zero = f"0E-{scale}" if scale > 6 else f"0.{zeros}"
        whole = f"IF({text} IN ('inf', '-inf', 'nan'), '', '.{zeros}')"
        return f"IF({text} = '0', '{zero}', {text} || IF({point} IS NULL, {whole}, {padding}))"
    if kind.name in FLOATS:
        return f"IF(CAST({text} AS Int64) IS NULL, {text}, {text} || '.0')"
    if MOMENT_PRECISION.get(kind.name) == 1:
        return f"Substring({text}, 0u, IF(EndsWith({text}, ':00Z'), 16u, 19u))"
    if MOMENT_PRECISION.get(kind.name) == 2:
        return f"IF(Length({text}) = 27u AND EndsWith({text}, '000Z'), Substring({text}, 0u, 23u) || 'Z', {text})"
    return text


def converted(value: str, source: Type, column: Column, *, strict: bool) -> str:
    """YQL for `value` in the column's type. If it has none: NULL, or a failed query when `strict`."""
    way = conversion(source, column.type)
    if way is None:
        raise ValueError(f"no conversion from {source} to {column.type}")
    result = way.apply(value)
    if not strict:
        return result
    if way.fallible:
        good = f"{result} IS NOT NULL"
        if column.type.family == "Decimal":  # An overflow is infinity here, not NULL.
            good = f"COALESCE(CAST({result} AS String), 'inf') NOT IN ('inf', '-inf')"
        reason = bytes_literal(f"the value for column {column.name} does not fit {column.type.name}".encode())
        result = f"Ensure({result}, {value} IS NULL OR {good}, {reason})"
    if not column.type.optional and (source.optional or way.fallible):
        result = f"Unwrap({result}, {bytes_literal(f'NULL for NOT NULL column {column.name}'.encode())})"
    return result
