"""A situation for each rule by which groups are kept. Each ends in a wrong view if its rule is taken out."""

import asyncio
import contextlib
import re

import pytest

from materializer.jobs.owners import Owners, OwnerState
from materializer.operations.wait import Waits
from materializer.view_kinds.groups.reading import GroupReader
from tests.world import until

TABLES = (
    "CREATE TABLE customers (id Int64 NOT NULL, region Int64, PRIMARY KEY (id))",
    "CREATE TABLE orders (id Int64 NOT NULL, customer_id Int64, amount Int64, PRIMARY KEY (id))",
)
DEFINITIONS = """
CREATE MATERIALIZED VIEW v AS
SELECT c.region AS region, COUNT(*) AS n, SUM(o.amount) AS amount, MIN(o.amount) AS least
FROM orders AS o JOIN customers AS c ON c.id = o.customer_id GROUP BY c.region;
"""
MEMBERS = re.compile(r"UPSERT INTO `\S+_members1`").search
DELTAS = re.compile(r"UPSERT INTO `\S+_deltas1`").search
TOTALS = re.compile(r"UPSERT INTO `\S+_totals1`").search
FOLDED = re.compile(r"DELETE FROM `\S+_deltas1`").search
NOTICES = re.compile(r"UPSERT INTO `\S+_notices1`").search
VIEW = "UPSERT INTO `/local/v`"


class Sales:
    """A running view of 30 orders. Order n has the amount n, and is in the region n % 3, as is its customer."""

    def __init__(self, world, owner):
        self._world = world
        self._owner = owner
        self._changes = 0
        self.engine = world.engine(DEFINITIONS, {"job.apply.threads": 2})

    async def start(self):
        await self._owner.enter_async_context(self.engine.running())

    async def stop(self):
        await self._owner.aclose()

    async def change(self):
        """Gives one order in region 0 an amount that it never had."""
        self._changes += 1
        await self._world.sql(f"UPSERT INTO orders (id, amount) VALUES (9, {100 * self._changes})")

    async def crash_before(self, write):
        with self._world.faults.fail_queries(write, "UNAVAILABLE", times=None) as outage:
            await self.change()
            await outage.wait()
            await self.stop()
        await self.start()

    async def until_rows(self, helper, count):
        folder = await self._world.driver.scheme_client.list_directory("/local/mv/helpers")
        [table] = [entry.name for entry in folder.children if entry.name.endswith(f"_{helper}1")]

        async def are_so_many():
            return len(await self._world.rows(f"mv/helpers/{table}")) == count

        await until(are_so_many)

    async def assert_converges(self):
        await self._world.assert_converges(self.engine)

    async def assert_stays_right(self):
        """A wrong helper table may show in the view only at its group's next change."""
        await self.assert_converges()
        await self.change()
        await self.assert_converges()


@pytest.fixture
async def sales(world, caplog):
    await world.sql(*TABLES)
    await world.fill("customers", 6, id="n", region="n % 3")
    await world.fill("orders", 30, id="n", customer_id="n % 6", amount="n")
    async with contextlib.AsyncExitStack() as owner:
        sales = Sales(world, owner)
        await sales.engine.setup()
        await sales.start()
        await sales.engine.caught_up()
        yield sales
    assert not [record for record in caplog.get_records("call") if "scanning" in record.message], "it mends anything"


async def test_a_row_leaves_its_stored_group_when_its_partner_changes_too(world, sales):
    await world.sql(
        "UPSERT INTO orders (id, customer_id) VALUES (6, 1); UPSERT INTO customers (id, region) VALUES (0, 2)"
    )
    await sales.assert_converges()


async def test_a_crash_parts_no_write_from_what_the_next_step_must_know(sales):
    await sales.until_rows("notices", 0)  # An old one would have the next owner look at the group anyway.
    for statement in (NOTICES, MEMBERS, DELTAS, FOLDED):
        await sales.crash_before(statement)
        await sales.assert_converges()


async def test_a_write_that_lands_after_its_time_out_changes_nothing(world, sales):
    for write in (MEMBERS, TOTALS):
        late = world.faults.hold_writes(write, status="TIMEOUT")
        await sales.change()
        await late.wait()
        await sales.change()
        await sales.engine.caught_up()
        await late.release()
        await sales.assert_stays_right()


async def test_a_delta_whose_answer_is_lost_is_not_sent_again(world, sales):
    world.faults.fail_queries(MEMBERS, "UNDETERMINED", after_commit=True)
    next_attempt = world.faults.hold_writes("SET epoch")
    await sales.change()
    await next_attempt.wait()
    await world.fill("orders", 10, first=100, id="n", customer_id="0", amount="n")  # The other lane wakes the group.
    await until(lambda: world.sql("SELECT n FROM v WHERE n > 10"))
    await next_attempt.release()
    await sales.assert_converges()


async def test_a_write_whose_answer_is_lost_still_wakes_the_next_step(world, sales):
    for write in (MEMBERS, TOTALS):
        lost = world.faults.fail_queries(write, "UNDETERMINED", after_commit=True)
        await sales.change()
        await lost.wait()
        await sales.assert_converges()


@pytest.mark.parametrize("write", [MEMBERS, TOTALS], ids=["members", "totals"])
async def test_an_old_owners_write_changes_nothing(world, sales, write):
    late = world.faults.hold_writes(write)
    await sales.change()
    await late.wait()
    await sales.stop()
    await sales.change()
    await sales.start()
    await sales.engine.caught_up()
    await late.release()
    await sales.assert_stays_right()


async def test_a_delta_that_comes_during_a_fold_is_folded_once(world, sales):
    fold = world.faults.hold_writes(TOTALS)
    await sales.change()
    await fold.wait()
    await sales.change()
    await sales.until_rows("deltas", 2)
    await fold.release()
    await sales.assert_stays_right()


async def test_the_next_minimum_goes_while_the_first_is_being_replaced(world, sales, monkeypatch):
    for read, least in (("standings", 0), ("with_lost_extremes", 1)):
        begun, may_go_on = _hold_reads(monkeypatch, read)
        await world.sql(f"DELETE FROM orders WHERE id = {least}")
        await begun.wait()
        await world.sql(f"DELETE FROM orders WHERE id = {least + 3}")
        await sales.until_rows("deltas", 2)
        may_go_on.set()
        await sales.assert_converges()


def _hold_reads(monkeypatch, name):
    """The server can hold only writes."""
    begun, may_go_on, read = asyncio.Event(), asyncio.Event(), getattr(GroupReader, name)

    async def held(*arguments):
        begun.set()
        await may_go_on.wait()
        return await read(*arguments)

    monkeypatch.setattr(GroupReader, name, held)
    return begun, may_go_on


@pytest.mark.parametrize("write", [TOTALS, VIEW], ids=["deltas", "notices"])
async def test_a_new_owner_takes_up_what_is_left(sales, write):
    await sales.crash_before(write)
    await sales.assert_converges()


async def test_shared_mode_has_no_such_fences_and_is_refused(world):
    await world.sql(*TABLES)
    problems = (await world.engine(DEFINITIONS, {"job.shared": True}).validate()).problems
    assert [(each.view, each.severity) for each in problems if each.code == "shared-mode-impossible"] == [
        ("v", "error")
    ]


async def test_verify_waits_for_the_totals_of_an_owner_that_has_not_yet_reported(world, sales, monkeypatch):
    """An offset is committed once the members are written, so it is not enough to wait for the feeds."""
    is_waiting, for_view_alone = asyncio.Event(), Waits.for_view_alone

    async def silent(*_):
        return OwnerState.SILENT

    async def noted(*arguments):
        is_waiting.set()
        await for_view_alone(*arguments)

    fold = world.faults.hold_writes(TOTALS)
    await sales.change()
    await fold.wait()
    monkeypatch.setattr(Owners, "state", silent)
    monkeypatch.setattr(Waits, "for_view_alone", noted)
    verifying = asyncio.create_task(sales.engine.verify("v"))
    await until(lambda: is_waiting.is_set() or verifying.done())
    await fold.release()
    assert (await verifying).examples == ()
