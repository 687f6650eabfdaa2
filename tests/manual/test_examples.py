"""Every example in the README and the manual, played as a reader would."""

import contextlib
import sys
from pathlib import Path

import pytest

from materializer.testing import LocalServer
from tests.manual.pages import PAGES, name_of, steps_of
from tests.manual.player import Player
from tests.world import FAST_SERVER

STEPS = {name_of(page): [step for step in steps_of(page) if step.is_run] for page in PAGES}


@pytest.mark.parametrize("page", [page for page, steps in STEPS.items() if steps])
async def test_the_examples_do_what_the_page_says(page, tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    async with LocalServer(**FAST_SERVER | {"require_declare": False}) as server, contextlib.AsyncExitStack() as stack:
        stack.callback(forget_modules, tmp_path)
        await Player(server, stack, capsys, monkeypatch).play(STEPS[page])
    assert [record.exc_text for record in caplog.records if "Unexpected error" in record.message] == []


def forget_modules(folder):
    """Another page may have an `app.py` too."""
    for name, module in list(sys.modules.items()):
        if Path(vars(module).get("__file__") or "").is_relative_to(folder):
            del sys.modules[name]
