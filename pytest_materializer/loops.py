"""The event loop that a test's server and engine run in: the test's own, or a thread's if the test is synchronous."""

from __future__ import annotations

import inspect
import sys
import types
from collections.abc import Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import pytest

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from anyio.from_thread import BlockingPortal

_LOOP_SCOPES = ("function", "class", "module", "package", "session")


class Loop(NamedTuple):
    """An event loop. `run` completes a coroutine in it, from a fixture. It has a `portal` if it has its own thread."""

    run: Callable[[Coroutine[Any, Any, Any]], Any]
    portal: BlockingPortal | None = None


def fail(message: str) -> NoReturn:
    raise pytest.fail.Exception(f"materializer: {message}", pytrace=False) from None


def register(config: pytest.Config) -> None:
    """Adds this module's fixtures, and one for each of the loops that pytest-asyncio has, if it is in use."""
    config.pluginmanager.register(sys.modules[__name__])
    if _has_pytest_asyncio(config):
        import pytest_asyncio

        fixtures = types.ModuleType(f"{__name__}.asyncio")
        for scope in _LOOP_SCOPES:
            name = f"_materializer_{scope}_loop"
            fixture = pytest_asyncio.fixture(_new_loop_getter(), name=name, loop_scope=scope)  # type: ignore[call-overload]
            setattr(fixtures, name, fixture)
        config.pluginmanager.register(fixtures)


def _has_pytest_asyncio(config: pytest.Config) -> bool:
    return sys.modules.get("pytest_asyncio.plugin", object()) in config.pluginmanager.get_plugins()


def _new_loop_getter() -> Callable[[], Coroutine[Any, Any, AbstractEventLoop]]:
    """pytest-asyncio notes a fixture's loop scope on its function, so each needs its own."""

    async def running_loop() -> AbstractEventLoop:
        import asyncio

        return asyncio.get_running_loop()

    return running_loop


_materializer_anyio_loop = pytest.fixture(_new_loop_getter(), name="_materializer_anyio_loop")


@pytest.fixture
def _materializer_loop(request: pytest.FixtureRequest) -> Iterator[Loop]:
    if name := _loop_fixture(request):
        yield Loop(request.getfixturevalue(name).run_until_complete)
        return
    from anyio.from_thread import start_blocking_portal

    with start_blocking_portal() as portal:
        yield Loop(lambda coroutine: portal.call(lambda: coroutine), portal)


def _loop_fixture(request: pytest.FixtureRequest) -> str | None:
    """The name of the fixture that gives the test's loop. A synchronous test has none."""
    test = request.node
    if _has_pytest_asyncio(request.config):
        import pytest_asyncio

        if pytest_asyncio.is_async_test(test):
            marked = marker.kwargs.get("loop_scope") if (marker := test.get_closest_marker("asyncio")) else None
            return f"_materializer_{marked or request.config.getini('asyncio_default_test_loop_scope')}_loop"
    if not inspect.iscoroutinefunction(request.function):
        return None
    if "anyio_backend" in request.fixturenames:
        if request.getfixturevalue("anyio_backend_name") != "asyncio":
            pytest.skip("materializer runs only on asyncio")
        return "_materializer_anyio_loop"
    advice = 'set `asyncio_mode = "auto"` in pytest\'s settings, or mark the test with `@pytest.mark.asyncio`'
    if not _has_pytest_asyncio(request.config):
        advice = f"install pytest-asyncio, as `pip install 'materializer[pytest]'` does; then {advice}"
    fail(f"nothing runs the async test {test.name}: {advice}")


@pytest.fixture
def materializer_portal(_materializer_loop: Loop) -> BlockingPortal:
    """For a synchronous test: `materializer_portal.call(materializer_server.execute, yql)` stands for an `await`."""
    return _materializer_loop.portal or fail("materializer_portal is for synchronous tests: use `await` in this one")
