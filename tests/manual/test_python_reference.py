"""The Python reference, which MkDocs draws from docstrings, held against the public surface."""

import inspect
import pkgutil
import re

from tests.manual.pages import ROOT
from tests.test_public_surface import SNAPSHOT, is_ours

PAGES = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs/reference/python").glob("*.md"))
SHOWN = {path: pkgutil.resolve_name(path) for path in re.findall(r"^::: (\S+)", PAGES, re.MULTILINE)}
# Their constructors are ours to call.
NOT_MADE_BY_USERS = set(re.findall(r"^::: (\S+)\n +options:\n +merge_init_into_class: false", PAGES, re.MULTILINE))


def pinned():
    """Each name's module, or None if it is only reached through results; the name; and its members' lines."""
    python = SNAPSHOT.read_text().partition("# The command line")[0]
    for heading, text in re.findall(r"^# (.*)\n((?:[^#].*\n)*)", python, re.MULTILINE):
        for name, members in re.findall(r"^(?:class |async with |async )?(\w+).*\n((?: .*\n)*)", text, re.MULTILINE):
            yield heading if heading.startswith("materializer") else None, name, members.splitlines()


def path_of(module, name):
    """Where the reference shows it. A result's class that is not exported goes by its own module."""
    if module:
        return f"{module}.{name}"
    exported = {f"{module}.{name}" for module, name, _ in pinned() if module}
    return next((path for path in SHOWN.keys() - exported if path.endswith(f".{name}")), name)


def listed(documented, section):
    found = re.search(rf"^{section}:\n((?: .*\n?)*)", inspect.cleandoc(documented.__doc__ or ""), re.MULTILINE)
    return re.findall(r"^    \**(\w+)(?: \(.*?\))?: \S", found[1], re.MULTILINE) if found else []


def faults_of_call(path, function, documented):
    if not documented.__doc__:
        yield f"{path} has no docstring"
    names = [name for name in inspect.signature(function).parameters if name not in ("self", "_tuning")]
    if listed(documented, "Args") != names:
        yield f"the Args of {path} are not {names}"


def faults_of(path, members):
    value = SHOWN[path]
    if not is_ours(value):
        yield from faults_of_call(path, value, value)
        return
    if not value.__doc__:
        yield f"{path} has no docstring"
    for line in members:
        name = line.partition("(")[0].split()[-1]
        if name == "__init__" and path not in NOT_MADE_BY_USERS and not getattr(value, "_is_protocol", False):
            yield from faults_of_call(path, value, value)
        elif name.startswith("_"):
            continue
        elif "(" in line:
            yield from faults_of_call(f"{path}.{name}", getattr(value, name), getattr(value, name))
        elif "property " in line:
            if not getattr(value, name).__doc__:
                yield f"{path}.{name} has no docstring"
        elif name not in listed(value, "Attributes"):
            yield f"the Attributes of {path} lack {name}"


def test_the_reference_shows_the_public_names_and_no_others():
    assert set(SHOWN) == {path_of(module, name) for module, name, _ in pinned()}


def test_every_method_argument_and_field_is_described():
    members = {path_of(module, name): lines for module, name, lines in pinned()}
    assert [fault for path in SHOWN for fault in faults_of(path, members.get(path, []))] == []
