"""Telling an error that one row's data causes from one that any query would meet, and finding that row."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from materializer.batches import Bisection
from materializer.database.failures import TransientError
from materializer.errors import DatabaseError
from materializer.planning.schema import Key

T = TypeVar("T")

TIME_OUTS = ("TIMEOUT", "CLIENT_TIMEOUT", "CANCELLED")
_NEVER_A_ROWS_FAULT = ("SCHEME_ERROR", "UNAUTHORIZED", "UNAUTHENTICATED", "UNSUPPORTED", "NOT_FOUND")
_OF_EXPRESSIONS = ("PRECONDITION_FAILED", "GENERIC_ERROR")
_OF_SIZE = ("materialization exceeded", "result size limit exceeded", "memory limit exceeded")


def may_be_a_rows_fault(error: DatabaseError) -> bool:
    return not isinstance(error, TransientError) and error.status not in _NEVER_A_ROWS_FAULT


def is_surely_a_rows_fault(error: DatabaseError) -> bool:
    """The stricter test, for callers that pass over a row without parking it.

    A busy server fails innocent queries for memory too.
    """
    return error.status in _OF_EXPRESSIONS and "memory" not in str(error).lower()


def is_too_much(error: DatabaseError) -> bool:
    """Whether a query failed as one does that reads too many rows. YDB may apply a LIMIT only after a join."""
    return error.status in TIME_OUTS or is_too_large(error)


def is_too_large(error: DatabaseError) -> bool:
    """Whether a query's rows were more than the client or the server would hold."""
    text = str(error).lower()
    return error.status == "TOO_LARGE" or (error.status == "PRECONDITION_FAILED" and any(w in text for w in _OF_SIZE))


async def without_failing_keys(
    call: Callable[[Sequence[Key]], Awaitable[T]], keys: Sequence[Key]
) -> tuple[list[T], dict[Key, str]]:
    """The results of `call` over groups of the keys, and the error of each key whose own data fails it twice.

    `call` must reach the server even with no keys: a query that fails then is no row's fault.
    """
    results: list[T] = []
    errors: dict[Key, str] = {}
    batches = Bisection([keys])
    for some in batches:
        try:
            results.append(await call(some))
            continue
        except DatabaseError as error:
            if not may_be_a_rows_fault(error):
                raise
        await call([])
        if len(some) > 1:
            batches.split(some)
            continue
        try:
            results.append(await call(some))
        except DatabaseError as error:
            if not is_surely_a_rows_fault(error):
                raise
            errors |= dict.fromkeys(some, str(error))
    return results, errors
