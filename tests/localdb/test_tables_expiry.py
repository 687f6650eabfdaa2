"""TTL. Source: the page on time to live in YDB's documentation."""

import time

import pytest

from tests.world import until


@pytest.fixture
def server_options():
    return {"expire_rows": True}


@pytest.mark.parametrize(
    ("column", "unit", "per_second"),
    [
        ("Timestamp", "", 10**6),
        ("Datetime", "", 1),
        ("Date", "", 1 / 86400),
        ("Uint32", "AS SECONDS", 1),
        ("Uint64", "AS NANOSECONDS", 10**9),
    ],
)
async def test_rows_past_their_ttl_are_erased_with_a_record_even_after_a_restart(server, db, column, unit, per_second):
    await db.run(f"CREATE TABLE t (k Int32, at {column}, PRIMARY KEY (k))")
    old, recent = (f"CAST({int((time.time() - days * 86400) * per_second)} AS {column})" for days in (4, 1))
    await db.run(f"UPSERT INTO t (k, at) VALUES (1, {old}), (2, {recent}), (3, NULL)")
    await db.run("ALTER TABLE t ADD CHANGEFEED f WITH (MODE = 'KEYS_ONLY', FORMAT = 'JSON')")
    await db.run(f"ALTER TABLE t SET (TTL = Interval('P3D') ON at {unit})")
    await server.restart()
    assert await until(lambda: db.records("t/f")) == [{"erase": {}, "key": [1]}]
    assert sorted(server.state.catalog.get("t").store.rows) == [(2,), (3,)]
