"""`setup --replica`."""

from tests.cli.conftest import cli  # noqa: F401
from tests.shop import ORDERS, stock


async def test_setup_adds_a_feed_once(world, cli, tmp_path):  # noqa: F811
    await stock(world)
    (tmp_path / "views.sql").write_text(ORDERS)
    arguments = ("setup", "--url", world.url, "--definitions", "views.sql", "--replica", "v")
    added = "ALTER TABLE `/local/v` ADD CHANGEFEED `replica`"
    for flags, shown in ((["--dry-run"], True), ([], True), ([], False)):
        status, out, _ = await cli(*arguments, *flags)
        assert (status, added in out) == (0, shown)
    status, out, err = await cli("setup", "--url", world.url, "--replica", "items", "--replica", "nowhere")
    assert status == 1 and "`/local/items` ADD CHANGEFEED" in out and "no table nowhere" in err
    async with world.engine().replica("v") as view, world.engine().replica("items") as table:
        assert view == table == {}
