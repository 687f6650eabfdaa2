"""A reader who does all that a page shows, in an empty folder with a local server at the documented URL.

| Block | What is done |
|---|---|
| Any with `title="path"` | The file is written, or with `title="path (continued)"` added to |
| `console` | Each `$ command` must print the lines under it, if there are any. `# exits with 1` gives its status |
| `python` | It runs in the page's namespace, which has `server` and `stack`, an exit stack. It may `await` |
| `sql` with definitions | They join `views.sql`, and are applied and kept. They are verified when the page ends |
| Other `sql` | It runs once the views have caught up |
| `toml` | It must load as settings, with no warning |
| `text`, straight after another | It is that block's output. `...` matches anything, and all white space is equal |

| Comment before a block | Meaning |
|---|---|
| `refused: CODE` | `check` must fail on these definitions, with that code |
| `checked` | These definitions must pass `check`, and are not run |
| `tested in PATH` | That test file runs the block |
| `not run: REASON` | No test can run it |
| `given: NAME` | `given/NAME.md` is played here. It needs no block after it |
"""

import ast
import asyncio
import doctest
import inspect
import math
import os
import re
import shlex
import signal
import sys
import types
from pathlib import Path

import pytest

from materializer import Config, DefinitionError, Materializer, Report
from materializer.cli import command_for, execution, materializer, progress
from tests.manual.pages import commands_of

DOCUMENTED_ADDRESS = "localhost:2136"
SETTINGS = f'ydb.url = "grpc://{DOCUMENTED_ADDRESS}/local"\njob.input.file = "views.sql"\n'
DEFINITION = re.compile(r"^CREATE (?:ASYNC )?((?:MATERIALIZED VIEW|HANDLER) \S+)", re.MULTILINE)
NEEDS_A_SHELL = re.compile(r"^\w+=|\s(\||<|>|>>|&&|<<\S+)\s")


def statements_of(definitions):
    """By what each defines."""
    _, *parts = DEFINITION.split(definitions)
    starts = [found[0] for found in DEFINITION.finditer(definitions)]
    return {name: start + rest for start, name, rest in zip(starts, parts[::2], parts[1::2], strict=True)}


def assert_shows(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE | doctest.DONT_ACCEPT_TRUE_FOR_1
    assert doctest.OutputChecker().check_output(shown, printed, flags), f"shown:\n{shown}\nprinted:\n{printed}"


async def stop(task):
    task.cancel()
    await asyncio.wait([task])


class Player:
    """It plays steps in the working folder. Our own commands run in this process, which saves a second each."""

    def __init__(self, server, stack, capsys, monkeypatch):
        self._server = server
        self._address = server.endpoint.removeprefix("grpc://")
        self._stack = stack
        self._capsys = capsys
        self._module = types.ModuleType("page")
        vars(self._module).update(server=server, stack=stack)
        self._parsed = []  # The work of the command that was just parsed.
        self._keeper = None  # The task that keeps the page's definitions.
        self._engine = None
        self._is_applied = True
        monkeypatch.setitem(sys.modules, "page", self._module)
        monkeypatch.setattr(execution, "execute", lambda work, daemon=False: self._parsed.append((work, daemon)))
        monkeypatch.setattr(execution, "start_logging", lambda level: None)
        monkeypatch.setattr(progress, "_SECONDS_BEFORE_FIRST_LINE", math.inf)  # Only a slow machine would print one.
        self._write("materializer.toml", SETTINGS)

    async def play(self, steps):
        for step in steps:
            try:
                await self._take(step)
            except BaseException as error:
                error.add_note(f"at {step.place}")
                raise
        await self._catch_up()
        if self._engine is not None:
            for view in (await self._engine.parse()).views:
                assert (found := await self._engine.verify(view)).ok, found

    async def _take(self, step):
        text = step.text.replace(DOCUMENTED_ADDRESS, self._address)
        printed = ""
        if step.title is not None:
            self._write(step.title, text)
        elif step.remark == "checked" or step.remark.startswith("refused: "):
            printed = await self._check(text, step.remark.partition(": ")[2])
        elif step.language == "sql" and DEFINITION.search(text):
            await self._define(text)
        elif step.language == "toml":
            self._write("shown.toml", text)
            assert Config.load("shown.toml").warnings == ()
        else:
            run = {"sql": self._query, "python": self._python, "console": self._session}[step.language]
            await self._catch_up()
            printed = await run(text)
        if step.output is not None:
            self._assert_shows(step.output, printed)

    def _assert_shows(self, shown, printed):
        assert_shows(shown.replace(DOCUMENTED_ADDRESS, self._address), printed)

    def _write(self, title, text):
        path = Path(title.removesuffix(" (continued)"))
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a" if title.endswith(" (continued)") else "w", encoding="utf-8") as file:
            file.write(text.replace(DOCUMENTED_ADDRESS, self._address))

    def _printed(self):
        return "".join(self._capsys.readouterr())

    # Definitions

    async def _check(self, definitions, code):
        engine = Materializer(Config.load("materializer.toml").replace(definitions=definitions))
        try:
            await engine.setup(dry_run=True)  # Unlike `validate`, it does not mind what it would create.
        except DefinitionError as error:
            assert code in [problem.code for problem in error.problems], error
            return str(Report(error.problems))
        assert not code, "it is not refused"
        return ""

    async def _define(self, definitions):
        file = Path("views.sql")
        known = statements_of(file.read_text(encoding="utf-8")) if file.exists() else {}
        added = statements_of(definitions)
        if known.keys() & added.keys():  # The earlier definition is an example too.
            await self._catch_up()
        self._write(file.name, "".join((known | added).values()))
        self._is_applied = False

    async def _catch_up(self):
        if not self._is_applied:
            self._is_applied = True
            if self._keeper is not None:
                await stop(self._keeper)
            self._engine = Materializer(Config.load("materializer.toml"))
            await self._engine.apply()
            self._keeper = self._in_background(self._engine.run())
        if self._engine is not None:
            await self._engine.caught_up()

    def _in_background(self, work):
        task = asyncio.create_task(work)
        self._stack.push_async_callback(stop, task)
        return task

    # Programs

    async def _query(self, statement):
        status, printed = await self._materializer(["query", statement])
        assert status == 0, printed
        return printed

    async def _python(self, program):
        self._printed()
        code = compile(program, "<page>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(result := eval(code, vars(self._module))):
            await result
        return self._printed()

    async def _session(self, session):
        assert session.startswith("$ ")
        for line, expected_status, shown in commands_of(session):
            program, *arguments = shlex.split(line, comments=True)
            if program == "materializer" and not NEEDS_A_SHELL.search(re.sub(r"\".*?\"|'.*?'", "", line)):
                status, printed = await self._materializer(arguments)
            else:
                status, printed = await self._shell(line)
            assert status == expected_status, f"$ {line}\n{printed}"
            if shown.strip():
                self._assert_shows(shown, printed)
        return ""

    async def _materializer(self, arguments):
        if arguments[0] == "dev-server" and "--help" not in arguments:
            return await self._dev_server(arguments[1:])
        self._printed()
        with pytest.raises(SystemExit) as parsed:
            command_for(arguments)(arguments, prog_name="materializer")
        if not self._parsed:
            return parsed.value.code, self._printed()
        work, is_daemon = self._parsed.pop()
        if is_daemon:
            task = self._in_background(execution.exit_status(work))
            self._stack.callback(self._assert_is_running, task)
            return 0, ""
        return await execution.exit_status(work), self._printed()

    @staticmethod
    def _assert_is_running(task):
        assert not task.done(), "a command that runs until it is stopped has ended"

    async def _dev_server(self, arguments):
        """The test's own server stands in for it."""
        options = materializer.commands["dev-server"].make_context("dev-server", arguments).params
        if schema := options.get("schema"):
            await self._server.migrate(schema)
        return 0, "grpc://127.0.0.1:2136/local\n"

    async def _shell(self, line):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        own = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        child = await asyncio.create_subprocess_shell(
            line,
            env=own | {"PATH": path},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            printed, _ = await child.communicate()
        except asyncio.CancelledError:
            os.killpg(child.pid, signal.SIGKILL)
            raise
        return child.returncode, printed.decode()
