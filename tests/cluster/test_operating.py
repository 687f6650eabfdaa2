"""Jobs as an operator handles them: with the Java tool's SQL, the calls, and the command line."""

import json

import pytest

from materializer import Config, ConfigError, Materializer, MaterializerError
from tests.cluster.support import HOUR, POLLING, QUERY, SETTINGS, commands, eventually, handlers, placement, set_up
from tests.world import script, until

JOB_STATUS = """
SELECT j.job_name AS name, CASE WHEN rj.job_name IS NOT NULL THEN 'RUNNING'u ELSE 'STOPPED'u END AS status
FROM `mv/jobs` j LEFT JOIN `mv/runner_jobs` rj ON j.job_name = rj.job_name"""


async def test_jobs_are_started_and_stopped_with_sql_and_a_bad_one_fails_alone(world):
    async def running():
        return {row["name"] for row in await world.sql(JOB_STATUS) if row["status"] == "RUNNING"}

    engine = await set_up(world, handlers(3), POLLING)
    await world.sql(
        "DROP TABLE v2",
        "INSERT INTO `mv/jobs` (job_name, job_settings, should_run) VALUES ('h0', NULL, NULL), ('h2', NULL, true),"
        """ ('h1', JsonDocument('{"applyThreads": "many"}'), true), ('nope', NULL, true)""",
    )
    async with engine.running_cluster():
        jobs = (await eventually(engine.jobs, lambda c: sum(job.failures > 0 for job in c.jobs.values()) == 3)).jobs
        assert '"many" for applyThreads' in jobs["h1"].detail
        assert "v2" in jobs["h2"].detail and "no handler nope" in jobs["nope"].detail
        assert ("h1", "ERROR", jobs["h1"].detail) in await commands(world, "job_name, command_status, command_diag")
        await eventually(running, {"h0"}.__eq__)

        await world.sql(
            "DELETE FROM `mv/jobs` WHERE job_name IN ('nope', 'h2')",
            """UPDATE `mv/jobs` SET job_settings = JsonDocument('{"applyThreads": 2}') WHERE job_name = 'h1'""",
            "UPDATE `mv/jobs` SET should_run = false WHERE job_name = 'h0'",
        )
        await eventually(running, {"h1"}.__eq__)
        assert len(await world.sql("SELECT lane FROM `mv/fences` WHERE subject LIKE '%v1' AND lane >= 0")) == 2
        assert (await engine.status()).handlers["h0"].owner is None
        assert [kind for kind, job, _ in await commands(world) if job == "h0"] == ["START", "STOP"]

        await world.sql("DELETE FROM `mv/runner_jobs` WHERE job_name = 'h1'")  # A slip, which the runner mends.
        await eventually(running, {"h1"}.__eq__)


async def test_scans_are_asked_for_and_stopped_with_sql(world):
    async def scan():
        return (await engine.status()).views["v0"].scan

    async def order(kind):
        await world.sql(
            "INSERT INTO `mv/commands` (runner_id, command_no, command_type, job_name, target_name, command_status)"
            f" SELECT '{engine.runner_id}'u AS runner_id, COALESCE(MAX(command_no), 0ul) + 1ul AS command_no,"
            f" '{kind}'u AS command_type, 'h0'u AS job_name, 'v0'u AS target_name, 'CREATED'u AS command_status"
            " FROM `mv/commands`"
        )
        done = await eventually(
            lambda: commands(world, "command_status, command_diag"), lambda rows: rows[-1][0] in ("SUCCESS", "ERROR")
        )
        return done[-1][1]

    engine = await set_up(world, handlers(1), POLLING, start=["h0"], rows=200)
    async with engine.running_cluster():
        await engine.caught_up()
        await world.sql(
            "INSERT INTO `mv/job_scans` (job_name, target_name, scan_settings, requested_at)"
            """ VALUES ('h0', 'v0', JsonDocument('{"rowsPerSecondLimit": 0}'), CurrentUtcTimestamp())"""
        )
        [warning] = (await eventually(engine.jobs, lambda cluster: cluster.warnings)).warnings
        assert "scan_settings has 0 for rowsPerSecondLimit" in warning
        await world.sql("""UPDATE `mv/job_scans` SET scan_settings = JsonDocument('{"rowsPerSecondLimit": 1}')""")
        assert (await eventually(scan)).rate_limit == 1
        [request] = await world.sql("SELECT * FROM `mv/job_scans`")
        assert request["accepted_at"] and request["runner_id"] == engine.runner_id
        assert request["command_no"] == (await commands(world, "command_no"))[-1][0]

        assert await order("NOSCAN") is None and await scan() is None
        assert await order("NOSCAN") == "There is no scan of v0 to stop"
        assert "no command 'DANCE'" in await order("DANCE")


async def test_definitions_are_read_again_at_each_start_and_old_commands_go(world, tmp_path):
    await set_up(world, handlers(2))
    await world.fill(
        "mv/commands",
        1200,
        runner_id="'old'u",
        command_no="Unwrap(CAST(n AS Uint64))",
        command_status="'ERROR'u",
        created_at="Timestamp('2020-01-01T00:00:00Z')",
    )
    (file := tmp_path / "mv.sql").write_text(handlers(1))
    engine = Materializer(Config(url=world.url, definitions_file=file, settings=SETTINGS))
    async with engine.running_cluster():
        with pytest.raises(MaterializerError, match="no handler h1"):
            await world.engine(handlers(2), SETTINGS).start_job("h1")
        await engine.stop_job("h1")
        file.write_text(handlers(2))
        assert (await engine.start_job("h1")).state == "running"
        left = await eventually(lambda: commands(world, "command_no"), lambda rows: len(rows) < 100)
        assert left[0] == (1200,)


async def test_a_batch_input_brings_the_dictionary_job_and_stopping_that_is_not_silent(world, caplog):
    await world.sql("CREATE TABLE names (id Int64 NOT NULL, name Text, PRIMARY KEY (id))")
    query = QUERY.replace(" FROM", ", n.name AS name FROM") + " LEFT JOIN names AS n ON n.id = o.id"
    engine = await set_up(world, script(batch=["names"], v=query), start=["h"])
    async with engine.running_cluster():
        await world.sql("UPSERT INTO names (id, name) VALUES (1, 'Ann'u)")
        await world.assert_converges(engine)
        await eventually(engine.jobs, lambda cluster: list(placement(cluster)) == ["h", "ydbmv$dictionary"])
        assert "only if it has a row" in (await engine.check_migration()).outstanding[-1]
        with pytest.raises(ConfigError, match="BATCH inputs of h need it"):
            await engine.remove_job("ydbmv$dictionary")
        assert (await engine.stop_job("YDBMV$dictionary")).state == "stopped"
        assert "the BATCH inputs of h go stale" in (await engine.status()).cluster.warnings[0]
        await until(lambda: "go stale" in caplog.text)
        assert (await engine.start_job("ydbmv$dictionary")).state == "running"
        assert (await engine.check_migration()).ok


async def test_odd_rows_and_a_dropped_table_hold_nothing_up(world, cli):
    patient = POLLING | {"mv.runner.timeout.ms": HOUR, "mv.report.period.ms": HOUR}
    definitions = handlers(2).replace("AS amount", "AS BATCH_NO")
    engine = await set_up(world, definitions, patient, start=["h0", "h1"])
    await world.sql(
        "UPSERT INTO `mv/runners` (runner_id) VALUES ('x')",
        "UPSERT INTO `mv/job_scans` (job_name, target_name) VALUES ('h9', 'v0')",
        "UPSERT INTO `mv/commands` (runner_id, command_no, command_type, job_name, command_status, created_at) VALUES"
        " ('x', 1, 'START', 'h0', 'ERROR', NULL), ('x', 2, 'START', 'h1', 'ERROR', Timestamp('2099-01-01T00:00:00Z')),"
        " ('x', 3, NULL, NULL, NULL, NULL)",
    )
    assert (await engine.jobs()).runners["x"].heartbeat_age is None
    assert "no job 'h9' is to run" in (await cli("jobs", "list", "--url", world.url))[1]
    await world.sql("DROP TABLE `mv/job_scans`")
    with pytest.raises(MaterializerError, match="lacks mv/job_scans: run `materializer apply`"):
        await engine.jobs()
    async with engine.running_cluster():
        cluster = await eventually(engine.jobs, lambda cluster: {"h0", "h1"} <= placement(cluster).keys())
        assert list(cluster.jobs) == ["h0", "h1"]

        await world.sql("UPDATE `mv/runners` SET updated_at = CurrentUtcTimestamp() - Interval('PT1M')")
        assert placement(await Materializer(Config(world.url)).jobs()) == placement(cluster)

        await world.sql("DROP TABLE `mv/commands`", "UPDATE `mv/jobs` SET should_run = false")
        await eventually(lambda: world.rows("mv/runner_jobs", "job_name"), [("ydbmv$coordinator",)].__eq__)


async def test_the_commands(world, cli, tmp_path):
    engine = await set_up(world, handlers(2))
    (tmp_path / "mv.sql").write_text(handlers(2))
    url = ("--url", world.url)
    both = (*url, "--definitions", "mv.sql")
    assert await cli("jobs", "list", *url) == (0, "There are no jobs and no runners.\n", "")
    assert await cli("jobs", "start", "h0", *url) == (0, "h0 is waiting: no runner is alive\n", "")
    for arguments, words in [
        (("start", "h00", *both), "no handler h00"),
        (("start", *url), "Name the jobs"),
        (("start", "h0", "--settings", "{", *url), "--settings is not JSON"),
        (("start", "h0", "--settings", '{"applyThread": 1}', *url), "applyThreads"),
        (("start", "h0", "--settings", '{"applyThreads": 0}', *url), "write a whole number"),
        (("stop", "other", *url), "no job other. The jobs are: h0."),
    ]:
        status, out, err = await cli("jobs", *arguments)
        assert (status, out) == (1, "") and words in err

    async with engine.running_cluster():
        await eventually(engine.jobs, placement)
        status, out, _ = await cli("jobs", "start", "--settings", '{"applyThreads": 2}', *both)
        assert status == 0
        assert out.splitlines() == [
            f"h0 is running on {engine.runner_id}: its settings have changed, and apply at its next start",
            f"h1 is running on {engine.runner_id}",
        ]
        assert await cli("jobs", "stop", "h0", *url) == (0, "h0 is stopped\n", "")
        rows = [line.split()[:3] for line in (await cli("jobs", "list", *url))[1].splitlines()]
        assert ["h1", "running", engine.runner_id] in rows and [engine.runner_id, "coordinator", "1"] in rows
        status, out, err = await cli("jobs", "remove", "other", "h1", *url)
        assert (status, out) == (1, "h1 is removed, and stopped\n") and "no job other" in err
        [job] = json.loads((await cli("jobs", "list", "--json", *url))[1])["jobs"].values()
        assert (job["name"], job["should_run"], json.loads(job["settings"])) == ("h0", False, {"applyThreads": 2})
        assert list(json.loads((await cli("status", "--json", *both))[1])["cluster"]["runners"]) == [engine.runner_id]


async def test_a_runner_creates_its_tables_under_their_configured_names_and_waits_for_company(world):
    names = {f"mv.{key}.table": f"own/{key}" for key in ("jobs", "scans", "runners", "runner.jobs", "commands")}
    await set_up(world, handlers(1))
    engine = world.engine(handlers(1), SETTINGS | names | {"mv.coord.runners.count": 2})
    assert (await engine.jobs()).jobs == {}
    async with engine.running_cluster():
        with pytest.raises(TimeoutError, match=r"still waiting after 1 s.* 1 of 2 runners"):
            await engine.start_job("h0", timeout=1)
        assert (await engine.jobs()).jobs["h0"].detail == "too few runners are alive"
        async with Materializer(engine.config).running_cluster():
            await eventually(engine.jobs, placement)
            assert await world.rows("own/commands", "job_name") == [("h0",)]
            assert await world.rows("mv/commands") == []
