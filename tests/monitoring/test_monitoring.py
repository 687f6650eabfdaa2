"""`monitoring/`, held against promtool and a real Prometheus. Grafana and compose are only read, not run."""

import asyncio
import contextlib
import itertools
import json
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import prometheus_client
import pytest
import yaml

from tests.delivery.support import Index
from tests.shop import JOINED, set_status, stock
from tests.world import installed, script, until

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "monitoring"
DASHBOARD = json.loads((FOLDER / "grafana/dashboards/materializer.json").read_text())
[RULES] = [group["rules"] for group in yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]]


@pytest.mark.parametrize("arguments", ["check config prometheus.yml", "test rules alerts.test.yml"])
def test_promtool(arguments):
    done = subprocess.run(
        [installed("promtool", "REQUIRE_PROMETHEUS"), *arguments.split()], cwd=FOLDER, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_a_rule_test_and_a_section_of_the_runbook():
    tests = yaml.safe_load((FOLDER / "alerts.test.yml").read_text())["tests"]
    fired = {case["alertname"] for test in tests for case in test["alert_rule_test"] if case.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in RULES}
    headings = re.findall(r"^## (.*)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    sections = {f"docs/runbook.md#{heading.lower().replace(' ', '-')}" for heading in headings}
    assert {rule["annotations"]["runbook"] for rule in RULES} <= sections


def test_compose_mounts_what_exists_where_grafana_looks_for_it():
    services = yaml.safe_load((FOLDER / "compose.yaml").read_text())["services"].values()
    mounts = dict(volume.split(":")[:2] for each in services for volume in each["volumes"] if volume.startswith("."))
    assert [source for source in mounts if not (FOLDER / source).exists()] == []
    [provider] = yaml.safe_load((FOLDER / "grafana/provisioning/dashboards/materializer.yml").read_text())["providers"]
    assert provider["options"]["path"] == mounts["./grafana/dashboards"]
    assert all(port.startswith("127.0.0.1:") for each in services for port in each["ports"])


@contextlib.asynccontextmanager
async def scraping(registry, folder):
    """A client of a Prometheus that has our configuration, but for its target and its pace."""
    command = [
        installed("prometheus", "REQUIRE_PROMETHEUS"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
    ]
    shutil.copytree(FOLDER, folder)
    (folder / "prometheus.yml").write_text((FOLDER / "prometheus.yml").read_text().replace("15s", "1s"))
    async with contextlib.AsyncExitStack() as stack:
        exporter, _ = prometheus_client.start_http_server(0, "127.0.0.1", registry)
        stack.callback(exporter.server_close)
        stack.callback(exporter.shutdown)
        (folder / "targets.yml").write_text(f'- targets: ["127.0.0.1:{exporter.server_port}"]')
        with (folder / "log").open("wb") as log:
            child = await asyncio.create_subprocess_exec(
                *command, "--web.listen-address=127.0.0.1:0", cwd=folder, stderr=log
            )
        stack.push_async_callback(child.wait)
        stack.callback(lambda: child.returncode is None and child.kill())

        def address():
            text = (folder / "log").read_text()
            assert child.returncode is None, text
            return "Server is ready" in text and re.search(r'"Listening on".* address=(\S+)', text)

        url = f"http://{(await until(address, 60))[1]}/api/v1/"
        yield await stack.enter_async_context(httpx.AsyncClient(base_url=url, trust_env=False, timeout=60))


async def test_every_query_finds_data_in_a_prometheus_that_scrapes_an_engine(world, tmp_path):
    queries = {target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]}
    queries |= set(re.findall(r"ydbmv_\w+", str([RULES, DASHBOARD["templating"]])))
    queries.add('up{job="materializer"} == 1')
    registry, numbers = prometheus_client.CollectorRegistry(), itertools.count()

    async def result(query):
        query = query.replace("$handler", "h").replace("$__rate_interval", "1m")
        answer = (await prometheus.get("query", params={"query": query})).json()
        assert answer["status"] == "success", (query, answer)
        return answer["data"]["result"]

    async def all_have_data():
        await set_status(world, 1, f"paid {next(numbers)}")  # An update that changes nothing is dropped.
        for query in sorted(queries):
            if all(each["value"][1] == "NaN" for each in await result(query)):
                await asyncio.sleep(0.3)
                return False
            queries.remove(query)
        return True

    async with scraping(registry, tmp_path / "prometheus") as prometheus:
        await stock(world, orders=200)
        await world.sql(
            "CREATE TABLE v (id Int64 NOT NULL, status Text NOT NULL, name Text, PRIMARY KEY (id))",
            "UPDATE orders SET status = NULL WHERE id = 199",
        )
        definitions = script(v=JOINED, w=JOINED, x=JOINED)
        async with (
            world.running(definitions, {"job.sampler.rate": 20}, registry=registry) as engine,
            engine.delivering("orders", Index(), name="search"),
        ):
            await engine.scan("w", rate=1, wait=False)
            await engine.rebuild("x", rate=1, wait=False)
            with contextlib.suppress(TimeoutError):
                await until(all_have_data, 80)
            assert queries == set()
            alerts = await until(lambda: result("ALERTS{alertname='MaterializerParkedKeys'}"))
            assert [alert["metric"]["target"] for alert in alerts] == ["v"]
            [group] = (await prometheus.get("rules")).json()["data"]["groups"]
            assert [rule for rule in group["rules"] if rule["health"] == "err"] == []
