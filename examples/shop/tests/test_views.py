"""The views by themselves. `assert_view` waits for a view, compares it with its query, and returns its rows."""

from materializer import Config
from materializer.testing import check


async def test_the_views_fit_the_migrations(pytestconfig):
    config = Config.load(pytestconfig.rootpath / "materializer.toml")
    report = await check(config, schema=pytestconfig.rootpath / "migrations", strict=True)
    assert not report.problems, report


async def test_a_cancelled_order_earns_nothing(seeded, materializer_server, assert_view):
    await materializer_server.execute("UPDATE orders SET status = 'cancelled'u WHERE customer_id = 2")

    revenue = await assert_view("seller_revenue")
    assert [(row["seller"], row["revenue"]) for row in revenue] == [("Leaf & Kettle", 1700), ("North Kiln", 1800)]
    assert [row["status"] for row in await assert_view("latest_orders")] == ["placed", "cancelled", None]
