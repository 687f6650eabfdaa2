import pytest

from materializer.cli import execution, materializer
from tests.cli.shop import create_sources, write_config


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Like `command`, but in the test's own event loop, which saves the second that a process takes to start."""
    pending = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(execution, "execute", lambda work, **_: pending.append(work))
    monkeypatch.setattr(execution, "start_logging", lambda level: None)

    async def run(*arguments):
        with pytest.raises(SystemExit) as parsed:
            materializer(list(map(str, arguments)), prog_name="materializer")
        status = await execution.exit_status(pending.pop()) if pending else parsed.value.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
async def shop(world, tmp_path):
    """The arguments for a database that has the source tables and nothing else."""
    await create_sources(world)
    return write_config(tmp_path, world.url)
