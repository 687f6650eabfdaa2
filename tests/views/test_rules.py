"""One situation for each rule of maintenance. It converges with the rule, and the same test fails without it."""

import pytest

from materializer import tasks
from materializer.planning.joins import routes
from materializer.store import fences
from materializer.view_kinds.joins import diff
from materializer.views import partitioner, resolver
from tests.shop import JOINED, ORDERS, VIEW_WRITE, WITH_ITEMS, set_status, stock
from tests.world import script, until


async def a_row_leaves_the_filter(world):
    await stock(world)
    async with world.running(script(v=JOINED + " WHERE #[ o.status = 'new'u ]#")) as engine:
        await set_status(world, 1, "paid")
        await world.assert_converges(engine)


def never_delete(patch):
    patch.setattr(diff, "not_among", lambda owned, given: [])


async def a_child_moves(world):
    await stock(world)
    await world.sql("UPSERT INTO items (id, order_id) VALUES (1, 1)")
    async with world.running(script(v=WITH_ITEMS)) as engine:
        await world.sql("UPSERT INTO items (id, order_id) VALUES (1, 2)")
        await world.assert_converges(engine)


def ignore_old_images(patch):
    only_new = staticmethod(lambda records: list(zip(records.keys, records.new, strict=True)))
    patch.setattr(resolver.Resolver, "images", only_new)


async def _second_change_while_the_first_is_being_written(world, engine, first, second):
    """`first` and `second` are statements. The second has every chance to overtake."""
    held = world.faults.hold_writes(VIEW_WRITE)
    await world.sql(first)
    await held.wait()
    before = world.server.queries.rows_written["v"]
    await world.sql(second)

    async def queued_or_written():
        return world.server.queries.rows_written["v"] > before or (await engine.status()).handlers["h"].queued

    await until(queued_or_written)
    await held.release()
    await world.assert_converges(engine)


async def a_row_changes_twice(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        changes = (f"UPSERT INTO orders (id, status) VALUES (1, '{status}'u)" for status in ("paid", "sent"))
        await _second_change_while_the_first_is_being_written(world, engine, *changes)


def deal_in_turn(patch):
    turns = iter(range(10**6))
    patch.setattr(
        partitioner.Partitioner, "partition", lambda self, route, units: [[]] * (next(turns) % self.lanes) + [units]
    )


async def two_parts_share_a_key(world):
    await stock(world)
    parts = "(SELECT o.id AS id, o.status AS status FROM orders AS o) AS a"
    parts += " UNION ALL (SELECT i.id AS id, i.title AS status FROM items AS i) AS b"
    async with world.running(script(v=parts)) as engine:
        await world.sql("DELETE FROM items ON (id) VALUES (1)")
        await world.assert_converges(engine)


def keep_parts_apart(patch):
    patch.setattr(routes, "overlapping_groups", lambda parts, key: [[part] for part in parts])


async def a_view_key_passes_to_another_main_key(world):
    await stock(world)
    definitions = script(v="SELECT o.code AS code, o.id AS id FROM orders AS o")
    async with world.running(definitions, {"view.v.key": "code"}) as engine:
        held = world.faults.hold_writes("DELETE FROM `/local/v`")
        await world.sql("DELETE FROM orders WHERE id = 1")
        await held.wait()
        await world.sql("UPSERT INTO orders (id, code) VALUES (2, '1'u)")

        async def queued_or_written():
            return ("1", 2) in await world.rows("v", "code, id") or (await engine.status()).handlers["h"].queued

        await until(queued_or_written)
        await held.release()
        await world.assert_converges(engine)


def use_every_lane(patch):
    def by_first_column(self, route, units):
        return [[unit for unit in units if unit[0] % self.lanes == lane] for lane in range(self.lanes)]

    patch.setattr(partitioner.Partitioner, "partition", by_first_column)


async def a_write_lands_after_its_time_out(world):
    await stock(world)
    async with world.running(ORDERS) as engine:
        late = world.faults.hold_writes(VIEW_WRITE, status="TIMEOUT")
        await set_status(world, 1, "paid")
        await late.wait()
        await set_status(world, 1, "sent")
        await engine.caught_up()
        await late.release()
        await world.assert_converges(engine)


async def an_old_owners_write_lands_after_a_takeover(world):
    await stock(world)
    async with world.running(ORDERS):
        late = world.faults.hold_writes(VIEW_WRITE)
        await set_status(world, 1, "paid")
        await late.wait()
    await set_status(world, 1, "sent")
    async with world.running(ORDERS) as engine:
        await late.release()
        await world.assert_converges(engine)


def check_no_fence(patch):
    patch.setattr(fences, "guard", lambda table, condition: "SELECT 1;")


async def the_process_dies_before_its_write(world):
    await stock(world, orders=0)
    await world.sql("UPSERT INTO orders (id, customer_id) VALUES (1, 1)")
    async with world.running(ORDERS):
        await until(lambda: world.rows("v"))
        outage = world.faults.fail_queries(VIEW_WRITE, "UNAVAILABLE", times=None)
        await set_status(world, 1, "paid")
        await outage.wait(3)
    outage.lift()
    async with world.running(ORDERS) as engine:
        await world.assert_converges(engine)


def commit_at_once(patch):
    patch.setattr(tasks.Completion, "hold", lambda self: None)
    patch.setattr(tasks.Completion, "release", lambda self: (setattr(self, "_holds", 0), self._on_done()))


RULES = [
    (a_row_leaves_the_filter, never_delete),
    (a_child_moves, ignore_old_images),
    (a_row_changes_twice, deal_in_turn),
    (two_parts_share_a_key, keep_parts_apart),
    (a_view_key_passes_to_another_main_key, use_every_lane),
    (a_write_lands_after_its_time_out, check_no_fence),
    (an_old_owners_write_lands_after_a_takeover, check_no_fence),
    (the_process_dies_before_its_write, commit_at_once),
]


@pytest.mark.parametrize("situation", [situation for situation, _ in RULES], ids=lambda each: each.__name__)
async def test_the_view_converges(world, situation):
    await situation(world)


@pytest.mark.parametrize(("situation", "break_rule"), RULES, ids=lambda each: each.__name__)
async def test_without_the_rule_it_does_not(world, monkeypatch, situation, break_rule):
    break_rule(monkeypatch)
    with pytest.raises(AssertionError, match=r"missing|stale|extra"):
        await situation(world)
