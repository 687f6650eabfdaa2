"""The harness itself."""

import asyncio
import itertools

import pytest

from tests import oracle


async def test_a_statement_can_be_cancelled_at_any_moment(world):
    """The SDK swallows some cancellations, and a test's background writer would then run for ever."""
    for turns in itertools.count():
        task = asyncio.create_task(world.sql("SELECT 1"))
        for _ in range(turns):
            await asyncio.sleep(0)
        if not task.cancel():
            break
        await asyncio.wait([task])
        assert task.cancelled(), f"after {turns} turns of the loop"
    assert turns > 5


@pytest.mark.parametrize(
    ("clauses", "column"),
    [
        ("", "id"),
        ("PRIMARY KEY (id) INDEX by_id ON (id)", "id"),
        ("\nDESTINATION other OPTIONS SKIP_DELETES 'true'", "id"),
        ("(number) PRIMARY KEY (number)", "number"),
    ],
)
def test_the_oracle_skips_no_view_for_its_clauses(clauses, column):
    [query] = oracle.queries(f"CREATE MATERIALIZED VIEW v {clauses} AS\nSELECT t.id AS id FROM t;").values()
    assert oracle.tables_of(query) == ["t"]
    assert oracle.evaluate(query, {"t": (["id"], [{"id": 1}])}) == [{column: 1}]
