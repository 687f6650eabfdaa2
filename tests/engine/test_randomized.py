"""The view equals its query after any history. HISTORIES and SEED choose how many are played, and which."""

import asyncio
import logging
import os
import time

import pytest
from hypothesis import HealthCheck, Phase, assume, given, note, seed, settings

from tests.engine.deploy_histories import play_deploys, skewed_time
from tests.engine.group_histories import draw, play_groups, watch_recounts
from tests.engine.histories import histories, play
from tests.engine.nested_histories import NestedPlay, draw_nested

HISTORIES = int(os.environ.get("HISTORIES", 5))
SEED = int(os.environ.get("SEED", 1))


@pytest.mark.timeout(120 + 10 * HISTORIES)
@pytest.mark.parametrize("mode", ["exclusive", "shared"])
def test_the_view_equals_its_query_after_any_history(caplog, mode):
    caplog.set_level(logging.INFO, "materializer")
    played = []

    # No shrinking: a race may not come out the same way twice.
    @seed(SEED)
    @settings(
        max_examples=HISTORIES, deadline=None, database=None, phases=[Phase.generate], suppress_health_check=HealthCheck
    )
    @given(histories(shared=mode == "shared"))
    def check(history):
        note(f"Repeat with SEED={SEED} HISTORIES={HISTORIES}")
        caplog.clear()
        try:
            could_run = asyncio.run(play(history))
        except Exception:
            print(f"SEED={SEED}, history {len(played)}: {history}\n{caplog.text}")
            raise
        assert "Unexpected error" not in caplog.text
        assume(could_run)
        played.append(history)

    check()
    assert len(played) >= HISTORIES


@pytest.mark.parametrize("number", range(SEED, SEED + HISTORIES))
async def test_a_grouped_view_equals_its_query_after_any_history(caplog, monkeypatch, number):
    caplog.set_level(logging.INFO, "materializer")
    watch_recounts(monkeypatch)
    history = draw(number)
    print(f"Repeat with SEED={number} HISTORIES=1", history, sep="\n")
    await play_groups(history, caplog)


@pytest.mark.parametrize("number", range(SEED, SEED + HISTORIES))
async def test_a_nested_view_equals_its_query_after_any_history(caplog, monkeypatch, number):
    caplog.set_level(logging.INFO, "materializer")
    watch_recounts(monkeypatch)
    history = draw_nested(number)
    print(f"Repeat with SEED={number} HISTORIES=1", history, sep="\n")
    await play_groups(history, caplog, NestedPlay)


@pytest.mark.parametrize("number", range(SEED, SEED + HISTORIES))
async def test_the_newest_deploy_runs_after_any_history(caplog, monkeypatch, number):
    caplog.set_level(logging.INFO, "materializer")
    monkeypatch.setattr(time, "time", skewed_time)
    steps = []
    try:
        await play_deploys(number, steps)
    finally:
        print(f"Repeat with SEED={number} HISTORIES=1", *steps, sep="\n")
    assert "Unexpected error" not in caplog.text
