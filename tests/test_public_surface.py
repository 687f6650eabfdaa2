"""Pins the public names and the command line. After a deliberate change, run this with UPDATE_SNAPSHOT=1."""

import importlib
import importlib.util
import inspect
import os
import re
import typing
from pathlib import Path

import attrs
import click

from materializer.cli import materializer
from materializer.language.syntax import Handler, View

SNAPSHOT = Path(__file__).with_name("public-surface.txt")
MODULES = (
    "materializer",
    "materializer.testing",
    "materializer.replica",
    "materializer.fastapi",
    "materializer.alembic",
)
SPECIAL = ("__init__", "__aenter__", "__aexit__", "__getitem__", "__iter__", "__len__", "__call__")


def function_line(name, function):
    """Names, kinds and defaults. Annotations are left out: each Python prints them in its own way."""
    signature = inspect.signature(function)
    parameters = [
        each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "_tuning"
    ]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    inner = inspect.unwrap(function)
    kind = "async with " * inspect.isasyncgenfunction(inner) + "async " * inspect.iscoroutinefunction(inner)
    return kind + name + re.sub(r" at 0x[0-9a-f]+", "", text)


def is_ours(value):
    return inspect.isclass(value) and value.__module__.startswith("materializer")


def records_in(annotation):
    # The syntax tree below `Definitions` is not public.
    if is_ours(annotation) and attrs.has(annotation) and annotation not in (View, Handler):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from records_in(argument)


def class_lines(cls, reached):
    """Records that fields and results lead to are added to `reached`: they shape the JSON output too."""
    yield f"class {cls.__name__}({', '.join(base.__name__ for base in cls.__bases__)})"
    fields = {field.name: field for field in attrs.fields(cls)} if attrs.has(cls) else {}
    for name, field in fields.items():
        if not name.startswith("_"):
            yield f"    {name}"
            reached += records_in(field.type)
    members = {name: member for base in reversed(cls.__mro__) if is_ours(base) for name, member in vars(base).items()}
    for name, member in sorted(members.items()):
        member = getattr(member, "__func__", member)
        if name.startswith("_") and name not in SPECIAL:
            continue
        if isinstance(member, property):
            yield f"    property {name}"
        elif inspect.isfunction(member) and not member.__code__.co_filename.startswith("<attrs"):
            yield f"    {function_line(name, member)}"
            reached += records_in(member.__annotations__.get("return"))


def python_lines():
    shown, reached = set(), []
    for module in (importlib.import_module(name) for name in MODULES if importlib.util.find_spec(name)):
        yield f"# {module.__name__}"
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if inspect.isclass(value):
                shown.add(value)
                yield from class_lines(value, reached)
            else:
                yield function_line(name, value) if inspect.isfunction(value) else name
    yield "# Reached through fields and results"
    while left := set(reached) - shown:
        shown.add(cls := min(left, key=lambda each: (each.__name__, each.__module__)))
        yield from class_lines(cls, reached)


def commands(command=materializer, path="materializer"):
    yield path, command
    for name, child in sorted(getattr(command, "commands", {}).items()):
        yield from commands(child, f"{path} {name}")


def command_lines():
    yield "# The command line"
    for path, command in commands():
        yield path
        for each in command.params:
            if isinstance(each, click.Argument):
                yield f"    {each.name.upper()}{'...' * (each.nargs == -1)}"
            else:
                default = f" = {each.default}" if each.show_default else ""
                yield f"    {', '.join(each.opts)}{' VALUE' * (not each.is_flag)}{default}"


def test_the_public_surface_is_unchanged():
    surface = "\n".join([*python_lines(), *command_lines(), ""])
    if os.environ.get("UPDATE_SNAPSHOT"):
        SNAPSHOT.write_text(surface)
    assert surface == SNAPSHOT.read_text(), "if the change is meant, run this test with UPDATE_SNAPSHOT=1"
