"""What every command owes to the shell around it: exit statuses, and output that arrives or is reported."""

import asyncio
import io
import os
import signal
import subprocess
import sys

import anyio
import click
import pytest
from click.testing import CliRunner

from materializer import Materializer
from materializer.cli import execution, java_command
from materializer.cli.progress import progress_bar
from materializer.cli.stdout import guarded_output


@pytest.mark.parametrize(("mode", "status"), [("CHECK", 130), ("SQL", 130), ("STREAMS", 130), ("LOCAL", 0), ("JOB", 0)])
async def test_only_a_daemon_succeeds_by_being_stopped(mode, status, monkeypatch, tmp_path):
    handlers = {}

    async def stopped(*_, **__):
        handlers[signal.SIGTERM]()
        await anyio.sleep_forever()

    for name in ("parse", "generate", "setup"):
        monkeypatch.setattr(Materializer, name, stopped)
    monkeypatch.setattr(java_command, "run_daemon", stopped)
    monkeypatch.setattr(execution, "start_logging", lambda level: None)
    monkeypatch.setattr(asyncio.SelectorEventLoop, "add_signal_handler", lambda _, n, call: handlers.update({n: call}))
    (tmp_path / "config.xml").write_text("<properties/>")
    arguments = [str(tmp_path / "config.xml"), mode]
    assert (await asyncio.to_thread(CliRunner().invoke, java_command.java_form, arguments)).exit_code == status


def test_a_pipe_gets_utf_8_in_any_locale(monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", pipe)
    with guarded_output():
        click.echo("└─ Аня", nl=False)
    assert pipe.buffer.getvalue().decode() == "└─ Аня"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_one_message():
    with open("/dev/full", "w") as full:
        done = subprocess.run([sys.executable, "-m", "materializer", "--help"], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"error: cannot write the output: No space left on device\n")


def test_short_work_prints_no_progress_off_a_terminal(capsys):
    now = 100
    with progress_bar("Scanning v", clock=lambda: now) as bar:
        for now, done in [(100, 1), (102, 2), (103, 3), (110, 4)]:  # noqa: B007
            bar.show(done, 4, 1.0)
    assert capsys.readouterr().err == "Scanning v: 2 of about 4 rows, ETA 1.0 s\n"
