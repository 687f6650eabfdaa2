"""`examples/minimal`, from its files to its program's output."""

import runpy
import shutil

from tests.manual.pages import ROOT


async def test_the_program_reads_its_own_writes(cli, world, tmp_path, capsys):
    shutil.copytree(ROOT / "examples/minimal", tmp_path, dirs_exist_ok=True)
    settings = tmp_path / "materializer.toml"
    settings.write_text(settings.read_text().replace("grpc://localhost:2136/local", world.url))
    assert world.url in settings.read_text()
    for file in "schema.sql", "data.sql":
        assert await cli("query", "-f", file) == (0, "", "")
    await runpy.run_path(str(tmp_path / "app.py"))["main"]()
    assert capsys.readouterr().out == "[('new', 11, 'Bo')]\n[('shipped', 11, 'Bo')]\n"
