"""What `check --migration` lists because the Java tool 1.15 does not know of it."""

from tests.shop import ORDERS, TABLES, WITH_ITEMS
from tests.world import script


async def test_a_feed_that_stands_in_is_listed_until_the_input_names_it(world):
    await world.sql(*TABLES)
    await world.engine(script(w="SELECT i.id AS id FROM items AS i")).setup()
    engine = world.engine(definitions := script(v=WITH_ITEMS))
    await engine.setup()
    [line] = (await engine.check_migration()).outstanding
    assert "reads items/feed_images in place of feed" in line
    await world.sql("ALTER TABLE items DROP CHANGEFEED feed")
    assert (await engine.check_migration()).outstanding == (line,)
    mended = definitions.replace("`items` CHANGEFEED feed", "`items` CHANGEFEED feed_images")
    assert (await world.engine(mended).check_migration()).ok


async def test_skip_deletes_is_listed(world):
    await world.sql(*TABLES)
    engine = world.engine(ORDERS.replace("`v` AS", "`v` OPTIONS SKIP_DELETES 'true' AS"))
    await engine.setup()
    [line] = (await engine.check_migration()).outstanding
    assert "view v has SKIP_DELETES" in line
