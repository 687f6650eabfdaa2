"""What a function is to the compiler: something that turns the code of its arguments into the code of its result."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import attrs

from materializer.localdb.status import invalid
from materializer.localdb.values.types import BOOL, Type
from materializer.localdb.yql import coercion
from materializer.localdb.yql.code import Code, fresh_name, literal, placeholders, strict

Builder = TypeVar("Builder", bound=Callable[..., Any])


def normalized(name: str) -> str:
    """A function's name as it is looked up. Built-in names ignore case and underscores; those in modules do not."""
    return name if "::" in name else name.lower().replace("_", "")


@attrs.frozen
class Function:
    """A function of YQL, as the compiler calls it.

    `build` takes a `Function` where its parameter is annotated so, a `Type` at the position `type_argument`, and `Code`
    everywhere else.
    """

    name: str
    build: Callable[..., Any]
    type_argument: int | None = None

    def apply(self, positional: Sequence["Argument | Type"], named: Mapping[str, Code]) -> "Argument":
        signature = inspect.signature(self.build)
        try:
            bound = signature.bind(*positional, **named)
        except TypeError as error:
            raise invalid(f"{self.name} got the wrong arguments: {error}") from None
        for name, given in bound.arguments.items():
            wants_function = signature.parameters[name].annotation is Function
            if any(
                isinstance(one, Function) != wants_function for one in (given if isinstance(given, tuple) else [given])
            ):
                raise invalid(f"{self.name} expects {'a lambda' if wants_function else 'a value'} as its argument")
        result: Argument = self.build(*positional, **named)
        return result

    def __call__(self, *arguments: Code) -> Code:
        result = self.apply(arguments, {})
        if isinstance(result, Function):
            raise invalid(f"{self.name} gives a callable where a value is expected")
        return result


Argument = Code | Function


class Module(dict[str, Function]):
    """A set of functions by their normalized names, with the ways to add one."""

    def builtin(self, *names: str) -> Callable[[Builder], Builder]:
        def register(build: Builder) -> Builder:
            self.update({normalized(name): Function(name, build) for name in names})
            return build

        return register

    def udf(self, name: str, compute: Callable[..., Any], result: Type, *parameters: Type, mapped: int = 1) -> None:
        """A function with fixed types. Its last Optional parameters may be left out, and then are None.

        NULL for one of the first `mapped` parameters gives NULL, as with YDB's AutoMap flag.
        """
        required = max((at + 1 for at, of in enumerate(parameters) if not of.nullable), default=1)

        def build(*arguments: Code) -> Code:
            if not required <= len(arguments) <= len(parameters):
                raise invalid(f"{name} takes {required} to {len(parameters)} arguments, but got {len(arguments)}")
            given = [*arguments, *(literal(None, of) for of in parameters[len(arguments) :])]
            converted = [
                coercion.convert(code, of.optional_if(at < mapped and code.type.nullable))
                for at, (code, of) in enumerate(zip(given, parameters, strict=True))
            ]
            passed = [
                passing_null(code) if of.nullable else code for code, of in zip(converted, parameters, strict=True)
            ]
            return strict(f"{{}}({placeholders(len(passed))})", result, compute, *passed)

        self.builtin(name)(build)


def passing_null(code: Code) -> Code:
    """The same code typed as required, so that `strict` or `call` lets a NULL through to a helper."""
    return code.typed(BOOL)


def item_variable(of: Type) -> Code:
    """The argument of a lambda that runs once for each item of a list."""
    name = fresh_name()
    return Code(name, of, variables=frozenset({name}))
