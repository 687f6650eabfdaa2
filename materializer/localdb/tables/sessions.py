"""Sessions of the Query and Table services, with their open transactions."""

import asyncio
import contextlib
import secrets
from collections.abc import Iterator
from typing import NamedTuple

from materializer.localdb.options import NODE_ID
from materializer.localdb.protos import query_pb, table_pb
from materializer.localdb.status import Status, YdbError, unsupported
from materializer.localdb.tables.transaction import Mode, Transaction, Transactions

_MAX_SESSIONS = 1000
_MAX_OPEN_TRANSACTIONS = 10

TransactionSettings = query_pb.TransactionSettings | table_pb.TransactionSettings
TransactionControl = query_pb.TransactionControl | table_pb.TransactionControl


class QueryTransaction(NamedTuple):
    """The transaction that a query runs in. It has an id only if it stays open afterwards."""

    transaction: Transaction
    id: str = ""


def _mode(settings: TransactionSettings) -> Mode:
    name = settings.WhichOneof("tx_mode")
    if name is None:
        raise YdbError(Status.BAD_REQUEST, "Transaction mode is not set")
    try:
        return Mode(name)
    except ValueError:
        raise unsupported(f"the transaction mode {name}") from None


class Session:
    """A session of the Query or Table service. `open` has its open transactions, by id."""

    def __init__(self, transactions: Transactions) -> None:
        self.id = f"ydb://session/3?node_id={NODE_ID}&id={secrets.token_hex(12)}"
        self.busy = False
        self.closed = asyncio.Event()
        self.open: dict[str, Transaction] = {}
        self._transactions = transactions

    def begin(self, settings: TransactionSettings, *, any_mode: bool = False) -> QueryTransaction:
        mode = _mode(settings)
        if mode in (Mode.ONLINE, Mode.STALE) and not any_mode:
            raise YdbError(
                Status.BAD_REQUEST, f"Failed to begin transaction: open transactions not supported for {mode.value}"
            )
        if len(self.open) >= _MAX_OPEN_TRANSACTIONS:
            raise YdbError(Status.BAD_SESSION, f"Too many transactions, current active: {len(self.open)}")
        begun = QueryTransaction(self._transactions.begin(mode, interactive=True), secrets.token_hex(13))
        self.open[begun.id] = begun.transaction
        return begun

    def take(self, transaction_id: str) -> Transaction:
        """Remove an open transaction. Unless the caller commits it or puts it back, that is its rollback."""
        if transaction_id not in self.open:
            raise YdbError(Status.NOT_FOUND, f"Transaction not found: {transaction_id}")
        return self.open.pop(transaction_id)

    @contextlib.contextmanager
    def transaction_of(self, control: TransactionControl | None) -> Iterator[QueryTransaction]:
        """Find or begin the transaction of a query. An error in the block ends it."""
        if control is None:
            current = QueryTransaction(self._transactions.begin())
        elif control.HasField("tx_id"):
            current = QueryTransaction(self.take(control.tx_id), "" if control.commit_tx else control.tx_id)
        elif not control.HasField("begin_tx"):
            raise YdbError(Status.BAD_REQUEST, "wrong TxControl: tx_selector must be set")
        elif control.commit_tx:
            current = QueryTransaction(self._transactions.begin(_mode(control.begin_tx)))
        else:
            # Of all the ways to open a transaction, only ExecuteQuery does not look at its mode.
            current = self.begin(control.begin_tx, any_mode=isinstance(control, query_pb.TransactionControl))
            self.take(current.id)
        yield current
        if current.id:
            self.open[current.id] = current.transaction


class Sessions:
    """The sessions that clients have created since the server last started."""

    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions
        self._sessions: dict[str, Session] = {}

    def create(self) -> Session:
        if len(self._sessions) >= _MAX_SESSIONS:
            raise YdbError(Status.OVERLOADED, f"Active sessions limit exceeded, maximum allowed: {_MAX_SESSIONS}")
        session = Session(self._transactions)
        self._sessions[session.id] = session
        return session

    def get(self, session_id: str) -> Session:
        if not session_id:
            raise YdbError(Status.BAD_REQUEST, "Empty session id")
        if session_id not in self._sessions:
            raise YdbError(Status.BAD_SESSION, f"Session not found: {session_id}")
        return self._sessions[session_id]

    def close(self, session: Session) -> None:
        self._sessions.pop(session.id, None)
        session.open.clear()
        session.closed.set()

    @contextlib.contextmanager
    def use(self, session_id: str) -> Iterator[Session]:
        """Hold a session for one request."""
        session = self.get(session_id)
        if session.busy:
            raise YdbError(Status.SESSION_BUSY, "Pending previous query completion")
        session.busy = True
        try:
            yield session
        except YdbError as error:
            if error.status in (Status.BAD_SESSION, Status.SESSION_EXPIRED):
                self.close(session)
            raise
        finally:
            session.busy = False
