"""The pytest plugin, as a project's own tests use it."""

import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.manual.pages import GIVEN, steps_of
from tests.manual.test_examples import forget_modules

pytest_plugins = ["pytester"]

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/how-to/testing.md"
SETTINGS = """\
[tool.pytest.ini_options]
asyncio_default_fixture_loop_scope = "function"
materializer_schema = ["migrations"]
"""
ORDERS = "CREATE TABLE orders (id Int64 NOT NULL, customer Int64, amount Int64, PRIMARY KEY (id));\n"
SEED = "INSERT INTO orders (id, customer, amount) VALUES (1, 7, 30), (2, 5, 12);\n"
AMOUNTS = "CREATE MATERIALIZED VIEW amounts AS SELECT id, amount FROM orders;\n"
ROWS = [{"id": 1, "amount": 30}, {"id": 2, "amount": 12}]


@pytest.fixture
def run(pytester, monkeypatch):
    """Runs tests in a small project, in this process."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    # pytester forgets the modules that a run has imported, and extension modules cannot be imported twice.
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", lambda _: None)
    pytester.makepyprojecttoml(SETTINGS)
    pytester.makefile(".toml", materializer='job.input.file = "views.sql"')
    pytester.makefile(".sql", **{"views": AMOUNTS, "migrations/1_orders": ORDERS + SEED})

    def run(tests, *options, plugins=("pytest_asyncio.plugin", "anyio.pytest_plugin")):
        pytester.makepyfile(test_project=f"import pytest\nROWS = {ROWS}\n{tests}")
        loading = [f"-p{name}" for name in (*plugins, "pytest_materializer")]
        return pytester.runpytest_inprocess(*loading, "--import-mode=importlib", "--assert=plain", *options)

    yield run
    forget_modules(pytester.path)


def write_files_of(page, *, only=None, without=()):
    for step in steps_of(page):
        if step.title and step.title not in without and (only is None or step.title in only):
            Path(step.title).parent.mkdir(parents=True, exist_ok=True)
            Path(step.title).write_text(step.text)


def test_it_imports_nothing_heavy_until_a_fixture_is_used(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    [module] = project["project"]["entry-points"]["pytest11"].values()
    assert module in project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    tests = f"""
import importlib.util, sys

def test_other():
    assert {{"materializer", "ydb", "grpc", "anyio", {module!r}}} & set(sys.modules) == {{{module!r}}}
    assert type(importlib.util.find_spec("materializer").loader).__name__ == "SourceFileLoader"
"""
    (tmp_path / "test_other.py").write_text(tests)
    # pytest does this itself for every package of an installed wheel that has a plugin.
    (tmp_path / "as_installed.py").write_text("import pytest; pytest.register_assert_rewrite('materializer')")
    command = [sys.executable, "-m", "pytest", "-p", "as_installed", "-p", module]
    environment = {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_async_test_gets_a_database_of_its_own(run):
    tests = """
import asyncio

ADD = "INSERT INTO orders (id, amount) VALUES (0, 1)"  # It would fail in a database that another test has used.
ADDED = [{"id": 0, "amount": 1}, *ROWS]

@pytest.mark.asyncio(loop_scope="module")
async def test_strict_mode_with_a_shared_loop(materializer_server, assert_view):
    await materializer_server.execute(ADD)
    assert await assert_view("amounts") == ADDED

@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_anyio(materializer_server, assert_view, anyio_backend):
    stray = {"message": "Exception in callback PollerCompletionQueue._handle_events", "exception": BlockingIOError()}
    asyncio.get_running_loop().call_exception_handler(stray)
    await materializer_server.execute(ADD)
    assert await assert_view("amounts") == ADDED
"""
    run(tests).assert_outcomes(passed=2)


def test_a_wrong_view_fails_with_its_rows(run, pytester):
    table = "CREATE TABLE amounts (id Int64 NOT NULL, amount Int64 NOT NULL, PRIMARY KEY (id));"
    pytester.makefile(".sql", **{"migrations/2_view": table})
    tests = """
async def test_wrong(materializer_server, assert_view):
    assert await assert_view("amounts") == ROWS
    with pytest.raises(AssertionError, match="There is no view amount. Did you mean amounts"):
        await assert_view("amount")
    assert_view("amounts")
    await materializer_server.execute('''
        DELETE FROM amounts WHERE id = 1;
        UPSERT INTO amounts (id, amount) VALUES (2, 13), (9, 1);
        UPSERT INTO orders (id, amount) VALUES (3, NULL);
    ''')
    await assert_view("amounts")
"""
    result = run(tests, "--asyncio-mode=auto")
    result.assert_outcomes(failed=1, errors=1)
    for line in (
        "AssertionError: The view amounts differs from its query: 1 missing, 1 stale, 1 extra, 1 failed",
        "missing [1]: id is 1; amount is 30",
        "stale [2]: amount is 13, not 12",
        "extra [9]: id is 9; amount is 1",
        "The view amounts has 1 parked key",
        "parked [3]: ",
        "assert_view(...) was not awaited",
    ):
        assert line in result.stdout.str()


def test_it_never_reaches_the_projects_databases(run, pytester, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as real:
        port = real.getsockname()[1]
        url = f"grpc://127.0.0.1:{port}/real"
        for name in ("MATERIALIZER_URL", "APP_DATABASE"):
            monkeypatch.setenv(name, url)
        settings = f"""
            job.input.file = "views.sql"
            ydb.url.env = "APP_DATABASE"
            ydb.auth = {{mode = "STATIC", username = "app", password.env = "UNSET_PASSWORD"}}
            ydb.cafile = "missing.pem"
            metrics = {{enabled = true, host = "127.0.0.1", port = {port}}}
            Far.ydb.url = "{url}"
            Far.ydb.auth = {{mode = "SAKEY", sakey = "missing.json"}}
        """
        pytester.makefile(".toml", materializer=settings)
        pytester.makefile(".sql", views=AMOUNTS.replace(" AS SELECT", " DESTINATION far AS SELECT"))
        tests = f"""
import os

@pytest.fixture
def materializer_settings():
    return {{"job.scan.rate": 123, "ydb.url.env": "APP_DATABASE"}}

@pytest.fixture
def materializer_schema():
    async def migrate(server):
        assert os.environ["APP_DATABASE"] == os.environ["MATERIALIZER_URL"] == server.url
        await server.migrate("migrations")
    return migrate

async def test_local(materializer_server, materializer_config, assert_view):
    assert materializer_config.url == materializer_server.url
    assert materializer_config.destination("far").url not in ({url!r}, materializer_server.url)
    assert materializer_config.job.scan_rate == 123 and not materializer_config.metrics.enabled
    assert await assert_view("amounts") == ROWS

def test_the_variable_is_put_back():
    assert os.environ["APP_DATABASE"] == {url!r}
"""
        run(tests, "--asyncio-mode=auto").assert_outcomes(passed=2)
        real.setblocking(False)
        with pytest.raises(BlockingIOError):
            real.accept()


def test_a_config_from_python_a_migration_of_a_view_and_a_delivery(run, pytester):
    (pytester.path / "materializer.toml").unlink()
    pytester.makefile(".sql", **{"migrations/2_index": "ALTER TABLE amounts ADD INDEX by_amount GLOBAL ON (amount);"})
    tests = f"""
import asyncio
from materializer import Config

@pytest.fixture
def materializer_settings():
    return Config(None, {AMOUNTS!r}, settings={{"ydb.cafile": "missing.pem"}})

async def test_app(materializer_server, materializer_engine):
    received = asyncio.Queue()
    async with materializer_engine.delivering("amounts", received.put, name="queue"):
        rows = {{}}
        while len(rows) < 2:
            rows |= {{change.key: change.row for change in await received.get()}}
    assert [rows[1,], rows[2,]] == ROWS
    assert await materializer_server.execute("SELECT id FROM amounts VIEW by_amount WHERE amount = 30") == [{{"id": 1}}]
"""
    run(tests, "--asyncio-mode=auto").assert_outcomes(passed=1)


def test_the_manuals_tests_pass(run, pytester):
    """The first of them is run with the page, in a process of its own."""
    (pytester.path / "migrations/1_orders.sql").unlink()
    write_files_of(PAGE, without=("conftest.py", "test_revenue.py"))
    pytester.syspathinsert()
    run("").assert_outcomes(passed=4)


def test_alembics_migrations_as_sql_and_from_a_blocking_function(run, pytester):
    (pytester.path / "migrations/1_orders.sql").unlink()
    write_files_of(GIVEN / "alembic-project.md")
    write_files_of(ROOT / "docs/how-to/alembic.md", only=["migrations/env.py"])
    write_files_of(PAGE, only=["conftest.py"])
    pytester.syspathinsert()
    tests = """
import sqlalchemy, ydb
from models import metadata

async def test_as_sql(materializer_server):
    assert len(await materializer_server.execute("SELECT * FROM alembic_version")) == 1
    assert await materializer_server.execute("SELECT * FROM order_list") == []

class TestFunction:
    @pytest.fixture
    def materializer_schema(self):
        def create(server):
            url = f"yql+ydb://127.0.0.1:{server.port}/local"
            engine = sqlalchemy.create_engine(url, connect_args={"credentials": ydb.AnonymousCredentials()})
            metadata.create_all(engine)
            engine.dispose()
        return create

    async def test_blocking(self, materializer_server):
        assert await materializer_server.execute("SELECT * FROM order_list") == []
"""
    run(tests, "--asyncio-mode=auto").assert_outcomes(passed=2)


def test_what_is_missing_is_named(run, pytester):
    def error_of(*options, **plugins):
        result = run("async def test_it(assert_view): pass", *options, **plugins)
        result.assert_outcomes(errors=1)
        assert "Traceback" not in result.stdout.str() and "\nE " not in result.stdout.str()
        return result.stdout.str()

    auto = "--asyncio-mode=auto"
    assert "pip install 'materializer[pytest]'" in error_of(plugins=())
    assert 'nothing runs the async test test_it: set `asyncio_mode = "auto"`' in error_of()
    assert "there is no configuration file" in error_of(auto, "-o", "materializer_config=other.toml")
    assert "no migrations are named" in error_of(auto, "-o", "materializer_schema=")
    assert "cannot read the migrations at" in error_of(auto, "-o", "materializer_schema=nowhere")
    pytester.makefile(".sql", views=AMOUNTS.replace("id, amount", "id, amont"))
    assert "views.sql:1:48: error: " in error_of(auto)
    pytester.makefile(".sql", **{"migrations/2_next": "\n-- A typo.\nALTER TABLE order ADD COLUMN note Text;"})
    assert "2_next.sql:2:1: error: " in error_of(auto)
