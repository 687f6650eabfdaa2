import re
from pathlib import Path

import attrs
import pytest

from materializer.config import Config, ViewSettings, keys, views
from materializer.errors import ConfigError

MANUAL = Path(__file__).parents[2] / "docs"
JAVA_KEYS = (MANUAL / "java/files-and-commands.md").read_text(encoding="utf-8").partition("### Keys")[2]
DOCS = (MANUAL / "reference/configuration.md").read_text(encoding="utf-8") + JAVA_KEYS


def test_every_key_is_documented():
    known = [*keys.READERS, *(f"view.<name>.{key}" for key in views.READERS)]
    assert sorted(re.findall(r"^\| `([\w.<>]+\.[\w<>]+)` \|", DOCS, re.MULTILINE)) == sorted(known)


def test_the_documented_defaults_are_the_defaults():
    documented = dict(re.findall(r"^\| `([\w.]+)` \| `(.+?)` \|", DOCS, re.MULTILINE))
    config = Config()
    for section in (config.job, config.cluster, config.metrics):
        for field in attrs.fields(type(section)):
            assert field.metadata["read"](documented[field.metadata["key"]]) == getattr(section, field.name)


def test_values_are_text_or_python_and_flat_or_nested():
    config = Config(
        settings={
            "job": {"apply.threads": " 8 ", "query": {"seconds": 0.5}, "apply": {"partitioning": "range"}},
            "job.streams.create": False,
            "job.batch.select": "",
            "job.handlers": "h1, h2,h1,",
            "metrics.enabled": "TRUE",
            "mv.coord.runners.count": 2,
        }
    )
    job = config.job
    assert (job.lanes, job.query_seconds, job.partitioning) == (8, 0.5, "RANGE")
    assert (job.streams_create, job.select_batch) == (False, 1000)
    assert (config.handlers, config.metrics.enabled, config.cluster.coord_runners_count) == (("h1", "h2"), True, 2)
    assert config.warnings == ()


def test_values_are_adjusted_as_the_java_tool_does():
    given = {"coordination.timeout": 1, "max.row.changes": -1, "scan.table": "a/b.c$", "input.table": "x.y"}
    config = Config(settings={"job": given, "job.input.mode": "table"})
    assert (config.job.coordination_timeout, config.job.max_row_changes) == (5, 0)
    assert (config.job.scan_table, config.definitions_table) == ("a/b_c_", "x_y")


@pytest.mark.parametrize(
    ("key", "value", "fix"),
    [
        ("job.scan.rate", "0", "from 1 to"),
        ("job.scan.rate", "10,000", "digits only"),
        ("job.scan.rate", True, "whole number"),
        ("job.scan.rate", 1.5, "whole number"),
        ("job.query.seconds", float("nan"), "number of seconds"),
        ("job.query.seconds", "30s", "number of seconds"),
        ("metrics.port", 70000, "to 65535"),
        ("metrics.enabled", "yes", "true or false"),
        ("ydb.auth.mode", "TOKEN", "NONE, ENV, STATIC, METADATA, SAKEY"),
        ("job.handlers", [1], "list of names"),
        ("job.scan.table", 5, "text"),
        ("view.v.key", ",", "at least one column"),
    ],
)
def test_a_bad_value_is_named_with_its_fix(key, value, fix):
    with pytest.raises(ConfigError) as caught:
        Config(settings={key: value})
    assert str(caught.value).startswith(f"{key} = {value!r} is not valid: ")
    assert fix in str(caught.value)


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("job.aply.threads", "job.apply.threads"),
        ("YDB.POOLSIZE", "ydb.poolSize"),
        ("far.ydb.ulr", "far.ydb.url"),
        ("ydb.auth.pasword.env", "ydb.auth.password.env"),
        ("view.a/b.keys", "view.a/b.key"),
        ("view.v.indexes.by_name", "view.v.index.by_name"),
        ("view.v.partitioning.byload", "view.v.partitioning.by_load"),
    ],
)
def test_an_unknown_key_is_a_warning(key, meant):
    assert Config(settings={key: "x"}).warnings == (f"unknown key {key} is ignored; did you mean {meant}?",)


def test_replace_overlays_and_leaves_the_original():
    first = Config("db/one", "text", handlers="h", settings={"job.scan.rate": 5, "job.apply.threads": 2})
    second = first.replace(url="db/two", settings={"job.scan.rate": None, "job.cdc.threads": 1})
    assert (second.url, second.handlers, second.read_definitions()) == ("db/two", ("h",), ("text", "<definitions>"))
    assert (second.job.scan_rate, second.job.lanes, second.job.cdc_threads) == (10_000, 2, 1)
    assert (first.url, first.job.scan_rate) == ("db/one", 5)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        first.job = second.job


def test_an_argument_outranks_the_definitions_table():
    config = Config(settings={"job.input.mode": "TABLE"})
    assert config.definitions_table == "mv/statements"
    assert config.replace(definitions="text").definitions_table is None
    assert config.replace(definitions_file="a.sql").definitions_table is None
    with pytest.raises(ConfigError, match="in the table mv/statements"):
        config.read_definitions()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"definitions": "a", "definitions_file": "b"}, "pass one of them"),
        ({"definitions": Path("a")}, "pass a path as definitions_file"),
        ({"settings": ["a"]}, "takes a mapping"),
        ({"settings": {"job.scan.rate": 1, "job": {"scan.rate": 2}}}, r"twice with different values \(1 and 2\)"),
        ({"settings": {"view.v.partitioning": {"min": 4, "max": 2}}}, "min = 4 is above"),
    ],
)
def test_contradictions(arguments, message):
    with pytest.raises(ConfigError, match=message):
        Config(**arguments)


def test_view_settings():
    table = {"key": "b, a", "index": {"key": ["c"], "env": "d"}, "partitioning": {"by_load": False, "size_mb": "64"}}
    config = Config(settings={"view": {"shop/v.2": table}})
    assert config.configured_views == ("shop/v.2",)
    assert config.view("shop/v.2") == ViewSettings(
        key=("b", "a"),
        indexes={"key": ("c",), "env": ("d",)},
        partitioning={"AUTO_PARTITIONING_BY_LOAD": "DISABLED", "AUTO_PARTITIONING_PARTITION_SIZE_MB": "64"},
    )
    assert config.view("other") == ViewSettings(key=(), indexes={}, partitioning={})
