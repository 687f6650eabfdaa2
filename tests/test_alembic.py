"""`materializer.alembic` and the offline check, with the real Alembic and the real dialect."""

import asyncio
import functools
import io
from pathlib import Path

import pytest
import sqlalchemy as sa
import ydb
import ydb_sqlalchemy.alembic  # noqa: F401
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config as AlembicConfig
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy.ext.asyncio import create_async_engine

from materializer import Config
from materializer.alembic import autogenerate_filters
from materializer.store import schema
from materializer.testing import LocalServer, check
from tests.manual.pages import ROOT, steps_of

PAGE = ROOT / "docs/how-to/alembic.md"
VIEWS = """
CREATE MATERIALIZED VIEW order_list AS
SELECT o.id, c.name AS customer FROM orders o LEFT JOIN customers c ON c.id = o.customer_id;
"""
OTHERS = "CREATE MATERIALIZED VIEW `reports/counts` AS SELECT name, COUNT(*) AS n FROM customers GROUP BY name;"
LOGIN = {"credentials": ydb.AnonymousCredentials()}


def table(name, metadata, *parts):
    return sa.Table(name, metadata, sa.Column("id", sa.Integer, primary_key=True, autoincrement=False), *parts)


def models():
    metadata = sa.MetaData()
    table("customers", metadata, sa.Column("name", sa.Text))
    table("orders", metadata, sa.Column("customer_id", sa.Integer))
    return metadata


def url_of(world, driver="ydb"):
    return f"yql+{driver}://{world.url.partition('://')[2]}"


async def connected(world, work, **options):
    """Calls `work` with a connection, in a thread: the server runs in this loop."""

    def run():
        engine = sa.create_engine(url_of(world), connect_args=LOGIN | options, poolclass=sa.NullPool)
        with engine.connect() as connection:
            return work(connection)

    return await asyncio.to_thread(run)


def proposals(connection, metadata, config=None, **filters):
    """What autogenerate would do, as `action name`. The filters are those of `config`, or those given."""
    filters = autogenerate_filters(connection, config) if config else filters
    changes = compare_metadata(MigrationContext.configure(connection, opts=filters), metadata)
    changes = [each for change in changes for each in (change if isinstance(change, list) else [change])]
    return {f"{change[0]} {change[3] if change[0].startswith('modify') else change[-1].name}" for change in changes}


async def test_it_hides_all_that_is_ours_and_nothing_else(world):
    await connected(world, models().create_all)
    await world.sql("UPSERT INTO customers (id, name) VALUES (1, 'Ada'u)")
    settings = {"job.control.dir": "app", "mv.jobs.table": "app/our_jobs"}
    ours = world.engine(VIEWS, settings)
    await ours.apply()
    await ours.rebuild("order_list")
    await ours.rebuild("order_list", hold=True)
    await world.engine(OTHERS, {"job.control.dir": "theirs", "job.coordination.path": "theirs/locks"}).apply()
    scratch = "app/ydbmv_doctor_0123456789abcdef/t"
    for name in "app/deliveries", scratch, "app/notes", "order_list_old_2019":
        await world.sql(f"CREATE TABLE `{name}` (id Int64 NOT NULL, PRIMARY KEY (id))")
    await world.sql("ALTER TABLE orders ADD INDEX stale GLOBAL ON (customer_id, id)")
    undeployed = "CREATE MATERIALIZED VIEW soon AS SELECT id FROM orders;"
    config = world.config(undeployed, settings)

    def compare(connection):
        users = {"remove_table app/notes", "remove_table order_list_old_2019", "remove_index stale"}
        unfiltered = proposals(connection, models()) - users
        for start in "order_list_new_", "order_list_old_", "theirs/helpers/counts_", "reports/counts", scratch:
            assert any(each.startswith(f"remove_table {start}") for each in unfiltered), start
        assert unfiltered > {
            "remove_index ydbmv_customer_id",
            *(f"remove_table app/{n}" for n in schema.CONTROL_TABLES),
        }
        assert proposals(connection, models(), config) == users

        changed = sa.MetaData()
        table("customers", changed, sa.Column("email", sa.Text), sa.Index("ydbmv_email", "email"))
        table("orders", changed, sa.Column("customer_id", sa.Integer, nullable=False))
        table("invoices", changed)
        table("order_list", changed, sa.Column("extra", sa.Text, index=True))
        table("soon", changed)
        wanted = {"add_column email", "remove_column name", "add_index ydbmv_email", "modify_nullable customer_id"}
        assert proposals(connection, changed, config) == users | wanted | {"add_table invoices"}

        def no_indexes(item, name, type_, reflected, compare_to):
            return type_ != "index"

        [example] = [step.text for step in steps_of(PAGE) if step.remark.startswith("tested in")]
        with_ours = functools.partial(autogenerate_filters, config=config, include_object=no_indexes)
        exec(example, names := {"autogenerate_filters": with_ours, "connection": connection})
        assert proposals(connection, models(), **names["filters"]) == {"remove_table order_list_old_2019"}

    await connected(world, compare)

    # A table that `drop` has left behind is the user's.
    await world.sql("DROP TABLE `app/deliveries`")
    await ours.cancel_rebuild("order_list")
    await ours.drop("order_list", keep_table=True)
    assert "remove_table order_list" in await connected(world, lambda each: proposals(each, models(), config))


@pytest.mark.filterwarnings("ignore:The dbapi.. classmethod")
async def test_a_path_prefix_and_the_asynchronous_dialect(world):
    prefix = {"ydb_table_path_prefix": "shop"}
    await connected(world, models().create_all, **prefix)
    await world.sql("CREATE TABLE ids (id Uuid NOT NULL, PRIMARY KEY (id))")
    await world.engine("CREATE MATERIALIZED VIEW `shop/copy` AS SELECT id FROM ids;").apply(wait=False)
    await world.sql("CREATE TABLE `shop/statements` (id Int64 NOT NULL, PRIMARY KEY (id))")
    config = Config(settings={"job.input.mode": "TABLE", "job.input.table": "shop/statements"})
    engine = create_async_engine(url_of(world, "ydb_async"), connect_args=LOGIN | prefix, poolclass=sa.NullPool)
    async with engine.connect() as connection:
        assert await connection.run_sync(proposals, models(), config) == set()


async def test_it_reads_the_default_file_only_for_autogenerate(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def compare(connection):
        filters = autogenerate_filters(connection)  # There is no file yet.
        Path("materializer.toml").write_text('ydb.url.env = "UNSET_URL"\njob.input.file = "views.sql"\n')
        Path("views.sql").write_text(VIEWS)
        metadata = models()
        table("order_list", metadata)
        changes = compare_metadata(MigrationContext.configure(connection, opts=filters), metadata)
        assert {change[1].name for change in changes} == {"customers", "orders"}

    await connected(world, compare)


ENV = """
from alembic import context

context.configure(url="yql+ydb://", literal_binds=True, dialect_opts={"paramstyle": "named"})
with context.begin_transaction():
    context.run_migrations()
"""
CREATION = """
op.create_table("customers", sa.Column("id", sa.Integer, primary_key=True), sa.Column("name", sa.String(40)))
op.create_table(
    "orders", sa.Column("id", sa.BigInteger), sa.Column("customer_id", sa.Integer), sa.PrimaryKeyConstraint("id"),
    sa.Column("total", sa.DECIMAL(22, 9)), sa.Column("at", sa.DateTime), sa.Column("paid", sa.Boolean),
    sa.Column("details", sa.JSON), sa.Column("order", sa.Float), ydb_auto_partitioning_by_load=True,
)
op.create_table("scrap", sa.Column("id", sa.Integer, primary_key=True))
op.bulk_insert(sa.table("customers", sa.column("id", sa.Integer), sa.column("name", sa.Text)),
    [{"id": 1, "name": "O'B; %"}])
"""
ADDITIONS = """
op.add_column("orders", sa.Column("note", sa.Text))
op.create_index("ix_note", "orders", ["note"])
op.drop_index("ix_note", table_name="orders")
op.drop_column("orders", "note")
op.rename_table("scrap", "rubbish")
op.drop_table("rubbish")
"""


def offline_sql(folder, *upgrades):
    """The file that `alembic upgrade head --sql` writes for these revisions."""
    (folder / "versions").mkdir(exist_ok=True)
    (folder / "env.py").write_text(ENV)
    for number, upgrade in enumerate(upgrades, 1):
        (folder / f"versions/r{number}.py").write_text(
            f"import sqlalchemy as sa\nfrom alembic import op\nrevision = 'r{number}'\n"
            f"down_revision = {f'r{number - 1}' if number > 1 else None!r}\n"
            f"def upgrade():\n    {upgrade.replace(chr(10), chr(10) + '    ')}\n"
        )
    config = AlembicConfig(output_buffer=io.StringIO())
    config.set_main_option("script_location", str(folder))
    command.upgrade(config, "head", sql=True)
    (file := folder / "schema.sql").write_text(config.output_buffer.getvalue())
    return file


@pytest.mark.parametrize(("last", "codes"), [("pass", []), ('op.drop_column("customers", "name")', ["unknown-column"])])
async def test_the_offline_check_reads_what_alembic_writes(tmp_path, last, codes):
    report = await check(Config(definitions=VIEWS), schema=offline_sql(tmp_path, CREATION, ADDITIONS, last))
    assert [problem.code for problem in report.problems] == codes
    assert report.complete


async def test_what_a_migration_meets_on_a_source(world):
    await connected(world, models().create_all)
    await world.sql("ALTER TABLE orders ADD COLUMN note Utf8", "UPSERT INTO orders (id, customer_id) VALUES (1, 1)")
    await world.engine(VIEWS).apply()

    def migrate(connection):
        op = Operations(MigrationContext.configure(connection))
        op.add_column("orders", sa.Column("extra", sa.Text))
        op.drop_column("orders", "note")
        with pytest.raises(sa.exc.DBAPIError, match="index"):
            op.drop_column("orders", "customer_id")
        with pytest.raises(sa.exc.DBAPIError, match="Cannot move table with cdc streams"):
            op.rename_table("orders", "purchases")
        with pytest.raises(sa.exc.DBAPIError, match="Scheme operations cannot be executed inside transaction"):
            op.execute("ALTER TABLE orders DROP CHANGEFEED materializer")
        op.execute(sa.DDL("ALTER TABLE orders DROP CHANGEFEED materializer"))
        op.rename_table("orders", "purchases")

    await connected(world, migrate)
    await world.sql("UPSERT INTO purchases (id, customer_id) VALUES (2, 1)")
    renamed = VIEWS.replace("FROM orders", "FROM purchases")
    await world.engine(renamed).apply()
    assert await world.differences(renamed) == {}


async def test_the_local_server_runs_what_alembic_writes(tmp_path):
    async with LocalServer() as server:
        await server.migrate(offline_sql(tmp_path, CREATION, ADDITIONS))
        assert await server.execute("SELECT version_num FROM alembic_version") == [{"version_num": "r2"}]
        assert await server.execute("SELECT id FROM customers") == [{"id": 1}]
