import socket

import pytest
from click.testing import CliRunner

from materializer.cli import execution, materializer
from materializer.testing import LocalServer
from tests.cli.shop import write_config
from tests.world import command

PASSWORD = "s3cret-pa55"


def assert_refused(result, *words):
    status, out, err = result
    assert (status, out) == (1, "")
    assert err.count("error: ") == 1, err
    assert "Traceback" not in err
    assert [word for word in words if word not in err] == [], err


@pytest.fixture
def closed_url():
    """The port is ours, and nothing listens on it."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"grpc://127.0.0.1:{reserved.getsockname()[1]}/local"


async def test_a_missing_configuration(cli):
    assert_refused(await cli("run", "-c", "absent.toml"), "absent.toml")


async def test_missing_definitions(cli, world):
    assert_refused(await cli("run", "--url", world.url, "--definitions", "absent.sql"), "absent.sql", "--definitions")


async def test_no_database_named(cli, tmp_path, closed_url):
    write_config(tmp_path, closed_url)
    assert_refused(await cli("setup", "--definitions", "views.sql"), "ydb.url", "--url")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('job.apply.threads = "many"', ("job.apply.threads", "many")),
        ('ydb.auth.mode = "KERBEROS"', ("ydb.auth.mode", "STATIC")),
        ("job.scan.rate = = 1", ("config.toml:3", "malformed TOML")),
    ],
)
async def test_a_wrong_value(cli, tmp_path, closed_url, line, words):
    assert_refused(await cli("run", *write_config(tmp_path, closed_url, line)), *words)


async def test_a_wrong_key_is_named_with_the_likely_one(cli, tmp_path, caplog):
    (tmp_path / "config.toml").write_text('ydb.uri = "grpc://localhost/local"')
    assert_refused(await cli("status", "-c", "config.toml"), "ydb.url")
    [warning] = caplog.messages
    assert "ydb.uri" in warning
    assert "ydb.url" in warning


@pytest.mark.parametrize("name", ["check", "sql", "setup", "run", "status", "verify", "parked"])
async def test_an_unreachable_server(cli, tmp_path, closed_url, name):
    assert_refused(await cli(name, *write_config(tmp_path, closed_url)), f"Cannot connect to {closed_url}", "ydb.url")


async def test_a_missing_source_is_named_at_each_place_that_uses_it(cli, shop, world):
    await world.sql("DROP TABLE customers")
    status, out, err = await cli("setup", *shop)
    assert (status, out) == (1, "")
    assert [line[:11] for line in err.splitlines() if "error: " in line] == ["views.sql:1"]
    assert err.count("there is no table customers") == err.count("fix: create the table") == 1


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("DROP TABLE v", ("[missing-view-table]", "CREATE TABLE")),
        ("ALTER TABLE orders DROP CHANGEFEED feed", ("[missing-feed]", "ADD CHANGEFEED")),
        ("ALTER TOPIC `orders/feed` DROP CONSUMER h", ("[missing-consumer]", "ADD CONSUMER")),
    ],
)
async def test_something_is_missing_from_the_database(cli, shop, world, damage, words):
    await cli("setup", *shop)
    await world.sql(damage)
    assert_refused(await cli("run", *shop), *words)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("run", "handler"), ("pause", "handler"), ("verify", "view"), ("scan", "view"), ("parked", "view")],
)
async def test_an_unknown_name(cli, shop, name, kind):
    assert_refused(await cli(name, "nope", *shop), f"no {kind} nope", f"The {kind}s are: ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("frobnicate", "No such command"),
        ("run", "Pass -c CONFIG"),
        ("run --frobnicate", "No such option"),
        ("-c config.toml status", "after the command's name"),
        ("check config.toml", "COMMAND -c config.toml"),
        ("CHECK config.toml", "config.toml MODE"),
        ("run -c config.toml --definitions ''", "it is empty"),
        ("run -c '' --url grpc://localhost/local", "it is empty"),
        ("run -c config.toml --url ''", "it is empty"),
        ("scan -c config.toml", "Missing argument"),
        ("scan v --stop --detach --definitions views.sql", "stand alone"),
        ("verify --rate 0 -c config.toml", "--rate"),
        ("verify --sample lots -c config.toml", "such as 0.05"),
        ("verify --sample 200% -c config.toml", "such as 0.05"),
        ("dev-server --port 70000", "--port"),
        ("dev-server --cdc-delay nan", "number of seconds"),
        ("demo --seconds -1", "--seconds"),
    ],
)
def test_wrong_usage(arguments, message, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.toml").touch()
    monkeypatch.setattr(execution, "start_logging", lambda level: None)
    result = CliRunner().invoke(materializer, arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


async def test_a_port_that_is_taken(tmp_path):
    async with LocalServer() as server:
        assert_refused(await command(tmp_path, "dev-server", "--port", server.port), str(server.port))


async def test_a_malformed_host_to_listen_on(cli, tmp_path, closed_url, caplog):
    config = write_config(tmp_path, closed_url, 'metrics = {enabled = true, host = "a..b"}')
    assert_refused(await cli("run", "--health", "a..b:0", *config), "not a valid host name")
    assert "cannot serve metrics on a..b:7311: that is not a valid host name" in caplog.messages


async def test_a_working_folder_that_is_gone(cli, tmp_path, shop, monkeypatch):
    (gone := tmp_path / "release").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert (await cli("sql", *shop))[0] == 0


async def test_a_password_in_the_url_is_not_shown(cli, closed_url):
    result = await cli("status", "--url", closed_url.replace("//", f"//ada:{PASSWORD}@"))
    assert_refused(result, "ydb.auth.mode")
    assert PASSWORD not in result[2]


async def test_a_password_on_a_broken_line_is_not_shown(cli, tmp_path, closed_url):
    result = await cli("status", *write_config(tmp_path, closed_url, f'ydb.auth.password = "{PASSWORD}\n'))
    assert_refused(result, "config.toml")
    assert PASSWORD not in result[2]


@pytest.mark.parametrize(("real", "expected"), [(PASSWORD, 0), ("another", 1)])
async def test_a_login_is_not_logged(tmp_path, real, expected):
    login = f'[ydb.auth]\nmode = "STATIC"\nusername = "ada"\npassword = "{PASSWORD}"'
    async with LocalServer(users={"ada": real}) as server:
        status, out, err = await command(tmp_path, "parked", "--verbose", *write_config(tmp_path, server.url, login))
    assert (status, err.count("error: ")) == (expected, expected), err
    assert PASSWORD not in out + err
    assert "Traceback" not in err
