"""The lists in the README and the manual, held against the product."""

import re
from pathlib import Path

from materializer.planning.findings import SEVERITIES
from materializer.store.schema import CONTROL_TABLES
from tests.test_public_surface import commands

ROOT = Path(__file__).parent.parent


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def test_ci_runs_the_readme_test_command():
    documented = blocks("README.md", "sh")[1].split(".venv/bin/")[-1].strip()
    assert documented in (ROOT / ".ci/run").read_text().splitlines()


def test_every_problem_code_is_listed_with_its_severity():
    rows = re.findall(r"^\| (`.*?) \| (\w+) \|", (ROOT / "docs/reference/problems.md").read_text(), re.MULTILINE)
    listed = {code: severity for codes, severity in rows for code in re.findall(r"`(.*?)`", codes)}
    files = [*(ROOT / "materializer/language").rglob("*.py"), ROOT / "materializer/definitions/inference.py"]
    source = "".join(file.read_text() for file in files)
    of_text = set(re.findall(r'(?:report|Problem|Refusal|CannotFold)\(\s*"([a-z-]+)"', source))
    # These are put together from parts in the source.
    of_text |= {f"duplicate-{what}" for what in re.findall(r'_by_name\(script, "(\w+)"', source)}
    of_text |= {f"unclosed-{what}" for what in ("comment", "string", "name")}
    assert listed == {**dict.fromkeys(of_text, "error"), "too-many-problems": "note", **SEVERITIES}


def manual():
    return "".join(file.read_text() for file in (ROOT / "docs").rglob("*.md"))


def test_every_command_and_flag_is_documented():
    page = manual()
    names = [path.removeprefix("materializer ") for path, _ in commands()]
    flags = [flag for _, each in commands() for option in each.params for flag in option.opts if flag.startswith("-")]
    assert [word for word in names + flags if word not in page] == []


def test_the_architecture_page_names_every_package_and_no_file_that_is_gone():
    page = (ROOT / "docs/development/architecture.md").read_text()
    packages = [folder.parent.name for folder in (ROOT / "materializer").glob("*/__init__.py")]
    assert [name for name in packages if f"| `{name}` |" not in page] == []
    pages = page + (ROOT / "docs/development/glossary.md").read_text() + (ROOT / "CONTRIBUTING.md").read_text()
    files = re.findall(r"`([\w/]+\.py)`", pages)
    assert [name for name in files if not (ROOT / "materializer" / name).exists() and not (ROOT / name).exists()] == []


def test_the_architecture_page_lists_every_control_table():
    page = (ROOT / "docs/development/architecture.md").read_text()
    assert [name for name in CONTROL_TABLES if f"| `{name}`" not in page] == []
