"""The judges in `benchmarks/`, which would prove nothing if they let a wrong row pass."""

import asyncio
import random
from decimal import Decimal
from types import SimpleNamespace

from benchmarks import nested, proxy, tpch


def test_tpch_has_all_its_queries():
    assert list(tpch.QUERIES) == [f"q{number}" for number in range(1, 23)]


def test_tpch_compares_multisets_and_lets_only_a_float_be_rounded():
    third = {"x": Decimal("0.333333333")}
    assert not tpch.differences([{"x": 1 / 3}], [third | {"_mv_group0": 0}])
    assert tpch.differences([{"x": 1 / 3}], [{"x": Decimal("0.333333335")}])
    assert tpch.differences([{"x": Decimal("0.3333333333")}], [third])
    assert tpch.differences([{"x": 0.0}], [{"x": None}])
    assert tpch.differences([third], [third, third])
    assert tpch.differences([third, third], [third])
    assert tpch.differences([third], [third | {"y": 1}])


def test_a_tpch_view_that_never_changes_proves_nothing():
    assert tpch.Outcome(results=[[{"x": 1}], [{"x": 1}]]).verdict == "unproved"
    assert tpch.Outcome(results=[[{"x": 1}], []]).verdict == "right"
    assert tpch.Outcome(results=[[{"x": 1}], []], faults=["extra"]).verdict == "wrong"


def test_the_cost_of_a_change_leaves_no_table_out():
    read = {"children": 1, "mv/helpers/v_members1": 2, "v": 4, "mv/jobs": 8}
    query = SimpleNamespace(rows_read=read, rows_written={"v": 1, "mv/helpers/v_members1": 1})
    assert nested.Cost.of([query, query]) == nested.Cost(data=14, control=16, written=2)


async def test_the_proxy_delays_both_ways_and_passes_all_in_order_before_it_closes():
    async def echo_at_the_end(reader, writer):
        writer.write(await reader.readexactly(len(sent)))
        await writer.drain()
        writer.close()

    sent, loop = random.Random(0).randbytes(2 << 20), asyncio.get_running_loop()
    async with await asyncio.start_server(echo_at_the_end, proxy.HOST, 0) as server:
        relay = proxy.Proxy(server.sockets[0].getsockname()[1], round_trip=0.04)
        async with await relay.listen() as listener:
            start = loop.time()
            reader, writer = await asyncio.open_connection(*listener.sockets[0].getsockname())
            writer.write(sent)
            assert await reader.read() == sent
            assert loop.time() - start >= 0.04 and relay.bytes == 2 * len(sent)
            writer.close()
