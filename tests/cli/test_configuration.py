"""Where a command finds its URL, its settings and its definitions."""

from pathlib import Path

import pytest

from materializer import Config, ConfigError
from materializer.cli.configuration import command_config
from tests.cli.shop import DEFINITIONS, create_sources
from tests.testing.support import TABLES

FLAG, NAMED, VARIABLE, LOCAL = (f"grpc://127.0.0.1:1/{name}" for name in ("flag", "named", "variable", "local"))
LOGIN = 'ydb.auth = {mode = "STATIC", username = "ada", password = "s3cret"}\n'
UNSET = 'ydb.url.env = "NO_SUCH_URL"\njob.input.file.env = "NO_SUCH_FILE"\njob.input.table.env = "NO_SUCH_TABLE"\n'


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_local(text):
    Path("materializer.toml").write_text(text)


def write_views(folder, definitions=DEFINITIONS):
    Path(folder).mkdir()
    for number, statement in enumerate(reversed(definitions.split(";"))):
        Path(folder, f"{number}.sql").write_text(statement)


def test_the_order_of_urls(monkeypatch, caplog):
    write_local(f'ydb.url = "{LOCAL}"')
    Path("named.toml").write_text(f'ydb.url = "{NAMED}"')
    assert command_config(None).url == LOCAL
    monkeypatch.setenv("MATERIALIZER_URL", VARIABLE)
    assert command_config(None).url == VARIABLE
    assert command_config(None, FLAG).url == command_config("named.toml", FLAG).url == FLAG
    assert caplog.messages == []
    assert command_config("named.toml").url == NAMED
    assert caplog.messages == ["MATERIALIZER_URL is not used, because named.toml sets ydb.url"]
    assert Config().url is None


@pytest.mark.parametrize("text", ["job.scan.rate = 5", 'ydb.url = ""'])
def test_the_variable_completes_a_named_file_but_not_offline(text, monkeypatch):
    monkeypatch.setenv("MATERIALIZER_URL", VARIABLE)
    Path("named.toml").write_text(text)
    assert command_config("named.toml").url == VARIABLE
    assert command_config("named.toml", offline=True).url is None


def test_a_flag_outranks_a_variable_that_is_not_set(monkeypatch):
    write_local(UNSET + "job.scan.rate = 5")
    for offline in (False, True):
        config = command_config("materializer.toml", FLAG, "views.sql", offline=offline)
        assert (config.url, config.job.scan_rate) == (FLAG, 5)
    with pytest.raises(ConfigError, match="NO_SUCH_FILE"):
        command_config(None, FLAG)
    monkeypatch.setenv("MATERIALIZER_URL", VARIABLE)
    assert command_config(None, None, "views.sql").url == VARIABLE
    with pytest.raises(ConfigError, match="NO_SUCH_URL"):
        command_config("materializer.toml", None, "views.sql")


@pytest.mark.parametrize(("text", "warns"), [(LOGIN + "job.scan.rate = 5", True), ("= broken", True), (UNSET, False)])
def test_flags_that_name_everything_mean_the_same_in_any_folder(text, warns, caplog):
    write_local(text)
    assert command_config(None, FLAG, "views.sql") == Config(FLAG, definitions_file="views.sql")
    assert command_config(None, None, "views.sql", offline=True) == Config(definitions_file="views.sql")
    assert ("add -c materializer.toml" in caplog.text) == warns


@pytest.mark.parametrize("own", [f'ydb.url = "{LOCAL}"', 'ydb.url.env = "OWN_URL"'])
@pytest.mark.parametrize("flag", [FLAG, LOCAL.replace("grpc:", "grpcs:"), None])
def test_the_local_login_and_destinations_are_not_for_another_database(own, flag, monkeypatch, caplog):
    monkeypatch.setenv("OWN_URL", LOCAL)
    monkeypatch.setenv("MATERIALIZER_URL", VARIABLE)
    write_local(f'{own}\n{LOGIN}far.ydb.url = "{NAMED}"\njob.scan.rate = 5')
    config = command_config(None, flag)
    assert (config.connection, config.job.scan_rate) == (Config(flag or VARIABLE).connection, 5)
    with pytest.raises(ConfigError, match="far has no database"):
        config.destination("far")
    assert "ydb.auth.password, far.ydb.url" in caplog.text and "s3cret" not in caplog.text
    assert command_config("materializer.toml", FLAG).connection.password == "s3cret"


@pytest.mark.parametrize("own", ["", 'ydb.url.env = "NO_SUCH_URL"', 'ydb.url = "127.0.0.1:1/?database=/flag"'])
def test_the_local_login_is_for_the_same_database_or_for_any_if_none_is_named(own):
    write_local(f"{own}\n{LOGIN}")
    assert command_config(None, FLAG).connection.password == "s3cret"


@pytest.mark.parametrize("value", [" ", "grpc://ada:s3cret@127.0.0.1:1/local"])
async def test_a_bad_variable_is_named_and_a_flag_outranks_it(cli, value, monkeypatch):
    write_local(f'ydb.url = "{LOCAL}"')
    monkeypatch.setenv("MATERIALIZER_URL", value)
    status, _, err = await cli("status")
    assert status == 1 and "MATERIALIZER_URL" in err and "s3cret" not in err
    assert command_config(None, FLAG).url == FLAG


async def test_the_usage_errors_name_the_other_ways(cli):
    status, _, err = await cli("status")
    assert status == 2 and "materializer.toml" in err and "MATERIALIZER_URL" in err
    status, _, err = await cli("check", "--schema", "migrations")
    assert status == 2 and "materializer.toml" in err


async def test_a_folder_is_deployed_with_no_flags(cli, world, monkeypatch):
    await create_sources(world)
    write_views("views")
    write_local('job.input.file = "views"')
    monkeypatch.setenv("MATERIALIZER_URL", world.url)
    assert (await cli("apply"))[0] == 0
    assert await world.differences(DEFINITIONS) == {}
    Path("one.sql").write_text(DEFINITIONS)
    assert (await cli("plan", "--check", "--definitions", "one.sql"))[0] == 0
    Path("materializer.toml").unlink()
    assert "v: " in (await cli("status"))[1]


async def test_folders_among_the_migrations_are_not_migrations(cli):
    Path("db").mkdir()
    Path("db/1_tables.sql").write_text(TABLES)
    write_views("db/old")
    write_views("db/views", DEFINITIONS.replace("AS name", "AS customer"))
    write_local(f'ydb.url.env = "NO_SUCH_URL"\n{LOGIN}job.input.file = "db/views"')
    status, out, _ = await cli("plan", "--previous", "db/old", "--schema", "db", "db/views")
    assert status == 0 and out.startswith("v: rebuild") and "db/" not in out
    status, _, err = await cli("check", "--definitions", "db", "--schema", "db")
    assert status == 1 and "keep migrations out of a definitions folder" in err
