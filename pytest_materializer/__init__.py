"""The pytest plugin: fixtures for a local server with a project's migrations and views, and for an engine on it.

pytest loads this into every test run of the environment. So it stands outside `materializer`, which is slow to import,
and imports that only inside the fixtures. The work is done in `materializer.testing.project`.
"""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

from pytest_materializer import loops
from pytest_materializer.loops import fail

if TYPE_CHECKING:
    from materializer import Config, Materializer
    from materializer.testing import LocalServer
    from materializer.testing.project import Project, Schema

T = TypeVar("T")

_NO_CONFIG = (
    "there is no configuration file {}: name yours in pytest's setting `materializer_config`, "
    "or return a Config from a fixture named `materializer_settings`"
)
_NO_SCHEMA = (
    "no migrations are named, so the views would have no tables to read: "
    'add `materializer_schema = ["migrations"]` to pytest\'s settings, or define a fixture of that name'
)


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    # pytest would rewrite the asserts of all that a plugin's distribution holds. For the library that takes seconds,
    # and there is no public way to decline. With --assert=plain the hook has no such set.
    getattr(getattr(pluginmanager, "rewrite_hook", None), "_must_rewrite", set()).discard("materializer")
    parser.addini("materializer_config", "the configuration file, from the root folder", default="materializer.toml")
    parser.addini("materializer_schema", "the migration files or folders", type="paths")


def pytest_configure(config: pytest.Config) -> None:
    loops.register(config)


@pytest.fixture
def materializer_settings() -> Mapping[str, object] | Config:
    """Override it to return settings to lay over the configuration file, or a Config to use in its place."""
    return {}


@pytest.fixture
def materializer_schema(pytestconfig: pytest.Config) -> Schema:
    """The migrations. Override it to return other paths, or a function that takes the server and makes the tables."""
    return list(pytestconfig.getini("materializer_schema")) or fail(_NO_SCHEMA)


@pytest.fixture
def _materializer_project(
    pytestconfig: pytest.Config,
    materializer_settings: Mapping[str, object] | Config,
    materializer_schema: Schema,
    _materializer_loop: loops.Loop,
) -> Iterator[Project]:
    from materializer.testing.project import local_project

    file = pytestconfig.rootpath / pytestconfig.getini("materializer_config")
    if isinstance(materializer_settings, Mapping) and not file.exists():
        fail(_NO_CONFIG.format(file))
    with pytest.MonkeyPatch.context() as patch:
        # gRPC's core would write a note straight to stderr whenever a server stops.
        patch.setenv("GRPC_VERBOSITY", os.environ.get("GRPC_VERBOSITY", "ERROR"))
        opening = local_project(file, materializer_settings, materializer_schema, patch.setenv)
        with _held(_materializer_loop, opening) as project:
            yield project


@pytest.fixture
def materializer_server(_materializer_project: Project) -> LocalServer:
    """A local server of this test's own, with the migrations and the views applied. MATERIALIZER_URL names it."""
    return _materializer_project.server


@pytest.fixture
def materializer_config(_materializer_project: Project) -> Config:
    """The project's Config, pointed at `materializer_server`."""
    return _materializer_project.config


@pytest.fixture
def materializer_engine(_materializer_project: Project, _materializer_loop: loops.Loop) -> Iterator[Materializer]:
    """A Materializer that runs every handler, and has filled the views."""
    with _held(_materializer_loop, _materializer_project.running()) as engine:
        yield engine


@pytest.fixture
def assert_view(
    _materializer_project: Project, _materializer_loop: loops.Loop, materializer_engine: Materializer
) -> Iterator[Callable[..., Any]]:
    """`rows = await assert_view(name)` catches up, asserts that a view equals its query, and gives its rows by key.

    In a synchronous test it is called without `await`.
    """
    calls = []

    async def look(view: str, timeout: float | None) -> list[dict[str, Any]] | str:
        from materializer import MaterializerError
        from materializer.testing.verdicts import what_is_wrong

        try:
            return await what_is_wrong(materializer_engine, view, timeout) or await _materializer_project.rows(view)
        except MaterializerError as error:
            return f"The view {view} could not be checked: {error}"

    async def awaited(view: str, timeout: float | None) -> list[dict[str, Any]]:
        __tracebackhide__ = True
        return _rows_or_failure(await look(view, timeout))

    def check(view: str, *, timeout: float | None = 30) -> Any:
        __tracebackhide__ = True
        if _materializer_loop.portal:
            return _rows_or_failure(_materializer_loop.portal.call(look, view, timeout))
        calls.append(awaited(view, timeout))
        return calls[-1]

    yield check
    if forgotten := [call for call in calls if inspect.getcoroutinestate(call) == inspect.CORO_CREATED]:
        for call in forgotten:
            call.close()
        fail("assert_view(...) was not awaited, so it has checked nothing")


def _rows_or_failure(found: list[dict[str, Any]] | str) -> list[dict[str, Any]]:
    __tracebackhide__ = True
    if isinstance(found, str):
        raise AssertionError(found)
    return found


@contextlib.contextmanager
def _held(loop: loops.Loop, resource: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """Holds a resource in the test's event loop. If the project is at fault, that is shown with no traceback."""
    from materializer import MaterializerError
    from materializer.tasks import hosted

    stack = contextlib.AsyncExitStack()
    try:
        value = loop.run(stack.enter_async_context(hosted(resource)))
    except MaterializerError as error:
        fail(str(error))
    try:
        yield value
    finally:
        loop.run(stack.aclose())
