"""From the server's and gRPC's answers to our errors, which tell what is worth another try."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import grpc

from materializer.database.sdk import ydb_status_codes_pb2
from materializer.errors import DatabaseError

_SUCCESS = ydb_status_codes_pb2.StatusIds.SUCCESS
_STATUS_NAMES = {number: name for name, number in ydb_status_codes_pb2.StatusIds.StatusCode.items()}
_NOT_APPLIED = frozenset({"ABORTED", "UNAVAILABLE", "OVERLOADED", "BAD_SESSION", "SESSION_BUSY"})
_MAYBE_APPLIED = frozenset({"UNDETERMINED", "TIMEOUT", "CANCELLED", "SESSION_EXPIRED"})
_ROW_RIGHTS = "(reading a table takes the right select_row; writing it, update_row and erase_row)"
_GRPC_PREAMBLE = re.compile(r"^.*?; last error: [A-Z_]+: (ipv[46]:)?")


class TransientError(DatabaseError):
    """A failure after which the same call may succeed.

    With `outcome_unknown`, this call may have taken effect, or may yet.
    """

    def __init__(self, message: str, status: str = "", outcome_unknown: bool = False) -> None:
        super().__init__(message, status)
        self.outcome_unknown = outcome_unknown


def connection_lost(cause: str) -> TransientError:
    return TransientError(f"CONNECTION_LOST: {cause}", "CONNECTION_LOST", outcome_unknown=True)


def timed_out(cause: str) -> TransientError:
    return TransientError(f"CLIENT_TIMEOUT: {cause}", "CLIENT_TIMEOUT", outcome_unknown=True)


def reworded(error: DatabaseError, message: str) -> DatabaseError:
    """The same kind of error with another message."""
    if isinstance(error, TransientError):
        return TransientError(message, error.status, error.outcome_unknown)
    return DatabaseError(message, error.status)


def check(reply: Any) -> None:
    """Raise unless the `status` of a reply is SUCCESS. An unset one is not."""
    if reply.status == _SUCCESS:
        return
    status = _STATUS_NAMES.get(reply.status, f"STATUS_{reply.status}")
    issues = "; ".join(dict.fromkeys(_issue_texts(reply.issues)))
    message = f"{status}: {issues}" if issues else status
    if status == "ABORTED" and any(map(_is_access_denied, reply.issues)):
        raise DatabaseError(f"UNAUTHORIZED: {issues} {_ROW_RIGHTS}", "UNAUTHORIZED")
    if status in _NOT_APPLIED or status in _MAYBE_APPLIED:
        raise TransientError(message, status, outcome_unknown=status in _MAYBE_APPLIED)
    raise DatabaseError(message, status)


def _is_access_denied(issue: Any) -> bool:
    """Whether an issue is about a missing row right.

    YDB finds that only as it runs a query, and answers with the status of a conflict. Only the text tells:
    the issue's code is also that of a schema change under the query, which passes.
    """
    return "status: AccessDenied" in issue.message or any(map(_is_access_denied, issue.issues))


def _issue_texts(issues: Iterable[Any]) -> Iterator[str]:
    for issue in issues:
        if text := issue.message.strip():
            yield f"{issue.position.row}:{issue.position.column}: {text}" if issue.position.row else text
        yield from _issue_texts(issue.issues)


def from_grpc(error: grpc.aio.AioRpcError) -> DatabaseError:
    details = error.details() or error.code().name
    match error.code():
        case grpc.StatusCode.UNAUTHENTICATED:
            return TransientError(f"UNAUTHENTICATED: {details}", "UNAUTHENTICATED")
        case grpc.StatusCode.PERMISSION_DENIED:
            return DatabaseError(f"UNAUTHORIZED: {details}", "UNAUTHORIZED")
        case grpc.StatusCode.UNIMPLEMENTED:
            return DatabaseError(f"UNSUPPORTED: {details}", "UNSUPPORTED")
        case grpc.StatusCode.DEADLINE_EXCEEDED:
            return timed_out("YDB did not answer in time")
        case grpc.StatusCode.RESOURCE_EXHAUSTED if "larger than max" in details:
            return DatabaseError(f"TOO_LARGE: {details}", "TOO_LARGE")
        case grpc.StatusCode.RESOURCE_EXHAUSTED:
            return TransientError(f"OVERLOADED: {details}", "OVERLOADED", outcome_unknown=True)
    return connection_lost(_GRPC_PREAMBLE.sub("", details))
