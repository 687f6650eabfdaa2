"""`status` when a module in the table of definitions does not parse."""

from tests.compatibility.test_options import fill_modules
from tests.shop import ORDERS, stock


async def test_status_names_the_error_of_a_handler_that_cannot_start(world):
    await stock(world)
    await world.engine(ORDERS).setup()
    engine = await fill_modules(world, h=ORDERS, g="CREATE ASYNC HANDLER g PROCESS;")
    [problem] = (await engine.validate()).problems
    handlers = (await engine.status()).handlers
    assert set(handlers) == {"h", "g"}
    assert (handlers["g"].state, handlers["g"].cause) == ("stopped", "no owner")
    assert f"{problem.position}: {problem.message}" in handlers["g"].detail

    async with engine.running("h"):
        await engine.caught_up()
        await world.sql("UPDATE `mv/statements` SET statement_text = 'CREATE;'u WHERE module_id = 'h'u")
        for observer in (engine, world.engine(settings={"job.input.mode": "TABLE"})):
            running = (await observer.status()).handlers["h"]
            assert running.owner
            assert "module h" in running.detail
