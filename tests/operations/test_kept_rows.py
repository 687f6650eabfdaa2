"""What the commands say of a view with SKIP_DELETES."""

from tests.shop import ORDERS, stock

KEEPING = ORDERS.replace("`v` AS", "`v` OPTIONS SKIP_DELETES 'true' AS")


async def test_explain_names_the_option(world):
    await stock(world)
    assert "SKIP_DELETES: deletes in the sources are ignored" in await world.engine(KEEPING).explain("v")
    assert "SKIP_DELETES" not in await world.engine(ORDERS).explain("v")


async def test_taking_the_option_off_is_a_warning_until_it_is_adopted(world, caplog):
    await stock(world)
    async with world.running(KEEPING) as engine:
        assert (await engine.validate()).problems == ()
    engine = world.engine(ORDERS)
    [problem] = (await engine.validate()).problems
    assert (problem.code, problem.severity, problem.view) == ("skip-deletes-removed", "warning", "v")
    for dry_run in (True, False):
        caplog.clear()
        await engine.setup(dry_run=dry_run)
        assert problem.message in caplog.text
    caplog.clear()
    async with engine.running():
        assert problem.message in caplog.text
        await engine.caught_up()
    assert (await engine.validate()).problems == ()
