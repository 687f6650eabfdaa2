"""What the commands say of a view with SKIP_DELETES."""

from tests.engine.shop import ORDERS, stock

KEEPING = ORDERS.replace("`v` AS", "`v` OPTIONS SKIP_DELETES 'true' AS")


async def test_explain_names_the_option(world):
    await stock(world)
    assert "SKIP_DELETES: deletes in the sources are ignored" in await world.engine(KEEPING).explain("v")
    assert "SKIP_DELETES" not in await world.engine(ORDERS).explain("v")
