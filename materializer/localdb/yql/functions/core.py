"""Built-ins for Optionals, conditions, containers, strings, time and chance."""

import random
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs

from materializer.localdb.status import invalid, terminated
from materializer.localdb.values import numbers, text_forms, types
from materializer.localdb.values.types import BOOL, STRING, UINT32, Type
from materializer.localdb.yql import arithmetic, coercion, comparison
from materializer.localdb.yql.code import ROW, Code, call, emit, literal, pack, placeholders, strict
from materializer.localdb.yql.execution import Execution
from materializer.localdb.yql.functions.registry import Function, Module, passing_null

FUNCTIONS = Module()
_ABSENT = literal(None, types.NULL)


def _stop(reason: str, detail: bytes | None) -> None:
    raise terminated(f"{reason}: {detail.decode(errors='replace')}" if detail else reason)


def _message(message: Code) -> Code:
    return message if message is _ABSENT else coercion.convert(message, STRING)


@FUNCTIONS.builtin("Unwrap")
def _unwrap(value: Code, message: Code = _ABSENT, /) -> Code:
    if not value.type.nullable:
        return value
    template = "{}({}, {}) if ({t} := {}) is None else {t}"
    return emit(template, value.type.required, _stop, "Failed to unwrap empty optional", _message(message), value)


@FUNCTIONS.builtin("Ensure")
def _ensure(value: Code, condition: Code, message: Code = _ABSENT, /) -> Code:
    parts = value, coercion.condition(condition), _stop, "Condition violated", _message(message)
    return emit("{} if {} else {}({}, {})", value.type, *parts)


@FUNCTIONS.builtin("Just")
def _just(value: Code, /) -> Code:
    return emit("{}", types.optional_of(value.type), value)


def _nothing(of: Type, /) -> Code:
    if not of.nullable:
        raise invalid(f"Expected optional type, but got: {of}")
    return literal(None, of)


def _empty_list(item: Type, /) -> Code:
    return literal((), types.list_of(item))


FUNCTIONS["nothing"] = Function("Nothing", _nothing, type_argument=0)
FUNCTIONS["listcreate"] = Function("ListCreate", _empty_list, type_argument=0)


@FUNCTIONS.builtin("Likely")
def _likely(condition: Code, /) -> Code:
    return literal(None, BOOL.optional) if condition.type.kind == "Null" else coercion.condition(condition)


@FUNCTIONS.builtin("COALESCE", "NVL")
def _coalesce(first: Code, /, *others: Code) -> Code:
    if not others:
        return first
    rest = _coalesce(*others)
    # The fallback takes the first type if it can, as a literal that fits does.
    if first.type.kind != "Null" and rest.is_literal:
        rest = coercion.try_convert(rest, first.type.required.optional_if(rest.type.nullable)) or rest
    first, fallback = coercion.unify([first, rest])
    if not first.type.nullable:
        return first
    result = first.type.required.optional_if(rest.type.nullable)
    return emit("{} if ({t} := {}) is None else {t}", result, fallback, first)


def choose(conditions: Sequence[Code], values: Sequence[Code]) -> Code:
    """The value after the first true condition, or else the last one. No other is evaluated."""
    *branches, otherwise = coercion.unify(values)
    pairs = zip(branches, map(coercion.condition, conditions), strict=True)
    return emit(
        "{} if {} else " * len(branches) + "{}", otherwise.type, *(p for pair in pairs for p in pair), otherwise
    )


@FUNCTIONS.builtin("IF")
def _if(condition: Code, then: Code, otherwise: Code = _ABSENT, /) -> Code:
    return choose([condition], [then, otherwise])


@FUNCTIONS.builtin("NANVL")
def _nanvl(value: Code, replacement: Code, /) -> Code:
    if not {value.type.kind, replacement.type.kind} <= types.FLOATS:
        raise invalid(f"NANVL expects Float or Double, but got: {value.type} and {replacement.type}")
    return choose([strict("({t} := {}) != {t}", BOOL, value)], [replacement, value])


@FUNCTIONS.builtin("Abs")
def _abs(value: Code, /) -> Code:
    return arithmetic.unary("abs", value)


def _extreme(pick: Callable[..., Any], first: Code, /, *others: Code) -> Code:
    values = coercion.unify([first, *others])
    comparison.require_comparable(values[0].type)
    template = f"{{}}(({placeholders(len(values))},), key={{}})"
    return strict(template, values[0].type.required, pick, *values, comparison.ordered)


FUNCTIONS.builtin("MAX_OF", "GREATEST")(partial(_extreme, max))
FUNCTIONS.builtin("MIN_OF", "LEAST")(partial(_extreme, min))


@FUNCTIONS.builtin("AsTuple")
def _as_tuple(*items: Code) -> Code:
    return pack(items)


@FUNCTIONS.builtin("AsStruct")
def _as_struct(**members: Code) -> Code:
    struct = types.struct_of((name, code.type) for name, code in members.items())
    return pack([members[name] for name in struct.names], struct)


@FUNCTIONS.builtin("AsList")
def as_list(*items: Code) -> Code:
    if not items:
        return literal((), types.EMPTY_LIST)
    unified = coercion.unify(items)
    return pack(unified, types.list_of(unified[0].type))


def _bytes(text: Code) -> Code:
    return coercion.convert(text, STRING.optional_if(text.type.nullable))


def _offset(position: Code) -> Code:
    return passing_null(coercion.convert(position, UINT32.optional))


@FUNCTIONS.builtin("LENGTH", "LEN")
def _length(text: Code, /) -> Code:
    return strict("len({})", UINT32, _bytes(text))


def substring(text: Any, start: int | None, length: int | None) -> Any:
    return text[start:][:length]


def find(text: Any, sought: Any, start: int | None) -> int | None:
    position: int = text.find(sought, start)
    return None if position < 0 else position


def find_last(text: Any, sought: Any, start: int | None) -> int | None:
    position: int = text.rfind(sought, 0, None if start is None else start + len(sought))
    return None if position < 0 else position


@FUNCTIONS.builtin("SUBSTRING")
def _substring(text: Code, start: Code, length: Code = _ABSENT, /) -> Code:
    if text.type.kind not in ("String", "Null"):
        raise invalid(f"Substring: Expected data type: String, but got: {text.type.required}")
    return call(substring, STRING, _bytes(text), _offset(start), _offset(length))


def _search(search: Callable[..., Any], text: Code, sought: Code, start: Code = _ABSENT, /) -> Code:
    if text.type.kind != "Null":
        sought = coercion.convert(sought, text.type.required)
    return call(search, UINT32.optional, _bytes(text), _bytes(sought), _offset(start))


def _has_affix(method: str, text: Code, affix: Code, /) -> Code:
    return strict(f"{{}}.{method}({{}})", BOOL, *arithmetic.align_strings([text, affix]))


FUNCTIONS.builtin("FIND")(partial(_search, find))
FUNCTIONS.builtin("RFIND")(partial(_search, find_last))
FUNCTIONS.builtin("StartsWith")(partial(_has_affix, "startswith"))
FUNCTIONS.builtin("EndsWith")(partial(_has_affix, "endswith"))


@FUNCTIONS.builtin("ByteAt")
def _byte_at(text: Code, index: Code, /) -> Code:
    at = coercion.convert(index, UINT32)
    return call(lambda data, at: data[at] if at < len(data) else None, types.UINT8.optional, _bytes(text), at)


def _now(of: Type, *_dependencies: Code) -> Code:
    return emit(f"x.now // {types.MICROSECONDS[of.kind]}", of)


for _type in (types.DATE, types.DATETIME, types.TIMESTAMP):
    FUNCTIONS.builtin(f"CurrentUtc{_type.kind}")(partial(_now, _type))


@attrs.frozen
class _Draw:
    """A random value to compute once. Equal draws share it, so a named random number is the same at each use."""

    draw: Callable[[random.Random], Any]
    dependencies: tuple[Any, ...]

    def __call__(self, x: Execution) -> Any:
        return self.draw(x.rng)


def _random(draw: Callable[[random.Random], Any], of: Type, first: Code, /, *others: Code) -> Code:
    """One value for a query, unless an argument depends on the row."""
    if any(dependency.uses_row for dependency in (first, *others)):
        return attrs.evolve(emit("{}(x.rng)", of, draw), variables=ROW)
    return emit("x.once({}({}, {}))", of, _Draw, draw, pack([first, *others]))


def _random_uuid(rng: random.Random) -> bytes:
    return uuid.UUID(int=rng.getrandbits(128), version=4).bytes_le


FUNCTIONS.builtin("Random")(partial(_random, random.Random.random, types.DOUBLE))
FUNCTIONS.builtin("RandomNumber")(partial(_random, lambda rng: rng.getrandbits(64), types.UINT64))
FUNCTIONS.builtin("RandomUuid")(partial(_random, _random_uuid, types.UUID))


@FUNCTIONS.builtin("Version")
def _version() -> Code:
    return literal(b"materializer-local-server", types.STRING)


def typed_literal(of: Type, text: Code, /) -> Code:
    """`Int32('1')`, `Date('2020-01-31')` and the like."""
    if not text.is_literal or text.type.kind not in types.STRINGS:
        raise invalid(f"{of.kind} takes a string literal")
    data = text.value if isinstance(text.value, bytes) else text.value.encode()
    value = text_forms.parse_bytes(data, of)
    overflows = of.kind == "Decimal" and value and abs(value) == numbers.DECIMAL_INF and b"inf" not in data.lower()
    if value is None or overflows:
        raise invalid(f"Invalid value {data.decode(errors='replace')!r} for type {of}")
    return literal(value, of)


@FUNCTIONS.builtin("Decimal")
def _decimal(text: Code, precision: Code, scale: Code, /) -> Code:
    if not all(part.is_literal and part.type.kind in types.INTEGERS for part in (precision, scale)):
        raise invalid("Decimal takes its precision and scale as integer literals")
    return typed_literal(types.decimal(precision.value, scale.value), text)
