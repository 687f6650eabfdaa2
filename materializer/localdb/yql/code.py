"""Typed fragments of Python source, from which expressions are assembled.

In a fragment `r` is the current row and `x` the running query. Nothing from a query's text is ever spliced into
source: values and helper functions travel beside it, under generated names.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType
from typing import Any

import attrs

from materializer.localdb.status import unsupported
from materializer.localdb.values import types
from materializer.localdb.values.types import Row, Type

ROW = frozenset({"r"})

_serial = itertools.count()
_CHEAP = re.compile(r"\w+(\[\d+\])*")
_GENERATED_NAME = re.compile(r"\b([kv]\d+)\b")
_COLUMN = re.compile(r"\br\[(\d+)\]")
_PARAMETER = re.compile(r"\(x\.parameters\[(\w+)\]\)")


@attrs.frozen(eq=False)
class Code:
    """A Python expression, with the YQL type of its value and the constants that it names."""

    source: str
    type: Type
    constants: Mapping[str, Any] = attrs.field(factory=dict)
    # The row, and the arguments of lambdas, that the source reads but does not bind.
    variables: frozenset[str] = frozenset()
    # Literals convert more freely than other values of their type.
    is_literal: bool = False
    value: Any = None

    @property
    def uses_row(self) -> bool:
        """Whether the value may differ within one run of a statement."""
        return bool(self.variables)

    def typed(self, new: Type) -> "Code":
        return Code(self.source, new, self.constants, self.variables, self.is_literal, self.value)

    @property
    def position(self) -> int | None:
        """Where in the row this is, if it is a bare column."""
        match = _COLUMN.fullmatch(self.source)
        return int(match.group(1)) if match else None

    @property
    def positions(self) -> set[int]:
        """The places in the row that this reads."""
        return set(map(int, _COLUMN.findall(self.source)))

    @property
    def parameter(self) -> str | None:
        """The name of the query's parameter, if this is a bare one."""
        match = _PARAMETER.fullmatch(self.source)
        return self.constants[match.group(1)] if match else None


def fresh_name() -> str:
    return f"v{next(_serial)}"


def literal(value: Any, of: Type) -> Code:
    if value is None or isinstance(value, bool):
        return Code(repr(value), of, is_literal=True, value=value)
    name = f"k{id(value)}"
    return Code(name, of, {name: value}, is_literal=True, value=value)


def column(position: int, of: Type) -> Code:
    return Code(f"r[{position}]", of, variables=ROW)


def emit(template: str, result: Type, *parts: Any) -> Code:
    """Fill a template's `{}` with fragments or plain values. `{t}` is a fresh variable."""
    codes = [part if isinstance(part, Code) else literal(part, types.NULL) for part in parts]
    constants: dict[str, Any] = {}
    for code in codes:
        constants.update(code.constants)
    source = template.format(*(code.source for code in codes), t=fresh_name())
    return Code(
        source if _CHEAP.fullmatch(source) else f"({source})",
        result,
        constants,
        frozenset().union(*(code.variables for code in codes)),
    )


def strict(template: str, result: Type, *parts: Any) -> Code:
    """Like `emit`, but NULL if any fragment is. The template must use each fragment once."""
    tests = []
    present = []
    for part in parts:
        if isinstance(part, Code) and part.type.nullable:
            name = part.source if _CHEAP.fullmatch(part.source) else fresh_name()
            tests.append(emit("{} is None" if name == part.source else f"({name} := {{}}) is None", types.BOOL, part))
            part = attrs.evolve(part, source=name)
        present.append(part)
    body = emit(template, result, *present)
    if not tests:
        return body
    return emit(f"None if {placeholders(len(tests), ' or ')} else {{}}", result.optional, *tests, body)


def call(function: Callable[..., Any], result: Type, *arguments: Any) -> Code:
    """Call a helper, unless a fragment among its arguments is NULL."""
    return strict(f"{{}}({placeholders(len(arguments))})", result, function, *arguments)


def placeholders(count: int, separator: str = ", ") -> str:
    return separator.join(itertools.repeat("{}", count))


def pack(items: Sequence[Code], result: Type | None = None) -> Code:
    return emit("(" + "{}, " * len(items) + ")", result or types.tuple_of(item.type for item in items), *items)


def element(container: Code, index: int) -> Code:
    return strict(f"{{}}[{index}]", container.type.items[index], container)


@functools.lru_cache(maxsize=4096)
def _compiled(source: str) -> CodeType:
    return compile(source, "<yql>", "eval")


def _build(source: str, codes: Iterable[Code]) -> Any:
    # With their names numbered anew, most sources are the same as an earlier one.
    pieces = _GENERATED_NAME.split(source)
    names = {name: f"n{number}" for number, name in enumerate(dict.fromkeys(pieces[1::2]))}
    pieces[1::2] = [names[name] for name in pieces[1::2]]
    namespace = {names[name]: value for code in codes for name, value in code.constants.items() if name in names}
    try:
        return eval(_compiled("".join(pieces)), namespace)
    except (SyntaxError, MemoryError):
        raise unsupported("expressions nested this deeply") from None


def evaluator(code: Code) -> Callable[[Any], Any]:
    """A function of the running query, for an expression that reads no row."""
    function: Callable[[Any], Any] = _build(f"lambda x: {code.source}", [code])
    return function


BatchFunction = Callable[[Sequence[Row], Any], list[Any]]


def mapper(code: Code) -> BatchFunction:
    function: BatchFunction = _build(f"lambda rows, x: [{code.source} for r in rows]", [code])
    return function


def selector(condition: Code) -> BatchFunction:
    function: BatchFunction = _build(f"lambda rows, x: [r for r in rows if {condition.source}]", [condition])
    return function
