"""The Java tool's modes, and `check --migration`, on a view in that tool's form that groups."""

from tests.compatibility.support import check_migration, java_files, java_mode
from tests.operations.grouped import BY_NAME, helpers
from tests.shop import stock
from tests.world import script


async def test_each_mode_works_before_and_after_setup(world, tmp_path, monkeypatch):
    await stock(world)
    definitions = script(v=BY_NAME)
    file = java_files(tmp_path, world, definitions, {"job.streams.create": "true"})
    status, out, _ = await java_mode(monkeypatch, file, "CHECK")
    assert status == 1 and "[missing-helper-table]" in out
    for mode in ("SQL", "SQL_DEBUG"):
        status, out, _ = await java_mode(monkeypatch, file, mode)
        assert status == 0 and "_members1" in out and "_totals1" in out
    status, out, _ = await check_migration(monkeypatch, file)
    assert status == 1 and "which the Java tool cannot read" in out
    assert (await java_mode(monkeypatch, file, "STREAMS"))[0] == 0 and not await helpers(world)

    async with world.running(definitions) as engine:
        assert (await java_mode(monkeypatch, file, "CHECK"))[0] == 0
        assert (await engine.generate()).startswith("-- Nothing is left to set up.")
        [view] = (await engine.check_migration()).views
        assert (view.estimated_rows, view.sweeps, view.missing_indexes) == (3, (), ())
