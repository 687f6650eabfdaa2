"""What `status` and a wait's time-out say of a view that does not run as a file has it."""

import json

import pytest

from materializer import MaterializerError, WaitTimeoutError
from materializer.fastapi.reports import status_report
from tests.deployment.pods import ONE_VIEW, TWO_VIEWS, marked
from tests.shop import handler_status
from tests.world import until


async def shown(cli, world, tmp_path, file):
    """The terminal's lines, and the views in the JSON."""
    (tmp_path / "views.sql").write_text(file)
    arguments = ("status", "--url", world.url, "--definitions", "views.sql")
    _, text, _ = await cli(*arguments)
    _, as_json, _ = await cli(*arguments, "--json")
    return text.splitlines(), json.loads(as_json)["handlers"]["h"]["views"]


@pytest.mark.parametrize(
    ("history", "reason"),
    [
        ("no owner", "its handler h has no owner"),
        ("not deployed", "the handler h runs without it"),
        ("removed", "a later deploy has removed it"),
        ("broken", "it is blocked by"),
    ],
)
async def test_status_says_once_that_nobody_keeps_a_view_and_why(world, pods, cli, tmp_path, history, reason):
    owner = await pods.deploy(ONE_VIEW if history == "not deployed" else TWO_VIEWS)
    asker = world.engine(TWO_VIEWS)
    if history == "no owner":
        await pods.stop()
    elif history == "removed":
        await world.engine(ONE_VIEW).setup()
        await world.engine(ONE_VIEW).caught_up()
    elif history == "broken":
        await world.sql("DROP TABLE w")
    found = await handler_status(asker, lambda status: reason in (status.views["w"].unkept or ""))
    lines, views = await shown(cli, world, tmp_path, TWO_VIEWS)

    why = found.views["w"].unkept.splitlines()[0]
    assert views["w"]["unkept"] == found.views["w"].unkept
    assert [line for line in lines if line.startswith("w: nobody")] == [f"w: nobody keeps it, since {why}"]
    assert (views["v"]["unkept"] is None) == (history != "no owner")
    if history != "no owner":
        assert sum(why.removeprefix("it is blocked by ") in line for line in lines) == 1
        assert (await owner.status()).handlers["h"].state == "running"
    assert status_report(await asker.status(), ["w"], {})["views"]["w"]["kept"] is False


async def test_a_time_out_names_the_view_and_the_cause(world, pods):
    owner = await pods.deploy(TWO_VIEWS)
    await world.sql("DROP TABLE w")
    await handler_status(owner, lambda status: status.cause == "blocked")
    for wait in (owner.caught_up(timeout=0.3), world.engine(TWO_VIEWS).sync_rows("customers", [(1,)], timeout=0.5)):
        with pytest.raises(WaitTimeoutError, match=r"(?s)obody keeps w, since it is blocked by.* Still awaited: w\."):
            await wait


async def test_pending_is_about_the_file_that_asks(world, pods):
    async def pending(mark):
        return (await world.engine(mark and marked(mark)).status()).views["v"].pending

    old = await pods.deploy(marked("a"))
    assert [await pending("a"), await pending(None)] == [None, None]
    assert "is yet to be adopted" in await pending("b")

    await pods.stop(old)
    await world.engine(marked("b")).setup()
    assert await pending("a") is None
    assert "is deployed, and yet to be adopted" in await pending("b")
    assert await pending(None) == await pending("b")

    old = await pods.start(marked("a"))
    await world.assert_converges(old, marked("b"))
    assert await pending("b") is None
    assert "has been replaced by another" in await pending("a")
    assert "in its owner's file, this definition of v has been replaced" in await until(lambda: pending(None))


async def test_a_failed_rebuild_is_dismissed_by_cancel(world, pods, cli, tmp_path):
    owner = await pods.deploy(marked("a"))
    engine = world.engine(marked("b"))
    with (
        world.faults.fail_queries("UPSERT INTO `/local/v_", "UNAUTHORIZED", times=None),
        pytest.raises(MaterializerError),
    ):
        await engine.rebuild("v")
    view = (await engine.status()).views["v"]
    assert view.rebuild.phase == "failed"
    assert "has failed in a rebuild" in view.pending

    await engine.cancel_rebuild("v")
    await world.assert_converges(owner)
    lines, views = await shown(cli, world, tmp_path, marked("a"))
    assert (views["v"]["rebuild"]["error"], views["v"]["pending"]) == (None, None)
    assert not [line for line in lines if "failed" in line]
