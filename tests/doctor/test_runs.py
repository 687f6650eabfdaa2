"""A whole run: what it reports, what it leaves, and what it does not touch."""

import asyncio
import json
import re
import signal

import anyio
import pytest
from prometheus_client import CollectorRegistry, generate_latest

from materializer.doctor import examine
from materializer.doctor.probe import Probe
from materializer.doctor.probes import PROBES
from materializer.localdb.status import Status, YdbError
from materializer.localdb.tables.catalog import Catalog
from tests.cli.conftest import cli as cli
from tests.doctor.support import BY_NAME, paths, results, rewrite_queries
from tests.manual.pages import ROOT, commands_of, steps_of
from tests.manual.player import DOCUMENTED_ADDRESS, assert_shows
from tests.world import script, spawned, until

TABLE = "CREATE TABLE `{}` (id Int64 NOT NULL, note Utf8, PRIMARY KEY (id))"
OTHER_RUN = "ydbmv_doctor_0123456789abcdef"


def scratch_paths(server):
    return [path for path in paths(server) if "ydbmv_doctor_" in path]


async def test_on_a_sound_server_nothing_fails_as_the_manual_shows(world, cli):
    [step] = steps_of(ROOT / "docs/how-to/doctor.md")
    [(line, _, shown)] = commands_of(step.text)
    status, out, _ = await cli(*line.replace(f"grpc://{DOCUMENTED_ADDRESS}/local", world.url).split()[1:])
    assert status == 0, out
    assert "failed" not in out.splitlines()[-1]
    assert not out.startswith("Server version: unknown")
    assert_shows(shown, out)


async def test_all_pass_beside_a_running_engine_and_touch_nothing_else(world):
    await world.sql(TABLE.format("t"), "UPSERT INTO t (id, note) VALUES (1, 'a')")
    definitions, registry = script(v="SELECT t.id AS id, t.note AS note FROM t AS t"), CollectorRegistry()
    async with world.running(definitions, driver=world.driver, registry=registry) as engine:
        before, owner = paths(world.server), (await engine.status()).handlers["h"].owner
        report = await engine.doctor()
        assert [probe for probe in report.probes if probe.outcome != "passed"] == []
        assert {probe.name for probe in PROBES} < {probe.name for probe in report.probes}
        assert paths(world.server) == before
        assert b"doctor" not in generate_latest(registry)
        await world.sql("UPSERT INTO t (id, note) VALUES (2, 'b')")
        await world.assert_converges(engine)
        assert (await engine.status()).handlers["h"].owner == owner


async def test_the_command_prints_json_and_queries_only_its_folder(world, cli):
    world.server.queries.clear()
    status, out, err = await cli("doctor", "--url", world.url, "--json")
    report = json.loads(out)
    assert (status, err, report["ok"], report["version"]) == (0, "", True, "materializer-local-server")
    assert {tuple(probe) for probe in report["probes"]} == {("name", "outcome", "detail")}
    named = {path for query in world.server.queries for path in re.findall(r"`(/local/[^`/]*|mv/)", query.text)}
    assert [path.rpartition("_")[0] for path in named] == ["/local/ydbmv_doctor"]
    assert paths(world.server) == ["/local"]


async def test_the_table_shows_a_failure_and_no_text_of_the_server_drives_the_terminal(world, cli, monkeypatch):
    rewrite_queries(monkeypatch, r"Version\(\)", r"'9.9\\x1b[2J'")

    def refuse(self, request, owner):
        raise YdbError(Status.INTERNAL_ERROR, "\x1b]0;title\x07 \x9b31m \u202e [bold]no[/bold]\r")

    monkeypatch.setattr(Catalog, "create", refuse)
    status, out, _ = await cli("doctor", "--url", world.url)
    assert status == 1
    assert out.startswith("Server version: 9.9\\x1b[2J\n")
    assert re.search(r"^fence +failed +INTERNAL_ERROR: \\x1b]0;title\\x07 \\x9b31m \\u202e \[bold]no", out, re.M)
    assert re.search(r"^locks +passed", out, re.M)
    assert out.replace("\n", "").isprintable()


async def test_a_server_that_hides_its_version_is_tried_all_the_same(world):
    world.faults.fail_queries("Version()", "GENERIC_ERROR")
    report = await examine(world.config(), probes=[BY_NAME["fence"]])
    assert (report.version, report.ok) == (None, True)


async def test_a_probe_that_hangs_or_raises_hides_no_other(world):
    async def hang(scratch):
        await anyio.sleep_forever()

    async def divide(scratch):
        return str(1 / 0)

    async def succeed(scratch):
        return "Fine"

    probes = [Probe(each.__name__, each, "Do this.") for each in (hang, divide, succeed)]
    found = await results(world.config(), *probes, probe_seconds=0.2, at_once=1)
    assert [found[probe.name].outcome for probe in probes] == ["failed", "failed", "passed"]
    assert found["hang"].detail.startswith("Timed out after 0.2 s")
    assert "ZeroDivisionError" in found["divide"].detail
    found = await results(world.config(), *probes, run_seconds=0.2, at_once=1)
    assert found["succeed"].detail.startswith("Not tried")


async def test_a_passing_error_fails_nothing(world):
    faults = [
        world.faults.fail_queries("CREATE TABLE", "OVERLOADED"),
        world.faults.fail_queries("AS fence", "UNAVAILABLE"),
        world.faults.fail_queries("DROP TABLE", "UNDETERMINED", after_commit=True),
        world.faults.fail_calls("RemoveDirectory", "UNAVAILABLE"),
    ]
    found = await results(world.config(), "fence")
    assert [fault.hits for fault in faults] == [1, 1, 1, 1]
    assert (found["fence"].outcome, found["clean-up"].outcome) == ("passed", "passed")
    assert paths(world.server) == ["/local"]


@pytest.mark.parametrize("moment", ["CREATE TABLE", "ADD CHANGEFEED", "DROP TABLE"])
async def test_repeated_cancellation_leaves_nothing(world, moment):
    # The statement lands after the cancellation, as one does that has reached a real server.
    held = world.faults.hold_writes(moment)
    task = asyncio.create_task(results(world.config(), "fence", "locks", "barriers"))
    await held.wait()
    for _ in range(20):
        task.cancel()
        await world.sql("SELECT 1")
    assert not task.done()
    assert await held.release() == [Status.SUCCESS]
    with pytest.raises(asyncio.CancelledError):
        await task
    assert paths(world.server) == ["/local"]


async def test_a_cancel_scope_leaves_nothing(world):
    async with anyio.create_task_group() as group:
        group.start_soon(world.engine().doctor)
        await until(lambda: len(scratch_paths(world.server)) > 10)
        group.cancel_scope.cancel()
    assert paths(world.server) == ["/local"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_leaves_nothing(world, tmp_path, number):
    world.faults.delay_queries("AS fence", 600, times=None)
    async with spawned(tmp_path, "doctor", "--url", world.url) as process:
        await until(lambda: len(scratch_paths(world.server)) > 10, seconds=60)
        process.child.send_signal(number)
        assert await process.wait() == 130
        assert (process.out, process.err) == ("", "")
    assert paths(world.server) == ["/local"]


async def test_the_removal_outlasts_a_quota_of_schema_changes(world):
    world.faults.fail_calls("RemoveDirectory", "OVERLOADED", times=3)
    assert (await results(world.config(), wait_seconds=0.01))["clean-up"].outcome == "passed"


async def test_what_cannot_be_removed_is_named(world, caplog):
    world.faults.fail_queries(lambda text: text.startswith("DROP") and "/fences`" in text, "UNAUTHORIZED", times=None)
    result = (await results(world.config(), "fence"))["clean-up"]
    folder, table = scratch_paths(world.server)
    assert table == f"{folder}/fences"
    assert result.outcome == "failed"
    assert f"{folder} is left: UNAUTHORIZED" in result.detail
    assert result.detail in caplog.text


async def test_the_folder_of_a_killed_run_is_removed_once_no_run_can_own_it(world):
    await world.sql(*(TABLE.format(f"{folder}/t") for folder in (OTHER_RUN, "ydbmv_doctor_notes", "mv")))
    before = paths(world.server)
    result = (await results(world.config()))["other runs"]
    assert (result.outcome, paths(world.server)) == ("warning", before)
    assert f"/local/{OTHER_RUN} is left" in result.detail

    for name in (OTHER_RUN, "ydbmv_doctor_notes"):
        entry = world.server.state.namespace.get(name)
        entry.created_at = entry.created_at._replace(step=entry.created_at.step - 3_600_000)
    assert (await results(world.config()))["other runs"].outcome == "passed"
    assert paths(world.server) == [path for path in before if OTHER_RUN not in path]


async def test_the_folder_is_in_the_nearest_one_to_control_that_exists(world):
    await world.sql(TABLE.format("app.v1/t"))
    before = paths(world.server)
    found = await results(world.config(settings={"job.control.dir": "app.v1/views/mv"}), "control tables")
    assert found["scratch folder"].detail.startswith("Made /local/app.v1/ydbmv_doctor_")
    assert found["control tables"].outcome == "passed"
    assert paths(world.server) == before
