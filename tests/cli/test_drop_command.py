import io

from tests.shop import ORDERS, stock


class Terminal(io.StringIO):
    def isatty(self):
        return True


async def test_drop_shows_what_it_will_do_and_asks_first(cli, world, monkeypatch):
    await stock(world)
    await world.engine(ORDERS).setup()
    drop = ("drop", "v", "--url", world.url)
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    status, _, err = await cli(*drop)
    assert status == 2 and "--yes" in err
    status, out, _ = await cli(*drop, "--dry-run")
    assert status == 0 and out.startswith("Would drop v.\n  DROP TABLE `/local/v`;\n")
    monkeypatch.setattr("sys.stdin", Terminal("n\n"))
    status, _, err = await cli(*drop)
    assert status == 1 and "DROP TABLE `/local/v`;" in err and "Nothing was dropped" in err
    monkeypatch.setattr("sys.stdin", Terminal("y\n"))
    status, out, _ = await cli(*drop)
    assert status == 0 and out.startswith("Dropped v.\n")
    assert (await cli(*drop, "--yes"))[:2] == (0, "v has been dropped already.\n")
