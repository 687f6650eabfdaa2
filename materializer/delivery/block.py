"""`Delivering`: what `Materializer.delivering` returns."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

from materializer.errors import ConfigError

T = TypeVar("T")


class Delivering(Generic[T]):
    """A delivery to run, in an `async with` block or in a lifespan. It can be entered again, as an app can restart."""

    def __init__(self, name: str, run: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._name = name
        self._run = run
        self._entered: AbstractAsyncContextManager[T] | None = None

    async def __aenter__(self) -> T:
        if self._entered:
            raise ConfigError(f"This object runs the delivery {self._name} already: call `delivering` for another")
        self._entered = self._run()
        try:
            return await self._entered.__aenter__()
        except BaseException:
            self._entered = None
            raise

    async def __aexit__(self, *failure: Any) -> bool | None:
        assert self._entered is not None
        try:
            return await self._entered.__aexit__(*failure)
        finally:
            self._entered = None
