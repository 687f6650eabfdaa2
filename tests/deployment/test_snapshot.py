"""Where a snapshot says that a view is, and when a wait must begin again. Nothing here has a database."""

import attrs
import pytest

from materializer import ConfigError
from materializer.deployment import machine
from materializer.deployment.assembly import NO_DEFINITIONS
from materializer.deployment.sight import definitions_in_sight, handlers_in_sight
from materializer.deployment.snapshot import Owner, Snapshot, Whereabouts
from materializer.deployment.stored import FileScripts, StoredDeployment
from materializer.health import State
from materializer.language import parse
from materializer.operations.wait_course import Course
from tests.deployment.pods import ONE_VIEW, STATUSES, TWO_VIEWS
from tests.shop import JOINED
from tests.world import script

RUNNING = Owner(State.RUNNING, True, {})
BLOCKING_W = Owner(State.RUNNING, True, {"w": "a fault"})
FIRST_RELEASE = Owner(State.RUNNING, False, {})
WITH_INPUT = script(v=JOINED)
WITHOUT_INPUT = WITH_INPUT.replace(", INPUT `customers` CHANGEFEED feed AS STREAM", "")
RENAMED = script(handler="renamed", v=STATUSES)


def path(name):
    return f"/local/{name}"


async def snapshot(deploys, asks, runs=None, owner=RUNNING):
    """After a `setup` of each of these files, for a process with the file that `asks`. The owner `runs` the last."""
    stored = StoredDeployment()
    for text in deploys:
        file = FileScripts.of(parse(text, "file"), path)
        deploy = machine.Deploy(scripts=list(file.scripts.values()), unattended=["h"])
        stored = stored.after(lambda old, deploy=deploy: machine.deployed(old, deploy), file)
    run, file = parse(runs or deploys[-1], "run"), parse(asks, "file") if asks else NO_DEFINITIONS
    scripts = FileScripts.of(file, path)
    owners = dict.fromkeys(run.handlers, owner) if owner else {}
    last_run = dict.fromkeys(run.handlers, run)
    bare = Snapshot(stored=stored, path=path, file=file, scripts=scripts, owners=owners, last_run=last_run)
    return attrs.evolve(bare, definitions=await definitions_in_sight(bare, handlers_in_sight(stored, scripts, ())))


async def course(*arguments, **options):
    found = await snapshot(*arguments, **options)
    return Course.of(found, found.views_of(found.definitions.handlers))


@pytest.mark.parametrize(
    ("deploys", "runs", "owner", "whereabouts", "reason"),
    [
        ([TWO_VIEWS], None, RUNNING, "KEPT", None),
        ([TWO_VIEWS], None, None, "EXPECTED", "its handler h has no owner"),
        ([TWO_VIEWS], None, Owner(State.PAUSED, True, {}), "EXPECTED", "its handler h is paused"),
        ([ONE_VIEW, TWO_VIEWS], ONE_VIEW, RUNNING, "EXPECTED", "its handler h is starting"),
        ([TWO_VIEWS], ONE_VIEW, BLOCKING_W, "BLOCKED", "it is blocked by a fault"),
        ([ONE_VIEW], None, RUNNING, "UNKEPT", "deploy this file"),
        ([ONE_VIEW], None, None, "EXPECTED", "has no owner"),
        ([ONE_VIEW, TWO_VIEWS], ONE_VIEW, FIRST_RELEASE, "UNKEPT", "an older release"),
        ([TWO_VIEWS, ONE_VIEW], None, RUNNING, "GONE", "a later deploy has removed it"),
        ([TWO_VIEWS, ONE_VIEW], TWO_VIEWS, FIRST_RELEASE, "KEPT", None),
    ],
)
async def test_a_view_is_located_by_the_deployment_and_its_owner(deploys, runs, owner, whereabouts, reason):
    location = (await snapshot(deploys, TWO_VIEWS, runs, owner)).locate("w")
    assert (location.whereabouts.name, location.handler) == (whereabouts, "h")
    assert reason in location.reason if reason else location.reason is None


async def test_an_input_that_is_not_read_matters_only_to_waits_for_its_table():
    found = await snapshot([WITHOUT_INPUT], WITH_INPUT)
    assert "without its INPUT customers" in found.locate("v").reason
    assert found.locate("v", [path("customers")]).whereabouts is Whereabouts.UNKEPT
    assert found.locate("v", [path("orders")]).whereabouts is Whereabouts.KEPT


async def test_a_deployed_input_is_expected_until_the_owner_reads_it():
    found = await snapshot([WITHOUT_INPUT, WITH_INPUT], WITHOUT_INPUT, runs=WITHOUT_INPUT)
    assert found.locate("v").whereabouts is Whereabouts.EXPECTED


@pytest.mark.parametrize("later", [TWO_VIEWS, WITH_INPUT, RENAMED], ids=["view", "source", "handler"])
async def test_a_wait_begins_again_after_something_new(later):
    first = await course([ONE_VIEW], ONE_VIEW)
    assert first.covers(await course([ONE_VIEW], ONE_VIEW))
    assert not first.covers(await course([ONE_VIEW, later], ONE_VIEW))


async def test_a_wait_does_not_begin_again_after_a_removal():
    later = await course([TWO_VIEWS, ONE_VIEW], TWO_VIEWS)
    assert (await course([TWO_VIEWS], TWO_VIEWS)).covers(later)
    assert (list(later.views), list(later.gone)) == (["v"], ["w"])


async def test_a_wait_begins_again_after_its_view_is_blocked():
    assert not (await course([TWO_VIEWS], TWO_VIEWS)).covers(await course([TWO_VIEWS], TWO_VIEWS, ONE_VIEW, BLOCKING_W))


@pytest.mark.parametrize(("asks", "held_up_by"), [(TWO_VIEWS, ["w"]), ("", ["w"]), (ONE_VIEW, [])])
async def test_a_blocked_view_holds_up_all_but_the_files_that_lack_it(asks, held_up_by):
    found = await snapshot([TWO_VIEWS], asks, ONE_VIEW, BLOCKING_W)
    found = attrs.evolve(found, definitions=await definitions_in_sight(found, ["h"]))
    assert Course.of(found, found.views_of(["h"])).not_kept() == held_up_by


async def test_a_wait_that_could_never_end_is_refused():
    with pytest.raises(ConfigError, match="Nobody keeps the view w"):
        await course([ONE_VIEW], TWO_VIEWS)


async def test_a_wait_does_not_go_by_a_feed_that_a_views_former_handler_is_about_to_leave():
    moved = script(w=STATUSES) + script(handler="g", v=JOINED)
    found = await snapshot([script(v=JOINED, w=STATUSES), moved], moved)
    found = attrs.evolve(found, last_run={**found.last_run, "h": parse(script(v=JOINED, w=STATUSES), "run")})
    inputs = Course.of(found, ["v", "w"]).inputs(["v", "w"], "dictionary")
    assert {(item.table, consumer) for item, consumer in inputs} == {
        ("orders", "g"),
        ("customers", "g"),
        ("orders", "h"),
    }
