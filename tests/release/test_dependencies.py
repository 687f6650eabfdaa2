"""The package declares what it imports, and does not count on what the SDK happens to bring."""

import ast
import importlib.metadata
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def normalized(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def imported_modules():
    for file in (ROOT / "materializer").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_every_imported_distribution_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = set(map(normalized, [*project["dependencies"], *extras["fastapi"], *extras["sakey"]]))
    providers = importlib.metadata.packages_distributions()
    foreign = {name.partition(".")[0] for name in imported_modules()} - {"materializer", *sys.stdlib_module_names}
    assert "ydb" in foreign
    assert [name for name in sorted(foreign) if declared.isdisjoint(map(normalized, providers.get(name, ())))] == []
