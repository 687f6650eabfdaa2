"""All talk with YDB. Values are wire-level ones (see `values`), and every failure is a `DatabaseError`."""

from materializer.database.batches import MOST_UNCOMMITTED_BARRIERS, Batch
from materializer.database.change_records import ChangeRecords, RecordDecoder, record_timestamp
from materializer.database.client import DDL_SECONDS, Database
from materializer.database.connect import open_database
from materializer.database.describe import Partition, Topic
from materializer.database.failures import TransientError
from materializer.database.feeds import FeedSession
from materializer.database.formatting import key_text, python_values, value_text
from materializer.database.java_keys import java_key_from_json, java_key_to_json
from materializer.database.key_json import key_from_json, key_to_json
from materializer.database.layout import Layout
from materializer.database.locks import LockBusy, LockLost, lock_name
from materializer.database.logins import Logins
from materializer.database.plain_values import plain_rows
from materializer.database.queries import Transaction
from materializer.database.retries import BRIEFLY, Backoff, RetryPolicy, retry
from materializer.database.rows import ResultTooLarge, Rows
from materializer.database.sdk import Driver
from materializer.database.values import from_python, to_python
from materializer.errors import DatabaseError
from materializer.planning.schema import Key

__all__ = [
    "BRIEFLY",
    "DDL_SECONDS",
    "MOST_UNCOMMITTED_BARRIERS",
    "Backoff",
    "Batch",
    "ChangeRecords",
    "Database",
    "DatabaseError",
    "Driver",
    "FeedSession",
    "Key",
    "Layout",
    "LockBusy",
    "LockLost",
    "Logins",
    "Partition",
    "RecordDecoder",
    "ResultTooLarge",
    "RetryPolicy",
    "Rows",
    "Topic",
    "Transaction",
    "TransientError",
    "from_python",
    "java_key_from_json",
    "java_key_to_json",
    "key_from_json",
    "key_text",
    "key_to_json",
    "lock_name",
    "open_database",
    "plain_rows",
    "python_values",
    "record_timestamp",
    "retry",
    "to_python",
    "value_text",
]
