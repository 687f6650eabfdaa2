"""Errors that look like a row's fault, but are the server's."""

import pytest

from materializer import DatabaseError
from materializer.database.row_faults import is_surely_a_rows_fault
from tests.shop import ORDERS, stock
from tests.world import script

SHIFTED = script(v="SELECT #[ o.id + 100 ]# AS k, o.status AS status FROM orders AS o")
LOCATING = "AS sys_v0"


def seeks_view_keys(text):
    return "AS_TABLE($keys)" in text and "/local/customers" in text and "`name`" not in text


@pytest.mark.parametrize(("status", "shared"), [("PRECONDITION_FAILED", False), ("INTERNAL_ERROR", True)])
async def test_one_failure_to_compute_a_view_key_does_not_keep_a_deleted_row(world, status, shared):
    await stock(world)
    async with world.running(SHIFTED, {"job.shared": shared}) as engine:
        fault = world.faults.fail_queries(LOCATING, status)
        await world.sql("DELETE FROM orders WHERE id = 3")
        await world.assert_converges(engine)
        assert fault.hits == 1


async def test_a_key_is_not_passed_over_while_the_server_fails(world):
    await stock(world)
    async with world.running(SHIFTED) as engine:
        turns = iter([True, False, True])  # Only the query for no keys, which comes between the two tries, passes.
        fault = world.faults.fail_queries(
            lambda text: LOCATING in text and next(turns, False), "INTERNAL_ERROR", times=2
        )
        await world.sql("DELETE FROM orders WHERE id = 3")
        await world.assert_converges(engine)
        assert fault.hits == 2


def test_a_lack_of_memory_is_not_blamed_on_a_row():
    assert is_surely_a_rows_fault(DatabaseError("Failed to unwrap empty optional", "PRECONDITION_FAILED"))
    assert not is_surely_a_rows_fault(DatabaseError("Mkql memory limit exceeded", "PRECONDITION_FAILED"))


async def test_one_failed_read_hides_an_extra_row_from_neither_verify_nor_a_scan(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        await world.sql("UPSERT INTO v (id) VALUES (99)")
        faults = []

        def fail_once(*_):
            faults.append(faults[0] if faults else world.faults.fail_queries(seeks_view_keys, "INTERNAL_ERROR"))

        assert (await engine.verify("v", progress=fail_once)).extra == 1
        faults.append(world.faults.fail_queries(seeks_view_keys, "INTERNAL_ERROR"))
        await engine.scan("v")
        assert (faults[0].hits, faults[-1].hits) == (1, 1)
        await world.assert_converges(engine)


async def test_one_failed_compilation_does_not_change_the_plan(world):
    await stock(world)
    engine = world.engine(SHIFTED)
    await engine.setup()
    fault = world.faults.fail_queries("AS sys_value", "INTERNAL_ERROR")
    assert not (await engine.validate()).problems
    assert fault.hits == 1
