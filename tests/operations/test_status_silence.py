import anyio

from materializer.operations.status import StatusReader
from tests.cli.shop import DEFINITIONS, create_sources


async def test_each_answer_renews_the_patience_of_a_process_that_runs_jobs(world, monkeypatch):
    """Or a handler with many views would show as cut off from a database that is well."""
    deadlines = []
    read_view = StatusReader._view

    async def watched(*arguments):
        deadlines.append(anyio.current_effective_deadline())
        found = await read_view(*arguments)
        deadlines.append(anyio.current_effective_deadline())
        return found

    await create_sources(world)
    monkeypatch.setattr(StatusReader, "_view", watched)
    world.tune(commands={"status_silence": 60})
    async with world.running(DEFINITIONS) as engine:
        assert (await engine.status()).error is None
    before, after = deadlines
    assert before < after < float("inf")
