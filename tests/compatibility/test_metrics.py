"""The metrics as Prometheus scrapes them."""

import re
import sys
from pathlib import Path

import aiohttp
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from materializer.cli.daemon import daemon_engine
from materializer.metrics import Metrics
from tests.compatibility.support import QUERY, TABLES
from tests.world import script, until

DOCS = Path(__file__).parents[2] / "docs/reference/metrics.md"
HANDLER, FEED, SCAN = {"handler"}, {"handler", "consumer", "topic"}, {"handler", "target", "alias"}
STEP = SCAN | {"type", "source", "action"}
JAVA = {
    **dict.fromkeys(["handler_active", "handler_locked", "handler_threads"], ("gauge", HANDLER)),
    **dict.fromkeys(["handler_queue_size", "handler_queue_limit"], ("gauge", HANDLER)),
    "handler_queue_wait_millis": ("histogram", HANDLER),
    **dict.fromkeys(["cdc_records_read_total", "cdc_records_submitted_total"], ("counter", FEED)),
    "cdc_parse_errors_total": ("counter", FEED),
    **dict.fromkeys(["cdc_parse_seconds", "cdc_submit_seconds"], ("histogram", FEED)),
    **dict.fromkeys(["scan_records_submitted_total", "scan_delay_millis_total"], ("counter", SCAN)),
    **dict.fromkeys(["processing_records_total", "processing_errors_total"], ("counter", STEP)),
    **dict.fromkeys(["processing_seconds", "sql_seconds"], ("histogram", STEP)),
}
SECONDS = (
    "0.05 0.1 0.15 0.2 0.25 0.5 0.75 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 20 25 30 35 40 45 50 75"
    " 100 150 200 250 300 350 400 500 1000 inf"
)
MILLIS = "1 2 5 7 10 15 20 25 30 40 50 75 100 125 150 175 200 250 500 1000 2000 5000 inf"


def scrape(registry):
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return {
        each.name.removeprefix("ydbmv_") + "_total" * (each.type == "counter"): each
        for each in families
        if not each.name.endswith("_created")
    }


def total(registry, name, **labels):
    return sum(each.value for each in scrape(registry)[name].samples if labels.items() <= each.labels.items())


def test_the_manual_lists_every_metric():
    Metrics(registry := CollectorRegistry())
    listed = re.findall(r"^\| `ydbmv_(\w+)` \| (\w+) \|", DOCS.read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted((name, family.type) for name, family in scrape(registry).items())


async def test_the_java_tools_names_labels_and_buckets(world):
    await world.sql(*TABLES, "CREATE TABLE notes (id Int32 NOT NULL, note Utf8, PRIMARY KEY (id))")
    query = QUERY.replace(" FROM", ", n.note AS note, r.rate AS rate FROM") + (
        " LEFT JOIN notes AS n ON n.id = o.id LEFT JOIN rates AS r ON r.id = o.customer"
    )
    await world.sql("CREATE TABLE rates (id Int32 NOT NULL, rate Int32, PRIMARY KEY (id))")
    registry, small = CollectorRegistry(), {"job.apply.queue": 1, "job.batch.select": 2, "job.apply.threads": 1}
    async with world.running(script(v=query, batch=["rates"]), small, registry=registry) as engine:
        await world.fill("orders", 20, 10, id="Unwrap(CAST(n AS Int32))")
        await world.sql(
            "UPDATE customers SET name = 'x'u", *(f"UPSERT INTO {t} (id) VALUES (1)" for t in ("notes", "rates"))
        )
        await engine.caught_up()
        await world.sql("DELETE FROM orders WHERE id = 1")
        await engine.caught_up()
        world.faults.append_raw("orders/feed", b"{")
        await world.assert_converges(engine)
        found = scrape(registry)

    for name, (kind, labels) in JAVA.items():
        samples = found[name].samples
        assert (found[name].type, {frozenset(each.labels) - {"le"} for each in samples}) == (kind, {frozenset(labels)})
        if kind == "histogram":
            bounds = sorted({float(each.labels["le"]) for each in samples if "le" in each.labels})
            assert bounds == [float(each) for each in (MILLIS if "millis" in name else SECONDS).split()]

    def seen(name, *labels):
        return {tuple(each.labels[label] for label in labels) for each in found[name].samples if each.value}

    assert seen("processing_records_total", "type", "source") == {
        ("sync", "orders"),
        ("grabKeys", "customers"),
        ("transform", "notes"),
        ("grabKeys", "rates"),
        ("filter", ""),
    }
    assert seen("processing_records_total", "handler", "target", "alias", "action") == {("h", "v", "default", "all")}
    assert seen("sql_seconds", "action") >= {("select",), ("upsert",), ("delete",)}
    assert seen("cdc_records_submitted_total", "handler", "consumer", "topic") >= {
        ("h", "h", "/local/orders/feed"),
        ("ydbmv$dictionary", "ydbmv$dictionary", "/local/rates/feed"),
    }
    assert total(registry, "cdc_records_submitted_total", topic="/local/orders/feed") == 21
    assert total(registry, "cdc_parse_errors_total") == 1


async def test_gauges_follow_the_handler_and_drop_when_it_stops(world):
    await world.sql(*TABLES, "CREATE TABLE v (id Int32 NOT NULL, total Int8, name Utf8, PRIMARY KEY (id))")
    registry = CollectorRegistry()
    async with world.running(script(v=QUERY), {"job.sampler.rate": 1000}, registry=registry):
        assert [total(registry, name) for name in ("handler_active", "handler_threads", "handler_queue_limit")] == [
            1,
            4,
            10_000,
        ]
        assert total(registry, "scan_progress_ratio") == 1
        await world.sql("UPDATE v SET name = 'wrong'u WHERE id = 1")
        await until(lambda: total(registry, "sampler_findings_total", kind="stale"))
        with world.faults.fail_queries("UPSERT INTO `/local/v`", "UNAVAILABLE", times=None):
            await world.sql("UPDATE orders SET total = 1 WHERE id = 1")
            await until(lambda: total(registry, "handler_locked") and total(registry, "processing_errors_total"))
        await world.sql("UPDATE orders SET total = 500 WHERE id = 2")
        await until(lambda: total(registry, "parked_keys", target="v") == 1)
        assert len(scrape(registry)["lag_seconds"].samples) == 2
    states = ("handler_active", "handler_locked", "handler_blocked", "handler_queue_size", "scan_active")
    assert [total(registry, name) for name in (*states, "parked_keys", "lag_seconds")] == [0] * 7


async def test_no_gauge_outlives_its_handler(world):
    await world.sql(*TABLES)
    async with world.running(script(v=QUERY), registry=(registry := CollectorRegistry())):
        pass
    assert [name for name, each in scrape(registry).items() if each.type == "gauge" and total(registry, name)] == []


@pytest.mark.skipif(sys.platform != "linux", reason="process metrics come from /proc")
async def test_the_daemon_serves_process_and_gc_metrics_too(world, caplog):
    await world.sql(*TABLES)
    settings = {"metrics": {"enabled": True, "host": "127.0.0.1", "port": 0}}
    with daemon_engine(world.config(script(v=QUERY), settings)) as engine:
        await engine.setup()
        async with engine.running(), aiohttp.ClientSession() as http:
            await engine.caught_up()
            async with http.get(re.search(r"http://127\.0\.0\.1:\d+/metrics", caplog.text)[0]) as response:
                text = await response.text()
    for line in (
        'ydbmv_handler_active{handler="h"} 1.0',
        "process_resident_memory_bytes ",
        "python_gc_collections_total",
    ):
        assert f"\n{line}" in text
