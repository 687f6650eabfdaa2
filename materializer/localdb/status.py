"""YDB statuses, the error that carries one, and how both go into a reply."""

import enum
from typing import Any, TypeVar

from google.protobuf.message import Message

from materializer.localdb.protos import issue_message_pb

Reply = TypeVar("Reply", bound=Message)

_SEVERITY_ERROR = 1


class Status(enum.IntEnum):
    """The statuses of YDB's protocol, with the numbers that `ydb.StatusCode` has."""

    SUCCESS = 400000
    BAD_REQUEST = 400010
    UNAUTHORIZED = 400020
    INTERNAL_ERROR = 400030
    ABORTED = 400040
    UNAVAILABLE = 400050
    OVERLOADED = 400060
    SCHEME_ERROR = 400070
    GENERIC_ERROR = 400080
    TIMEOUT = 400090
    BAD_SESSION = 400100
    PRECONDITION_FAILED = 400120
    ALREADY_EXISTS = 400130
    NOT_FOUND = 400140
    SESSION_EXPIRED = 400150
    CANCELLED = 400160
    UNDETERMINED = 400170
    UNSUPPORTED = 400180
    SESSION_BUSY = 400190
    # These never appear in a reply: they end the call with a gRPC error.
    CONNECTION_LOST = 401010
    UNAUTHENTICATED = 402030
    INVALID_ARGUMENT = 3  # gRPC's own number: the SDK has none for it

    @classmethod
    def of(cls, status: int | str) -> "Status":
        """Find a status by its number or its name."""
        if isinstance(status, str) and status not in cls.__members__:
            raise ValueError(f"{status!r} is not a status; choose from {', '.join(cls.__members__)}")
        return cls[status] if isinstance(status, str) else cls(status)


class StartError(OSError):
    """The server cannot start, as when its port or its data folder is in use."""


class YdbError(Exception):
    """A refusal. Raise it anywhere under a service method, and the client gets its status and message."""

    def __init__(
        self, status: Status, message: str, *, issue_code: int = 0, position: tuple[int, int] | None = None
    ) -> None:
        super().__init__(f"{status.name}: {message}")
        self.status = status
        self.message = message
        self.issue_code = issue_code
        self.position = position  # row and column in a query's text

    def issue(self) -> issue_message_pb.IssueMessage:
        issue = issue_message_pb.IssueMessage(
            message=self.message, issue_code=self.issue_code, severity=_SEVERITY_ERROR
        )
        if self.position:
            issue.position.row, issue.position.column = self.position
        return issue


def unsupported(name: str) -> YdbError:
    """The error for something that YDB has and this server does not."""
    return YdbError(Status.UNSUPPORTED, f"The local server does not implement {name}")


def invalid(message: str) -> YdbError:
    """The error for a query or a type that YDB refuses too. What it may well accept is `unsupported`."""
    return YdbError(Status.GENERIC_ERROR, message)


def terminated(reason: str) -> YdbError:
    """The error for a query that stopped itself while running."""
    return YdbError(Status.PRECONDITION_FAILED, f"Terminate was called, reason: {reason}")


def success(reply_type: type[Reply], result: Message | None = None) -> Reply:
    """Make a good reply from an operation's result, from a reply with no status yet, or from nothing."""
    reply: Any = result if isinstance(result, reply_type) else reply_type()
    fields = reply.DESCRIPTOR.fields_by_name
    if "operation" in fields:
        reply.operation.ready = True
        reply.operation.status = reply.operation.status or Status.SUCCESS
        if result is not None and result is not reply:
            reply.operation.result.Pack(result)
    elif "status" in fields:
        reply.status = reply.status or Status.SUCCESS
    finished: Reply = reply
    return finished


def failure(reply_type: type[Reply], error: YdbError) -> Reply:
    """Make a reply that carries the error, wherever this type of reply keeps its status."""
    reply = reply_type()
    holder: Any = reply
    if "operation" in reply.DESCRIPTOR.fields_by_name:
        holder = holder.operation
        holder.ready = True
    elif "failure" in reply.DESCRIPTOR.fields_by_name:
        holder = holder.failure
    holder.status = error.status
    holder.issues.append(error.issue())
    return reply
