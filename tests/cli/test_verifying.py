import json
import re

import pytest

from tests.cli.shop import DEFINITIONS, write_config
from tests.world import spawned, until


@pytest.fixture
async def damaged(shop, world):
    """A view with one row of each kind of wrong, whose handler is not running."""
    async with world.running(DEFINITIONS):
        pass
    await world.sql("DELETE FROM v WHERE id = 0", "UPSERT INTO v (id, name) VALUES (1, 'Old'u), (9, 'Gone'u)")
    return shop


async def test_verify_reports_and_repairs(cli, damaged, world):
    status, out, _ = await cli("verify", *damaged)
    assert status == 1
    assert "1 missing, 1 stale, 1 extra" in out
    assert "stale [1]: name is 'Old', not 'Ada'" in out
    status, out, _ = await cli("verify", "v", "--repair", *damaged)
    assert (status, "3 repaired" in out) == (0, True)
    assert await world.differences(DEFINITIONS) == {}
    assert (await cli("verify", *damaged))[:2] == (0, "v: 3 rows checked, no differences\n")


async def test_verify_a_range_as_json(cli, damaged):
    status, out, _ = await cli("verify", "--json", "--from", 1, "--to", 3, *damaged)
    [result] = json.loads(out)
    assert (status, result["ok"], result["missing"], result["stale"], result["extra"]) == (1, False, 0, 1, 0)
    [example] = result["examples"]
    assert (example["key"], example["stored"]["name"], example["expected"]["name"]) == ([1], "Old", "Ada")


async def test_scan_mends_the_view_when_nobody_runs_its_handler(cli, damaged, world):
    assert (await cli("scan", "v", *damaged))[:2] == (0, "v: the scan has finished\n")
    assert await world.differences(DEFINITIONS) == {}
    assert await cli("parked", *damaged) == (0, "No key is parked.\n", "")


async def test_scan_shows_progress_and_resumes_after_a_kill(cli, shop, world, tmp_path):
    async def done():
        scan = (await engine.status()).views["v"].scan
        return scan.done if scan else 0

    server = world.server
    engine = world.engine(DEFINITIONS)
    await world.fill("orders", 500, id="n", customer_id="1")
    await engine.setup()
    write_config(tmp_path, world.url, "job.scan.rate = 50")
    async with spawned(tmp_path, "scan", "v", *shop) as process:
        await until(lambda: re.search(r"Scanning v: [\d,]+ of about [\d,]+ rows, ETA \d", process.err))
        await until(done)
    server.faults.expire_coordination_sessions()  # Or the dead process would hold its lock until the time-out.
    assert 0 < await done() < 500

    # A scan that began anew would put this row right.
    await world.sql("UPDATE v SET name = 'Passed'u WHERE id = 0")
    assert (await cli("scan", "v", "--rate", 100_000, *shop))[:2] == (0, "v: the scan has finished\n")
    assert await world.rows("v", "id, name") == sorted([(0, "Passed"), *((n, "Ada") for n in range(1, 500))], key=repr)


async def test_a_list_of_parked_keys_that_is_cut_short_says_so(cli, shop, world):
    await world.fill("orders", 1001, id="n", customer_id="1")
    await world.sql("CREATE TABLE v (id Int64 NOT NULL, name Int64, PRIMARY KEY (id))")
    await cli("setup", *shop)
    status, out, _ = await cli("scan", "v", *shop)
    assert status == 1 and "left at least 1,000 keys parked" in out
    status, out, err = await cli("parked", *shop)
    assert (status, out.count("\nv [")) == (1, 999) and "at most 1,000 keys are listed" in err


async def test_verify_with_no_view_in_a_handler_prints_an_empty_list(cli, shop, tmp_path):
    (tmp_path / "views.sql").write_text(DEFINITIONS.partition("CREATE ASYNC HANDLER")[0])
    assert (await cli("verify", "--json", *shop))[:2] == (0, "[]\n")
