"""The README, the quick start and the reference pages, held against the product."""

import asyncio
import contextlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from materializer.planning.findings import SEVERITIES
from materializer.store.schema import CONTROL_TABLES
from tests import oracle
from tests.test_public_surface import commands
from tests.world import command, spawned, until

ROOT = Path(__file__).parent.parent
DOCUMENTED_URL = "grpc://localhost:2136/local"


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


class Terminal:
    """Runs documented lines in a copy of the example. The test's database stands in for `dev-server`."""

    def __init__(self, folder, url, stack):
        self.folder = folder
        self._url = url
        self._stack = stack

    def write(self, name, text):
        (self.folder / name).write_text(text.replace(DOCUMENTED_URL, self._url))

    async def run(self, line):
        program, *arguments = shlex.split(line.replace(DOCUMENTED_URL, self._url))
        match program, arguments[0]:
            case "materializer", "dev-server":
                return ""
            case "materializer", "run":
                process = await self._stack.enter_async_context(spawned(self.folder, *arguments))
                await until(lambda: "handler default: running" in process.err)
                return ""
            case "materializer", _:
                status, out, err = await command(self.folder, *arguments)
            case _:
                assert program == "python"
                pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
                child = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=self.folder, **pipes)
                out, err = map(bytes.decode, await child.communicate())
                status = child.returncode
        assert status == 0, f"{line}\n{out}\n{err}"
        return out


@pytest.fixture
async def terminal(world, tmp_path):
    folder = shutil.copytree(ROOT / "examples/minimal", tmp_path / "minimal")
    async with contextlib.AsyncExitStack() as stack:
        terminal = Terminal(folder, world.url, stack)
        terminal.write("materializer.toml", (folder / "materializer.toml").read_text())
        yield terminal


async def test_the_readme_quick_start(terminal, world):
    [definitions], [program] = blocks("README.md", "sql"), blocks("README.md", "python")
    terminal.write("views.sql", definitions)
    terminal.write("materializer.toml", *blocks("README.md", "toml"))
    terminal.write("readme.py", program)
    await world.sql(*((terminal.folder / name).read_text() for name in ("schema.sql", "data.sql")))
    assert await terminal.run("python readme.py") == "2 rows, all right\n"
    await world.sql("DELETE FROM orders WHERE id = 10")
    printed = [await terminal.run(line) for line in blocks("README.md", "sh")[2].splitlines()]
    assert printed[-1] == "order_list: 1 row checked, no differences\nrevenue: 1 row checked, no differences\n"
    assert list(oracle.queries(definitions)) == ["order_list", "revenue"]
    assert await world.differences(definitions) == {}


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
