"""Deletes the rows that have outlived their table's TTL."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from materializer.localdb.protos import table_pb
from materializer.localdb.status import YdbError
from materializer.localdb.tables.catalog import Catalog
from materializer.localdb.tables.changes import Action, Batch
from materializer.localdb.tables.table import Table
from materializer.localdb.values import types
from materializer.localdb.values.keys import EVERYTHING
from materializer.localdb.values.types import Row

_ROUND_SECONDS = 0.1  # YDB's rounds are an hour apart, for which no test can wait
_NANOSECONDS = {
    table_pb.ValueSinceUnixEpochModeSettings.UNIT_SECONDS: 10**9,
    table_pb.ValueSinceUnixEpochModeSettings.UNIT_MILLISECONDS: 10**6,
    table_pb.ValueSinceUnixEpochModeSettings.UNIT_MICROSECONDS: 10**3,
    table_pb.ValueSinceUnixEpochModeSettings.UNIT_NANOSECONDS: 1,
}


async def expire_rows_forever(catalog: Catalog) -> None:
    while True:
        await asyncio.sleep(_ROUND_SECONDS)
        for table in catalog.tables:
            if table.description.HasField("ttl_settings"):
                with contextlib.suppress(YdbError):  # The table is overloaded or has changed: the next round will do.
                    await _expire_rows(catalog, table)


async def _expire_rows(catalog: Catalog, table: Table) -> None:
    """Delete a table's expired rows in an ordinary transaction, which breaks locks and gives feeds erase records."""
    transaction = catalog.transactions.begin()
    rows = transaction.view(table).scan(table.primary, EVERYTHING)
    expired = list(filter(_is_expired(table, time.time_ns()), rows))
    transaction.write(table, Batch(Action.ERASE, frozenset(table.key), expired))
    await transaction.commit()


def _is_expired(table: Table, now_nanoseconds: int) -> Callable[[Row], bool]:
    ttl = table.description.ttl_settings
    dated = ttl.HasField("date_type_column")
    mode = ttl.date_type_column if dated else ttl.value_since_unix_epoch
    at = table.positions[mode.column_name]
    if dated:
        unit = 1000 * types.MICROSECONDS[table.columns[at].type.kind]
    else:
        unit = _NANOSECONDS[ttl.value_since_unix_epoch.column_unit]
    latest = (now_nanoseconds - mode.expire_after_seconds * 10**9) // unit
    return lambda row: row[at] is not None and row[at] <= latest
