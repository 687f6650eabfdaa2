import os
import pty
import re
import subprocess
import sys

import pytest

from materializer.cli import demo_command
from materializer.cli.demo_shop import Shop
from tests.world import command, spawned, until

PLAIN = {"FORCE_COLOR": "", "TTY_COMPATIBLE": ""}


async def test_plain_lines_off_a_terminal(tmp_path):
    status, out, err = await command(tmp_path, "demo", "--seconds", 1.5, env=PLAIN)
    assert (status, err) == (0, "")
    assert re.search(r"^\d+ changes/s, delay .*, newest row \(\d+, 'Customer", out, re.MULTILINE)
    assert re.search(r", best seller \('\w+', \d+, \d+\)$", out, re.MULTILINE)
    assert "\x1b" not in out
    assert "each view equals its query" in out.splitlines()[-1]


def test_a_live_display_on_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "materializer", "demo", "--seconds", "1"]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        arguments, stdin=theirs, stdout=theirs, stderr=theirs, cwd=tmp_path, env=environment
    ) as child:
        os.close(theirs)
        screen = b""
        try:
            while chunk := os.read(ours, 65536):
                screen += chunk
        except OSError:  # This is how Linux reports the end of a terminal's output.
            pass
        finally:
            os.close(ours)
    text = screen.decode()
    assert child.returncode == 0, text
    assert "\x1b[2K" in text, "no line was redrawn"
    assert re.search(r"\d+ changes/s, delay", text)
    assert re.search(r"\d+ +Customer \d+", text)
    assert re.search(r"revenue.*\n *[a-z]+ +\d+ +\d+", text, re.IGNORECASE)
    assert "each view equals its query" in text


async def test_sigterm_stops_it(tmp_path):
    async with spawned(tmp_path, "demo", "--seconds", 600, env=PLAIN) as process:
        await until(lambda: "changes/s" in process.out)
        process.child.terminate()
        assert (await process.wait(5), process.err) == (0, "")


@pytest.mark.parametrize(("view", "method"), [("order_list", "expected_orders"), ("product_sales", "expected_sales")])
async def test_a_wrong_view_fails_it(monkeypatch, capsys, view, method):
    expected = getattr(Shop, method)
    monkeypatch.setattr(Shop, method, lambda shop: expected(shop) | {(0, "Nobody", "Nothing", 1, 1)})
    assert await demo_command._demo(0) == 1
    assert f"{view} differs from its query" in capsys.readouterr().out
